"""The provenance of a training run."""

import gymnasium as gym
from rl_zoo3.utils import get_wrapper_class

from sb3_robust.common.provenance import Provenance, compute_provenance
from sb3_robust.common.source_code import compute_source_digests
from sb3_robust.serialization import iter_config_entries
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.zoo.configs import Hyperparams

_IMPORT_PATH_KEYS = ("env_wrapper", "vec_env_wrapper", "callback", "policy")


@redirect_mujoco_warnings()
def compute_training_provenance(env_id: str, env_kwargs: Hyperparams, hyperparams: Hyperparams) -> Provenance:
    """
    Return the provenance of the env, with the modules that ``hyperparams`` names and the files that its wrappers read.

    As in rl-zoo3, ``env_kwargs`` replaces the ``env_kwargs`` of ``hyperparams``, unless it is empty.
    """
    wrap_env = get_wrapper_class(hyperparams)

    def make_env() -> gym.Env:
        env = gym.make(env_id, **(env_kwargs or hyperparams.get("env_kwargs", {})), disable_env_checker=True)
        # The wrappers are not stepped, since a noise wrapper may require an agent.
        if wrap_env is not None:
            wrap_env(env)
        return env

    module_names = [
        reference.rpartition(".")[0] if isinstance(reference, str) else reference.__module__
        for key in _IMPORT_PATH_KEYS
        for reference, _ in iter_config_entries(hyperparams.get(key))
    ]
    return compute_provenance(make_env) | compute_source_digests(filter(None, module_names))
