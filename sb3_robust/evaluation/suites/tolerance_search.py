"""The bisection that finds the value of a quantity at which an agent starts to fail."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, takewhile
from statistics import fmean
from typing import NamedTuple, Self, cast

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import ELEMENT_KIND
from sb3_robust.evaluation.jobs import EpisodeCase, EpisodeRecord, EvaluationJob
from sb3_robust.evaluation.tolerance import (
    MAX_TOLERATED_LOSS,
    MIN_REPORTED_LOSS,
    NARROW_MARGIN,
    compute_losses,
    find_bracket,
)
from sb3_robust.jobs import ProgressCallback
from sb3_robust.perturbations.config.probing import round_significant

#: The number of episodes with which each value is evaluated first.
_SCREENING_EPISODES = 2
#: The bisection ends when the distances of its bounds from the nominal value have this ratio, an error of under 10%.
_MAX_BRACKET_RATIO = 1.105
#: The smallest strength that is evaluated.
_MIN_STRENGTH = 1 / 64
_MAX_AXES_PER_JOB, _MAX_ENVS = 8, 16

#: Takes a value and the index of an episode, and returns the settings of the wrapper that depend on them.
type SettingsFactory = Callable[[float, int], Mapping[str, object]]


@dataclass(frozen=True, eq=False, kw_only=True)
class ToleranceAxis(Condition):
    """
    One quantity, changed in one direction from its ``nominal_value``. As a condition, it is the limit of the range.

    :param format_name: Returns the name of the condition that has a given value.
    :param create_settings: Returns the settings for a value.
    :param max_value: The value with the largest distance from ``nominal_value`` that the search evaluates.
    :param resolution: The number of which each value is a multiple, or ``None`` if the quantity is continuous.
    :param elements: For each part of the quantity, such as a joint, the settings that perturb only that part.
    """

    magnitude: float = 0.0
    nominal_value: float = 0.0
    format_name: Callable[[float], str]
    create_settings: SettingsFactory
    max_value: float
    resolution: float | None = None
    elements: Mapping[str, Mapping[str, object]] = field(default_factory=dict)

    def compute_strength(self, value: float) -> float:
        return (value - self.nominal_value) / (self.magnitude - self.nominal_value)

    def find_midpoint(self, tolerated_value: float, failing_value: float) -> float | None:
        """Return a round value between the two arguments, or ``None`` if they are close enough."""
        low, high = map(self.compute_strength, (tolerated_value, failing_value))
        if high <= max(low * _MAX_BRACKET_RATIO, _MIN_STRENGTH):
            return None
        distance = (math.sqrt(low * high) or high / 4) * (self.magnitude - self.nominal_value)
        if self.resolution:
            distance = max(round(distance / self.resolution), 1) * self.resolution
        candidates = (round(self.nominal_value + round_significant(distance, count), 12) for count in (2, 3))
        values = [round(distance, 12)] if self.resolution else candidates
        return next((value for value in values if low < self.compute_strength(value) < high), None)

    def create_condition(self, value: float, element: str | None, episode_index: int) -> Condition:
        settings = {**self.settings, **self.create_settings(value, episode_index)}
        condition = replace(
            self,
            name=self.format_name(value),
            settings=settings,
            magnitude=value,
            strength=self.compute_strength(value),
        )
        if element is None:
            return condition
        name, settings = f"{condition.name}, only {element}", settings | dict(self.elements[element])
        return replace(condition, name=name, settings=settings, kind=ELEMENT_KIND, strength=None, element=element)


class _Probe(NamedTuple):
    """The inputs of one episode of the search."""

    axis_name: str
    value: float
    element: str | None
    episode_index: int


def _index_records(records: Sequence[EpisodeRecord]) -> dict[_Probe, EpisodeRecord]:
    return {_Probe(*record["probe"]): record for record in records}


@dataclass(frozen=True)
class ToleranceJob(EvaluationJob):
    """
    Bisects each axis in ``cases``, in rounds that run the pending episodes of all axes as one batch.

    :param clean_returns: The unperturbed return for each seed of an axis.
    :param earlier_records: The result of an earlier run of this job, from which the search continues.
    :param compared_names: The axes whose range limit runs on all seeds, even if it loses no return.
    """

    is_iterative = True

    clean_returns: Sequence[float] = ()
    earlier_records: Sequence[EpisodeRecord] = ()
    compared_names: Sequence[str] = ()

    @property
    def axes(self) -> dict[str, ToleranceAxis]:
        return {condition.name: cast(ToleranceAxis, condition) for condition, _ in self.cases}

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(seed for _, seed in self.cases))

    def split_cases(self) -> Iterator[Self]:
        for cases in batched(self.cases, _MAX_AXES_PER_JOB * len(self.seeds), strict=False):
            yield replace(self, cases=cases)

    def add_clean_returns(self, returns_by_seed: Mapping[int, float]) -> Self:
        return replace(self, clean_returns=[returns_by_seed[seed] for seed in self.seeds])

    def get_cases(self, records: Sequence[EpisodeRecord]) -> Sequence[EpisodeCase]:
        return self._create_cases(list(_index_records(records)))

    def find_complete_axes(self, records: Sequence[EpisodeRecord]) -> set[str]:
        """Return the names of the axes whose range limit has run on all seeds in ``records``."""
        probes, last_index = _index_records(records), len(self.seeds) - 1
        return {name for name, axis in self.axes.items() if _Probe(name, axis.magnitude, None, last_index) in probes}

    def compute_limit_losses(self, records: Sequence[EpisodeRecord]) -> dict[str, float]:
        """Return the mean loss in ``records`` at the range limit of each axis."""
        indexed_records = _index_records(records)
        return {
            name: self._compute_losses(self._collect_returns(axis, indexed_records))[axis.magnitude]
            for name, axis in self.axes.items()
        }

    def rerun_episodes(self, records: Sequence[EpisodeRecord]) -> None:
        first_records = replace(self, earlier_records=(), compared_names=()).run_episodes()
        replace(self, earlier_records=first_records).run_episodes()

    def _get_extra_cache_key(self) -> object:
        return self.clean_returns, self.compared_names

    def _compute_records(self, on_progress: ProgressCallback | None) -> list[EpisodeRecord]:
        axes, records = self.axes, _index_records(self.earlier_records)
        with self.create_runner(min(len(self.cases), _MAX_ENVS)) as runner:
            while probes := [probe for axis in axes.values() for probe in self._plan_probes(axis, records)]:
                results = self.create_plain_job(self._create_cases(probes)).run_cases(runner)
                records |= {
                    probe: {**record, "probe": list(probe)} for probe, record in zip(probes, results, strict=True)
                }
                if on_progress is not None:
                    on_progress(1 - len({probe.axis_name for probe in probes}) / len(axes))
        return list(records.values())

    def _plan_probes(self, axis: ToleranceAxis, records: Mapping[_Probe, EpisodeRecord]) -> list[_Probe]:
        """Return the episodes of the first stage of the search of ``axis`` that ``records`` do not complete."""
        returns = self._collect_returns(axis, records)
        losses = self._compute_losses(returns)
        complete_values = {value for value, values in returns.items() if len(values) == len(self.seeds)}
        for values, elements, episode_count in self._iter_stages(axis, losses, complete_values):
            probes = [
                _Probe(axis.name, value, element, index)
                for value in dict.fromkeys(values)
                for element in elements
                for index in range(min(episode_count, len(self.seeds)))
            ]
            if pending_probes := [probe for probe in probes if probe not in records]:
                return pending_probes
        return []

    def _iter_stages(
        self, axis: ToleranceAxis, losses: Mapping[float, float], complete_values: Collection[float]
    ) -> Iterator[tuple[Collection[float], Collection[str | None], int]]:
        """Yield the values, the elements and the episode count of each stage. A stage requires the previous ones."""
        limit, seed_count = axis.magnitude, len(self.seeds)
        yield [limit], [None], _SCREENING_EPISODES
        if losses[limit] > MIN_REPORTED_LOSS or axis.name in self.compared_names:
            yield [limit], [None], seed_count
        tolerated_value, failing_value = find_bracket(losses, axis.nominal_value)
        if failing_value is None:
            yield [axis.max_value], [None], _SCREENING_EPISODES
            return
        if (midpoint := axis.find_midpoint(tolerated_value, failing_value)) is not None:
            yield [midpoint], [None], _SCREENING_EPISODES
        if (strength := axis.compute_strength(tolerated_value)) >= NARROW_MARGIN:
            return
        yield [limit], [None], seed_count
        if strength < 1:
            if losses[failing_value] < 2 * MAX_TOLERATED_LOSS:
                yield [failing_value], [None], seed_count
            # Screening can miss occasional failures, so the values that passed it are bisected again on all seeds.
            values = sorted(
                (value for value in losses if axis.compute_strength(value) <= strength), key=axis.compute_strength
            )
            if unconfirmed_values := list(takewhile(lambda value: value not in complete_values, reversed(values))):
                is_noisy = failing_value in complete_values and losses[limit] < 2 * MAX_TOLERATED_LOSS
                yield [unconfirmed_values[len(unconfirmed_values) // 2 if is_noisy else 0]], [None], seed_count
        yield [failing_value], axis.elements, _SCREENING_EPISODES

    def _collect_returns(
        self, axis: ToleranceAxis, records: Mapping[_Probe, EpisodeRecord]
    ) -> dict[float, list[float]]:
        """Return the returns at each evaluated value of ``axis``, in the order of ``seeds``."""
        returns: dict[float, list[float]] = {}
        for probe, record in records.items():
            if probe.axis_name == axis.name and probe.element is None:
                returns.setdefault(probe.value, []).append(record["return"])
        return returns

    def _compute_losses(self, returns: Mapping[float, Sequence[float]]) -> dict[float, float]:
        return {
            value: float(compute_losses(values, self.clean_returns[: len(values)], fmean(self.clean_returns)).mean())
            for value, values in returns.items()
        }

    def _create_cases(self, probes: Sequence[_Probe]) -> list[EpisodeCase]:
        axes, seeds = self.axes, self.seeds
        return [
            EpisodeCase(axes[name].create_condition(value, element, index), seeds[index])
            for name, value, element, index in probes
        ]
