"""Wrappers whose constructor, validation and attributes all derive from one declaration per setting."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

import gymnasium as gym
import numpy as np

from sb3_robust.common.validation import check_choice
from sb3_robust.simulators.batching import BatchableWrapper

#: Takes the name and the value of a setting. Returns the value to store, or raises ``ValueError``.
type Validator = Callable[[str, Any], object]


@dataclass(eq=False)
class Setting[Input = Any, Stored = Any]:
    """
    The descriptor that :func:`declare_setting` returns.

    Annotate a setting with ``Setting[Input, Stored]`` if its validator converts the value to another type.
    """

    validator: Validator
    default: object
    init: bool
    fixed: bool
    per_env: bool

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, wrapper: ConfigurableWrapper, value: Input) -> None:
        wrapper.update_settings(**{self.name: value})

    if TYPE_CHECKING:
        # `__get__` is undefined at runtime, so that a read is a direct lookup in the instance dict.
        def __get__(self, wrapper: ConfigurableWrapper, owner: type) -> Stored: ...


def declare_setting(
    validator: Validator,
    *,
    default: object = Parameter.empty,
    init: bool = True,
    fixed: bool = False,
    per_env: bool = False,
) -> Any:
    """
    Declare a setting in the class body of a noise wrapper.

    The setting becomes a constructor argument, in declaration order. It also becomes an attribute, which is validated
    on assignment. ``configure_noise`` can change the setting.

    :param validator: Takes the setting's name and value. Returns the value to store, or raises ``ValueError``.
    :param default: The default value. If ``default`` is omitted, the constructor argument is required.
    :param init: Whether the constructor accepts the setting.
    :param fixed: Whether the setting is read-only after construction.
    :param per_env: For a class with ``vectorized=True``, whether the value may differ between the wrappers of one
        ``NoiseBatch``.
    :return: The descriptor to assign to the class attribute.
    """
    return Setting(validator, default, init, fixed, per_env)


def declare_constant(name: str, value: object) -> Any:
    """
    Return a property that evaluates to ``value``, for subclasses that do not declare the setting ``name``.

    Assigning to the property raises ``ValueError``.
    """
    return property(lambda self: value, lambda self, new_value: self.update_settings(**{name: new_value}))


def create_choice_validator(*choices: str) -> Validator:
    """Return a validator that accepts only ``choices``."""
    return lambda name, value: check_choice(name, value, choices)


@dataclass_transform(eq_default=False, field_specifiers=(declare_setting,))
class ConfigurableWrapper(BatchableWrapper, gym.utils.RecordConstructorArgs):
    """A wrapper whose constructor takes ``env``, followed by the settings that its class declares."""

    declared_settings: ClassVar[dict[str, Setting]] = {}
    _constructor_signature: ClassVar[Signature]

    def __init_subclass__(cls, vectorized: bool = False) -> None:
        super().__init_subclass__(vectorized)
        new_settings = {name: value for name, value in cls.__dict__.items() if isinstance(value, Setting)}
        cls.declared_settings = cls.declared_settings | new_settings
        parameters = [Parameter("env", Parameter.POSITIONAL_OR_KEYWORD)]
        parameters += [
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=setting.default)
            for name, setting in cls.declared_settings.items()
            if setting.init
        ]
        try:
            cls._constructor_signature = Signature(parameters)
        except ValueError:
            raise TypeError(
                f"{cls.__name__} must declare its required settings before those with a default, "
                f"got the order {', '.join(map(str, parameters[1:]))}"
            ) from None
        # `inspect.signature` returns `__signature__`. If that is `None`, it inspects the overriding `__init__`.
        cls.__signature__ = cls._constructor_signature if cls.__init__ is ConfigurableWrapper.__init__ else None  # type: ignore[attr-defined]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            bound_arguments = self._constructor_signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}() {error}") from None
        bound_arguments.apply_defaults()
        arguments = dict(bound_arguments.arguments)
        if not isinstance(env := arguments.pop("env"), gym.Env):
            raise TypeError(
                f"{type(self).__name__} requires a Gymnasium env, got a {type(env).__name__}. "
                "For a VecEnv, pass the wrapper to make_vec_env as wrapper_class."
            )
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        gym.Wrapper.__init__(self, env)
        for name, setting in self.declared_settings.items():
            self.__dict__[name] = self._convert_setting(name, arguments.get(name, setting.default))
        self._finish_initialization()
        self.validate_settings()
        self._on_settings_changed(set())

    def validate_settings(self) -> None:
        """Raise ``ValueError`` if individually valid settings are incompatible with each other or with ``env``."""

    def check_settings(self, **changes: object) -> dict[str, object]:
        """Return ``changes`` with converted values, or raise ``ValueError``. The wrapper is not modified."""
        names = [name for name, setting in self.declared_settings.items() if not setting.fixed]
        for name, value in changes.items():
            check_choice(f"{type(self).__name__} setting", name, names)
            changes[name] = self._convert_setting(name, value)
        # `copy.copy` is not used, because it would run the copy hooks of a subclass.
        candidate = object.__new__(type(self))
        candidate.__dict__.update(self.__dict__ | changes)
        candidate.validate_settings()
        return changes

    def update_settings(self, **changes: object) -> None:
        """Apply ``changes`` to the settings of this wrapper. If any value is invalid, no setting changes."""
        self.__dict__.update(self.check_settings(**changes))
        self._on_settings_changed(set(changes))

    def get_batch_signature(self) -> dict[str, object]:
        return {name: self.__dict__[name] for name, setting in self.declared_settings.items() if setting.fixed}

    def _convert_setting(self, name: str, value: object) -> object:
        """Return the value to store for the setting ``name``, or raise ``ValueError``."""
        return self.declared_settings[name].validator(name, value)

    def _compute_settings_key(self) -> tuple[Hashable, ...]:
        """Return a key that is equal for two wrappers only if all settings that are not ``per_env`` are equal."""
        values = (self.__dict__[name] for name, setting in self.declared_settings.items() if not setting.per_env)
        return tuple(map(_convert_to_key, values))

    def _finish_initialization(self) -> None:
        """Initialize subclass attributes. ``__init__`` calls this hook between storing and validating the settings."""

    def _on_settings_changed(self, names: set[str]) -> None:
        """Recompute derived attributes after the settings ``names`` change. ``__init__`` passes an empty set."""


def _convert_to_key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    # A `value` of any other type may be unhashable, so its key is `id(value)`.
    return value if isinstance(value, str | int | float | tuple | None) else id(value)
