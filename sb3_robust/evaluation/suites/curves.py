"""Curves: conditions that differ only in the magnitude of one perturbation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import gymnasium as gym

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.suites.base import SuiteContext
from sb3_robust.perturbations import ATTACKS, Latency

#: The unit of a magnitude that scales the sizes of several sensor groups.
CONFIG_MULTIPLE_UNIT = "times the config"
_ATTACK_NAMES = ("random", "arpl", "critic", "mad")
#: The strengths that apply if the user passes ``epsilon``. They are at most 1, so no condition exceeds ``epsilon``.
_REQUESTED_BUDGET_STRENGTHS = (0.125, 0.25, 0.5, 1)


def create_curve(
    kind: str,
    wrapper: Callable[..., gym.Env],
    setting: str,
    budget: float,
    strengths: Sequence[float],
    /,
    **fixed_settings: object,
) -> Iterator[Condition]:
    """
    Create conditions that vary ``setting`` of ``wrapper``. The report plots the return against the setting's value.

    :param kind: The name of the curve.
    :param wrapper: A wrapper class or a function, called with an env and the settings as keyword arguments.
    :param setting: The name of the setting to vary.
    :param budget: The largest value of ``setting`` among the conditions from which the worst case is selected.
    :param strengths: The values of ``setting``, as multiples of ``budget``. They should include 1.
    :param fixed_settings: The other keyword arguments of ``wrapper``.
    :return: One condition per strength.
    """
    for strength in strengths:
        magnitude = strength * budget
        settings = {setting: magnitude, **fixed_settings}
        yield Condition(
            f"{kind} {setting}={magnitude:g}",
            wrapper,
            settings,
            kind=kind,
            magnitude=magnitude,
            strength=float(strength),
            epsilon=cast(float | None, settings.get("epsilon")),
            probability=cast(float | None, settings.get("probability")),
            is_at_budget=strength == 1,
        )


def add_unit(conditions: Iterable[Condition], unit: str) -> Iterator[Condition]:
    """Yield ``conditions`` with ``unit`` as the unit of their magnitudes, and at the end of their names."""
    return (replace(condition, name=f"{condition.name} ({unit})", unit=unit) for condition in conditions)


def create_latency_curve(
    wrapper: Callable[..., gym.Env], latency: Latency | None, **fixed_settings: object
) -> Iterator[Condition]:
    """Yield a curve of constant delays whose budget is the upper bound of ``latency``, unless there is no delay."""
    if latency is not None and latency.high > 0:
        curve = create_curve(
            "latency", wrapper, "delay", latency.high, (1, 2, 4), units=latency.units, **fixed_settings
        )
        yield from add_unit(curve, latency.units)


def resolve_attack_budget(
    context: SuiteContext, default_budget: float, default_strengths: Sequence[float]
) -> tuple[float, Sequence[float]]:
    """
    Return ``default_budget`` and ``default_strengths`` if ``context.epsilon`` is ``None``.

    Otherwise, return ``context.epsilon`` as the budget, and strengths of at most 1.
    """
    if context.epsilon is None:
        return default_budget, default_strengths
    return context.epsilon, _REQUESTED_BUDGET_STRENGTHS if context.epsilon else (1,)


def select_attacks(context: SuiteContext, target: str, is_inside_run_wrappers: bool = False) -> Iterator[str]:
    """
    Yield the names of the attacks that support ``context.agent``, and record the other attacks as skipped.

    :param context: The agent and its envs.
    :param target: The name of the perturbed quantity in the report, such as ``"state"``.
    :param is_inside_run_wrappers: Whether the attack wraps the task env.
    """
    gradient_error = None
    if is_inside_run_wrappers and not context.supports_task_attacks:
        gradient_error = "a wrapper changes the observation between the simulator and the agent"
    for name in _ATTACK_NAMES:
        attack, reason = ATTACKS[name], None
        if attack.needs_agent:
            reason = gradient_error or (context.agent and context.agent.get_gradient_error(attack.needs_critic))
        if reason:
            context.skip_perturbation(f"{name} attack on the {target}", reason)
        else:
            yield name


def create_attack_curves(
    attack: str,
    wrapper: Callable[..., gym.Env],
    budget: float,
    strengths: Sequence[float],
    probabilities: Sequence[float],
    fixed_settings: Mapping[str, object],
    unit: str | None = None,
) -> Iterator[Condition]:
    """
    Yield the conditions of two curves for ``attack``.

    The first curve varies the probability with ``epsilon`` equal to ``budget``, as the ARPL paper does. The second
    varies ``epsilon``, with the last element of ``probabilities`` as the probability.
    """
    *lower_probabilities, max_probability = probabilities
    # The "mad" attack takes ten times as long as the other attacks, so it has no probability curve.
    points = [(1.0, probability) for probability in lower_probabilities if attack != "mad"]
    points += [(strength, max_probability) for strength in strengths]
    for strength, probability in points:
        epsilon, varies_epsilon = strength * budget, probability == max_probability
        yield Condition(
            f"{attack} epsilon={epsilon:g}{f' ({unit})' if unit else ''} probability={probability:g}",
            wrapper,
            {"attack": attack, "epsilon": epsilon, "probability": probability, **fixed_settings},
            kind=attack,
            magnitude=epsilon if varies_epsilon else None,
            strength=strength,
            attack=attack,
            epsilon=epsilon,
            probability=probability,
            unit=unit,
            is_at_budget=varies_epsilon and strength == 1,
        )
