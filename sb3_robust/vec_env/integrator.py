"""Training with a cheaper integrator than the task's own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.sb3_internals import get_total_timesteps
from sb3_robust.common.validation import check_number
from sb3_robust.simulators.mujoco.access import MujocoHost, is_mujoco_env

logger = logging.getLogger(__name__)

_EULER, _RK4 = int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_RK4)


class FastIntegratorCallback(BaseCallback):
    """
    Replaces the RK4 integrator of the training envs with Euler, and restores RK4 for the last part of the training.

    :param fraction: The fraction of the total timesteps that use Euler, at most 0.95.
    :param verbose: The verbosity level, as in SB3's callbacks.
    """

    def __init__(self, fraction: float = 0.8, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.fraction = check_number("fraction", fraction, high=0.95)
        #: The indices of the envs that currently use Euler in place of RK4.
        self._env_indices: list[int] = []

    def _on_training_start(self) -> None:
        self._last_timestep = self.fraction * get_total_timesteps(self.model)
        env_indices = [index for index, env in enumerate(self._get_envs()) if env.model.opt.integrator == _RK4]
        if not env_indices:
            logger.warning("FastIntegratorCallback has no effect, because the env does not use the RK4 integrator.")
        if self.model.num_timesteps < self._last_timestep:
            self._env_indices = env_indices
            create_learn_exit_stack(self.model).callback(self._restore_integrator)
            self._set_integrator(_EULER)

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._last_timestep:
            self._restore_integrator()
        return True

    def _on_rollout_end(self) -> None:
        self.logger.record("rollout/integrator", "Euler" if self._env_indices else "original")

    def _on_training_end(self) -> None:
        self._restore_integrator()

    @contextmanager
    def use_original_integrator(self) -> Iterator[None]:
        """Use RK4 for the duration of a ``with`` block."""
        self._set_integrator(_RK4)
        try:
            yield
        finally:
            self._set_integrator(_EULER)

    def _restore_integrator(self) -> None:
        if self._env_indices:
            self._set_integrator(_RK4)
            self._env_indices = []

    def _set_integrator(self, integrator: int) -> None:
        envs = self._get_envs()
        for index in self._env_indices:
            envs[index].model.opt.integrator = integrator

    def _get_envs(self) -> list[MujocoHost]:
        """Return the unwrapped training envs. A ``BatchVecEnv`` reloads their models before its next step."""
        if not isinstance(venv := self.training_env.unwrapped, DummyVecEnv):
            raise ValueError(
                f"FastIntegratorCallback requires a DummyVecEnv or a BatchVecEnv, got {type(venv).__name__}"
            )
        envs = [env.unwrapped for env in venv.envs]
        if len(mujoco_envs := list(filter(is_mujoco_env, envs))) < len(envs):
            raise ValueError(f"FastIntegratorCallback requires a MuJoCo env, got {envs[0]}")
        return mujoco_envs
