"""The keys that name cached episodes."""

import hashlib
import sys
from pathlib import Path

import numpy as np

from sb3_robust.common.file_io import compute_digest
from sb3_robust.common.provenance import compute_provenance
from sb3_robust.common.source_code import compute_source_digests
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.pdvf import PDVFPolicy


def compute_agent_key(agent_spec: AgentSpec) -> str:
    """Return a digest of the saved agent of ``agent_spec``, of its env, and of the code and libraries that run them."""
    agent, run = agent_spec.agent, agent_spec.run
    if run is None:
        raise ValueError("cache_directory requires a saved agent, got an agent in memory")
    population_paths = agent.policy.policy_paths if isinstance(agent.policy, PDVFPolicy) else ()
    paths = [run.archive, *(Path(path) for path in population_paths if path is not None)]
    policy_modules = {type(module).__module__ for module in agent.policy.modules()}
    return compute_cache_key(
        [compute_digest(path) for path in paths if path.is_file()],
        agent.statistics and vars(agent.statistics),
        run.config,
        sorted(compute_source_digests(policy_modules).items()),
        agent_spec.env_id,
        agent_spec.env_kwargs,
        compute_provenance(agent_spec.make_env),
    )


def compute_cache_key(*parts: object) -> str:
    """Return a digest of the ``repr`` of ``parts``, for use in a file name."""
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
