"""A minimal family of envs, and a population of constant-action agents for it."""

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust import Agent
from sb3_robust.envs.base import ArrayEnv, TaskState, TaskStepResult
from sb3_robust.families import EnvFamily, EnvFamilyMixin
from sb3_robust.vec_env.episode_runner import EpisodeRunner, EpisodeSpec

FAST_TRAINING_KWARGS = {"embedding_updates": 3, "value_updates": 3, "n_stages": 2, "n_probes": 4, "seed": 0}
TRAINING_DRIFTS = [-0.8, 0.8, -0.4, 0.4, 0.0]
TEST_DRIFT = 0.6


class DriftEnv(EnvFamilyMixin, ArrayEnv):
    """The position has a hidden constant drift. The optimal action is ``-drift``, and actions affect only rewards."""

    def __init__(self, split="train", member=None, test_drift=TEST_DRIFT):
        training_settings = [{"drift": drift} for drift in TRAINING_DRIFTS]
        self.family = EnvFamily(training_settings, [{"drift": test_drift}], split, member)
        self.state = TaskState()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def apply_member_settings(self, drift):
        self.state.set_single_env_arrays(drift=drift)

    def create_initial_state(self):
        return {"position": self.np_random.normal(), "remaining_steps": self.np_random.integers(9, 13)}

    def step_batch(self, state, env_indices, actions):
        state.position[env_indices] = 0.5 * state.position[env_indices] + state.drift[env_indices]
        state.remaining_steps[env_indices] -= 1
        rewards = -np.abs(actions[:, 0] + state.drift[env_indices])
        return TaskStepResult(rewards, state.remaining_steps[env_indices] == 0, {})

    def get_observations(self, state, env_indices):
        return state.position[env_indices, None].astype(np.float32)


def make_constant_agent(action):
    env = DriftEnv()
    policy = ActorCriticPolicy(env.observation_space, env.action_space, lambda _: 0.0, net_arch=[])
    for weights in policy.parameters():
        weights.data.zero_()
    policy.action_net.bias.data.fill_(action)
    return Agent(policy)


def make_population():
    return [make_constant_agent(action) for action in np.linspace(-0.9, 0.9, 7)]


def flatten_state_dict(model):
    return th.cat([tensor.flatten().double() for tensor in model.policy.state_dict().values()])


def collect_actions(model, env):
    """Return the actions of ``model`` in the episode with seed 0."""
    return EpisodeRunner([env]).collect_trajectories(model, [EpisodeSpec(0)]).actions[:, 0]
