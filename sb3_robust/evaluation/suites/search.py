"""The search for the perturbation with the lowest return, by the cross-entropy method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import SEARCH_KIND
from sb3_robust.evaluation.jobs import EpisodeCase, EpisodeRecord, EvaluationJob
from sb3_robust.jobs import ProgressCallback

_N_ELITE_EPISODES = 4


class SearchSpace(NamedTuple):
    """The perturbations of a search. A *point* has one coordinate from 0 to 1 for each of ``n_dimensions``."""

    n_dimensions: int
    #: Converts a point to the values that a record stores as ``factors``.
    compute_values: Callable[[np.ndarray], dict[str, float]]
    create_condition: Callable[[Mapping[str, float]], Condition]


class SearchJob(EvaluationJob):
    """Searches for the point with the lowest return, and then runs one episode per element of ``cases`` with it."""

    can_split, is_iterative = False, True
    n_iterations: ClassVar[int] = 3
    population_size: ClassVar[int] = 64
    n_elites: ClassVar[int] = 12

    def create_space(self) -> SearchSpace:
        raise NotImplementedError

    def create_worst_case_job(self, condition: Condition, record: EpisodeRecord, seeds: Sequence[int]) -> EvaluationJob:
        return super().create_worst_case_job(self.create_space().create_condition(record["factors"]), record, seeds)

    def _compute_records(self, on_progress: ProgressCallback | None) -> list[EpisodeRecord]:
        # The rerun of a worst case already has its point.
        if self.cases[0].condition.kind != SEARCH_KIND:
            return super()._compute_records(on_progress)
        seeds, space = [case.seed for case in self.cases], self.create_space()
        rng = np.random.default_rng(seeds[0])
        with self.create_runner(self.population_size) as runner:

            def run_points(points: np.ndarray, seeds: Sequence[int]) -> list[EpisodeRecord]:
                conditions = map(space.create_condition, map(space.compute_values, points))
                return replace(self, cases=list(map(EpisodeCase, conditions, seeds, strict=True))).run_cases(runner)

            elites = self._search_elites(run_points, space.n_dimensions, rng, on_progress)
            # The return of a single episode has high variance, so `elites` are reevaluated on common seeds.
            elite_seeds = np.tile(_sample_seeds(rng, _N_ELITE_EPISODES), len(elites)).tolist()
            elite_records = run_points(elites.repeat(_N_ELITE_EPISODES, axis=0), elite_seeds)
            elite_returns = np.reshape([record["return"] for record in elite_records], (len(elites), -1))
            worst_point = elites[elite_returns.mean(axis=1).argmin()]
            records = run_points(np.tile(worst_point, (len(seeds), 1)), seeds)
        values = space.compute_values(worst_point)
        return [{**record, "detail": space.create_condition(values).name, "factors": values} for record in records]

    def _search_elites(
        self,
        run_points: Callable[[np.ndarray, Sequence[int]], list[EpisodeRecord]],
        n_dimensions: int,
        rng: np.random.Generator,
        on_progress: ProgressCallback | None,
    ) -> np.ndarray:
        """Return the ``n_elites`` points with the lowest returns over all iterations, as matrix rows."""
        # With this `std`, most samples are clipped to the bounds, where the lowest return usually occurs.
        mean, std = np.full(n_dimensions, 0.5), np.ones(n_dimensions)
        returns_by_point: dict[tuple[float, ...], float] = {}
        # With different seeds, the elites would be the points that got the hardest initial states or commands.
        seeds = _sample_seeds(rng, 1) * self.population_size
        for iteration in range(self.n_iterations):
            points = rng.normal(mean, std, (self.population_size, n_dimensions)).clip(0.0, 1.0).round(2)
            records = run_points(points, seeds)
            returns_by_point |= {tuple(point): record["return"] for point, record in zip(points, records, strict=True)}
            elites = np.array(sorted(returns_by_point, key=returns_by_point.__getitem__)[: self.n_elites])
            mean, std = elites.mean(axis=0), elites.std(axis=0) + 0.1
            if on_progress is not None:
                on_progress((iteration + 1) / (self.n_iterations + 1))
        return elites


def _sample_seeds(rng: np.random.Generator, n_seeds: int) -> list[int]:
    """Return ``n_seeds`` seeds of at least ``2**31``, so that they differ from the default evaluation seeds."""
    return rng.integers(2**31, 2**32, n_seeds).tolist()
