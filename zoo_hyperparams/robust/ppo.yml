# Nominal PPO, followed by hardening under the env's default perturbation config and ARPL's attacks.

extends: nominal/ppo
overrides:
  default:
    env_wrapper: sb3_robust.every_noise
    callback: sb3_robust.RobustCallback
