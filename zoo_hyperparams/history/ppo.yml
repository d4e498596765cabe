# One feed-forward PPO policy that also observes its last observations and actions, from which it can infer the dynamics.

extends: nominal/ppo
overrides:
  default:
    env_wrapper:
      - sb3_robust.ObservationActionHistory: {history_length: 4}
  sb3_robust/HalfCheetahRotation-v0: &half_cheetah_family
    env_wrapper:
      - sb3_robust.ObservationActionHistory: {history_length: 2}
    policy_kwargs: {net_arch: [128, 128]}
  sb3_robust/HalfCheetahInversion-v0:
    <<: *half_cheetah_family
