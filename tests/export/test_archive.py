import errno
import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import MlpPolicy, export_agent, load_agent
from sb3_robust.cli import main
from sb3_robust.serialization import find_run
from tests.support.paths import SHARED_DIRECTORY, STORED_DIRECTORY, requires_shared_data
from tests.support.pendulum import predict_actions, train_on_pendulum
from tests.support.processes import run_python

#: Loads each exported model, prints its actions, and trains it. The script's process can import neither sb3_robust nor
#: rl-zoo3.
SB3_ONLY_SCRIPT = """
import json, sys
assert not {"sb3_robust", "rl_zoo3"} & sys.modules.keys()
sys.modules.update(sb3_robust=None, rl_zoo3=None)
import gymnasium as gym, numpy as np, sb3_contrib, stable_baselines3 as sb3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

for path, algorithm_name, observations in json.load(open(sys.argv[1])):
    algorithm = getattr(sb3, algorithm_name, None) or getattr(sb3_contrib, algorithm_name)
    model = algorithm.load(path + ".zip")

    class StubEnv(gym.Env):
        observation_space, action_space = model.observation_space, model.action_space
        def reset(self, seed=None, options=None): return np.zeros(self.observation_space.shape, np.float32), {}
        def step(self, action): return self.reset()[0], 1.0, False, False, {}

    env = VecNormalize.load(path + "_vecnormalize.pkl", DummyVecEnv([StubEnv]))
    observations = np.array(observations)[:, : env.observation_space.shape[0]]
    print(json.dumps(model.predict(env.normalize_obs(observations), deterministic=True)[0].tolist()))
    algorithm.load(path + ".zip", env).learn(1)
"""
STORED_RUN_ALGORITHMS = {
    "robust": "PPO",
    "rarl": "TRPO",
    "arpl-privileged": "PPO",
    "input-meta": "A2C",
    "input-lstm": "PPO",
    "input-multi-arm": "PPO",
}


def save_trained_ppo(path, env, policy="MlpPolicy"):
    model = PPO(policy, env, n_steps=64, n_epochs=1).learn(64)
    model.save(path)
    env.save(f"{path}_vecnormalize.pkl")
    return model


