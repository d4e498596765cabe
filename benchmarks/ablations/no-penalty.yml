# The robust method without the smoothness penalty.

extends: nominal/ppo
overrides:
  default:
    env_wrapper: sb3_robust.every_noise
    callback:
      - sb3_robust.RobustCallback: {smoothness: 0}
