"""A condition: one perturbation with fixed settings, under which an agent is evaluated."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field

import gymnasium as gym
from gymnasium.wrappers import DelayObservation

from sb3_robust.evaluation.episode_table import COLUMNS, OPTIONAL_COLUMNS
from sb3_robust.perturbations import NoiseWrapper


@dataclass(frozen=True, eq=False)
class Condition:
    """
    One perturbation with fixed settings. The arguments from ``kind`` to ``element`` are columns of the episode table.

    :param name: The value of the ``condition`` column. It must be unique within the suite.
    :param wrapper: A wrapper class or a function, called as ``wrapper(env, **settings)``. ``None`` adds no wrapper.
    :param settings: The keyword arguments of ``wrapper``.
    :param kind: The curve or the group to which the condition belongs. Required if there is a ``wrapper``.
    :param magnitude: The value of the setting that the curve varies.
    :param strength: The magnitude divided by the budget. The worst case is selected among the conditions with
        ``strength <= 1``.
    :param detail: The name of the perturbed parameter or sensor, or, for a worst-case rerun, the name of the original
        condition.
    :param attack: The name of the attack.
    :param epsilon: The ``epsilon`` of the wrapper.
    :param probability: The ``probability`` of the wrapper.
    :param parameter_x: The physical parameter on the horizontal axis of a parameter grid.
    :param factor_x: The value that ``operation_x`` applies to ``parameter_x``.
    :param parameter_y: The physical parameter on the vertical axis of a parameter grid.
    :param factor_y: The value that ``operation_y`` applies to ``parameter_y``.
    :param member: The index of the family member that runs the episode.
    :param split: ``"train"`` if ``member`` is a training env, as in the ``transfer`` suite.
    :param budget_source: ``"config"`` if the budget comes from a perturbation config. The suite sets this field.
    :param unit: The unit of ``magnitude``, such as ``"N"``.
    :param operation_x: ``"scale"``, ``"add"`` or ``"set"``. ``None`` is equivalent to ``"scale"``.
    :param unit_x: The unit of ``factor_x``.
    :param operation_y: The operation for ``parameter_y``, as in ``operation_x``.
    :param unit_y: The unit of ``factor_y``.
    :param config_entry: In the ``tolerance`` suite, the entry of the config, such as ``"sensors.gyro.bias"``.
    :param nominal_value: In the ``tolerance`` suite, the ``magnitude`` that perturbs nothing.
    :param element: In the ``tolerance`` suite, the only perturbed dimension of a sensor group.
    :param is_at_budget: Whether ``RobustnessCallback`` evaluates the condition.
    :param initial_settings: Constructor arguments of a noise wrapper, which ``settings`` then replace.
    :param on_sensors: Whether ``wrapper`` is applied outside the run's wrappers. The suite sets this field.
    """

    name: str
    wrapper: Callable[..., gym.Env] | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    _: KW_ONLY
    kind: str | None = None
    magnitude: float | None = None
    strength: float | None = None
    detail: str | None = None
    attack: str | None = None
    epsilon: float | None = None
    probability: float | None = None
    parameter_x: str | None = None
    factor_x: float | None = None
    parameter_y: str | None = None
    factor_y: float | None = None
    member: int | None = None
    split: str | None = None
    budget_source: str | None = None
    unit: str | None = None
    operation_x: str | None = None
    unit_x: str | None = None
    operation_y: str | None = None
    unit_y: str | None = None
    config_entry: str | None = None
    nominal_value: float | None = None
    element: str | None = None
    is_at_budget: bool = True
    initial_settings: Mapping[str, object] = field(default_factory=dict)
    on_sensors: bool = False

    def __post_init__(self) -> None:
        # The report identifies unperturbed episodes by their empty `kind`.
        if self.wrapper is not None and self.kind is None:
            raise ValueError(f"kind must be a string, since condition {self.name!r} has a wrapper, got None")

    @property
    def columns(self) -> dict[str, object]:
        """The fields that are columns of the episode table and are not ``None``."""
        names = COLUMNS | OPTIONAL_COLUMNS
        return {name: value for name, value in self.__dict__.items() if name in names and value is not None}

    @property
    def is_worst_case_candidate(self) -> bool:
        return self.strength is not None and self.strength <= 1.0

    @property
    def parameter_names(self) -> list[str]:
        """The physical parameters that the condition changes."""
        ranges = self.settings.get("parameters")
        return list(ranges) if isinstance(ranges, Mapping) else []

    @property
    def reset_options(self) -> dict[str, object] | None:
        return None if self.member is None else {"member": self.member}

    @property
    def env_key(self) -> tuple:
        """A key that is equal for conditions that can share an env, reconfigured by :meth:`apply_settings`."""
        mutable_settings = self._get_mutable_settings()
        if mutable_settings is None:
            return self.wrapper, self.name if self.settings else None
        fixed_settings = {name: value for name, value in self.settings.items() if name not in mutable_settings}
        return self.wrapper, set(mutable_settings), fixed_settings, self.parameter_names, self.initial_settings

    def wrap_env(self, env: gym.Env) -> gym.Env:
        """Return ``env`` with the perturbation applied."""
        if self.wrapper is None:
            return env
        wrapped_env = self.wrapper(env, **{**self.settings, **self.initial_settings})
        if self.initial_settings:
            self.apply_settings(wrapped_env)
        return wrapped_env

    def apply_settings(self, wrapped_env: gym.Env) -> None:
        """
        Apply the settings of this condition to ``wrapped_env``.

        ``wrapped_env`` must be the result of :meth:`wrap_env` for a condition with the same :attr:`env_key`.
        """
        if not (settings := self._get_mutable_settings()):
            return
        if isinstance(wrapped_env, NoiseWrapper):
            wrapped_env.update_settings(**settings)
        elif isinstance(wrapped_env, DelayObservation):
            # Gymnasium marks `delay` as `Final`. Assigning it is safe, because the wrapper reads it at every step and
            # clears the observation queue on reset.
            wrapped_env.delay = settings["delay"]  # type: ignore[misc, assignment]

    def _get_mutable_settings(self) -> Mapping[str, object] | None:
        """Return the settings that can change between episodes, or ``None`` if ``wrapper`` is not reconfigurable."""
        if self.wrapper is DelayObservation:
            return self.settings
        if isinstance(self.wrapper, type) and issubclass(self.wrapper, NoiseWrapper):
            mutable_names = {name for name, setting in self.wrapper.declared_settings.items() if not setting.fixed}
            return {name: value for name, value in self.settings.items() if name in mutable_names}
        return None
