"""The ``learned`` suite: an adversary that is trained to perturb the agent's observations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from gymnasium.envs.registration import parse_env_id

from sb3_robust.adversarial import LearnedAttack, check_learned_attack_space, train_adversary
from sb3_robust.adversarial.attack_training import decode_attack, encode_attack
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.episode_table import LEARNED_KIND
from sb3_robust.evaluation.jobs import EpisodeCase, EpisodeRecord, EvaluationJob
from sb3_robust.evaluation.suites.base import Suite, SuiteContext
from sb3_robust.jobs import ProgressCallback
from sb3_robust.perturbations import ObservationNoise

#: The values of ``epsilon`` at which Zhang et al. (2021) published the results of learned attacks. Their
#: unit is each agent's own standard deviation, which ``epsilon_units="agent"`` selects.
_EPSILON_BY_TASK = {"Hopper": 0.075, "Walker2d": 0.05, "HalfCheetah": 0.15, "Ant": 0.15}
_DEFAULT_EPSILON = 0.1


class LearnedAttackJob(EvaluationJob):
    """Trains one adversary for ``adversary_steps`` env steps, and uses it as the attack in all ``cases``."""

    can_split, is_iterative = False, True

    def rerun_episodes(self, records: Sequence[EpisodeRecord]) -> None:
        self._run_attack(decode_attack(records[0]["adversary"]))

    def _get_extra_cache_key(self) -> object:
        return {"adversary_steps": self.adversary_steps}

    def _compute_records(self, on_progress: ProgressCallback | None) -> list[EpisodeRecord]:
        condition, seed = self.cases[0]
        assert condition.epsilon is not None
        attack = train_adversary(
            self._create_scaled_agent(),
            self.agent_spec.make_env,
            condition.epsilon,
            units="normalized",
            mask=cast(tuple[bool, ...] | None, condition.settings["mask"]),
            total_timesteps=self.adversary_steps,
            seed=seed,
            report=on_progress,
        )
        records = self._run_attack(attack)
        records[0]["adversary"] = encode_attack(attack)
        return records

    def _run_attack(self, attack: LearnedAttack) -> list[EpisodeRecord]:
        condition = self.cases[0].condition
        condition = replace(condition, settings={**condition.settings, "attack": attack})
        cases = [EpisodeCase(condition, seed) for _, seed in self.cases]
        return self.create_plain_job(cases).run_episodes()


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    check_learned_attack_space(context.agent_env)
    task_name = parse_env_id(context.task_env.spec.id)[1] if context.task_env.spec else ""
    epsilon = _EPSILON_BY_TASK.get(task_name, _DEFAULT_EPSILON) if context.epsilon is None else context.epsilon
    yield Condition(
        f"learned epsilon={epsilon:g}",
        ObservationNoise,
        {"epsilon": epsilon, "units": "normalized", "mask": context.noise_mask},
        kind=LEARNED_KIND,
        strength=1.0,
        attack="learned",
        epsilon=epsilon,
        probability=1.0,
    )


LEARNED_SUITE = Suite(
    "learned",
    on_sensors=True,
    create_conditions=_create_conditions,
    description="An adversary is trained against each agent to perturb the observation at every step, by up to epsilon "
    "standard deviations.",
    involves_training=True,
    uses_epsilon=True,
    is_cacheable=True,
    job_class=LearnedAttackJob,
)
