# TRPO under random process noise.
# The learner's settings are those of nominal/trpo.yml.

default: &default
  policy: sb3_robust.policies.MlpPolicy
  normalize: true
  n_timesteps: 1_500_000
  n_envs: 32
  n_steps: 128
  batch_size: 512
  gamma: 0.99
  target_kl: 0.02
  vec_env_wrapper: sb3_robust.zoo.batch_envs
  env_wrapper:
    - sb3_robust.ProcessNoise: {attack: random, epsilon: 0.02, units: normalized, probability: 0.15}
  callback:
    - sb3_robust.CurriculumCallback: {ramp: 0.6}

InvertedPendulum-v5:
  <<: *default
  n_timesteps: 300_000
  gamma: 0.995
  target_kl: 0.01

HalfCheetah-v5:
  <<: *default
  gamma: 0.98

Hopper-v5:
  <<: *default

Walker2d-v5:
  <<: *default

Swimmer-v5:
  <<: *default
  n_timesteps: 1_000_000
  n_envs: 8
  n_steps: 1000
  gamma: 0.9999
  gae_lambda: 0.98
