!!python/object/apply:collections.OrderedDict
- - - batch_size
    - 64
  - - callback
    - - sb3_robust.RarlCallback
  - - env_wrapper
    - - sb3_robust.AdversarialPush:
          bodies: pole
          epsilon: 5
  - - gamma
    - 0.995
  - - n_envs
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
  - - target_kl
    - 0.01
  - - vec_env_wrapper
    - sb3_robust.zoo.batch_envs
