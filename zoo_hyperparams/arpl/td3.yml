# TD3 under ARPL's process noise.
# The learner's settings are those of nominal/td3.yml.

default: &default
  policy: MlpPolicy
  normalize: {norm_obs: true, norm_reward: false}
  n_timesteps: 500_000
  n_envs: 8
  gradient_steps: 4
  learning_starts: 10_000
  noise_type: normal
  noise_std: 0.1
  vec_env_wrapper: sb3_robust.zoo.batch_envs
  env_wrapper:
    - sb3_robust.ProcessNoise: {attack: arpl, epsilon: 0.02, units: normalized, probability: 0.15}
  callback:
    - sb3_robust.CurriculumCallback: {ramp: 0.6}
