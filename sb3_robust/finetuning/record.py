"""The progress and the result of a hardening, which are saved with the model."""

from typing import NotRequired, TypedDict

from sb3_robust.common.model_attributes import ModelAttribute
from sb3_robust.finetuning.failures import InfeasibleRange


class Validation(TypedDict):
    timestep: int
    clean_return: float
    perturbed_return: float
    #: The mean length of the unperturbed episodes.
    clean_length: float
    #: The factor on the magnitudes under which the checkpoint was trained.
    scale: float


class HardeningRecord(TypedDict):
    """The keys are part of the archive format. A value is replaced and never modified, since checkpoints share it."""

    start_timestep: int
    end_timestep: int
    #: Whether the hardening interrupts a nominal training, which would still have raised the clean return.
    interrupts_training: bool
    scale: float
    #: The first element describes the agent before the hardening.
    validations: list[Validation]
    #: The index of the selected element of ``validations``.
    best_index: int
    #: The timesteps of the remaining validations before the last one.
    validation_timesteps: list[int]
    #: Until the end: the agent before the hardening, the selected checkpoint, and the one that a restore returns to.
    input_weights: NotRequired[bytes]
    best_weights: NotRequired[bytes]
    fallback_weights: NotRequired[bytes]
    #: The index of the element of ``validations`` that describes ``fallback_weights``.
    fallback_index: NotRequired[int]
    #: Until the end: the number of repeated interpolations whose steps have been charged.
    n_retries: NotRequired[int]
    #: The model's own entropy coefficient, since a checkpoint stores that of the hardening.
    ent_coef: NotRequired[float]
    #: This key exists once the hardening has ended.
    infeasible_ranges: NotRequired[list[InfeasibleRange]]


HARDENING_RECORD = ModelAttribute[HardeningRecord]("hardening")
#: For each kind of noise, the factor on its magnitude at the end of the last rollout.
NOISE_STRENGTHS = ModelAttribute[dict[str, float]]("noise_strengths")


def describe_record(record: HardeningRecord) -> list[str]:
    """Return the lines that tell the user the result of a finished hardening."""
    lines = ["Validation        step    clean  perturbed  magnitudes"]
    for index, row in enumerate(record["validations"]):
        step, scale = ("input", "") if index == 0 else (f"{row['timestep']:,}", f"{row['scale']:.0%}")
        if index > 1 and row["timestep"] == record["validations"][index - 1]["timestep"]:
            step = "interpolated"
        marker = "selected" if index == record["best_index"] else ""
        lines.append(f"{marker:<10}{step:>12}{row['clean_return']:>9.5g}{row['perturbed_return']:>11.5g}{scale:>12}")
    if record["scale"] < 1:
        lines.append(f"The magnitudes were lowered to {record['scale']:.0%}, because the clean return fell.")
    lines += [
        f"Infeasible: {each['name']} from {each['low']:.3g} to {each['high']:.3g}. "
        f"{each['failure_rate']:.0%} of the last {each['n_episodes']} training episodes in this range failed."
        for each in record.get("infeasible_ranges", ())
    ]
    return lines
