# The robust method without the preference for episodes that sometimes fail.

extends: nominal/ppo
overrides:
  default:
    env_wrapper: sb3_robust.every_noise
    callback:
      - sb3_robust.RobustCallback: {adaptive_sampling: false}
