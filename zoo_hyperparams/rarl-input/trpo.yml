# TRPO against RARL's adversary, with an input-dependent baseline.
# The learner's settings are those of nominal/trpo.yml.

default: &default
  policy: sb3_robust.policies.MlpPolicy
  normalize: true
  n_timesteps: 1_500_000
  n_envs: 32
  n_steps: 128
  batch_size: 512
  gamma: 0.99
  target_kl: 0.02
  vec_env_wrapper: sb3_robust.zoo.batch_envs
  env_wrapper:
    - sb3_robust.AdversarialPush: {bodies: torso, epsilon: 5}
  callback:
    - sb3_robust.RarlCallback
    - sb3_robust.InputBaselineCallback: {baseline: lookahead}

sb3_robust/Walker2dWind-v0:
  <<: *default
  n_timesteps: 1_200_000
  cg_max_steps: 10
  policy_kwargs: "dict(activation_fn=nn.ReLU)"
  env_wrapper:
    - sb3_robust.AdversarialPush: {bodies: [foot, foot_left], epsilon: 5}
