"""Batched tasks, and the lookup from an env class to its vectorized implementation."""

import gymnasium as gym
from gymnasium.envs.mujoco import (
    ant_v5,
    half_cheetah_v5,
    hopper_v5,
    humanoid_v5,
    inverted_pendulum_v5,
    reacher_v5,
    swimmer_v5,
    walker2d_v5,
)

from sb3_robust.envs.base import ArrayEnv
from sb3_robust.envs.families.ant import AntLegsEnv, AntWindEnv
from sb3_robust.envs.families.swimmer import SwimmerCurrentEnv
from sb3_robust.envs.input_driven.arm_tracking import ArmTrackingEnv
from sb3_robust.envs.input_driven.cheetah_tiles import HalfCheetahTilesEnv
from sb3_robust.envs.input_driven.walker_wind import Walker2dWindEnv
from sb3_robust.vec_env.tasks import builtin, gymnasium_v5
from sb3_robust.vec_env.tasks.base import VectorizedTask

_TASK_CLASSES: dict[type, type[VectorizedTask]] = {
    ant_v5.AntEnv: gymnasium_v5.Ant,
    half_cheetah_v5.HalfCheetahEnv: gymnasium_v5.HalfCheetah,
    hopper_v5.HopperEnv: gymnasium_v5.Hopper,
    humanoid_v5.HumanoidEnv: gymnasium_v5.Humanoid,
    inverted_pendulum_v5.InvertedPendulumEnv: gymnasium_v5.InvertedPendulum,
    reacher_v5.ReacherEnv: gymnasium_v5.Reacher,
    swimmer_v5.SwimmerEnv: gymnasium_v5.Swimmer,
    walker2d_v5.Walker2dEnv: gymnasium_v5.Walker2d,
    AntLegsEnv: builtin.AntWithoutContacts,
    AntWindEnv: builtin.AntWithoutContacts,
    ArmTrackingEnv: builtin.ArmTracking,
    HalfCheetahTilesEnv: builtin.HalfCheetahTiles,
    SwimmerCurrentEnv: gymnasium_v5.Swimmer,
    Walker2dWindEnv: builtin.Walker2dWind,
}


def get_vectorized_task_class(env: gym.Env) -> type[VectorizedTask] | None:
    """
    Return the class that reimplements the unwrapped ``env`` on arrays, or ``None`` if there is none.
    """
    # Look up the exact class, since a subclass may override any method.
    return builtin.ArrayTask if type(env).step is ArrayEnv.step else _TASK_CLASSES.get(type(env))
