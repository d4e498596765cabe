"""Evaluation of agents that were trained with OpenAI Gym."""

import base64
import io
import json
import pickle
import sys
import types
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformObservation
from stable_baselines3 import A2C

from sb3_robust import evaluate, export_agent, load_agent
from tests.evaluation.helpers import save_zoo_run
from tests.support.paths import SHARED_DIRECTORY, requires_shared_data


@requires_shared_data
@pytest.mark.parametrize(
    ("run_name", "reference_mean", "reference_std"),
    [
        ("ppo/Hopper-v3_1", 2441, 30),
        ("a2c/HalfCheetah-v3_1", 3065, 160),
        ("trpo/Walker2d-v3_1", 4056, 1787),
        ("ppo/CartPole-v1_1", 500, 0),
        ("sac/Pendulum-v1_1", -141, 78),
        ("a2c/Pendulum-v1_1", -154, 108),
    ],
)
def test_published_zoo_agent_reaches_reference_return(run_name, reference_mean, reference_std):
    table = evaluate(SHARED_DIRECTORY / "agents" / run_name, suites=["nominal"])
    assert table["return"].mean() == pytest.approx(reference_mean, abs=3 * reference_std * np.sqrt(1 / 6 + 1 / 10))
    assert ("-v3, and is evaluated on" in str(table.attrs["notes"])) == ("v3" in run_name)
    assert "gym" not in sys.modules


def serialize_as_gym_box(space):
    """Return the archive entry for a ``Box`` of OpenAI Gym with the bounds of ``space``."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("gym", "gym.spaces", "gym.spaces.box"):
            monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        box_class = sys.modules["gym.spaces.box"].Box = type("Box", (), {"__module__": "gym.spaces.box"})
        box = box_class()
        box.low, box.high, box.np_random = space.low, space.high, np.random.RandomState()
        return {":serialized:": base64.b64encode(pickle.dumps(box)).decode()}


def convert_to_legacy_archive(archive_path, model):
    """Rewrite ``archive_path`` with OpenAI Gym spaces, torch's non-zip format, and a shared first layer."""
    with zipfile.ZipFile(archive_path) as archive:
        data, state_dict = json.loads(archive.read("data")), th.load(io.BytesIO(archive.read("policy.pth")))
        optimizer_content = archive.read("policy.optimizer.pth")
    data["observation_space"] = serialize_as_gym_box(model.observation_space)
    data["action_space"] = serialize_as_gym_box(model.action_space)
    data["policy_kwargs"] = {"net_arch": [4, {"pi": [5], "vf": [5]}], "sde_net_arch": None}
    state_dict = {
        name.replace("policy_net.0", "shared_net.0").replace("_net.2", "_net.0"): tensor
        for name, tensor in state_dict.items()
        if "extractor.value_net.0" not in name
    }
    with zipfile.ZipFile(archive_path, "w") as archive:
        with archive.open("policy.pth", "w") as file:
            th.save(state_dict, file, _use_new_zipfile_serialization=False)
        archive.writestr("policy.optimizer.pth", optimizer_content)
        archive.writestr("data", json.dumps(data))


@pytest.mark.parametrize(
    ("legacy_env_id", "v4_kwargs", "n_contact_forces"),
    [
        ("Ant-v3", {"use_contact_forces": True}, 84),
        ("Humanoid-v3", {}, 84),
        ("Reacher-v2", {}, 0),
        ("InvertedDoublePendulum-v2", {}, 0),
    ],
)
def test_legacy_agent_receives_its_training_observation(legacy_env_id, v4_kwargs, n_contact_forces, tmp_path):
    # Version 4 has the observation layout of version 3, but its contact forces are not zero.
    v4_env, v5_env = gym.make(legacy_env_id[:-1] + "4", **v4_kwargs), gym.make(legacy_env_id[:-1] + "5")
    observation_mask = np.arange(v4_env.observation_space.shape[0])[::-1] >= n_contact_forces
    training_env = TransformObservation(v4_env, lambda observation: observation * observation_mask, None)
    model = A2C("MlpPolicy", training_env, policy_kwargs={"net_arch": [4, 5]}).learn(5)
    run_directory = save_zoo_run(tmp_path, model, legacy_env_id)
    convert_to_legacy_archive(run_directory / f"{legacy_env_id}.zip", model)

    v5_env.reset(seed=0)
    v4_env.reset(seed=0)
    v5_env.unwrapped.set_state(v4_env.unwrapped.data.qpos, v4_env.unwrapped.data.qvel)
    action = np.full(v5_env.action_space.shape, 0.1)
    for _ in range(12):
        observation, legacy_observation = v5_env.step(action)[0], v4_env.step(action)[0] * observation_mask
    agent = load_agent(run_directory)
    np.testing.assert_allclose(observation @ agent.placement, legacy_observation, atol=1e-6)
    expected_action, _ = model.predict(legacy_observation, deterministic=True)
    np.testing.assert_allclose(agent.predict(observation, deterministic=True)[0], expected_action, atol=1e-6)
    assert set(evaluate(run_directory, suites=["nominal"], episodes=1)["env"]) == {v5_env.spec.id}
    with pytest.warns(UserWarning, match=f"in the layout of {legacy_env_id}"):
        (exported_path,) = export_agent(run_directory, tmp_path / "exported/agent")
    actual_action, _ = A2C.load(exported_path).predict(legacy_observation, deterministic=True)
    np.testing.assert_allclose(actual_action, expected_action, atol=1e-6)
