"""
Batching of rl-zoo3's envs, and the env kwarg ``perturb``.

rl-zoo3 applies a config's wrappers to every env. Evaluation and replay envs have their noise disabled unless
``perturb`` is ``True``.
"""

import os
from contextvars import ContextVar
from typing import Any

from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_robust.common.sb3_internals import copy_pending_seeds
from sb3_robust.common.validation import check_bool
from sb3_robust.perturbations import AdversarialPush, configure_noise, connect, get_noise_requirements
from sb3_robust.serialization import load_agent
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.vec_env import BatchVecEnv

#: The env to connect to the agent when the model loads. It is a context variable, because `enjoy` passes no env to
#: `load` and runs no callbacks.
_pending_replay_env: ContextVar[VecEnv | None] = ContextVar("pending_replay_env", default=None)


def batch_envs(venv: VecEnv) -> VecEnv:
    """
    Convert a ``DummyVecEnv`` to a ``BatchVecEnv``. Use it as the ``vec_env_wrapper`` of a config.

    :param venv: The env that rl-zoo3 created.
    :return: A ``BatchVecEnv`` of the same envs, or ``venv`` unchanged if it is not a ``DummyVecEnv``, as with
        ``--vec-env subproc``.
    """
    if type(venv) is not DummyVecEnv:
        return venv
    batch_env = BatchVecEnv([lambda env=env: env for env in venv.envs], verbose=venv.num_envs > 1)  # type: ignore[misc]
    copy_pending_seeds(venv, batch_env)
    return batch_env


@redirect_mujoco_warnings()
def create_replay_env(*args: Any, env_kwargs: dict[str, object] | None = None, **kwargs: Any) -> VecEnv:
    """
    Create the env of the ``enjoy`` command.

    Remove ``perturb`` from ``env_kwargs``, call ``make_vec_env``, and enable the noise only if ``perturb`` was true.
    """
    env_kwargs, perturb = split_perturb_kwarg(env_kwargs or {})
    env = make_vec_env(*args, **kwargs, env_kwargs=env_kwargs)  # type: ignore[misc]
    set_noise_enabled(env, perturb)
    _pending_replay_env.set(env if perturb else None)
    return env


def connect_pending_replay_env(archive_path: str | os.PathLike) -> None:
    """Connect the agent in ``archive_path`` to the last result of ``create_replay_env``, if it has noise enabled."""
    if (env := _pending_replay_env.get()) is not None:
        _pending_replay_env.set(None)
        # SB3 has just unpickled `archive_path`, so the allow-list would prevent nothing.
        connect(env, load_agent(archive_path, trust=True))


def split_perturb_kwarg(env_kwargs: dict[str, object]) -> tuple[dict[str, object], bool]:
    """Return ``env_kwargs`` without ``perturb``, and the value of ``perturb``."""
    remaining_kwargs = dict(env_kwargs)
    return remaining_kwargs, check_bool("perturb", remaining_kwargs.pop("perturb", False))


def set_noise_enabled(env: VecEnv, perturb: bool) -> None:
    """Set ``enabled`` to ``perturb`` on all noise wrappers of ``env``, an evaluation or replay env."""
    if perturb and not get_noise_requirements(env):
        raise ValueError("perturb:True requires a noise wrapper in the config's env_wrapper, got a config without any")
    if perturb and any(env.env_is_wrapped(AdversarialPush)):
        raise ValueError("perturb:True does not support AdversarialPush, since RARL's adversary acts only in training")
    configure_noise(env, enabled=perturb)
