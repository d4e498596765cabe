"""Compares the mean policy gradient under each baseline with its closed form."""

from typing import NamedTuple

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from sb3_robust import BatchVecEnv, InputBaselineCallback
from sb3_robust.baselines import BASELINES
from sb3_robust.baselines.critics import LookaheadCritic, MetaCritic
from sb3_robust.envs.base import TaskStepResult, advance_input_index, get_current_inputs
from sb3_robust.envs.input_driven.grid_world import GridWorldEnv
from tests.baselines.helpers import BASELINE_NAMES, GAMMA, set_action_probability

pytestmark = pytest.mark.slow

MAX_Z_SCORE, MAX_RELATIVE_ERROR = 3.5, 0.1
#: These values are smaller than the defaults to reduce the run time. Inputs beyond the effective horizon,
#: ``1 / (1 - GAMMA)`` steps, have little effect on the return.
CRITIC_OPTIONS = {"lookahead": {"n_scales": 4}, "lstm": {"n_units": 8, "horizon": 16}}


class OptimalStoppingEnv(GridWorldEnv):
    """The reward is 1 per step plus an input term with mean 0. Action 1 terminates the episode."""

    def __init__(self):
        super().__init__(n_steps=200)

    def step_batch(self, state, env_indices, actions):
        rewards = 1.0 + get_current_inputs(state, env_indices)[:, 0]
        info = advance_input_index(state, env_indices)
        # The next input is subtracted, so the return from a step contains only the input of that step.
        rewards -= GAMMA * get_current_inputs(state, env_indices)[:, 0] * (actions == 0)
        return TaskStepResult(rewards, actions == 1, info)


class Task(NamedTuple):
    env_class: type
    action_probability: float
    expected_gradient: float


TASKS = {
    "grid-world": Task(GridWorldEnv, 0.5, 0.5),
    "stopping": Task(OptimalStoppingEnv, 0.1, -0.1 * 0.9 * GAMMA / (1 - GAMMA * 0.9)),
}


class GradientRecorder(BaseCallback):
    """Keeps the actor constant, and records the mean policy gradient (score times advantage) per rollout and env."""

    def __init__(self, action_probability):
        super().__init__()
        self.action_probability, self.gradients = action_probability, []

    def _on_rollout_start(self):
        set_action_probability(self.model.policy, self.action_probability)

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        scores = buffer.actions[..., 0] - self.action_probability
        # The last 32 steps are excluded: their advantages depend on the bootstrapped value, which is biased.
        self.gradients.append((scores * buffer.advantages)[:-32].mean(axis=0))


class EpisodeEndLeakCritic(LookaheadCritic):
    """A biased critic that receives the number of remaining steps in the episode."""

    def compute_context(self, batch, cache):
        context = super().compute_context(batch, cache)
        _, episode_indices = np.unique(batch.sequence_ids, return_inverse=True)
        end_positions = np.zeros(episode_indices.max() + 1, dtype=int)
        np.maximum.at(end_positions, episode_indices, batch.positions)
        context[:, 0] = th.from_numpy(GAMMA ** (end_positions[episode_indices] - batch.positions))
        return context


class FoldLeakCritic(MetaCritic):
    """A biased critic that adapts on the returns of both folds."""

    _OFFSET_KERNEL = (10.0,)

    def compute_context(self, batch, cache):
        n_rows = len(batch.rollout_indices)
        doubled_batch = batch[np.tile(np.arange(n_rows), 2)]
        doubled_batch.rollout_indices[n_rows:] += 1
        return super().compute_context(doubled_batch, cache)[:n_rows]


def measure_gradient_error(task, baseline):
    """Return the absolute z-score and the relative error of the mean policy gradient."""
    env, recorder = BatchVecEnv([task.env_class] * 32), GradientRecorder(task.action_probability)
    ppo_kwargs = {"gamma": GAMMA, "gae_lambda": 1.0, "normalize_advantage": False, "learning_rate": 1e-2}
    model = PPO(
        "MlpPolicy", env, n_steps=96, batch_size=768, n_epochs=2, policy_kwargs={"net_arch": [16]}, seed=0, **ppo_kwargs
    )
    model.learn(16 * 32 * 96, callback=[InputBaselineCallback(baseline, **CRITIC_OPTIONS.get(baseline, {})), recorder])
    # The first 4 rollouts are excluded as a warm-up for the critic.
    gradients = np.ravel(recorder.gradients[4:])
    absolute_error = abs(gradients.mean() - task.expected_gradient)
    return absolute_error / (gradients.std() / np.sqrt(len(gradients))), absolute_error / abs(task.expected_gradient)


@pytest.mark.parametrize("task_name", TASKS)
@pytest.mark.parametrize("baseline", BASELINE_NAMES)
def test_policy_gradient_is_unbiased(baseline, task_name):
    z_score, relative_error = measure_gradient_error(TASKS[task_name], baseline)
    assert z_score < MAX_Z_SCORE
    assert relative_error < MAX_RELATIVE_ERROR


@pytest.mark.parametrize(
    ("baseline", "critic_class", "task_name"),
    [("lookahead", EpisodeEndLeakCritic, "stopping"), ("meta", FoldLeakCritic, "grid-world")],
)
def test_leaking_critic_exceeds_bias_thresholds(baseline, critic_class, task_name, monkeypatch):
    monkeypatch.setitem(BASELINES, baseline, critic_class)
    z_score, relative_error = measure_gradient_error(TASKS[task_name], baseline)
    assert z_score > MAX_Z_SCORE
    assert relative_error > MAX_RELATIVE_ERROR
