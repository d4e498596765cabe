"""Reading an SB3 archive of version 1.0 or later, and converting it for the installed version of SB3."""

import base64
import io
import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib.ars.policies import ARSPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import save_to_zip_file

from sb3_robust.serialization.allow_list import UntrustedError
from sb3_robust.serialization.legacy_sb3 import upgrade_attributes, upgrade_policy_kwargs, upgrade_state_dict
from sb3_robust.serialization.object_tree import parse_pickle, parse_torch_file
from sb3_robust.serialization.rebuilding import SERIALIZED_KEY, load_pickle, rebuild_value

#: SB3 recomputes these attributes when it loads or trains a model. It would pass an ``env`` string to ``gym.make``.
_TRANSIENT_KEYS = ("env", "lr_schedule")
_OPTIMIZER_KEYS = ("optimizer_class", "optimizer_kwargs")
_VARIABLE_FILE_NAMES = ("pytorch_variables", "tensors")


@dataclass
class ArchiveContent:
    """The rebuilt content of an archive, in the format of the installed version of SB3."""

    attributes: dict[str, Any]
    state_dicts: dict[str, Any]
    variables: dict[str, Any] | None
    #: For each attribute that could not be rebuilt, the reason.
    skipped_attributes: dict[str, str]

    def to_bytes(self) -> bytes:
        """Return an archive that contains no pickle of the original file, and that SB3 can therefore load safely."""
        save_to_zip_file(buffer := io.BytesIO(), self.attributes, self.state_dicts, self.variables)
        return buffer.getvalue()


class Archive:
    """
    An SB3 archive whose attributes are rebuilt on access, so that an unused attribute is never an error.

    :param file: The path of the archive, or a binary file.
    :param trust: Whether to unpickle the values that are outside the allow-list, instead of refusing them.
    """

    def __init__(self, file: Path | io.BufferedIOBase, trust: bool) -> None:
        self.name, self.trust = str(file), trust
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{file} is not an SB3 archive, or is truncated")
        with report_load_errors(file), zipfile.ZipFile(file) as archive:
            self._files = {name: archive.read(name) for name in archive.namelist()}
            self._json_values: dict[str, Any] = json.loads(self._files["data"])

    def __contains__(self, key: str) -> bool:
        return key in self._json_values

    def read_attribute(self, key: str) -> Any:
        """Return the model attribute ``key``, or ``None`` if the archive does not have it."""
        with report_load_errors(self.name):
            if not (content := self._decode_pickle(key)):
                return self._json_values.get(key)
            is_same_python = b"Python: %d.%d." % sys.version_info[:2] in self._files.get("system_info.txt", b"")
            if b"CodeType" in content and not is_same_python:
                # Running this bytecode can crash the interpreter.
                raise RuntimeError(f"its {key} contains bytecode of another Python version")
            return load_pickle(content, f"The {key} of {self.name}", self.trust, key)

    @cached_property
    def policy(self) -> BasePolicy:
        """The policy with its trained weights."""
        policy_class, observation_space, action_space = map(
            self.read_attribute, ("policy_class", "observation_space", "action_space")
        )
        with report_load_errors(self.name):
            kwargs = upgrade_policy_kwargs(policy_class, self._read_policy_kwargs()[0])
            if issubclass(policy_class, ActorCriticPolicy):
                kwargs["use_sde"] = self.read_attribute("use_sde")
            if not issubclass(policy_class, ARSPolicy):
                kwargs["lr_schedule"] = lambda _: 0.0
            with th.random.fork_rng(devices=[]):
                policy = policy_class(observation_space, action_space, **kwargs)
            policy.load_state_dict(upgrade_state_dict(policy_class, self._read_torch_file("policy")))
        return policy

    def read_content(self) -> ArchiveContent:
        """Rebuild all that further training needs. Attributes that the policy does not need may be skipped."""
        policy, (policy_kwargs, optimizer_error) = self.policy, self._read_policy_kwargs()
        attributes = {"policy_kwargs": upgrade_policy_kwargs(type(policy), policy_kwargs)}
        skipped_attributes = {"optimizer_class": optimizer_error} if optimizer_error else {}
        for key in self._json_values:
            try:
                if key not in (*_TRANSIENT_KEYS, "policy_kwargs"):
                    attributes[key] = self.read_attribute(key)
            except ValueError as error:
                skipped_attributes[key] = str(error)
        state_dicts, variables = {"policy": policy.state_dict()}, None
        for name in (name.removesuffix(".pth") for name in self._files if name.endswith(".pth")):
            if name in _VARIABLE_FILE_NAMES:
                variables = self._read_torch_file(name)
            elif name != "policy":
                state_dicts[name] = self._read_optimizer_state(name, reset=bool(optimizer_error))
        return ArchiveContent(upgrade_attributes(attributes), state_dicts, variables, skipped_attributes)

    def _read_policy_kwargs(self) -> tuple[dict[str, Any], str | None]:
        """Return ``policy_kwargs``. If only its optimizer is refused, omit the optimizer and also return the error."""
        try:
            return self.read_attribute("policy_kwargs"), None
        except UntrustedError as error:
            tree = parse_pickle(self._decode_pickle("policy_kwargs"))
            if not isinstance(tree, dict):
                raise
            kwargs = {key: value for key, value in tree.items() if key not in _OPTIMIZER_KEYS}
            return rebuild_value(kwargs, f"The policy_kwargs of {self.name}"), str(error)

    def _read_optimizer_state(self, name: str, reset: bool) -> dict[str, Any]:
        """Return the state in ``<name>.pth``, or an initial state if ``reset`` or if the parameter count differs."""
        owner_name, _, attribute_name = name.rpartition(".")
        owner = self.policy if owner_name == "policy" else getattr(self.policy, owner_name, None)
        if not isinstance(optimizer := getattr(owner, attribute_name, None), th.optim.Optimizer):
            return self._read_torch_file(name)
        initial_state = optimizer.state_dict()
        state = initial_state if reset else self._read_torch_file(name)
        expected_counts, counts = (
            [len(group["params"]) for group in each_state["param_groups"]] for each_state in (initial_state, state)
        )
        return state if counts == expected_counts else initial_state

    def _read_torch_file(self, name: str) -> Any:
        with report_load_errors(self.name):
            content = self._files[f"{name}.pth"]
            with suppress(*([UntrustedError] if self.trust else [])):
                return rebuild_value(parse_torch_file(content), f"{name}.pth in {self.name}")
            return th.load(io.BytesIO(content), map_location="cpu", weights_only=False)

    def _decode_pickle(self, key: str) -> bytes:
        """Return the pickle of the attribute ``key``, or ``b""`` if SB3 stored the attribute as JSON."""
        value = self._json_values.get(key)
        return base64.b64decode(value.get(SERIALIZED_KEY, "")) if isinstance(value, dict) else b""


def load_pickle_file(path: Path, trust: bool) -> Any:
    """Return the rebuilt content of the pickle file ``path``."""
    with report_load_errors(path):
        return load_pickle(path.read_bytes(), path, trust)


class _LoadError(ValueError):
    """An error whose message already names the file."""


@contextmanager
def report_load_errors(file: object) -> Iterator[None]:
    """Convert any exception to a ``ValueError`` that names ``file``. A corrupt file can cause any exception."""
    try:
        yield
    except UntrustedError, _LoadError:
        raise
    except Exception as error:
        raise _LoadError(f"Cannot load {file}: {type(error).__name__}: {error}") from error
