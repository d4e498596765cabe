"""The conversion of an object tree to objects. This module lists every call that an untrusted file can cause."""

import pickle
from collections import OrderedDict, deque
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import GoalSelectionStrategy

from sb3_robust.serialization.allow_list import UntrustedError, create_refusal, find_class
from sb3_robust.serialization.object_tree import Call, is_reference, parse_pickle

#: In the JSON of an SB3 archive, the key whose value is the pickle of an attribute.
SERIALIZED_KEY = ":serialized:"
#: The base class of a class that is the value of each key. Under any other key, only torch's layers are allowed.
_BASE_CLASSES: dict[object, type] = {
    "activation_fn": th.nn.Module,
    "features_extractor_class": BaseFeaturesExtractor,
    "optimizer_class": th.optim.Optimizer,
    "policy_class": BasePolicy,
    "replay_buffer_class": BaseBuffer,
    "rollout_buffer_class": BaseBuffer,
}
#: Instances of these classes are restored by assigning their attributes, without a call of their constructor.
_DATA_CLASSES = (ActionNoise, BaseBuffer, ConstantSchedule, FloatSchedule, LinearSchedule, RunningMeanStd, VecNormalize)
#: The functions that are called with the rebuilt arguments, by the package and the name that a file uses.
_CONSTRUCTORS: dict[tuple[str, str], Callable[..., object]] = {
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("builtins", "frozenset"): frozenset,
    ("builtins", "range"): range,
    ("builtins", "set"): set,
    ("builtins", "slice"): slice,
    ("numpy", "_frombuffer"): lambda *args: _create_array(*args),
    ("numpy", "scalar"): lambda dtype, content: _create_array(content, dtype, (), "C")[()],
    ("pathlib", "PosixPath"): Path,
    ("pathlib", "PurePosixPath"): PurePosixPath,
    ("stable_baselines3", "GoalSelectionStrategy"): GoalSelectionStrategy,
    ("stable_baselines3", "TrainFreq"): TrainFreq,
    ("stable_baselines3", "TrainFrequencyUnit"): TrainFrequencyUnit,
    ("torch", "_rebuild_parameter"): lambda tensor, requires_grad, _: th.nn.Parameter(tensor, requires_grad),
    ("torch", "_rebuild_tensor_v2"): lambda storage, offset, shape, strides, *_: th.empty(0, dtype=storage.dtype).set_(
        storage, offset, shape, strides
    ),
    ("torch", "device"): th.device,
}
_NUMPY_TYPES = {f"numpy.{dtype.__name__}": dtype for dtype in np.sctypeDict.values() if issubclass(dtype, np.number)}


def load_pickle(content: bytes, source: object, trust: bool, key: str | None = None) -> Any:
    """Rebuild the pickle ``content``. If it is outside the allow-list and ``trust`` is true, unpickle it instead."""
    try:
        return rebuild_value(parse_pickle(content), source, key)
    except UntrustedError:
        if not trust:
            raise
    return pickle.loads(content)


def rebuild_value(value: Any, source: object, key: object = None) -> Any:
    """
    Return the object that the tree ``value`` describes, or raise ``UntrustedError``.

    ``source`` names the file in the error message. ``key`` is the dict key or attribute whose value is ``value``.
    """
    if isinstance(value, Call):
        return _rebuild_call(value, source)
    if is_reference(value):
        is_layer = value.path.startswith("torch.nn.") and key not in _BASE_CLASSES
        base = th.nn.Module if is_layer else _BASE_CLASSES.get(key)
        if (found_class := find_class(value.path, base) if base else _NUMPY_TYPES.get(value.path)) is None:
            raise create_refusal(value.path, source)
        return found_class
    if isinstance(value, dict):
        items = {rebuild_value(name, source): rebuild_value(item, source, name) for name, item in value.items()}
        if SERIALIZED_KEY in items:
            # SB3 would save this item unchanged, and unpickle its value when it loads the converted archive.
            raise create_refusal(f"a nested pickle under {SERIALIZED_KEY!r}", source)
        return items
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(rebuild_value(element, source) for element in value)
    return value


def _rebuild_call(call: Call, source: object) -> object:
    def rebuild(value: object) -> Any:
        return rebuild_value(value, source)

    match name := (call.path.partition(".")[0], call.path.rpartition(".")[2]):
        case _ if name in _CONSTRUCTORS:
            return _CONSTRUCTORS[name](*rebuild(call.args))
        case "collections", "OrderedDict":
            mapping = OrderedDict(rebuild(dict(*call.args) | call.items))
            if call.state and "_metadata" in call.state:  # A `state_dict` stores the versions of its modules.
                vars(mapping)["_metadata"] = rebuild(call.state["_metadata"])
            return mapping
        case "collections", "deque":
            return deque(rebuild(call.elements), *rebuild(call.args[1:]))
        case "numpy", "dtype" if (dtype := np.dtype(str(call.args[0]))).kind in "biufcSUO":
            return dtype.newbyteorder(call.state[1])
        case "numpy", "_reconstruct":
            _, shape, dtype, is_fortran, content = rebuild(call.state)
            return _create_array(content, dtype, shape, "F" if is_fortran else "C")
        case "rl_zoo3", "SimpleLinearSchedule":
            # SB3's equivalent class avoids the import of rl-zoo3, which patches Gymnasium.
            return LinearSchedule(float(call.state["initial_value"]), 0.0, 1.0)
        case "gym" | "gymnasium", "Box" | "Discrete" | "MultiDiscrete" | "MultiBinary" | "Dict" | "Tuple":
            fields = {key: value for key, value in call.state.items() if "np_random" not in key}
            return _create_space(name[1], rebuild(fields), is_legacy=name[0] == "gym")
    data_class = find_class(call.path, _DATA_CLASSES)
    # An attribute must not replace a method, since the method's callers would then call the file's value.
    if data_class is None or call.args or any(callable(getattr(data_class, key, None)) for key in call.state):
        raise create_refusal(call.path, source)
    instance: Any = object.__new__(data_class)
    getattr(instance, "__setstate__", vars(instance).update)(rebuild(call.state))
    return instance


def _create_array(
    content: Any, dtype: np.dtype, shape: tuple[int, ...], order: Any, axis_order: Any = None
) -> np.ndarray:
    if order == "K":
        return _create_array(content, dtype, shape, "C").transpose(axis_order)
    if dtype.hasobject:
        # `content` is a list of rebuilt values in C order. NumPy's `__setstate__` would read bytes as pointers.
        return np.fromiter(content, object).reshape(shape)
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy()


def _create_space(class_name: str, fields: dict[str, Any], is_legacy: bool) -> spaces.Space:
    """Return the Gymnasium space with the attributes ``fields`` of a space of Gymnasium or of the legacy ``gym``."""
    dtype = fields.get("dtype") or np.int64
    match class_name:
        case "Box":
            low, high = fields["low"], fields["high"]
            if is_legacy and low.dtype == np.float32:
                # Gymnasium's envs have infinite bounds where those of `gym` had the largest float.
                limit = np.finfo(np.float32).max
                low[low == -limit], high[high == limit] = -np.inf, np.inf
            return spaces.Box(low, high, dtype=low.dtype)
        case "Discrete":
            return spaces.Discrete(fields["n"], start=fields.get("start", 0), dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(fields["nvec"], dtype=dtype, start=fields.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(fields["n"])
        case "Tuple":
            return spaces.Tuple(fields["spaces"])
    # A list preserves the key order, which determines the order of a policy's features.
    return spaces.Dict(list(fields["spaces"].items()))
