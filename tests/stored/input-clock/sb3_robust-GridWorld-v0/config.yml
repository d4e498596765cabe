!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 64
  - - callback
    - - sb3_robust.InputBaselineCallback:
          baseline: clock
  - - gamma
    - 0.9
  - - learning_rate
    - lin_0.001
  - - n_envs
    - 8
  - - n_epochs
    - 8
  - - n_steps
    - 16
  - - n_timesteps
    - 100000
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
