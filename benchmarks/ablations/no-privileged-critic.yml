# The robust method without the privileged critic.

extends: nominal/ppo
overrides:
  default:
    env_wrapper: sb3_robust.every_noise
    callback:
      - sb3_robust.RobustCallback: {privileged_critic: false}
