"""Subclasses of rl-zoo3's algorithms that connect the agent to the noise wrappers in ``learn`` and in ``load``."""

from typing import Any, Self

import stable_baselines3 as sb3
from gymnasium import spaces
from rl_zoo3.callbacks import TrialEvalCallback
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_robust.adversarial import AdversaryCallback, TwoPlayerCallback, get_appended_parameter_count, iter_callbacks
from sb3_robust.baselines import MetaPolicyMixin
from sb3_robust.common.file_io import open_archive_atomically
from sb3_robust.common.model_attributes import WAS_INTERRUPTED, record_statistics
from sb3_robust.networks import NAN_CAUSES_HINT, ActorCritic
from sb3_robust.perturbations import get_noise_requirements
from sb3_robust.policies import MlpPolicy, PrivilegedPolicy
from sb3_robust.ppo import PPO
from sb3_robust.zoo.envs import connect_pending_replay_env
from sb3_robust.zoo.launcher import active_launch_options

_META_POLICY_ALGOS = ("ppo", "a2c", "trpo")


def create_plugin_algorithm(algo: str, algorithm: type[BaseAlgorithm]) -> type[BaseAlgorithm]:
    """Return a subclass of ``algorithm`` with the same name. ``algorithm`` can load the archives of the subclass."""
    mixins: list[type] = [_PluginMixin]
    if algo in _META_POLICY_ALGOS and not issubclass(algorithm, MetaPolicyMixin):
        mixins.append(_OptionalMetaPolicy)
    if algorithm is sb3.PPO:
        mixins.append(_OptionalFastPPO)
    return type(algorithm.__name__, (*mixins, algorithm), {"__module__": __name__})


class _PluginMixin(BaseAlgorithm):
    def _setup_model(self) -> None:
        # The `default` entry of the bundled configs names `MlpPolicy`, and must also serve a Dict observation.
        if self.policy_class is MlpPolicy and isinstance(self.observation_space, spaces.Dict):
            self.policy_class = self.policy_aliases["MultiInputPolicy"]
        # `n_privileged` can be missing, because a hyperparameter search replaces the config's `policy_kwargs`.
        if self.policy_class is PrivilegedPolicy and self.env is not None and "n_privileged" not in self.policy_kwargs:
            self.policy_kwargs = self.policy_kwargs | {"n_privileged": get_appended_parameter_count(self.env)}
        super()._setup_model()  # type: ignore[safe-super]

    def learn(self, total_timesteps: int, callback: MaybeCallback = None, *args: Any, **kwargs: Any) -> Self:
        try:
            WAS_INTERRUPTED.delete(self)
            super().learn(total_timesteps, self._add_adversary_callback(callback), *args, **kwargs)  # type: ignore[safe-super]
        except KeyboardInterrupt:
            WAS_INTERRUPTED.set(self, True)
            raise
        if any(weights.isnan().any() for weights in self.policy.parameters()):
            raise ValueError(f"The policy's weights are NaN after training. {NAN_CAUSES_HINT}")
        _run_final_trial_evaluation(callback)
        return self

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # After the last rollout, `num_timesteps` can exceed `total_timesteps`, which makes rl-zoo3's linear schedule
        # negative. Only sb3-robust's commands clamp it, so that the results of rl-zoo3's commands do not change.
        if active_launch_options.get() is not None:
            num_timesteps = min(num_timesteps, total_timesteps)
        super()._update_current_progress_remaining(num_timesteps, total_timesteps)

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        record_statistics(self)
        with open_archive_atomically(path) as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def load(cls, path: Any, *args: Any, **kwargs: Any) -> Self:
        model = super().load(path, *args, **kwargs)
        connect_pending_replay_env(path)
        return model

    def _add_adversary_callback(self, callback: MaybeCallback) -> MaybeCallback:
        """Prepend an ``AdversaryCallback`` if ``callback`` contains none and ``self.env`` has noise wrappers."""
        has_noise = self.env is not None and get_noise_requirements(self.env)
        if not has_noise or any(isinstance(child, AdversaryCallback) for child in iter_callbacks(callback)):
            return callback
        if isinstance(callback, list):
            return [AdversaryCallback(), *callback]
        return [AdversaryCallback(), callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)]


class _OptionalMetaPolicy(MetaPolicyMixin):
    def __init__(self, *args: Any, adaptation_steps: int = 0, **kwargs: Any) -> None:
        super().__init__(*args, adaptation_steps=adaptation_steps, **kwargs)


class _OptionalFastPPO(PPO):
    def _create_actor_critic(self) -> ActorCritic | None:
        # The results of rl-zoo3's commands and configs must not change, and the faster loops round differently.
        is_enabled = isinstance(self.policy, MlpPolicy) or active_launch_options.get() is not None
        return super()._create_actor_critic() if is_enabled else None


def _run_final_trial_evaluation(callback: MaybeCallback) -> None:
    """
    Run each unpruned ``TrialEvalCallback`` in ``callback`` once more, if ``callback`` has a ``TwoPlayerCallback``.

    ``TrialEvalCallback`` does not count the adversary's steps, so it would skip its last scheduled evaluation.
    """
    callbacks = list(iter_callbacks(callback))
    if any(isinstance(child, TwoPlayerCallback) for child in callbacks):
        for child in callbacks:
            if isinstance(child, TrialEvalCallback) and not child.is_pruned:
                child.eval_freq = 1
                child.on_step()
