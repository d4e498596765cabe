"""Recognition of envs that simulate with MuJoCo."""

from typing import TYPE_CHECKING, TypeGuard

import gymnasium as gym
import mujoco

if TYPE_CHECKING:

    class MujocoHost(gym.Env):
        """An unwrapped env with a MuJoCo model. The env may replace ``model`` and ``data`` by recompiling."""

        model: mujoco.MjModel
        data: mujoco.MjData

else:
    MujocoHost = gym.Env


def is_mujoco_env(env: gym.Env) -> TypeGuard[MujocoHost]:
    """Return whether ``env`` is unwrapped and has MuJoCo's ``model`` and ``data``. It need not be a ``MujocoEnv``."""
    return (
        not isinstance(env, gym.Wrapper)
        and isinstance(getattr(env, "model", None), mujoco.MjModel)
        and isinstance(getattr(env, "data", None), mujoco.MjData)
    )
