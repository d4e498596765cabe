# Nominal A2C, followed by hardening under the env's default perturbation config and ARPL's attacks.

extends: nominal/a2c
overrides:
  default:
    env_wrapper: sb3_robust.every_noise
    callback: sb3_robust.RobustCallback
