# PD-VF. Its population is trained with nominal/ppo.yml. n_timesteps covers all phases, and equals the value there.

default: &default
  policy: sb3_robust.pdvf.PDVFPolicy
  n_timesteps: 1_500_000
  n_envs: 60
  generalist_share: 0.4
  specialists_share: 0.3
  checkpoints: 1
  vec_env_wrapper: sb3_robust.zoo.batch_envs

sb3_robust/Spaceship-v0:
  <<: *default
  n_timesteps: 4_000_000
  decoder: linear
  probe_steps: 2
  n_stages: 20
  generalist_share: 0.25
  specialists_share: 0.5

sb3_robust/SwimmerCurrent-v0:
  <<: *default
  n_timesteps: 3_500_000
  generalist_share: 0.28
  specialists_share: 0.21

sb3_robust/AntWind-v0: &ant_family
  <<: *default
  n_timesteps: 5_000_000
  generalist_share: 0.45
  specialists_share: 0.35
  population_seed: 0

sb3_robust/AntLegs-v0:
  <<: *ant_family
  n_timesteps: 3_000_000
  specialists_share: 0.3

sb3_robust/HalfCheetahRotation-v0: &half_cheetah_family
  <<: *default
  n_timesteps: 3_000_000
  generalist_share: 0.0
  anchor_share: 0.5
  specialists_share: 0.22
  checkpoints: 0
  decoder: linear
  # With a longer probe, the wrong policy acts long enough to turn the cheetah over.
  probe_steps: 2
  false_alarm_rate: 0.03
  n_stages: 2

sb3_robust/HalfCheetahInversion-v0:
  <<: *half_cheetah_family
  # With 16 training envs, phases 2 and 3 take at least 960,000 steps.
  anchor_share: 0.48
  specialists_share: 0.19
