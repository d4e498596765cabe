"""The cache of training phases, and of the finished stages of the last phase."""

import hashlib
import io
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TypedDict, cast

import gymnasium as gym
import numpy as np
import torch as th

from sb3_robust.agents import Agent
from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.common.provenance import Provenance, compute_provenance
from sb3_robust.common.rng import seed_torch_temporarily
from sb3_robust.families import get_family
from sb3_robust.pdvf.experience import ExperienceCollector
from sb3_robust.pdvf.policy import FORMAT_VERSION


class PhaseOutput(TypedDict):
    #: ``False`` if a callback stopped the phase, or if the output describes a stage.
    is_finished: bool


class EmbeddingPhaseOutput(PhaseOutput):
    """The fields of an ``EmbeddingResult``, as builtin types that ``torch.load`` accepts with ``weights_only``."""

    embeddings: th.Tensor
    records: tuple[th.Tensor, ...]
    contexts: th.Tensor
    change_scores: th.Tensor


class ValuePhaseOutput(PhaseOutput):
    held_out_returns: dict[str, float]


class StageOutput(ValuePhaseOutput):
    """The state from which the value phase continues."""

    finished_stage_count: int
    mean_episode_length: float
    datasets: list[tuple[th.Tensor, ...]]
    rng_state: th.Tensor


def run_phase[Output: PhaseOutput](
    train_phase: Callable[[ExperienceCollector], Output],
    collector: ExperienceCollector,
    seed: int,
    cache_path: Path | None,
) -> Output:
    """Load the output from ``cache_path`` if it exists. Otherwise, call ``train_phase`` and cache its output."""
    if cache_path is not None and cache_path.is_file():
        return cast(Output, load_phase(cache_path, collector))
    with seed_torch_temporarily(seed):
        output = train_phase(collector)
    if cache_path is not None and output["is_finished"]:
        save_phase(cache_path, output, collector)
    return output


def save_phase(path: Path, output: PhaseOutput, collector: ExperienceCollector) -> None:
    """Write ``output``, the weights of ``collector.policy`` and ``collector.step_count`` to ``path``."""
    buffer = io.BytesIO()
    th.save({**output, "policy": collector.policy.state_dict(), "steps": collector.step_count}, buffer)
    write_file_atomically(path, buffer.getvalue())


def load_phase(path: Path, collector: ExperienceCollector) -> PhaseOutput:
    """Restore ``collector.policy`` and ``collector.step_count`` from ``path``, and return the output of the phase."""
    output = th.load(path, collector.policy.device, weights_only=True)
    collector.policy.load_state_dict(output.pop("policy"))
    collector.step_count = output.pop("steps")
    return output


def compute_env_provenance(env: gym.Env) -> Provenance:
    """Return the provenance of ``env``. If it has a spec, include the files that its constructor reads."""

    def reset_env() -> nullcontext[gym.Env]:
        # The MuJoCo model of a family depends on the last reset.
        env.reset(seed=0)
        return nullcontext(env)

    spec = env.unwrapped.spec
    return (compute_provenance(partial(gym.make, spec)) if spec else {}) | compute_provenance(reset_env)


def compute_fingerprint(settings: Sequence[object], env: gym.Env, agents: Sequence[Agent]) -> str:
    """
    Return a hash of ``settings``, ``env`` and ``agents``, the inputs of a phase.

    ``env`` and ``agents`` may have no ID or path, so the hash includes the first transition of each training env,
    and the weights of each agent and its action for each initial observation.
    """
    digest = hashlib.sha256(repr((FORMAT_VERSION, settings, env.spec and env.spec.max_episode_steps)).encode())
    family, observations = get_family(env), []
    for member in family.train:
        observation, _ = env.reset(seed=0, options={"member": member})
        observations.append(observation)
        next_observation, reward, *_ = env.step(agents[0].predict(observation, deterministic=True)[0])
        digest.update(repr((family.format_member(member), next_observation.tolist(), reward)).encode())
    for agent in agents:
        digest.update(agent.predict(np.array(observations), deterministic=True)[0].tobytes())
        digest.update(b"".join(weights.numpy(force=True).tobytes() for weights in agent.policy.parameters()))
    return digest.hexdigest()[:16]
