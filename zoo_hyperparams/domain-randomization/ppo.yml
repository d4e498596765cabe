# PPO with physical parameters that are sampled for each episode and not observed.

extends: nominal/ppo
overrides:
  default:
    # Without arguments, apply_perturbations receives the config that `sb3-robust init` writes.
    env_wrapper: sb3_robust.apply_perturbations
  InvertedPendulum-v5:
    env_wrapper:
      - sb3_robust.DynamicsNoise: {parameters: {"mass:cart": [0.5, 1.5], "mass:pole": [0.5, 1.5]}}
  HalfCheetah-v5: &torso_and_friction
    env_wrapper:
      - sb3_robust.DynamicsNoise: {parameters: {"mass:torso": [0.5, 1.5], friction: [0.5, 1.5]}}
  Hopper-v5:
    # With friction up to 1.5, PPO does not learn a stable gait within the step budget.
    env_wrapper:
      - sb3_robust.DynamicsNoise: {parameters: {"mass:torso": [0.5, 1.5], friction: [0.5, 1.1]}}
  Walker2d-v5: *torso_and_friction
  Swimmer-v5: &mass
    env_wrapper:
      - sb3_robust.DynamicsNoise: {parameters: {mass: [0.5, 1.5]}}
  Ant-v5: *mass
