"""Checks that a NumPy implementation bypasses no code of the user."""

from collections.abc import Iterable


class UnsupportedError(Exception):
    """The NumPy implementation would compute something else than torch does. The message is the reason."""


def check_methods(instance: object, base_class: type, method_names: Iterable[str]) -> None:
    """Raise ``UnsupportedError`` unless ``instance`` has the same methods ``method_names`` as ``base_class``."""
    instance_class = type(instance)
    if not isinstance(instance, base_class):
        raise UnsupportedError(f"{instance_class.__name__} is not a subclass of {base_class.__name__}")
    for name in method_names:
        is_inherited = getattr(instance_class, name, None) is getattr(base_class, name, None)
        if name in vars(instance) or not is_inherited:
            raise UnsupportedError(f"{instance_class.__name__} overrides {name}")
