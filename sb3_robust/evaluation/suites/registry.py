"""The suites that can be selected by name."""

from collections.abc import Sequence

from sb3_robust.common.validation import check_choice
from sb3_robust.evaluation.suites.action import ACTION_SUITE
from sb3_robust.evaluation.suites.adapted import ADAPTED_SUITE
from sb3_robust.evaluation.suites.base import Suite
from sb3_robust.evaluation.suites.dynamics import DYNAMICS_SUITE
from sb3_robust.evaluation.suites.force import FORCE_SUITE
from sb3_robust.evaluation.suites.learned import LEARNED_SUITE
from sb3_robust.evaluation.suites.nominal import NOMINAL_SUITE
from sb3_robust.evaluation.suites.observation import OBSERVATION_SUITE
from sb3_robust.evaluation.suites.process import PROCESS_SUITE
from sb3_robust.evaluation.suites.randomized import RANDOMIZED_SUITE
from sb3_robust.evaluation.suites.sensor import SENSOR_SUITE
from sb3_robust.evaluation.suites.tolerance import TOLERANCE_SUITE
from sb3_robust.evaluation.suites.transfer import TRANSFER_SUITE
from sb3_robust.evaluation.suites.unseen import UNSEEN_SUITE

_BUILTIN_SUITES = (
    NOMINAL_SUITE,
    PROCESS_SUITE,
    OBSERVATION_SUITE,
    SENSOR_SUITE,
    DYNAMICS_SUITE,
    FORCE_SUITE,
    ACTION_SUITE,
    RANDOMIZED_SUITE,
    TOLERANCE_SUITE,
    UNSEEN_SUITE,
    TRANSFER_SUITE,
    LEARNED_SUITE,
    ADAPTED_SUITE,
)
#: The order of registration is the order of the suites in the episode table.
_suites_by_name = {suite.name: suite for suite in _BUILTIN_SUITES}


def register_suite(suite: Suite) -> None:
    """
    Register ``suite`` in this process, so that it can be selected by ``suite.name``.

    :param suite: The suite. Its name must differ from those of the registered suites.
    """
    if not isinstance(suite, Suite):
        raise TypeError(f"suite must be a Suite, got a {type(suite).__name__}")
    _add_suite(_suites_by_name, suite)


def get_registered_suites() -> list[Suite]:
    """Return the built-in suites, followed by the custom ones in order of registration."""
    return list(_suites_by_name.values())


def get_suite_names(is_default: bool | None = None) -> list[str]:
    """
    Return the names of the registered suites.

    :param is_default: ``True`` for only the default suites, ``False`` for only the others, ``None`` for all.
    :return: The names, in order of registration.
    """
    return [name for name, suite in _suites_by_name.items() if is_default in (None, suite.is_default)]


def resolve_suites(selection: Sequence[str | Suite] | None) -> list[Suite]:
    """
    Return the suites in ``selection``: the registered ones in order of registration, and then the unregistered ones.

    If ``selection`` is ``None``, return the default suites.
    """
    if selection is None:
        selection = get_suite_names(is_default=True)
    if isinstance(selection, str | Suite) or not selection:
        raise ValueError(
            f"suites must be a list of Suite objects or of names from {', '.join(_suites_by_name)}, got {selection!r}"
        )
    available_suites, selected_names = dict(_suites_by_name), set()
    for suite_or_name in selection:
        if isinstance(suite_or_name, Suite):
            _add_suite(available_suites, suite_or_name)
            selected_names.add(suite_or_name.name)
        else:
            selected_names.add(check_choice("suite", suite_or_name, _suites_by_name))
    return [suite for name, suite in available_suites.items() if name in selected_names]


def _add_suite(suites_by_name: dict[str, Suite], suite: Suite) -> None:
    if suites_by_name.setdefault(suite.name, suite) is not suite:
        raise ValueError(f"The name of a suite must differ from {', '.join(suites_by_name)}, got {suite.name!r}")
