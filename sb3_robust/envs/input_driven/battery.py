"""A battery that shifts a building's load against prices and solar generation. Power is in kW, and energy in kWh."""

import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_robust.common.validation import check_integer, check_number
from sb3_robust.envs.base import (
    ArrayEnv,
    HeuristicPolicy,
    InputDrivenEnv,
    TaskState,
    TaskStepResult,
    advance_input_index,
    create_unbounded_box,
    get_current_inputs,
)
from sb3_robust.envs.input_driven.building_inputs import load_building_traces, sample_building_inputs
from sb3_robust.inputs import GeneratedProcess, InputProcess

#: The time-of-use rule charges from the grid if the price is high within this number of hours.
_PRECHARGE_HOURS = 2


class BatteryEnv(InputDrivenEnv, ArrayEnv):
    """
    Each step charges (positive action) or discharges the battery for one hour, at a fraction of ``max_power``.

    The reward is the negative cost of the energy from the grid. Exported energy earns nothing. The observation is the
    state of charge, the number of remaining hours, and the sine and cosine of the hour of the day.

    :param traces: A file with the columns of CityLearn's building files. If ``None``, the inputs are synthetic.
    :param prices: A file with one price per row of ``traces``. If ``None``, the price is a column of ``traces``.
    :param n_hours: The number of steps per episode.
    :param capacity: The energy that the battery can store. Each episode starts with an empty battery.
    :param max_power: The maximum power at the battery's terminals.
    :param efficiency: The round-trip efficiency. Charging and discharging each have its square root.
    :param test_share: The fraction of the rows, at the end of the files, that is in the test split.
    :param observe_input: Whether to append the load, the solar power and the price of the next step to the observation.
    :param split: Whether to sample the ``"train"`` or the ``"test"`` sequences.
    :param columns: Other column names for any of the keys ``"hour"``, ``"load"``, ``"solar"`` and ``"price"``.
    :param solar_scale: The kW per unit of the solar column. The default is 0.004 for CityLearn's column
        ``solar_generation``, which represents an array of 4 kW, and 1 for any other column.
    :param trace_options: Keyword-only arguments of ``Traces``. By default, each row is one hour.
    """

    def __init__(
        self,
        traces: str | os.PathLike | None = None,
        prices: str | os.PathLike | None = None,
        n_hours: int = 168,
        capacity: float = 6.4,
        max_power: float = 5.0,
        efficiency: float = 0.9,
        test_share: float = 0.2,
        observe_input: bool = True,
        split: str = "train",
        columns: Mapping[str, str | int] | None = None,
        solar_scale: float | None = None,
        trace_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_hours = check_integer("n_hours", n_hours)
        self.capacity = check_number("capacity", capacity, low=1e-6)
        self.max_power = check_number("max_power", max_power, low=1e-6)
        self.one_way_efficiency = math.sqrt(check_number("efficiency", efficiency, low=1e-6, high=1.0))
        process: InputProcess = GeneratedProcess(partial(sample_building_inputs, self.n_hours))
        file_options = {
            "prices": prices,
            "columns": columns,
            "solar_scale": solar_scale,
            "trace_options": trace_options,
        }
        if traces is not None:
            process = load_building_traces(
                traces, prices, self.n_hours, test_share, columns or {}, solar_scale, trace_options or {}
            )
        elif names := [name for name, value in file_options.items() if value is not None]:
            raise ValueError(f"{names[0]} requires traces, got traces=None and {names[0]}={file_options[names[0]]!r}")
        self._init_input_process(process, observe_input, split)
        self.action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
        self.observation_space = create_unbounded_box(4 + 3 * self._observe_input, np.float32)

    @property
    def heuristics(self) -> Mapping[str, HeuristicPolicy]:
        return {"self-consumption": self._select_self_consumption, "time of use": self._select_time_of_use}

    def create_initial_state(self) -> dict[str, ArrayLike]:
        return {"energy": 0.0}

    def step_batch(self, state: TaskState, env_indices: np.ndarray, actions: np.ndarray) -> TaskStepResult:
        _, loads, solar_powers, prices = get_current_inputs(state, env_indices).T
        energies, efficiency = state.energy[env_indices], self.one_way_efficiency
        requested_powers = self.max_power * actions[:, 0].astype(float).clip(-1.0, 1.0)
        powers = requested_powers.clip(-energies * efficiency, (self.capacity - energies) / efficiency)
        state.energy[env_indices] = energies + np.where(powers > 0.0, powers * efficiency, powers / efficiency)
        costs = prices * np.maximum(loads - solar_powers + powers, 0.0)
        info = advance_input_index(state, env_indices)
        return TaskStepResult(-costs, state.input_index[env_indices] >= self.n_hours, info)

    def get_observations(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        inputs = get_current_inputs(state, env_indices)
        angles = inputs[:, 0] * (2.0 * np.pi / 24.0)
        remaining_hours = self.n_hours - state.input_index[env_indices]
        columns = [state.energy[env_indices] / self.capacity, remaining_hours, np.sin(angles), np.cos(angles)]
        if self._observe_input:
            columns.append(inputs[:, 1:])
        return np.column_stack(columns).astype(np.float32)

    def _select_self_consumption(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        """Store the solar surplus, and discharge whenever the load exceeds the solar power."""
        _, loads, solar_powers, _ = get_current_inputs(state, env_indices).T
        return ((solar_powers - loads) / self.max_power).clip(-1.0, 1.0)[:, None]

    def _select_time_of_use(self, state: TaskState, env_indices: np.ndarray) -> np.ndarray:
        """
        Follow the self-consumption rule, but fill the battery from the grid just before the price exceeds the mean
        price of the episode. The rule reads future prices, since a tariff is known in advance.
        """
        prices = state.inputs[env_indices, :, 3]
        positions = np.minimum(state.input_index[env_indices, None] + np.arange(_PRECHARGE_HOURS + 1), self.n_hours - 1)
        is_peak = np.take_along_axis(prices, positions, axis=1) > prices.mean(axis=1, keepdims=True)
        is_before_peak = is_peak.any(axis=1) & ~is_peak[:, 0]
        return np.where(is_before_peak[:, None], 1.0, self._select_self_consumption(state, env_indices))
