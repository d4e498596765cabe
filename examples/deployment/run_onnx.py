"""
Run an exported policy in closed loop, with only onnxruntime, NumPy and Gymnasium.

Usage: python run_onnx.py policy.onnx [--episodes N] [--env MODULE:ID]
"""

import argparse
import json

import gymnasium as gym
import numpy as np
import onnxruntime

parser = argparse.ArgumentParser(description="Run an exported policy in closed loop.")
parser.add_argument("path", help="a file from sb3-robust export")
parser.add_argument("--episodes", type=int, default=10)
parser.add_argument("--env", help="the env id, or MODULE:ID to import the module that registers it")
args = parser.parse_args()

session = onnxruntime.InferenceSession(args.path)
metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
shapes = {node.name: node.shape[1:] for node in session.get_inputs()}
env = gym.make(args.env or metadata["env_id"], **metadata["env_kwargs"])

returns = []
for seed in range(args.episodes):
    observation, _ = env.reset(seed=seed)
    # Each input has a leading batch axis. `state` and `reward` are zero at the start of an episode.
    inputs = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
    if "parameters" in inputs:
        inputs["parameters"][0] = list(metadata["parameters"].values())
    episode_return, is_done = 0.0, False
    while not is_done:
        if isinstance(observation, dict):
            observation = np.concatenate([observation[key] for key in sorted(observation)], axis=None)
        # The input omits trailing dimensions that only a privileged critic received.
        inputs["observation"].flat = np.ravel(observation)[: inputs["observation"].size]
        if "action_mask" in inputs:
            inputs["action_mask"] = np.array(env.get_wrapper_attr("action_masks")(), bool).reshape(1, -1)
        action, *next_state = session.run(None, inputs)
        observation, reward, terminated, truncated, _ = env.step(action[0])
        if "state" in inputs:
            inputs["state"] = next_state[0]
        if "reward" in inputs:
            inputs["reward"][0] = reward
        episode_return, is_done = episode_return + float(reward), terminated or truncated
    returns.append(episode_return)
    print(f"seed {seed}: return {episode_return:.2f}")
print(f"mean return {np.mean(returns):.2f}")
