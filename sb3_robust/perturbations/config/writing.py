"""Writing a perturbation config as a commented YAML file."""

import math
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import gymnasium as gym
import yaml

from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.perturbations.config.default_sensors import SENSOR_UNITS
from sb3_robust.perturbations.config.defaults import derive_default_perturbations
from sb3_robust.perturbations.config.schema import PerturbationConfig

_LINE_WIDTH = 120
_SECTION_COMMENTS = {
    "version": "The uncertain properties of one robot. Every section is optional, and units are SI.",
    "parameters": (
        "Sampled for each episode. [low, high] multiplies the nominal value, but is added to com and joint_offset. "
        "The long form is {range: [low, high], operation: scale | add | set, distribution: uniform | log_uniform | "
        "normal}. A pattern such as 'kp:*' samples each match separately."
    ),
    "sensors": (
        "noise is added at each step, and an optional bias is sampled for each episode. Both are bounds, or standard "
        "deviations with distribution: gaussian. scale is the number of observation units per physical unit. "
        "Dimensions in no group, such as commands, get no noise, latency or observation attack."
    ),
    "latency": "Sampled for each episode, in seconds or in steps.",
    "pushes": "force is the maximum in newtons, and interval is the mean time between two pushes.",
    "info": "The keys of the env's info dict that evaluate reports, in addition to the return.",
}
#: The comments of the entries, by parameter kind or by the name of a default sensor group.
_ENTRY_COMMENTS = {
    "friction": "The coefficients of the contacts",
    "com": "The center of mass, in m",
    "gain": "The delivered actuator force",
    "kp": "The position gain of the servos",
    "kd": "The velocity gain of the servos",
    "armature": "The rotor inertia",
    "frictionloss": "The dry friction of the joints",
    "joint_offset": "The zero position, in rad",
    **SENSOR_UNITS,
    "other": "The unit is unknown, so scale is the standard deviation under random actions",
    "image": "Intensity levels",
}


def write_default_perturbations(env: gym.Env, path: str | os.PathLike) -> list[str]:
    """
    Write the result of :func:`create_default_perturbations` as a commented YAML file, as ``sb3-robust init`` does.

    :param env: Any env.
    :param path: The file to create. If it exists, ``FileExistsError`` is raised.
    :return: One message for each kind of perturbation that is omitted because it cannot apply to ``env``.
    """
    if os.path.lexists(path):
        raise FileExistsError(f"{path} already exists. Delete it, or choose another output file.")
    config, omissions = derive_default_perturbations(env)
    write_file_atomically(Path(path), format_perturbations(config, omissions))
    return omissions


def format_perturbations(config: PerturbationConfig, notes: Sequence[str] = ()) -> str:
    """Return ``config`` as YAML with one line per entry, followed by ``notes`` as comments."""
    blocks = []
    for name, section in config.to_dict().items():
        lines = [_format_entry(name, section)]
        if isinstance(section, Mapping):
            lines = [f"{name}:", *(f"  {_format_entry(*entry)}{_get_comment(*entry)}" for entry in section.items())]
        blocks.append([_format_comment(_SECTION_COMMENTS[name]), *lines])
    blocks.append(list(map(_format_comment, notes)))
    return "\n".join("\n".join(lines) + "\n" for lines in blocks if lines)


def _format_entry(key: str, value: object) -> str:
    flow_mapping = yaml.safe_dump({key: value}, default_flow_style=True, sort_keys=False, width=math.inf)
    return flow_mapping.strip()[1:-1]


def _get_comment(key: str, value: object) -> str:
    kind = key.partition(":")[0].partition(".")[0]
    is_payload = kind == "mass" and isinstance(value, Mapping) and value.get("operation") == "add"
    comment = "A payload, in kg" if is_payload else _ENTRY_COMMENTS.get(kind)
    return f"  # {comment}" if comment else ""


def _format_comment(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, initial_indent="# ", subsequent_indent="# ")
