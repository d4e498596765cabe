"""The ``info`` keys that a perturbation config reports, reduced to one value per episode."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Real
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_robust.agents import Agent
from sb3_robust.common.validation import check_choice, find_close_matches
from sb3_robust.evaluation.episode_table import INFO_PREFIX
from sb3_robust.simulators.batching import StepResults
from sb3_robust.vec_env.episode_runner import ObservationBatch

#: As in SB3, the value of this key for an episode is its last value. For any other key, it is the mean.
_SUCCESS_KEY = "is_success"
_MAX_PROBE_EPISODES, _MAX_PROBE_STEPS = 5, 20_000


class InfoRecorder:
    """Collects the values of ``keys`` in the ``info`` of each step, and ``is_success`` if the env reports it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = list(dict.fromkeys([*keys, _SUCCESS_KEY]))
        self._values: dict[tuple[int, str], list[Any]] = defaultdict(list)

    def record_step(self, batch: ObservationBatch, results: StepResults[np.ndarray]) -> None:
        for key in self._keys:
            for episode_index, info in zip(batch.episode_indices.tolist(), results.infos, strict=True):
                if (value := info.get(key)) is not None:
                    self._values[episode_index, key].append(value)

    def get_columns(self, episode_index: int) -> dict[str, float]:
        """Return the ``info`` columns of an episode. A key that no step of the episode contained is omitted."""
        return {
            INFO_PREFIX + key: float(np.mean(values[-1])) if key == _SUCCESS_KEY else fmean(values)
            for key in self._keys
            if (values := self._values[episode_index, key])
        }


def check_info_keys(keys: Sequence[str], env: gym.Env, agent: Agent | None) -> None:
    """Raise ``ValueError`` unless ``env`` emits a number for each of ``keys`` within a few episodes."""
    if not keys:
        return
    latest_values: dict[str, Any] = {}
    for info, is_done in islice(_iter_infos(env, agent), _MAX_PROBE_STEPS):
        latest_values |= info
        if not (missing_keys := [key for key in keys if key not in latest_values]):
            break
        # A key may occur only in some episodes, but one that is this close to an emitted key is a misspelling.
        other_keys = [str(key) for key in latest_values if key not in keys]
        if is_done and find_close_matches(missing_keys[0], other_keys, cutoff=0.8):
            break
    for key in keys:
        value = latest_values[check_choice("info key", key, list(map(str, latest_values)))]
        if not isinstance(np.asarray(value).item() if np.ndim(value) == 0 else value, Real):
            raise ValueError(f"info[{key!r}] must be a number or a bool to be reported, got {value!r}")


def _iter_infos(env: gym.Env, agent: Agent | None) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield the ``info`` of each step, and whether it ends the episode. Without ``agent``, the actions are random."""
    env.action_space.seed(0)
    for seed in range(_MAX_PROBE_EPISODES):
        observation, state, is_done = env.reset(seed=seed)[0], None, False
        while not is_done:
            if agent is None:
                action = env.action_space.sample()
            else:
                action, state = agent.predict(observation, state, deterministic=True)
            observation, _, terminated, truncated, info = env.step(action)
            is_done = terminated or truncated
            yield info, is_done
