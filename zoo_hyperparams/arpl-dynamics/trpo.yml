# TRPO under ARPL's dynamics noise, with an agent that observes the factors.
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
    - sb3_robust.DynamicsNoise: &noise
        parameters: {mass: [0.5, 1.5]}
        attack: arpl
        epsilon: 0.1
        probability: 0.05
        observe_parameters: true
  callback:
    - sb3_robust.CurriculumCallback: {ramp: 0.6}

InvertedPendulum-v5:
  <<: *default
  n_timesteps: 300_000
  gamma: 0.995
  target_kl: 0.01
  env_wrapper:
    - sb3_robust.DynamicsNoise: {<<: *noise, parameters: {"mass:cart": [0.5, 1.5], "mass:pole": [0.5, 1.5]}}

HalfCheetah-v5:
  <<: *default
  gamma: 0.98
  env_wrapper:
    - sb3_robust.DynamicsNoise: {<<: *noise, parameters: {"mass:torso": [0.5, 1.5], friction: [0.5, 1.5]}}

Hopper-v5:
  <<: *default
  env_wrapper:
    # With friction up to 1.5, PPO does not learn a steady hop within these steps.
    - sb3_robust.DynamicsNoise: {<<: *noise, parameters: {"mass:torso": [0.5, 1.5], friction: [0.5, 1.1]}}

Walker2d-v5:
  <<: *default
  env_wrapper:
    - sb3_robust.DynamicsNoise: {<<: *noise, parameters: {"mass:torso": [0.5, 1.5], friction: [0.5, 1.5]}}

Swimmer-v5:
  <<: *default
  n_timesteps: 1_000_000
  n_envs: 8
  n_steps: 1000
  gamma: 0.9999
  gae_lambda: 0.98
