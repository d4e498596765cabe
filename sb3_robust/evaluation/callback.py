"""Periodic evaluation of robustness during training."""

from collections.abc import Sequence

from stable_baselines3.common.callbacks import BaseCallback

from sb3_robust.common.rng import preserve_rng_state
from sb3_robust.common.validation import check_integer
from sb3_robust.evaluation.agent_spec import EnvSource
from sb3_robust.evaluation.config import EvaluationConfig
from sb3_robust.evaluation.entries import create_entries
from sb3_robust.evaluation.plan import EvaluationPlan
from sb3_robust.evaluation.runner import run_suites
from sb3_robust.evaluation.statistics import worst_cases
from sb3_robust.evaluation.suites import Suite
from sb3_robust.perturbations import PerturbationSource, load_perturbations


class RobustnessCallback(BaseCallback):
    """
    Evaluates the model periodically, and logs its worst-case return in each suite as ``robustness/<suite>``.

    To reduce the run time, each perturbation runs only at its budget, the largest magnitude that is eligible as the
    worst case. The ``dynamics`` suite evaluates only the corners of its grid of parameter factors. The callback does
    not change the result of training.

    :param env: An env ID, or a function that creates one unperturbed env.
    :param eval_freq: The number of env steps between evaluations, summed over all envs.
    :param suites: Names of registered suites, and :class:`Suite` objects, as in :func:`evaluate`.
    :param episodes: The number of episodes per condition.
    :param epsilon: The budget of the attacks, in standard deviations of the observations.
    :param verbose: The verbosity level of ``BaseCallback``.
    :param perturbations: A perturbation config, as in :func:`evaluate`.
    """

    def __init__(
        self,
        env: EnvSource,
        eval_freq: int = 250_000,
        suites: Sequence[str | Suite] | None = None,
        episodes: int = 3,
        epsilon: float | None = None,
        verbose: int = 0,
        perturbations: PerturbationSource | None = None,
    ) -> None:
        super().__init__(verbose)
        self.env, self.eval_freq = env, check_integer("eval_freq", eval_freq, high=2**53)
        config = None if perturbations is None else load_perturbations(perturbations)
        self.config = EvaluationConfig(suites, episodes, epsilon=epsilon, budget_only=True, perturbations=config)

    def _on_training_start(self) -> None:
        self._last_eval_timestep = self.num_timesteps
        with preserve_rng_state():
            # `add_entry` validates the env and the suites, so an error is raised now, not after `eval_freq` steps.
            EvaluationPlan(self.config).add_entry(create_entries(self.model, self.env)[0])

    def _on_step(self) -> bool:
        if self.num_timesteps - self._last_eval_timestep >= self.eval_freq:
            self._last_eval_timestep = self.num_timesteps
            with preserve_rng_state():
                table = run_suites(create_entries(self.model, self.env), self.config, output_directory=None, workers=1)
            for suite_name, mean_return in worst_cases(table).iloc[0].items():
                self.logger.record(f"robustness/{suite_name}", mean_return)
            self.logger.dump(self.num_timesteps)
        return True