@pytest.mark.slow
def test_exported_model_predicts_and_trains_with_only_sb3(tmp_path):
    sac_model = train_on_pendulum(SAC)
    sac_model.save(tmp_path / "sac.zip")
    sac_model.env.save(tmp_path / "sac_vecnormalize.pkl")
    algorithm_names = {STORED_DIRECTORY / name: algorithm for name, algorithm in STORED_RUN_ALGORITHMS.items()}
    algorithm_names[tmp_path / "sac.zip"] = "SAC"
    algorithm_names[next((STORED_DIRECTORY / "robust").glob("rl_model_*.zip"))] = "PPO"
    cases, expected_actions = [], []
    for index, (run_path, algorithm_name) in enumerate(algorithm_names.items()):
        agent, output_path = load_agent(run_path), str(tmp_path / f"é {index}")
        noise = np.random.default_rng(0).normal(size=(20, *agent.observation_shape))
        observations = agent.statistics.mean + agent.statistics.std * noise
        assert main(["export", str(run_path), "--out", output_path]) == 0
        cases.append((output_path, algorithm_name, observations.tolist()))
        expected_actions.append(predict_actions(agent, observations))
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    stdout = run_python("-c", SB3_ONLY_SCRIPT, tmp_path / "cases.json", new_interpreter=True).stdout
    actual_actions = [json.loads(line) for line in stdout.splitlines() if line.startswith("[")]
    for actual, expected in zip(actual_actions, expected_actions, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


SplitObservation = partial(
    gym.wrappers.TransformObservation,
    func=lambda observation: {"a": observation[:2], "b": observation[2:]},
    observation_space=gym.spaces.Dict({"b": gym.spaces.Box(-9, 9, (1,)), "a": gym.spaces.Box(-9, 9, (2,))}),
)


@pytest.mark.parametrize(("policy", "wrapper_class"), [("MultiInputPolicy", SplitObservation), (MlpPolicy, None)])
def test_export_preserves_critic_and_statistics(policy, wrapper_class, tmp_path):
    save_trained_ppo(tmp_path / "model", VecNormalize(make_vec_env("Pendulum-v1", wrapper_class=wrapper_class)), policy)
    exported_path, _ = export_agent(tmp_path / "model", tmp_path / "output/model")
    expected, actual = (
        agent.gradient(agent.value, np.ones((1, 3))) for agent in map(load_agent, (tmp_path / "model", exported_path))
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


class CustomActorPolicy(MlpPolicy):
    pass


def test_export_preserves_policy_class_with_custom_actor(tmp_path):
    PPO(CustomActorPolicy, "Pendulum-v1").save(tmp_path / "model")
    (exported_path,) = export_agent(tmp_path / "model", tmp_path / "exported")
    assert type(load_agent(exported_path).policy) is CustomActorPolicy


def test_export_omits_adversary(tmp_path):
    exported_path, _ = export_agent(STORED_DIRECTORY / "atla", tmp_path / "exported")
    assert "atla_adversary" in vars(PPO.load(next((STORED_DIRECTORY / "atla").glob("*-v?.zip"))))
    assert "atla_adversary" not in vars(PPO.load(exported_path))


def test_export_rejects_pdvf_agent(tmp_path):
    with pytest.raises(ValueError, match="is a PD-VF agent"):
        export_agent(STORED_DIRECTORY / "pdvf", tmp_path / "exported")
    assert not list(tmp_path.iterdir())


def test_export_states_that_actor_observes_parameters(tmp_path):
    with pytest.warns(UserWarning, match="end with the physical parameters"):
        exported_path, _ = export_agent(STORED_DIRECTORY / "arpl-dynamics", tmp_path / "exported")
    assert PPO.load(exported_path).observation_space.shape == (6,)


def test_export_does_not_overwrite_files(tmp_path):
    (tmp_path / "exported_vecnormalize.pkl").write_text("existing")
    with pytest.raises(FileExistsError):
        export_agent(STORED_DIRECTORY / "robust", tmp_path / "exported.zip")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("suffix", ["", "/new/"])
def test_export_rejects_directory_as_output(suffix, tmp_path):
    with pytest.raises(ValueError, match="got the directory"):
        export_agent(STORED_DIRECTORY / "robust", f"{tmp_path}{suffix}")


def test_export_with_only_reward_normalization_reproduces_actions(tmp_path):
    model = save_trained_ppo(tmp_path / "model", VecNormalize(make_vec_env("Pendulum-v1"), norm_obs=False))
    (exported_path,) = export_agent(tmp_path / "model", tmp_path / "output/exported")
    np.testing.assert_allclose(predict_actions(load_agent(exported_path)), predict_actions(model), rtol=1e-4, atol=1e-7)


@requires_shared_data
@pytest.mark.filterwarnings("ignore:The export omits")
@pytest.mark.parametrize(
    "run", sorted(SHARED_DIRECTORY.glob("agents/*/*_1")), ids=lambda run: run.parent.name + run.name
)
def test_published_agent_exports_with_equal_actions_and_trains(run, tmp_path):
    archive_path, *statistics_paths = export_agent(run, tmp_path / "exported")
    env, agent = make_vec_env(find_run(run).env_id, seed=0), load_agent(run)
    observations = np.concatenate([env.reset(), *(env.step([env.action_space.sample()])[0] for _ in range(30))])
    inputs = observations
    if statistics_paths:
        env = VecNormalize.load(statistics_paths[0], env)
        inputs = env.normalize_obs(observations)
    algorithm = {"a2c": A2C, "ppo": PPO, "sac": SAC, "trpo": TRPO}[run.parent.name]
    model = algorithm.load(archive_path, env, n_steps=1 if algorithm is SAC else 8, learning_starts=0)
    np.testing.assert_allclose(predict_actions(model, inputs), predict_actions(agent, observations), atol=1e-5)
    if algorithm is SAC:
        model.gradient_steps = 1
    assert model.learn(1).num_timesteps >= 1


def test_checkpoint_of_killed_run_exports_its_stored_statistics(tmp_path):
    checkpoint_path = shutil.copytree(STORED_DIRECTORY / "robust", tmp_path / "run") / "rl_model_400_steps.zip"
    next(tmp_path.glob("run/*/vecnormalize.pkl")).unlink()
    _, statistics_path = export_agent(checkpoint_path, tmp_path / "exported")
    actual = VecNormalize.load(statistics_path, make_vec_env("InvertedPendulum-v5"))
    mean, std, _ = PPO.load(checkpoint_path).statistics_at_save
    np.testing.assert_allclose(actual.normalize_obs(np.add(mean, std)), 1, rtol=1e-6)


@pytest.mark.parametrize(("method_name", "suffix"), [("open", ".zip"), ("open", ".pkl"), ("replace", ".zip")])
def test_export_succeeds_after_full_disk(method_name, suffix, tmp_path, monkeypatch):
    original_method = getattr(Path, method_name)

    def fail_for_suffix(path, *args, **kwargs):
        if suffix in path.name and path.parent == tmp_path:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_method(path, *args, **kwargs)

    monkeypatch.setattr(Path, method_name, fail_for_suffix)
    with pytest.raises(OSError, match="No space"):
        export_agent(STORED_DIRECTORY / "robust", tmp_path / "exported")
    monkeypatch.undo()
    assert method_name == "replace" or not list(tmp_path.iterdir())
    assert export_agent(STORED_DIRECTORY / "robust", tmp_path / "exported") == sorted(tmp_path.iterdir())
