# A2C with a baseline from the other envs that run the same input sequence.

extends: nominal/a2c
overrides:
  default:
    callback:
      - sb3_robust.InputBaselineCallback: {baseline: replay}
