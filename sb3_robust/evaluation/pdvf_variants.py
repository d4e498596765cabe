"""Evaluation of PD-VF: its predicted returns, its ablations and its embeddings."""

from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch as th

from sb3_robust.agents import Agent
from sb3_robust.pdvf import SELECTION_RULES, PDVFPolicy, PolicyState, predict_actions_per_agent
from sb3_robust.serialization import load_agent
from sb3_robust.vec_env.episode_runner import DeterministicActor, ObservationBatch

#: The ablation that runs the population's best policy for one training env: the env whose dynamics embedding has the
#: smallest Euclidean distance to the inferred embedding.
NEAREST_POLICY = "nearest policy"
#: The ablation that infers the dynamics only after the probe.
_PROBE_ONLY = "probe only"
_N_EMBEDDING_SAMPLES = 500


def get_variant_names(policy: PDVFPolicy) -> list[str]:
    """
    Return the names of the ablations that are available for ``policy``.

    The names include ``policy.form`` itself, because the selected form can differ between training seeds.
    """
    has_population = all(path is not None and Path(path).is_file() for path in policy.policy_paths)
    return [*SELECTION_RULES, *[_PROBE_ONLY] * policy.detects_changes, *[NEAREST_POLICY] * has_population]


class PDVFActor:
    """Computes the actions of a PD-VF ``policy`` or of its ablation ``variant``, and records predicted returns."""

    def __init__(self, policy: PDVFPolicy, variant: str | None, n_envs: int, trust: bool = False) -> None:
        #: The return that the value function predicts after ``policy.probe_steps`` steps, keyed by episode index.
        self.predicted_returns: dict[int, float] = {}
        # `Agent` copies the policy, so `policy.selection_rule` does not change.
        agent = Agent(policy)
        self._policy = cast(PDVFPolicy, agent.policy)
        self._policy.selection_rule = variant if variant in SELECTION_RULES else self._policy.form
        if variant in (_PROBE_ONLY, NEAREST_POLICY):
            self._policy.change_threshold = None
        self._actor = DeterministicActor(agent.predict, n_envs)
        paths = [str(path) for path in self._policy.policy_paths] if variant == NEAREST_POLICY else []
        agents_by_path = {path: load_agent(path, trust=trust) for path in set(paths)}
        self._specialists = [agents_by_path[path] for path in paths]

    def __call__(self, batch: ObservationBatch) -> np.ndarray:
        policy, actions = self._policy, self._actor(batch)
        state = PolicyState(*self._actor.state)
        if not self._specialists:
            for index in np.flatnonzero(batch.step_counts == policy.probe_steps):
                predicted_return = state.predicted_return[0, batch.env_indices[index]]
                self.predicted_returns[batch.episode_indices[index]] = float(predicted_return)
        elif (has_probed := batch.step_counts >= policy.probe_steps).any():
            contexts = th.from_numpy(state.context[0, batch.env_indices[has_probed]])
            nearest_members = policy.compute_distances(contexts).argmin(dim=1).numpy()
            actions[has_probed] = predict_actions_per_agent(
                self._specialists, nearest_members, batch.observations[has_probed]
            )
        return actions


def sample_embeddings(policy: PDVFPolicy) -> dict[str, pd.DataFrame]:
    """Return policy and dynamics embeddings from random rows of ``policy.samples``, indexed by policy and env."""
    samples = pd.DataFrame(policy.samples.numpy()).sample(frac=1.0, random_state=0)[:_N_EMBEDDING_SAMPLES]
    samples = samples.set_index([0, 1]).rename_axis(["policy", "env"])
    return {"policy": samples.iloc[:, : policy.n_embedding], "dynamics": samples.iloc[:, policy.n_embedding :]}
