# TD3 with physical parameters that are sampled for each episode and not observed.

extends: nominal/td3
overrides:
  default:
    # Without arguments, apply_perturbations receives the config that `sb3-robust init` writes.
    env_wrapper: sb3_robust.apply_perturbations
  InvertedPendulum-v5: &mass
    env_wrapper:
      - sb3_robust.DynamicsNoise: {parameters: {mass: [0.5, 1.5]}}
  HalfCheetah-v5: *mass
  Hopper-v5: *mass
  Walker2d-v5: *mass
  Swimmer-v5: *mass
  Ant-v5: *mass
