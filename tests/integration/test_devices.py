"""Trains each method on each available device, and loads its archive on each available device."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sb3_robust as robust
from sb3_robust.common.rng import preserve_rng_state, seed_torch_temporarily
from tests.support.agents import make_agent

DEVICES = ["cpu", "cuda"] if th.cuda.is_available() else ["cpu"]
requires_cuda = pytest.mark.skipif("cuda" not in DEVICES, reason="requires a CUDA device")
pytestmark = pytest.mark.filterwarnings("ignore:You are trying to run .* on the GPU")
GRID_WORLD_ID, PENDULUM_ID, SPACESHIP_ID = "sb3_robust/GridWorld-v0", "InvertedPendulum-v5", "sb3_robust/Spaceship-v0"


class Method(NamedTuple):
    algorithm: type
    env_id: str
    make_callback: Callable
    wrapper_class: Callable | None = None
    policy_class: type = robust.MlpPolicy
    policy_kwargs: dict | None = None


METHODS = {
    "robust": Method(PPO, PENDULUM_ID, robust.RobustCallback, robust.every_noise),
    "robust with sb3_robust.PPO": Method(robust.PPO, PENDULUM_ID, robust.RobustCallback, robust.every_noise),
    "lookahead with sb3_robust.PPO": Method(robust.PPO, GRID_WORLD_ID, robust.InputBaselineCallback),
    "atla with sb3_robust.PPO": Method(robust.PPO, PENDULUM_ID, partial(robust.AtlaCallback, 0.1)),
    "rarl": Method(TRPO, PENDULUM_ID, robust.RarlCallback, partial(robust.AdversarialPush, bodies="pole")),
    "atla": Method(PPO, PENDULUM_ID, partial(robust.AtlaCallback, 0.1)),
    "privileged": Method(
        PPO,
        PENDULUM_ID,
        robust.AdversaryCallback,
        partial(
            robust.DynamicsNoise, parameters={"mass": (0.5, 2)}, attack="critic", epsilon=0.1, observe_parameters=True
        ),
        robust.PrivilegedPolicy,
        {"n_privileged": 1},
    ),
    "mpo": Method(robust.MetaPPO, GRID_WORLD_ID, robust.InputBaselineCallback),
    **{
        baseline: Method(PPO, GRID_WORLD_ID, partial(robust.InputBaselineCallback, baseline))
        for baseline in ("lstm", "multi", "meta")
    },
}


def create_model(method, device, **kwargs):
    env = make_vec_env(method.env_id, 8, wrapper_class=method.wrapper_class, env_kwargs={"max_episode_steps": 8})
    kwargs |= {"n_steps": 8, "batch_size": 64, "policy_kwargs": method.policy_kwargs, "device": device, "seed": 0}
    return method.algorithm(method.policy_class, VecNormalize(env), **kwargs)


def assert_archive_loads_on_all_devices(model, path):
    model.save(path)
    if vec_normalize := model.get_vec_normalize_env():
        vec_normalize.save(path.with_name(f"{path.stem}_vecnormalize.pkl"))
    observations = np.random.default_rng(0).normal(size=(9, *model.observation_space.shape))
    expected_actions = model.predict(observations, deterministic=True)[0]
    for device in DEVICES:
        loaded_model = type(model).load(path, device=device)
        assert loaded_model.policy.device.type == device
        actions = loaded_model.predict(observations, deterministic=True)[0]
        np.testing.assert_allclose(actions, expected_actions, atol=1e-4)
    policy = robust.load_agent(path).policy
    assert policy.device.type == "cpu"
    np.testing.assert_allclose(policy.predict(observations, deterministic=True)[0], expected_actions, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_trained_model_loads_on_all_devices(method, device, tmp_path):
    model = create_model(method, device).learn(192, method.make_callback())
    assert_archive_loads_on_all_devices(model, tmp_path / "model.zip")


@pytest.mark.parametrize("device", DEVICES)
def test_trained_pdvf_model_loads_on_all_devices(device, tmp_path):
    agents = [make_agent(gym.make(SPACESHIP_ID), seed) for seed in range(2)]
    model_kwargs = {"n_probes": 4, "embedding_updates": 2, "value_updates": 2, "n_stages": 2, "device": device}
    model = robust.PDVF(agents, SPACESHIP_ID, **model_kwargs).learn(0)
    assert_archive_loads_on_all_devices(model, tmp_path / "model.zip")


def test_archive_with_cuda_storages_loads_on_all_devices(monkeypatch, tmp_path):
    # This test needs no GPU, since the device of a saved tensor is only a tag of its storage.
    monkeypatch.setattr(th.serialization, "location_tag", lambda _: "cuda:0")
    model = create_model(Method(robust.PPO, PENDULUM_ID, list), "cpu").learn(64)
    assert_archive_loads_on_all_devices(model, tmp_path / "model.zip")
    assert b"cuda:0" in ZipFile(tmp_path / "model.zip").read("policy.pth")


@requires_cuda
@pytest.mark.parametrize("devices", [DEVICES, DEVICES[::-1]], ids="-to-".join)
@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_training_resumes_on_other_device(method, devices, tmp_path):
    first_model = create_model(method, devices[0]).learn(192, method.make_callback())
    first_model.save(tmp_path / "model")
    model = method.algorithm.load(tmp_path / "model", first_model.env, devices[-1])
    weights = model.policy.parameters_to_vector()
    np.testing.assert_array_equal(weights, first_model.policy.parameters_to_vector())
    model.learn(192, method.make_callback(), reset_num_timesteps=False)
    assert model.policy.device.type == devices[-1]
    assert 0 < np.abs(model.policy.parameters_to_vector() - weights).max() < 1


@requires_cuda
@pytest.mark.parametrize("policy_class", ["MlpPolicy", robust.MlpPolicy])
def test_ppo_on_cuda_is_identical_to_sb3_and_logs_reason_once(policy_class, caplog):
    weights = [
        create_model(Method(algorithm, PENDULUM_ID, list, policy_class=policy_class), "cuda")
        .learn(128, robust.SmoothnessCallback(0.1))
        .policy.state_dict()
        for algorithm in (PPO, robust.PPO)
    ]
    th.testing.assert_close(*weights, rtol=0, atol=0)
    (message,) = caplog.messages
    assert "device='cpu'" in message


@requires_cuda
@pytest.mark.parametrize("use_sde", [False, True])
@pytest.mark.parametrize(("algorithm", "kwargs"), [(PPO, {"n_steps": 64}), (SAC, {"learning_starts": 60})])
def test_attack_gradients_match_autograd_on_cuda(algorithm, kwargs, use_sde):
    model = algorithm("MlpPolicy", "Pendulum-v1", use_sde=use_sde, seed=0, device="cuda", **kwargs).learn(64)
    agent, observations = robust.Agent.from_model(model), np.random.default_rng(0).uniform(-1, 1, (5, 3))
    assert model.policy.device.type == DEVICES[-1]
    inputs = th.tensor(observations, dtype=th.float32, device=model.device, requires_grad=True)
    if algorithm is PPO:
        values = model.policy.predict_values(inputs)
    else:
        values = th.minimum(*model.critic(inputs.detach(), model.actor(inputs, deterministic=True)))
    expected_gradient = th.autograd.grad(values.sum(), inputs)[0].cpu()
    gradient = agent.gradient(lambda batch: agent.value(batch, th.from_numpy(observations)), observations)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0.05, atol=1e-4)


@requires_cuda
def test_evaluation_does_not_change_training_on_cuda():
    weights = [
        create_model(Method(PPO, PENDULUM_ID, list), "cuda").learn(128, callback).policy.state_dict()
        for callback in (None, robust.RobustnessCallback(PENDULUM_ID, eval_freq=48, episodes=1))
    ]
    th.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("create_context", [preserve_rng_state, partial(seed_torch_temporarily, 1)])
def test_generator_of_device_is_restored(create_context, device):
    th.manual_seed(0)
    expected_values = th.rand(3, device=device)
    th.manual_seed(0)
    with create_context():
        th.manual_seed(2)
        th.rand(3, device=device)
    assert th.equal(th.rand(3, device=device), expected_values)
