# PPO without perturbations. The configs of the other methods extend this file.

default: &default
  policy: sb3_robust.policies.MlpPolicy
  normalize: true
  n_timesteps: 1_500_000
  n_envs: 32
  n_steps: 128
  batch_size: 512
  n_epochs: 8
  gamma: 0.99
  learning_rate: lin_0.001
  policy_kwargs: {log_std_init: -0.3}
  vec_env_wrapper: sb3_robust.zoo.batch_envs

InvertedPendulum-v5:
  <<: *default
  n_timesteps: 300_000

HalfCheetah-v5: &half_cheetah
  <<: *default
  n_steps: 64
  n_epochs: 5
  gamma: 0.98
  gae_lambda: 0.9
  # With the default log_std_init, training often converges to a slow gait.
  policy_kwargs: "dict(activation_fn=nn.ReLU, log_std_init=-1.0)"

Hopper-v5:
  <<: *default
  gamma: 0.993
  ent_coef: 0.005
  learning_rate: lin_0.002

Walker2d-v5:
  <<: *default
  ent_coef: 0.005

Swimmer-v5:
  <<: *default
  n_timesteps: 1_000_000
  n_envs: 8
  n_steps: 1000
  batch_size: 250
  gamma: 0.9999
  gae_lambda: 0.98
  policy_kwargs: {log_std_init: -0.5}

Ant-v5:
  <<: *default
  n_timesteps: 3_000_000
  n_envs: 128
  # Without it, the standard deviation can collapse before the agent has learned to run.
  ent_coef: 0.01
  n_steps: 32
  batch_size: 1024
  n_epochs: 5
  gae_lambda: 0.8
  policy_kwargs: {log_std_init: -1.0, net_arch: [128, 128]}

sb3_robust/GridWorld-v0:
  <<: *default
  n_timesteps: 100_000
  gamma: 0.9

sb3_robust/LoadBalance-v0: &load_balance
  <<: *default
  n_timesteps: 3_000_000
  n_envs: 32
  n_steps: 500
  gamma: 0.99
  gae_lambda: 1.0
  normalize: {clip_reward: .inf}
  batch_size: 1000
  n_epochs: 4
  learning_rate: lin_0.003
  policy_kwargs: "dict(activation_fn=nn.ReLU)"
  ent_coef: 0.01

sb3_robust/LoadBalanceTwoServers-v0:
  <<: *load_balance
  n_timesteps: 1_000_000
  gamma: 0.995
  gae_lambda: 0.99
  ent_coef: 0.0

sb3_robust/Bitrate-v0:
  <<: *default
  n_timesteps: 1_500_000
  normalize: {clip_reward: .inf}
  batch_size: 1024
  n_epochs: 4
  ent_coef: 0.01
  learning_rate: lin_0.003
  policy_kwargs: "dict(activation_fn=nn.ReLU)"

sb3_robust/Battery-v0:
  <<: *default
  n_timesteps: 1_000_000
  n_steps: 168
  batch_size: 672
  n_epochs: 4
  learning_rate: lin_0.003
  policy_kwargs: "dict(activation_fn=nn.ReLU, log_std_init=-1.0)"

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

sb3_robust/Spaceship-v0:
  <<: *default
  n_timesteps: 4_000_000
  n_envs: 64
  n_steps: 64
  batch_size: 512
  n_epochs: 4
  learning_rate: lin_0.003
  policy_kwargs: "dict(activation_fn=nn.ReLU, log_std_init=0.5)"
  gamma: 1.0
  normalize: {epsilon: 1.0e-16}  # the first rewards are about 1e-7

sb3_robust/SwimmerCurrent-v0:
  <<: *default
  n_timesteps: 3_500_000
  n_envs: 8
  n_steps: 1000
  batch_size: 250
  gamma: 0.9999
  gae_lambda: 0.98
  policy_kwargs: {log_std_init: -0.5}

sb3_robust/AntWind-v0: &ant_family
  <<: *default
  n_timesteps: 5_000_000
  n_envs: 64
  n_steps: 32
  n_epochs: 5
  gamma: 0.97
  gae_lambda: 0.8
  learning_rate: lin_0.0006
  policy_kwargs: "dict(activation_fn=nn.ReLU, log_std_init=-1.2, net_arch=[128, 128])"

sb3_robust/AntLegs-v0:
  <<: *ant_family
  n_timesteps: 3_000_000

sb3_robust/HalfCheetahRotation-v0: &half_cheetah_family
  <<: *half_cheetah
  n_timesteps: 3_000_000

sb3_robust/HalfCheetahInversion-v0:
  <<: *half_cheetah_family
