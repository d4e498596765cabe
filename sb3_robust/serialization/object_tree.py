"""
Parsers for pickles, torch files and YAML that import nothing and call nothing.

Where a file names a class or a function, the result has a subclass of :class:`Call`. Where the file calls one, the
result has an instance of that subclass. ``rebuild_value`` converts such a tree to the objects that it describes.
"""

import io
import pickle
from collections.abc import Iterable
from types import SimpleNamespace
from typing import IO, Any, ClassVar, Self

import torch as th
import yaml


class Call:
    """The record of a call of the class or function ``path``, and of the later changes to its result."""

    path: ClassVar[str]
    args: tuple[Any, ...]
    state: Any = None
    elements: list[Any]
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # A pickle may call `__new__` without `__init__`.
        call = super().__new__(cls)
        call.args, call.elements, call.items = args, [], {}
        return call

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.items[key] = value

    def extend(self, elements: Iterable[object]) -> None:
        self.elements += elements

    def __call__(self, *args: Any) -> Call:
        return create_reference(f"the result of {self.path}")(*args)


def create_reference(path: str) -> type[Call]:
    """Return the placeholder for the class or function with the import path ``path``."""
    return type("Reference", (Call,), {"path": path})


def is_reference(value: object) -> bool:
    """Return whether ``value`` is a result of :func:`create_reference`."""
    return isinstance(value, type) and issubclass(value, Call)


class _PickleParser(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Call]:
        return create_reference(f"{module}.{name}")


class _TorchParser(_PickleParser):
    def load(self) -> Any:
        # For the ID "module", torch's `persistent_load` would inspect source files and could write a patch file.
        load_storage = self.persistent_load
        self.persistent_load = lambda saved_id: load_storage(("storage", *saved_id[1:]))  # type: ignore[method-assign]
        return super().load()


def _parse_stream(file: IO[bytes], **kwargs: Any) -> Any:
    return _PickleParser(file, **kwargs).load()


def parse_pickle(content: bytes) -> Any:
    """Return the object tree of the pickle ``content``."""
    return _parse_stream(io.BytesIO(content))


def parse_torch_file(content: bytes) -> Any:
    """Return the object tree of a ``torch.save`` file. Unlike ``weights_only``, this reads the format of torch 1.5."""
    module: Any = SimpleNamespace(__name__=__name__, Unpickler=_TorchParser, load=_parse_stream)
    return th.load(io.BytesIO(content), map_location="cpu", pickle_module=module, weights_only=False)


class _YamlParser(yaml.SafeLoader):
    def construct_python_tag(self, tag_suffix: str, node: Any) -> object:
        kind, _, path = tag_suffix.partition(":")
        if kind == "tuple":
            return tuple(self.construct_sequence(node, deep=True))
        reference = create_reference(path or kind)
        if isinstance(node, yaml.ScalarNode):
            return reference
        if isinstance(node, yaml.SequenceNode):
            return reference(*self.construct_sequence(node, deep=True))
        fields = self.construct_mapping(node, deep=True)
        if kind == "object":
            fields = {"state": fields}
        call = reference(*fields.get("args", ()))
        call.state, call.items = fields.get("state"), fields.get("dictitems", {})
        return call


_YamlParser.add_multi_constructor("tag:yaml.org,2002:python/", _YamlParser.construct_python_tag)


def parse_yaml(content: bytes) -> Any:
    """Return the object tree of the YAML document ``content``, which may have Python tags."""
    return yaml.load(content, _YamlParser)
