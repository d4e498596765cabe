# TRPO with the critic that most reduces the measured variance of the policy gradient, or else the state critic.

extends: nominal/trpo
overrides:
  default:
    callback:
      - sb3_robust.InputBaselineCallback: {baseline: auto}
