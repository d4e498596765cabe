# PPO under ARPL's process noise. The learner's settings are those of nominal/ppo.yml.

default: &default
  policy: sb3_robust.policies.MlpPolicy
  policy_kwargs: {log_std_init: -0.5}
  normalize: true
  n_timesteps: 2_000_000
  n_envs: 32
  n_steps: 256
  batch_size: 512
  n_epochs: 8
  gamma: 0.995
  learning_rate: lin_0.001
  vec_env_wrapper: sb3_robust.zoo.batch_envs
  env_wrapper:
    - sb3_robust.ProcessNoise: {attack: arpl, epsilon: 0.02, units: normalized, probability: 0.1}
  callback:
    - sb3_robust.CurriculumCallback: {ramp: 0.6}

InvertedPendulum-v5:
  <<: *default
  n_timesteps: 300_000
  n_steps: 64
  gamma: 0.99

HalfCheetah-v5:
  <<: *default
  gamma: 0.98
  n_steps: 128

Hopper-v5:
  <<: *default

Walker2d-v5:
  <<: *default
  gamma: 0.99
