!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 64
  - - callback
    - - sb3_robust.CurriculumCallback:
          ramp: 0.6
  - - env_wrapper
    - - sb3_robust.DynamicsNoise:
          attack: arpl
          epsilon: 0.1
          observe_parameters: true
          parameters:
            mass:cart:
            - 0.5
            - 1.5
            mass:pole:
            - 0.5
            - 1.5
          probability: 0.05
  - - gamma
    - 0.99
  - - learning_rate
    - lin_0.001
  - - n_envs
    - 8
  - - n_epochs
    - 8
  - - n_steps
    - 16
  - - n_timesteps
    - 300000
  - - normalize
    - true
  - - policy
    - sb3_robust.policies.MlpPolicy
  - - policy_kwargs
    - net_arch:
      - 4
      ortho_init: false
  - - vec_env_wrapper
    - sb3_robust.zoo.batch_envs
