"""Saving runs, and running an exported graph beside the stock SB3 stack."""

import copy
import json

import gymnasium as gym
import numpy as np
import onnx
import torch as th
import yaml
from onnx.reference import ReferenceEvaluator
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_robust.serialization import import_wrapper, iter_config_entries

_N_STEPS = 20


class OnnxSession:
    """Runs an ONNX file step by step, as the manual describes."""

    def __init__(self, path):
        model = onnx.load(path)
        self.metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
        self.shapes = {
            value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in model.graph.input
        }
        self._evaluator = ReferenceEvaluator(model)
        self.reset()

    def reset(self):
        self._state = {"state": np.zeros((1, self.shapes["state"][1]), np.float32)} if "state" in self.shapes else {}

    def predict(self, observation, **inputs):
        if isinstance(observation, dict):
            observation = np.concatenate([observation[key] for key in sorted(observation)], axis=None)
        inputs = {name: np.asarray(value)[None] for name, value in inputs.items() if name in self.shapes}
        inputs |= {"observation": np.float32(observation)[None], **self._state}
        if self._state:
            self._state = {"state": self._evaluator.run(["next_state"], inputs)[0]}
        return self._evaluator.run(["action"], inputs)[0][0]


class Transcript(gym.Wrapper):
    """Records each step of the env as (is_first, observation, previous reward, action)."""

    def __init__(self, env):
        super().__init__(env)
        # TimeFeatureWrapper modifies the space of the env that it wraps.
        self.steps, self.observation_space = [], copy.deepcopy(env.observation_space)

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        self._pending = True, observation.copy() if isinstance(observation, dict) else observation, 0.0
        return observation, info

    def step(self, action):
        self.steps.append((*self._pending, action))
        observation, reward, *others = self.env.step(action)
        self._pending = False, observation.copy() if isinstance(observation, dict) else observation, reward
        return observation, reward, *others


def save_run(directory, algorithm, policy, env_id, wrappers=(), normalize=None, frame_stack=None, **kwargs):
    """Save an agent with random weights as an rl-zoo3 run, and return the steps that SB3 takes with it in the env."""
    transcript = env = Transcript(gym.make(env_id, max_episode_steps=7))
    for wrapper, wrapper_kwargs in iter_config_entries(list(wrappers)):
        env = import_wrapper(wrapper)(env, **wrapper_kwargs)
    venv = DummyVecEnv([lambda: env])
    if normalize is not None:
        venv = vec_normalize = VecNormalize(venv, **normalize)
    if frame_stack:
        venv = VecFrameStack(venv, frame_stack)
    model = algorithm(policy, venv, seed=0, **copy.deepcopy(kwargs))
    with th.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(std=parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.3)
    _run_model(model)
    model.num_timesteps = _N_STEPS
    (config_directory := directory / "run" / env_id).mkdir(parents=True)
    if normalize is not None:
        vec_normalize.training = False
        vec_normalize.save(config_directory / "vecnormalize.pkl")
    model.save(directory / "run" / f"{env_id}.zip")
    config = {"env_wrapper": list(wrappers), "frame_stack": frame_stack, "normalize": normalize is not None}
    (config_directory / "config.yml").write_text(yaml.safe_dump(config))
    (config_directory / "args.yml").write_text(yaml.safe_dump({"env": env_id, "env_kwargs": {"max_episode_steps": 7}}))
    transcript.steps.clear()
    _run_model(model)
    return transcript.steps


def _run_model(model):
    observations, state, dones = model.env.reset(), None, np.ones(1, bool)
    for _ in range(_N_STEPS):
        actions, state = model.predict(observations, state, dones, deterministic=True)
        observations, _, dones, _ = model.env.step(actions)


def check_steps(path, steps):
    """Assert that the ONNX file ``path`` selects the actions of ``steps``, and return its session."""
    session, actions = OnnxSession(path), []
    for is_first, observation, reward, _ in steps:
        if is_first:
            session.reset()
        actions.append(session.predict(observation, reward=np.float32(reward)))
    expected = np.array([step[-1] for step in steps])
    assert np.array(actions).shape == expected.shape
    np.testing.assert_allclose(actions, expected, atol=1e-4)
    return session
