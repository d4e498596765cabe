!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 64
  - - callback
    - - sb3_robust.InputBaselineCallback:
          baseline: lookahead
  - - gamma
    - 0.9
  - - n_envs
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
  - - target_kl
    - 0.02
  - - vec_env_wrapper
    - sb3_robust.zoo.batch_envs
