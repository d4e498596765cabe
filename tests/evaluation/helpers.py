"""Reference computations that do not use the evaluation package, and a writer for rl-zoo3 run directories."""

import gymnasium as gym
import yaml
from stable_baselines3.common.evaluation import evaluate_policy

MAX_EPISODE_STEPS = 8
#: The default suites of an env that is not a family. A suite that is named runs all of its conditions.
ALL_SUITES = ["nominal", "process", "observation", "sensor", "dynamics", "force", "action", "randomized", "tolerance"]
HOPPER_OPTIONS = {"suites": ALL_SUITES, "episodes": 2, "seed": 40}
SHORT_PENDULUM = "EvaluationPendulum-v0"
gym.register(SHORT_PENDULUM, "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=MAX_EPISODE_STEPS)


def make_short_hopper():
    return gym.make("Hopper-v5", max_episode_steps=30)


def run_single_episode(agent, env, seed):
    """Return the undiscounted return of one episode with deterministic actions."""
    observation, _ = env.reset(seed=seed)
    episode_return, done = 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(agent.predict(observation, deterministic=True)[0])
        episode_return, done = episode_return + reward, terminated or truncated
    return episode_return


def compute_sb3_returns(model, seeds, evaluate_function=evaluate_policy):
    """Return, for each of ``seeds``, the episode return that ``evaluate_function`` measures in ``model.env``."""
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    returns = []
    for seed in seeds:
        model.env.seed(seed)
        returns.append(evaluate_function(model, model.env, 1)[0])
    return returns


def save_zoo_run(run_directory, model, env_id, max_episode_steps=MAX_EPISODE_STEPS, **config):
    config_directory = run_directory / env_id
    config_directory.mkdir(parents=True)
    model.save(run_directory / f"{env_id}.zip")
    if normalizer := model.get_vec_normalize_env():
        normalizer.save(config_directory / "vecnormalize.pkl")
    (config_directory / "config.yml").write_text(yaml.dump({"normalize": bool(normalizer), **config}))
    arguments = {"env": env_id, "env_kwargs": {"max_episode_steps": max_episode_steps}}
    (config_directory / "args.yml").write_text(yaml.dump(arguments))
    return run_directory


def create_episode_rows(returns, method="method", agent=None, clean_return=1000.0, **columns):
    """Return the rows of one condition, with one episode per element of ``returns``."""
    shared_columns = {"agent": agent or method, "method": method, "role": "agent", "env": "Task-v0", "env_kwargs": ""}
    shared_columns |= {"suite": "nominal", "condition": "clean", "length": 1, "blow_up": False, **columns}
    return [
        {**shared_columns, "seed": seed, "return": value, "clean_return": clean_return}
        for seed, value in enumerate(returns)
    ]
