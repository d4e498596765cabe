"""Input-driven test envs, and helpers that record rollouts."""

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust import PPO as FastPPO
from sb3_robust import Agent, BatchVecEnv, InputBaselineCallback, InputDriven
from sb3_robust.baselines.gradients import get_actor_parameters
from sb3_robust.envs.input_driven.grid_world import GridWorldEnv
from sb3_robust.inputs import INPUT_POSITION_KEY

GAMMA = 0.9
BASELINE_NAMES = ["lookahead", "lstm", "multi", "meta", "replay"]
FAST_TRAINING_KWARGS = {
    PPO: {"batch_size": 32, "n_epochs": 2},
    A2C: {},
    TRPO: {"batch_size": 32, "n_critic_updates": 2},
}


def sample_gaussian_inputs(rng):
    return rng.standard_normal((12, 2))


def add_pole_angle_offset(env, inputs):
    env.state = np.add(env.state, [0.0, 0.0, 0.05 * inputs[0], 0.0])


def make_cartpole_vec_env(inputs=sample_gaussian_inputs, vec_env_cls=DummyVecEnv, n_envs=4):
    """Return a ``VecEnv`` in which some episodes terminate, at varying steps, and others are truncated at step 12."""
    return make_vec_env(
        lambda: InputDriven(gym.make("CartPole-v1"), inputs, add_pole_angle_offset),
        n_envs,
        seed=0,
        vec_env_cls=vec_env_cls,
    )


class RolloutRecorder(BaseCallback):
    """Records each env step, the actor parameters before each rollout, and the buffer after each rollout."""

    def __init__(self):
        super().__init__()
        self.steps, self.actor_vectors, self.buffers = [], [], []

    def _on_rollout_start(self):
        self.actor_vectors.append(get_actor_parameter_vector(self.model))

    def _on_step(self):
        self.steps.append({key: np.copy(self.locals[key]) for key in ("new_obs", "rewards", "dones", "infos")})
        return True

    def _on_rollout_end(self):
        buffer = self.model.rollout_buffer
        arrays = {"observations": buffer.observations, "values": buffer.values, "advantages": buffer.advantages}
        self.buffers.append({name: array.copy() for name, array in arrays.items()})

    def get_input_positions(self):
        """Return the sequence ID, start position and end position, with shape ``(n_steps, n_envs, 3)``."""
        return np.array([[info[INPUT_POSITION_KEY] for info in step["infos"]] for step in self.steps])

    def get_final_infos(self):
        return [info for step in self.steps for info in step["infos"] if "episode" in info]


def collect_rollout(baseline, env, n_steps=40):
    """Run one rollout with learning rates of 0, and return the model and its recorder."""
    batch_size = n_steps * env.num_envs
    model = PPO("MlpPolicy", env, 0.0, n_steps, batch_size, n_epochs=1, gamma=GAMMA, seed=0)
    critic_options = {"learning_rate": 0.0} if baseline == "lstm" else {}
    recorder = RolloutRecorder()
    model.learn(1, callback=[InputBaselineCallback(baseline, **critic_options), recorder])
    return model, recorder


def measure_advantage_variance(baseline, input_size):
    """Return the variance of the advantages in the grid world, for a uniform policy and a critic that is trained."""
    env = BatchVecEnv([lambda: GridWorldEnv(n_steps=20, input_size=input_size)] * 16)
    ppo_kwargs = {"gamma": GAMMA, "gae_lambda": 1.0, "policy_kwargs": {"net_arch": {"pi": [], "vf": [32]}}, "seed": 0}
    model, recorder = FastPPO("MlpPolicy", env, 0.02, 20, 80, n_epochs=4, **ppo_kwargs), RolloutRecorder()
    recorder._on_rollout_start = lambda: set_action_probability(model.policy, 0.5)
    model.learn(16 * 16 * 20, [InputBaselineCallback(baseline), recorder])
    return np.var([buffer["advantages"] for buffer in recorder.buffers[4:]])


def get_actor_parameter_vector(model):
    return th.nn.utils.parameters_to_vector(get_actor_parameters(model.policy)).detach()


@th.no_grad()
def set_action_probability(policy, probability):
    """Make a policy with two actions select action 1 with ``probability`` for every observation."""
    policy.action_net.weight.zero_()
    policy.action_net.bias.copy_(th.tensor([0.0, np.log(probability / (1 - probability))]))


def make_uniform_agent(env):
    policy = ActorCriticPolicy(env.observation_space, env.action_space, lambda _: 0.0, net_arch=[])
    set_action_probability(policy, 0.5)
    return Agent(policy)
