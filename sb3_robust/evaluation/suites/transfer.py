"""The ``transfer`` suite: the training envs of a family."""

from collections.abc import Iterator

from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import TRAINING_SPLIT
from sb3_robust.evaluation.suites.base import ReferencePolicies, Suite, SuiteContext
from sb3_robust.families import get_family


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    family = get_family(context.task_env)
    for member in family.train:
        yield Condition(f"{member}: {family.format_member(member)}", member=member, split=TRAINING_SPLIT)


TRANSFER_SUITE = Suite(
    "transfer",
    create_conditions=_create_conditions,
    description="Every policy runs without perturbation in every training env of the family.",
    is_cacheable=True,
    references=ReferencePolicies.SPECIALISTS,
)
