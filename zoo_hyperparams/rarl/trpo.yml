# TRPO against RARL's adversary, which uses half of the steps.

extends: nominal/trpo
overrides:
  default:
    env_wrapper:
      - sb3_robust.AdversarialPush: {epsilon: 5}
    callback:
      - sb3_robust.RarlCallback
  InvertedPendulum-v5:
    env_wrapper:
      - sb3_robust.AdversarialPush: {bodies: pole, epsilon: 5}
  HalfCheetah-v5:
    env_wrapper:
      - sb3_robust.AdversarialPush: {bodies: [torso, bfoot, ffoot], epsilon: 5}
  Hopper-v5:
    env_wrapper:
      - sb3_robust.AdversarialPush: {bodies: foot, epsilon: 5}
  Walker2d-v5: &both_feet
    env_wrapper:
      - sb3_robust.AdversarialPush: {bodies: [foot, foot_left], epsilon: 5}
  sb3_robust/Walker2dWind-v0: *both_feet
