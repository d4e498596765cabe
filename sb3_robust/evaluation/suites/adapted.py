"""The ``adapted`` suite: the agent after fine-tuning on the input sequence of each episode."""

from collections.abc import Iterator

from sb3_robust.baselines import adapt_agent_to_sequence
from sb3_robust.common.wrapper_utils import find_instances
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.jobs import EpisodeRecord, EvaluationJob
from sb3_robust.evaluation.suites.base import Suite, SuiteContext
from sb3_robust.inputs import InputDrivenMixin, SequenceSelector
from sb3_robust.jobs import ProgressCallback
from sb3_robust.vec_env.episode_runner import EpisodeSpec

_N_GRADIENT_STEPS, _N_ADAPTATION_ENVS = 10, 4


class AdaptationJob(EvaluationJob):
    """Fine-tunes a copy of the agent on the input sequence of each case before it runs that case."""

    def _compute_records(self, on_progress: ProgressCallback | None) -> list[EpisodeRecord]:
        agent, gamma = self.agent_spec.agent, self.agent_spec.gamma
        records: list[EpisodeRecord] = []
        with self.create_runner(_N_ADAPTATION_ENVS) as runner:
            selector = SequenceSelector(runner.envs[0].get_wrapper_attr("input_process"), "test")
            for _, seed in self.cases:
                sequence_id = selector.select_sequence(seed, None)
                adapted_agent = adapt_agent_to_sequence(agent, runner, sequence_id, _N_GRADIENT_STEPS, gamma, seed=seed)
                records += self._record_episodes(runner, adapted_agent, [EpisodeSpec(seed)])
                if on_progress is not None:
                    on_progress(len(records) / len(self.cases))
        return records


def _create_conditions(context: SuiteContext) -> Iterator[Condition]:
    if not find_instances(context.agent_env, InputDrivenMixin):
        raise ValueError(f"Adaptation requires an input-driven env, but {context.agent_env} has no input process")
    yield Condition(f"after {_N_GRADIENT_STEPS} gradient steps on the sequence")


ADAPTED_SUITE = Suite(
    "adapted",
    create_conditions=_create_conditions,
    description=f"Before each episode, the agent is fine-tuned for {_N_GRADIENT_STEPS} gradient steps on the input "
    "sequence of that episode. The env is not perturbed.",
    involves_training=True,
    is_cacheable=True,
    job_class=AdaptationJob,
)
