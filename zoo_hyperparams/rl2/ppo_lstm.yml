# RL2: recurrent PPO that also observes its last action and reward.
# Where it is set here, n_timesteps gives about the same training time as PD-VF.

extends: nominal/ppo
overrides:
  default:
    policy: MlpLstmPolicy
    n_envs: 32
    n_steps: 64
    batch_size: 512
    n_epochs: 4
    policy_kwargs: "dict(activation_fn=nn.ReLU, lstm_hidden_size=64, net_arch=[64])"
    env_wrapper: sb3_robust.ObserveLastStep
  sb3_robust/Spaceship-v0:
    n_timesteps: 450_000
    policy_kwargs: "dict(activation_fn=nn.ReLU, lstm_hidden_size=64, net_arch=[64], log_std_init=0.5)"
  sb3_robust/SwimmerCurrent-v0:
    n_timesteps: 1_400_000
    n_steps: 128
    policy_kwargs: {lstm_hidden_size: 64, net_arch: [64]}
  sb3_robust/AntWind-v0: &ant_family
    n_timesteps: 3_000_000
    n_envs: 64
    n_steps: 32
    n_epochs: 5
    policy_kwargs: "dict(activation_fn=nn.ReLU, lstm_hidden_size=64, net_arch=[128], log_std_init=-1.2)"
  sb3_robust/AntLegs-v0:
    <<: *ant_family
    n_timesteps: 1_800_000
  sb3_robust/HalfCheetahRotation-v0: &half_cheetah_family
    n_envs: 64
    n_steps: 32
    policy_kwargs: "dict(activation_fn=nn.ReLU, lstm_hidden_size=64, net_arch=[128], log_std_init=-1.0)"
  sb3_robust/HalfCheetahInversion-v0:
    <<: *half_cheetah_family
