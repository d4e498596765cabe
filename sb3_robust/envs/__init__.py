"""The tasks of the implemented papers. Importing this package registers them without importing their modules."""

import gymnasium as gym

_TWO_SERVER_KWARGS = {"rates": (1.0, 1.0), "mean_gap": 165.0, "observe": "lengths", "observe_input": False}

for _name, _entry_point, _max_episode_steps, _kwargs in [
    ("GridWorld-v0", "input_driven.grid_world:GridWorldEnv", None, {}),
    ("LoadBalance-v0", "input_driven.load_balance:LoadBalanceEnv", None, {}),
    ("LoadBalanceTwoServers-v0", "input_driven.load_balance:LoadBalanceEnv", None, _TWO_SERVER_KWARGS),
    ("Bitrate-v0", "input_driven.bitrate:BitrateEnv", None, {}),
    ("Battery-v0", "input_driven.battery:BatteryEnv", None, {}),
    ("Walker2dWind-v0", "input_driven.walker_wind:Walker2dWindEnv", 1000, {}),
    ("HalfCheetahTiles-v0", "input_driven.cheetah_tiles:HalfCheetahTilesEnv", 1000, {}),
    ("ArmTracking-v0", "input_driven.arm_tracking:ArmTrackingEnv", 1000, {}),
    ("Spaceship-v0", "families.spaceship:SpaceshipEnv", None, {}),
    ("SwimmerCurrent-v0", "families.swimmer:SwimmerCurrentEnv", 1000, {}),
    ("AntWind-v0", "families.ant:AntWindEnv", 256, {}),
    ("AntLegs-v0", "families.ant:AntLegsEnv", 256, {}),
    ("HalfCheetahRotation-v0", "families.half_cheetah:create_rotation_env", 1000, {}),
    ("HalfCheetahInversion-v0", "families.half_cheetah:create_inversion_env", 1000, {}),
]:
    gym.register(
        f"sb3_robust/{_name}", f"{__name__}.{_entry_point}", max_episode_steps=_max_episode_steps, kwargs=_kwargs
    )
