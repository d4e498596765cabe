# A2C with the smoothness penalty of SA-PPO.
# The learner's settings are those of nominal/a2c.yml.

default: &default
  policy: sb3_robust.policies.MlpPolicy
  normalize: true
  n_timesteps: 1_500_000
  n_envs: 32
  n_steps: 32
  gamma: 0.99
  gae_lambda: 0.95
  normalize_advantage: true
  ent_coef: 0.003
  learning_rate: lin_0.003
  policy_kwargs: {log_std_init: -0.3}
  vec_env_wrapper: sb3_robust.zoo.batch_envs
  callback:
    - sb3_robust.SmoothnessCallback: {epsilon: 0.1, weight: 0.1}

InvertedPendulum-v5:
  <<: *default
  n_timesteps: 300_000

HalfCheetah-v5:
  <<: *default
  n_envs: 16
  n_steps: 5
  gamma: 0.98
  gae_lambda: 0.9
  normalize_advantage: false
  ent_coef: 0.0
  learning_rate: lin_0.0007
  policy_kwargs: {log_std_init: -0.5}
  callback:
    - sb3_robust.SmoothnessCallback: {epsilon: 0.15, weight: 0.1}

Hopper-v5:
  <<: *default
  n_steps: 64
  gamma: 0.993
  ent_coef: 0.02
  learning_rate: lin_0.005
  callback:
    - sb3_robust.SmoothnessCallback: {epsilon: 0.075, weight: 0.1}

Walker2d-v5:
  <<: *default
  callback:
    - sb3_robust.SmoothnessCallback: {epsilon: 0.05, weight: 0.1}
