"""Validation of hyperparameters before training starts."""

import inspect
import math
from collections.abc import Callable, Iterable
from importlib import import_module
from inspect import Parameter
from numbers import Real

import gymnasium as gym
from rl_zoo3.utils import ALGOS, get_callback_list, get_wrapper_class
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust.baselines import InputBaselineCallback, get_input_process
from sb3_robust.common.validation import check_choice, check_fraction, check_integer, check_number
from sb3_robust.families import get_family
from sb3_robust.pdvf import PDVF
from sb3_robust.serialization import iter_config_entries
from sb3_robust.zoo.configs import Hyperparams

#: The hyperparameters that rl-zoo3 does not pass to the algorithm.
_ZOO_HYPERPARAMS = {
    "callback",
    "env_kwargs",
    "env_wrapper",
    "frame_stack",
    "monitor_kwargs",
    "n_envs",
    "n_timesteps",
    "noise_std",
    "noise_type",
    "normalize",
    "vec_env_wrapper",
}
_SCHEDULE_HYPERPARAMS = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")


def check_hyperparams(hyperparams: Hyperparams, algo: str) -> None:
    """Raise ``ValueError`` if ``hyperparams`` has an invalid number, an unknown key for ``algo``, or no ``policy``."""
    defaults = _get_constructor_defaults(ALGOS[algo])
    for name, value in hyperparams.items():
        check_choice(f"{algo} hyperparameter", name, sorted({*_ZOO_HYPERPARAMS, *defaults}))
        if name in _SCHEDULE_HYPERPARAMS and isinstance(value, str):
            _check_schedule(name, value)
        elif name in ("n_envs", "n_steps", "n_epochs"):
            check_integer(name, value)
        elif isinstance(defaults.get(name), float) and not callable(value):
            _check_float(name, value)
    if "policy" not in hyperparams:
        raise ValueError(f"The config must set policy, such as policy: MlpPolicy, got the keys {list(hyperparams)}")
    for key in ("env_wrapper", "callback"):
        for import_path, kwargs in iter_config_entries(hyperparams.get(key)):
            _check_plugin_arguments(str(import_path), kwargs or ())


def check_env_support(hyperparams: Hyperparams, algo: str, make_env: Callable[[], gym.Env]) -> None:
    """Raise an exception if ``make_env()`` does not support ``algo``, or a wrapper or baseline in ``hyperparams``."""
    wrap_env = get_wrapper_class(hyperparams)
    has_baseline = any(isinstance(callback, InputBaselineCallback) for callback in get_callback_list(hyperparams))
    with make_env() as env:
        wrapped_env = env if wrap_env is None else wrap_env(env)
        if has_baseline or hyperparams.get("adaptation_steps"):
            get_input_process(DummyVecEnv([lambda: wrapped_env]))
        if issubclass(ALGOS[algo], PDVF):
            get_family(wrapped_env)


def _check_schedule(name: str, value: str) -> None:
    if not value.startswith("lin_"):
        raise ValueError(f"{name} must be a number, or a schedule such as lin_0.001, got {value!r}")
    check_number(name, value.removeprefix("lin_"))


def _check_float(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise ValueError(f"{name} must be a number, got {value!r}")
    if name in ("gamma", "gae_lambda"):
        check_fraction(name, value)
    elif name == "learning_rate":
        check_number(name, value)


def _get_constructor_defaults(algorithm: type) -> dict[str, object]:
    """Return the default of each parameter of ``algorithm``, including base class parameters set by ``**kwargs``."""
    defaults: dict[str, object] = {}
    for base_class in algorithm.__mro__:
        if "__init__" not in base_class.__dict__:
            continue
        _, *parameters = inspect.signature(base_class.__dict__["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL):
                defaults.setdefault(parameter.name, parameter.default)
        if not _has_var_keyword(parameters):
            break
    return {name: default for name, default in defaults.items() if name not in ("env", "_init_setup_model")}


def _check_plugin_arguments(import_path: str, argument_names: Iterable[str]) -> None:
    """If ``import_path`` is ``sb3_robust.<name>``, check that ``<name>`` exists and accepts ``argument_names``."""
    package_name, _, name = import_path.rpartition(".")
    if package_name != "sb3_robust":
        return
    package = import_module(package_name)
    attribute = getattr(package, check_choice("sb3_robust attribute", name, package.__all__))
    parameters = inspect.signature(attribute).parameters
    if not _has_var_keyword(parameters.values()):
        parameter_names = [parameter_name for parameter_name in parameters if parameter_name != "env"]
        for argument_name in argument_names:
            check_choice(f"argument of {name}", argument_name, parameter_names)


def _has_var_keyword(parameters: Iterable[Parameter]) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)
