"""Training and evaluation of the bundled methods through the command line."""

from functools import cache

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_robust import Traces, evaluate, load_agent, read_episodes
from sb3_robust.baselines import InputPolicy
from tests.support.commands import CONFIG_DIRECTORY, SHORT_TRAINING_FLAGS, parse_episode_returns, run_cli, run_zoo
from tests.support.paths import TRACES_DIRECTORY, requires_shared_data

pytestmark = pytest.mark.slow

#: The methods that perturb or regularize training, with an algorithm and an env that they support.
PERTURBED_CASES = [
    (path.parent.name, path.stem, "sb3_robust/Walker2dWind-v0" if path.parent.name == "rarl-input" else "Hopper-v5")
    for path in sorted(CONFIG_DIRECTORY.glob("*/*.yml"), key=lambda path: (path.stem, path))
    if not path.parent.name.startswith(("nominal", "input", "mpo", "pdvf", "rl2", "history"))
]
BASELINE_BY_METHOD = {f"input-{name}": name for name in ("lookahead", "lstm", "multi", "meta", "replay")}
BASELINE_BY_METHOD |= {"mpo-input": "lookahead", "mpo": None}
INPUT_TRAINING_FLAGS = ["--eval-freq", 128, *SHORT_TRAINING_FLAGS, "n_steps:20", "--eval-episodes", 1]


@pytest.fixture(scope="module")
def get_study(tmp_path_factory):
    """
    Return a function of ``algo`` and ``env_id`` that runs ``compare`` once for their ``PERTURBED_CASES``.

    The function returns the output directory of the study.
    """

    @cache
    def run_study(algo, env_id):
        directory = tmp_path_factory.mktemp("study")
        methods = [method for method, *case in PERTURBED_CASES if case == [algo, env_id]]
        flags = ["--env", env_id, "--algo", algo, "--seeds", 1, "--episodes", 1, "--suite", "nominal", "-n", 96]
        flags += ["-params", "n_envs:8", "learning_starts:64" if algo in ("sac", "td3") else "n_steps:4"]
        run_cli("compare", "--methods", *methods, *flags, "--out", directory)
        return directory

    return run_study


