"""The schedule of the validations, and the decisions that follow from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_robust.finetuning.record import HardeningRecord, Validation
from sb3_robust.finetuning.validation import ValidationResult
from sb3_robust.finetuning.weights import load_weights, save_weights, use_saved_critic

#: The factor on the magnitudes after the clean return has fallen.
_BACKOFF_FACTOR = 0.7
#: The further fraction of the clean return that may be lost at the start without a restore. It decreases to 0, since
#: a high learning rate and a raised standard deviation lower the return only temporarily.
_INITIAL_TOLERANCE = 0.3
#: The fraction of the hardening that the validations may take, and the maximum number of intervals between them.
_VALIDATION_FRACTION, _MAX_INTERVALS = 0.2, 8
#: One validation counts as at most this fraction of the steps, so that a short hardening still trains.
_MAX_CHARGED_FRACTION = 0.1
#: An interpolated checkpoint aims to lose this fraction of the clean return that it may lose.
_INTERPOLATION_MARGIN = 0.8
#: The number of further interpolations if the clean return is too low at the last validation before the end.
_INTERPOLATION_RETRIES = 2


@dataclass(frozen=True)
class CheckpointSelector:
    """
    Keeps the checkpoint with the highest perturbed return, among those that keep ``keep`` of the clean return.

    Its whole state is in ``record``, which is saved with ``model``.
    """

    model: OnPolicyAlgorithm
    record: HardeningRecord
    keep: float
    run_validation: Callable[[], ValidationResult]

    @property
    def n_timesteps(self) -> int:
        return self.record["end_timestep"] - self.record["start_timestep"]

    @property
    def progress(self) -> float:
        """The elapsed fraction of the hardening. It is negative before the start."""
        return min((self.model.num_timesteps - self.record["start_timestep"]) / self.n_timesteps, 1.0)

    def validate_input(self, input_returns: Sequence[float] | None) -> None:
        """Record the returns to improve on, which are ``input_returns`` or else measured, and plan the validations."""
        result = self.run_validation()
        # Up to two validations follow the last rollout, so their steps are charged now.
        cost = self._charge_steps(result.n_steps, count=3)
        n_intervals = int(np.clip(_VALIDATION_FRACTION * self.n_timesteps // cost - 2, 1, _MAX_INTERVALS))
        timesteps = np.linspace(self.model.num_timesteps, self.record["end_timestep"], n_intervals + 1, dtype=int)
        self.record["validation_timesteps"] = timesteps[1:-1].tolist()
        if input_returns is not None:
            result = result._replace(clean_return=input_returns[0], perturbed_return=input_returns[1])
        self._append_validation(result)
        self.record["input_weights"] = self.record["best_weights"] = save_weights(self.model)

    def save_fallback(self) -> None:
        """Make the current weights, which are those of the last validation, the ones that a restore returns to."""
        self.record["fallback_weights"] = save_weights(self.model)
        self.record["fallback_index"] = len(self.record["validations"]) - 1

    def is_validation_due(self) -> bool:
        return any(timestep <= self.model.num_timesteps for timestep in self.record["validation_timesteps"])

    def validate_checkpoint(self) -> None:
        """Validate the current weights. If the clean return has fallen, lower the scale, and restore better ones."""
        model, record, result = self.model, self.record, self._consider_weights()
        if has_fallen := self._has_clean_return_fallen(result):
            record["scale"] *= _BACKOFF_FACTOR
        # The limit rises, so the fallback can have an even lower clean return than weights that are below it.
        if has_fallen and result.clean_return < record["validations"][record["fallback_index"]]["clean_return"]:
            load_weights(model, record["fallback_weights"])
        else:
            self.save_fallback()
        self._charge_steps(result.n_steps)
        record["validation_timesteps"] = [step for step in record["validation_timesteps"] if step > model.num_timesteps]
        if not record["validation_timesteps"] and result.clean_return < self._compute_min_return():
            record["n_retries"] = _INTERPOLATION_RETRIES
            self._charge_steps(result.n_steps, count=_INTERPOLATION_RETRIES)

    def _has_clean_return_fallen(self, result: ValidationResult) -> bool:
        initial = self.record["validations"][0]
        min_return = _scale_return(initial["clean_return"], self.keep - _INITIAL_TOLERANCE * (1.0 - self.progress))
        # Early terminations come and go at a high learning rate. Perturbations that are too large cause an agent that
        # earns less per step, or that gains no robustness.
        is_only_terminating = (
            result.clean_return / result.clean_length >= min_return / initial["clean_length"]
            and result.perturbed_return > initial["perturbed_return"]
        )
        return result.clean_return < min_return and not is_only_terminating

    def load_best_checkpoint(self) -> None:
        """Validate the final weights, and replace them with the best checkpoint."""
        record, result = self.record, self._consider_weights()
        best, n_retries = record["validations"][record["best_index"]], record.pop("n_retries", 0)
        if result.perturbed_return > best["perturbed_return"]:
            # The final weights are more robust, but lost too much clean return. That return is about linear between
            # them and the best checkpoint, since one is fine-tuned from the other.
            allowed_loss = best["clean_return"] - self._compute_min_return()
            if 0 < allowed_loss < (loss := best["clean_return"] - result.clean_return):
                self._interpolate_weights(_INTERPOLATION_MARGIN * allowed_loss / loss, n_retries)
        load_weights(self.model, record.pop("best_weights"))
        del record["input_weights"], record["fallback_weights"], record["fallback_index"]

    def _interpolate_weights(self, fraction: float, n_retries: int) -> None:
        """Validate the weights at ``fraction`` of the way from the best to the current ones. A retry halves the way."""
        for each in [fraction] + [0.5] * n_retries:
            load_weights(self.model, self.record["best_weights"], 1.0 - each)
            if self._consider_weights().clean_return >= self._compute_min_return():
                break

    def _consider_weights(self) -> ValidationResult:
        """Validate the current weights, and store them if they are the best so far."""
        record = self.record
        # Attacks on the value get stronger as the critic learns, which would make a more robust actor look worse.
        with use_saved_critic(self.model, record["input_weights"]):
            result = self.run_validation()
        self._append_validation(result)
        validations, min_return = record["validations"], self._compute_min_return()
        # A higher reference can disqualify the best checkpoint. The input must be beaten in any case.
        rival = validations[record["best_index"]]
        rival = rival if rival["clean_return"] >= min_return else validations[0]
        if result.clean_return >= min_return and result.perturbed_return > rival["perturbed_return"]:
            record["best_index"], record["best_weights"] = len(validations) - 1, save_weights(self.model)
        return result

    def _append_validation(self, result: ValidationResult) -> None:
        validation = Validation(
            timestep=self.model.num_timesteps,
            clean_return=result.clean_return,
            perturbed_return=result.perturbed_return,
            clean_length=result.clean_length,
            scale=self.record["scale"],
        )
        self.record["validations"] = [*self.record["validations"], validation]

    def _charge_steps(self, n_steps: int, count: int = 1) -> int:
        """Count ``count`` validations of ``n_steps`` towards the budget, and return the charge for one."""
        n_steps = min(n_steps, max(int(_MAX_CHARGED_FRACTION * self.n_timesteps), 1))
        self.model.num_timesteps += count * n_steps
        return n_steps

    def _compute_min_return(self) -> float:
        """Return the clean return that a checkpoint requires to be selected."""
        returns = [validation["clean_return"] for validation in self.record["validations"]]
        return _scale_return(max(returns) if self.record["interrupts_training"] else returns[0], self.keep)


def _scale_return(reference: float, ratio: float) -> float:
    """Return the return that keeps ``ratio`` of ``reference``, which may be negative."""
    return reference - (1.0 - ratio) * abs(reference)
