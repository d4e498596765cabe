# PPO with meta-policy optimisation over input sequences.
# The learner's settings are those of the nominal method, but that each rollout covers a whole episode.

default: &default
  policy: sb3_robust.policies.MlpPolicy
  normalize: true
  n_timesteps: 1_500_000
  n_envs: 8
  n_steps: 1000
  batch_size: 500
  n_epochs: 8
  gamma: 0.99
  learning_rate: lin_0.001
  policy_kwargs: {log_std_init: -0.3}
  vec_env_wrapper: sb3_robust.zoo.batch_envs
  adaptation_steps: 1

sb3_robust/GridWorld-v0:
  <<: *default
  n_timesteps: 100_000
  gamma: 0.9
  n_steps: 100
  batch_size: 400

sb3_robust/LoadBalance-v0: &ten_servers
  <<: *default
  n_timesteps: 3_000_000
  gamma: 0.99
  gae_lambda: 1.0
  normalize: {clip_reward: .inf}
  n_epochs: 4
  learning_rate: lin_0.003
  policy_kwargs: "dict(activation_fn=nn.ReLU)"
  ent_coef: 0.01
  n_steps: 500

sb3_robust/LoadBalanceTwoServers-v0:
  <<: *ten_servers
  n_timesteps: 1_000_000
  gamma: 0.995
  gae_lambda: 0.99
  ent_coef: 0.0

sb3_robust/Bitrate-v0:
  <<: *default
  n_timesteps: 1_500_000
  normalize: {clip_reward: .inf}
  n_epochs: 4
  ent_coef: 0.01
  learning_rate: lin_0.003
  policy_kwargs: "dict(activation_fn=nn.ReLU)"
  n_steps: 500

sb3_robust/Walker2dWind-v0:
  <<: *default
  ent_coef: 0.005

sb3_robust/HalfCheetahTiles-v0:
  <<: *default
  n_timesteps: 1_000_000
  gamma: 0.98
  policy_kwargs: "dict(activation_fn=nn.ReLU, log_std_init=-0.5)"

sb3_robust/ArmTracking-v0:
  <<: *default
  n_timesteps: 1_000_000
  n_epochs: 4
  gamma: 0.9
  learning_rate: lin_0.002
  policy_kwargs: "dict(activation_fn=nn.ReLU)"