def run_unwrapped_episode(agent, env_id):
    """Run one deterministic episode with seed 0, without the config's wrappers. Return its undiscounted return."""
    with gym.make(env_id, **({"split": "test"} if "/" in env_id else {})) as env:
        observation, _ = env.reset(seed=0)
        # An agent that observes the factors of physical parameters receives 1 for each factor.
        factors = np.ones(agent.observation_shape[0] - len(observation))
        episode_return, is_done = 0.0, False
        while not is_done:
            action, _ = agent.predict(np.concatenate([observation, factors]), deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(action)
            episode_return += reward
            is_done = terminated or truncated
    return episode_return


@pytest.mark.parametrize(("method", "algo", "env_id"), PERTURBED_CASES)
def test_method_is_evaluated_without_training_noise(get_study, method, algo, env_id):
    study_directory = get_study(algo, env_id)
    episodes = read_episodes(study_directory / "episodes.csv")
    (episode,) = episodes[episodes["method"] == method].to_dict("records")
    agent = load_agent(study_directory / "runs" / method / "seed-0")
    assert episode["length"] > 1
    assert episode["return"] == pytest.approx(run_unwrapped_episode(agent, env_id), rel=1e-6)


@pytest.mark.parametrize(("env_id", "suite_count"), [("CartPole-v1", 8), ("Reacher-v5", 9)])
def test_default_config_applies_to_env_without_config_entry(env_id, suite_count, tmp_path):
    run_cli("train", "--method", "arpl-dynamics", "--env", env_id, "-f", tmp_path, *SHORT_TRAINING_FLAGS)
    episodes = evaluate(tmp_path / f"ppo/{env_id}_1", episodes=1)
    assert episodes["suite"].nunique() == suite_count
    assert "observes mass, but not the factors" in episodes.attrs["notes"][-1]


@pytest.mark.parametrize(("method", "baseline"), BASELINE_BY_METHOD.items())
@pytest.mark.parametrize(("algo", "task"), [("ppo", "Bitrate"), ("trpo", "Walker2dWind"), ("a2c", "LoadBalance")])
def test_zoo_train_and_enjoy_commands_support_baseline(method, baseline, algo, task, tmp_path):
    flags = ["--algo", algo, "--env", f"sb3_robust/{task}-v0", "-f", tmp_path]
    # By default, A2C logs only after 100 rollouts.
    training_flags = ["--conf-file", CONFIG_DIRECTORY / method / f"{algo}.yml", "--log-interval", 1]
    training_log = run_zoo(
        "train", *flags, *training_flags, "--env-kwargs", "max_episode_steps:20", *INPUT_TRAINING_FLAGS
    )
    enjoy_log = run_zoo("enjoy", *flags, "--no-render", "-n", 20, "--env-kwargs", "split:'test'")
    (run_directory,) = (tmp_path / algo).iterdir()
    policy = load_agent(run_directory).policy
    assert (policy.baseline if isinstance(policy, InputPolicy) else None) == baseline
    assert ("advantage_std" in training_log) == (baseline is not None)
    episodes = evaluate(run_directory, suites=["nominal"], episodes=1)
    assert parse_episode_returns(enjoy_log)[0] == pytest.approx(episodes["return"][0], rel=1e-5, abs=0.01)


@pytest.fixture(scope="module")
def input_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("input_study")
    flags = ["--env", "sb3_robust/LoadBalanceTwoServers-v0", "--env-kwargs", "n_jobs:20", "--methods", "input"]
    flags += ["--seeds", 1, "-n", 1280, "-params", "n_steps:40", "batch_size:320"]
    run_cli("compare", *flags, "--episodes", 3, "--suite", "nominal", "adapted", "--out", directory)
    return directory


def test_input_study_has_adapted_and_reference_rows(input_study):
    episodes = pd.read_csv(input_study / "episodes.csv")
    assert episodes.groupby(["role", "suite"])["agent"].nunique().to_dict() == {
        ("agent", "adapted"): 1,
        ("agent", "nominal"): 1,
        ("reference", "nominal"): 3,
    }
    assert (episodes["length"] == 20).all()


def test_variance_command_writes_table_and_chart(input_study, tmp_path):
    flags = ["--out", tmp_path, "--episodes", 128, "--baselines", "lookahead", "lstm", "multi", "meta", "replay"]
    assert "reduction" in run_cli("variance", input_study / "runs/input/seed-0", *flags).stdout
    assert len(pd.read_csv(tmp_path / "variance.csv").dropna()) == 6
    assert "Jobs at server 1" in (tmp_path / "variance.svg").read_text(encoding="utf-8")


@requires_shared_data
def test_training_and_evaluation_use_disjoint_traces(tmp_path):
    # The test traces are replaced by a constant bandwidth far above that of any training trace.
    for split, paths in Traces(TRACES_DIRECTORY, 1).files.items():
        for path in paths:
            (tmp_path / path.name).write_text(path.read_text() if split == "train" else "0 1e6\n1 1e6\n")
    flags = ["--env", "sb3_robust/Bitrate-v0", "--env-kwargs", f"traces:{str(tmp_path)!r}", "n_chunks:10"]
    run_cli("train", "--method", "input", "-f", tmp_path / "logs", *flags, *INPUT_TRAINING_FLAGS)
    (run_directory,) = (tmp_path / "logs/ppo").iterdir()
    assert load_agent(run_directory).statistics.mean[0] < 3
    episodes = evaluate(run_directory, suites=["nominal"], episodes=5)
    reference_returns = episodes[episodes["role"] == "reference"]["return"].tolist()
    assert reference_returns == pytest.approx([0.3 + 9 * 4.3 - 4.0] * 5, abs=1e-3)
