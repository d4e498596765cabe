"""Conditions that sample the physical parameters within a fraction of their ranges."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import gymnasium as gym
import numpy as np

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import SAMPLED_KIND, SAMPLED_PREFIX
from sb3_robust.evaluation.jobs import ConditionRunner, EpisodeCase, EpisodeRecord, EvaluationJob
from sb3_robust.evaluation.suites.parameter_search import ParameterRanges, create_parameter_condition, fix_ranges
from sb3_robust.jobs import ProgressCallback
from sb3_robust.perturbations import DynamicsNoise, ParameterRange

#: For each fraction of the ranges, the number of samples per episode seed. The CVaR depends on the lowest 10% of
#: returns, and the interactions of parameters are estimated from the samples of the whole ranges.
_SAMPLE_COUNTS = {0.1: 5, 0.25: 5, 0.5: 5, 0.75: 5, 1.0: 10}


def create_sampled_conditions(env: gym.Env, ranges: ParameterRanges) -> Iterator[Condition]:
    """Yield the conditions for each fraction of ``ranges``. Each match of a pattern is sampled independently."""
    expanded_ranges = DynamicsNoise(env, ranges).parameters
    for fraction, sample_count in _SAMPLE_COUNTS.items():
        settings = {name: _shrink_range(bounds, fraction) for name, bounds in expanded_ranges.items()}
        for index in range(sample_count):
            name = f"{fraction:.0%} of the ranges, sample {index + 1}"
            condition = create_parameter_condition(name, SAMPLED_KIND, ranges, settings)
            yield replace(condition, magnitude=fraction, strength=fraction)


class ParameterSampleJob(EvaluationJob):
    """Samples the parameters from the seed and the name of a condition, so that each episode has other values."""

    def run_cases(self, runner: ConditionRunner, on_progress: ProgressCallback | None = None) -> list[EpisodeRecord]:
        job = replace(self, cases=[_sample_case(*case) for case in self.cases])
        records = EvaluationJob.run_cases(job, runner, on_progress)
        for (condition, _), record in zip(job.cases, records, strict=True):
            ranges = cast(ParameterRanges, condition.settings["parameters"])
            record["columns"] |= {SAMPLED_PREFIX + name: bounds.low for name, bounds in ranges.items()}
        return records


def _shrink_range(bounds: ParameterRange, fraction: float) -> ParameterRange:
    """Shrink ``bounds`` towards the nominal value, or towards the nearest bound if they exclude that value."""
    center = min(max(bounds.center, bounds.low), bounds.high)
    low, high = (center + fraction * (bound - center) for bound in (bounds.low, bounds.high))
    return replace(bounds, low=low, high=high)


def _sample_case(condition: Condition, seed: int) -> EpisodeCase:
    ranges = cast(ParameterRanges, condition.settings["parameters"])
    rng = np.random.default_rng([seed, zlib.crc32(condition.name.encode())])
    values = {name: bounds.compute_quantile(rng.random()) for name, bounds in ranges.items()}
    return EpisodeCase(replace(condition, settings={"parameters": fix_ranges(ranges, values)}), seed)
