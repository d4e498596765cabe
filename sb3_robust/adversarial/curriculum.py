"""The callback that increases the perturbation probability during training."""

import math
import warnings
from contextlib import ExitStack

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_robust.adversarial.restoration import preserve_noise_setting
from sb3_robust.adversarial.schedules import LinearWarmup, UpdateInterval, WarmupState
from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.model_attributes import ModelAttribute
from sb3_robust.common.validation import check_fraction, check_integer
from sb3_robust.perturbations import configure_noise, get_noise_requirements

NOISE_CURRICULUM = ModelAttribute[WarmupState]("noise_curriculum")


class CurriculumCallback(BaseCallback):
    """
    Increases the perturbation probability of each noise wrapper in the training env from 0 to its ``probability``.
    When ``learn`` returns or raises, each wrapper's ``probability`` is restored.

    The progress is stored in ``model.noise_curriculum`` and saved with the model. A later ``learn`` call increases the
    probability by the same amount per env step as the first call. Delete ``model.noise_curriculum`` to restart the
    curriculum.

    :param ramp: The fraction of the first ``learn`` call after which each wrapper reaches its ``probability``.
    :param increments: The number of equal increments of the probability, as in the ARPL paper. If it is ``None``, the
        probability increases at each rollout.
    :param verbose: The verbosity level, as in SB3's callbacks.
    """

    def __init__(self, ramp: float = 0.6, increments: int | None = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._exit_stack = ExitStack()
        self.ramp = check_fraction("ramp", ramp)
        self.increments = None if increments is None else check_integer("increments", increments)

    def _on_training_start(self) -> None:
        all_requirements = get_noise_requirements(self.training_env)
        if not all_requirements:
            raise ValueError("CurriculumCallback requires a noise wrapper in the training env, got none")
        if not any(requirements.has_curriculum for requirements in all_requirements):
            warnings.warn("CurriculumCallback has no effect, because every probability is 0.", stacklevel=2)
        self._warmup = LinearWarmup(self.model, NOISE_CURRICULUM, self.ramp)
        self._update_interval = UpdateInterval(self.model)
        self._exit_stack = create_learn_exit_stack(self.model)
        self._exit_stack.enter_context(preserve_noise_setting(self.training_env, "probability_scale"))
        # A learned adversary may collect a rollout before the first call of `_on_rollout_start`.
        configure_noise(self.training_env, probability_scale=self._compute_probability_scale())

    def _compute_probability_scale(self) -> float:
        # Evaluate `_warmup` at the last timestep of the next rollout, so that `scale` is nonzero in the first rollout.
        rollout_length = self.model.n_steps if isinstance(self.model, OnPolicyAlgorithm) else 1
        scale = self._warmup.compute_factor(rollout_length * self.training_env.num_envs)
        return scale if self.increments is None else math.floor(scale * self.increments) / self.increments

    def _on_rollout_start(self) -> None:
        scale = self._compute_probability_scale()
        if self._update_interval.start_interval_if_elapsed():
            configure_noise(self.training_env, probability_scale=scale)
        self.logger.record("rollout/curriculum_level", scale)

    def _on_step(self) -> bool:
        self._warmup.update_progress()
        return True

    def _on_training_end(self) -> None:
        self._exit_stack.close()
