"""A YAML parser for configs that is stricter than PyYAML's default."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

_SEXAGESIMAL_PATTERN = re.compile(r"[-+]?[\d_]+(:[\d_.]+)+")


class _ConfigLoader(yaml.SafeLoader):
    """Rejects duplicate keys. As in YAML 1.2, ``1e-2`` is a number, ``12:24`` is a string and ``010`` is ten."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and _SEXAGESIMAL_PATTERN.fullmatch(value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        return int(node.value) if node.value.lstrip("+-").isdecimal() else super().construct_yaml_int(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        previous_keys = set()
        # PyYAML uses the last value of a duplicate key, so a second `env_wrapper` would silently override the first.
        for key, _ in node.value:
            if not isinstance(key.value, str) or key.value == "<<":
                continue
            if key.value in previous_keys:
                raise ValueError(f"{self.name}, line {key.start_mark.line + 1}: duplicate key {key.value!r}")
            previous_keys.add(key.value)
        return node


_ConfigLoader.add_constructor("tag:yaml.org,2002:int", _ConfigLoader.construct_yaml_int)
_ConfigLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^[-+]?[0-9]+$"), "-+0")
_ConfigLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), "-+0123456789."
)


def find_anchored_keys(path: Path) -> set[str]:
    """Return the keys in the valid YAML file ``path`` whose values define an anchor, as in ``key: &name``."""
    events = yaml.parse(path.read_bytes(), _ConfigLoader)
    return {
        key.value
        for key, value in pairwise(events)
        if isinstance(key, yaml.ScalarEvent)
        and isinstance(value, yaml.ScalarEvent | yaml.CollectionStartEvent)
        and value.anchor
    }


def read_yaml(path: Path) -> Any:
    """Return the parsed content of the YAML file ``path``, which must be encoded in UTF-8 or UTF-16."""
    try:
        with path.open("rb") as file:
            return yaml.load(file, _ConfigLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} must be valid YAML in UTF-8 or UTF-16, got this error: {error}") from error
