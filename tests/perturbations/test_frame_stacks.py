"""Attacks through a frame stack, compared with autograd on the stack that the policy receives."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import FilterObservation, FlattenObservation, FrameStackObservation, TimeLimit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize

from sb3_robust import Agent, BatchVecEnv, DynamicsNoise, ObservationNoise, ProcessNoise, connect
from sb3_robust.perturbations import Attack, FullGradient
from tests.support.dict_env import DictEnv

N_FRAMES = 3


class GradientRecorder(Attack):
    """Records the gradient of the sum of the mean actions in torch, and perturbs nothing."""

    def __call__(self, target):
        self.gradient = target.gradient(lambda observations: target.agent.mean_action(observations).sum(dim=1))
        return np.zeros_like(self.gradient)


def normalize_env(venv, **kwargs):
    """Return a frozen ``VecNormalize`` with different statistics per dimension."""
    venv, rng = VecNormalize(venv, training=False, clip_obs=1e6, **kwargs), np.random.default_rng(0)
    for moments in venv.obs_rms.values() if isinstance(venv.obs_rms, dict) else [venv.obs_rms]:
        moments.mean, moments.var = rng.normal(size=moments.mean.shape), rng.uniform(1, 9, moments.var.shape)
    return venv


def create_model(venv):
    policy = "MultiInputPolicy" if isinstance(venv.observation_space, gym.spaces.Dict) else "MlpPolicy"
    return PPO(policy, venv, seed=0, device="cpu", n_steps=64, policy_kwargs={"ortho_init": False, "net_arch": [8]})


def make_hopper():
    return gym.make("Hopper-v5", max_episode_steps=4)


def keep_env(env):
    return env


stack_vec_env = partial(VecFrameStack, n_stack=N_FRAMES)
stack_env = partial(FrameStackObservation, stack_size=N_FRAMES)
STACKS = {
    "outside_normalization": (keep_env, lambda venv: stack_vec_env(normalize_env(venv))),
    "inside_normalization": (keep_env, lambda venv: normalize_env(stack_vec_env(venv))),
    "gymnasium": (stack_env, normalize_env),
    "gymnasium_zero_padding": (lambda env: FlattenObservation(stack_env(env, padding_type="zero")), normalize_env),
}


@pytest.mark.parametrize("stack_name", STACKS)
def test_gradient_matches_autograd_on_received_stack(stack_name):
    wrap_env, wrap_vec_env = STACKS[stack_name]
    recorders = [GradientRecorder(), GradientRecorder()]

    def make_env(recorder):
        # The random noise is inside, so the newest frame is final when the recorder runs.
        env = ObservationNoise(ObservationNoise(make_hopper(), 0.5), 1.0, attack=recorder, units="normalized")
        return wrap_env(env)

    venv = wrap_vec_env(DummyVecEnv([partial(make_env, recorder) for recorder in recorders]))
    model = create_model(venv)
    connect(venv, model)
    stds = np.broadcast_to(np.sqrt(unwrap_vec_normalize(venv).obs_rms.var).reshape(-1, 11), (N_FRAMES, 11))
    observations = venv.reset()
    for step_index in range(10):
        inputs = th.tensor(observations, dtype=th.float32, requires_grad=True)
        gradient = th.autograd.grad(model.policy.get_distribution(inputs).mode().sum(), inputs)[0].numpy()
        frame_gradients = gradient.reshape(2, N_FRAMES, 11) * stds[-1] / stds
        # With Gymnasium's default padding, the first frame of an episode fills the whole stack.
        is_repeated = stack_name == "gymnasium" and step_index % 4 == 0
        expected = frame_gradients.sum(axis=1) if is_repeated else frame_gradients[:, -1]
        np.testing.assert_allclose([recorder.gradient[0] for recorder in recorders], expected, atol=1e-5)
        observations = venv.step(np.zeros((2, 3)))[0]


@pytest.mark.parametrize("stack_name", STACKS)
def test_numpy_gradient_matches_torch(stack_name):
    class TorchGradient(FullGradient):
        def __call__(self, target):
            return target.epsilon * target.gradient(lambda frames: target.agent.mean_action(frames).norm(dim=1))

    wrap_env, wrap_vec_env = STACKS[stack_name]
    trajectories = []
    for attack in (FullGradient(), TorchGradient()):
        venv = wrap_vec_env(DummyVecEnv([lambda: wrap_env(ObservationNoise(make_hopper(), 3.0, attack=attack))]))  # noqa: B023
        connect(venv, create_model(venv))
        trajectories.append([venv.reset().copy(), *(venv.step(np.zeros((1, 3)))[0].copy() for _ in range(5))])
    np.testing.assert_allclose(*trajectories, atol=1e-5)


def test_inner_attack_receives_frames_after_outer_noise_when_connected_after_reset():
    recorder = GradientRecorder()

    def make_env():
        return ObservationNoise(ObservationNoise(make_hopper(), 1.0, attack=recorder), 0.5)

    venv = stack_vec_env(DummyVecEnv([make_env]))
    model = create_model(venv)
    venv.reset()
    connect(venv, model)
    for _ in range(3):
        inputs = th.tensor(venv.step(np.zeros((1, 3)))[0], dtype=th.float32)
        inputs[0, -11:] = th.tensor(venv.envs[0].unwrapped._get_obs())
        actions = model.policy.get_distribution(inputs.requires_grad_()).mode()
        np.testing.assert_allclose(recorder.gradient, th.autograd.grad(actions.sum(), inputs)[0][:, -11:], atol=1e-6)


def test_batch_matches_serial_envs_through_frame_stack():
    def make_env():
        env = DynamicsNoise(make_hopper(), {"mass": (0.5, 1.5)}, attack="critic", epsilon=0.1, probability=0.3)
        env = ProcessNoise(env, 0.02, probability=0.5, attack="critic", units="normalized")
        return ObservationNoise(env, 0.3, probability=0.5, attack="varied", units="normalized")

    trajectories = []
    for base_env in (DummyVecEnv([make_env] * 3), BatchVecEnv([make_env] * 3)):
        venv = stack_vec_env(normalize_env(base_env))
        connect(venv, create_model(venv))
        trajectories.append([venv.reset().copy(), *(venv.step(np.zeros((3, 3)))[0].copy() for _ in range(9))])
    assert base_env.is_batched
    np.testing.assert_allclose(*trajectories, atol=1e-9)


@pytest.mark.parametrize(
    ("keys", "wrap_vec_env"),
    [
        (["mode", "count", "image"], keep_env),
        (["mode", "count"], partial(normalize_env, norm_obs_keys=["count", "position", "velocity"])),
        (["image"], stack_vec_env),
        (["count"], lambda venv: stack_vec_env(normalize_env(venv, norm_obs_keys=["position", "velocity"]))),
        (["count"], lambda venv: normalize_env(stack_vec_env(venv))),
    ],
    ids=["image", "normalized", "stacked_image", "stack_outside", "stack_inside"],
)
def test_dict_gradient_matches_autograd(keys, wrap_vec_env):
    recorder, keys = GradientRecorder(), [*keys, "position", "velocity"]

    def make_env():
        return ObservationNoise(TimeLimit(FilterObservation(DictEnv(has_image=True), keys), 4), 1.0, attack=recorder)

    model = create_model(wrap_vec_env(DummyVecEnv([make_env])))
    venv, agent = model.env, Agent.from_model(model)
    connect(venv, agent)
    stds = 1.0 if agent.observation_std is None else agent.observation_std[-3:]
    observations = venv.reset()
    for _ in range(6):
        inputs = model.policy.obs_to_tensor(observations)[0]
        velocities = inputs["velocity"] = inputs["velocity"].float().requires_grad_()
        expected = th.autograd.grad(model.policy.get_distribution(inputs).mode().sum(), velocities)[0][0, -3:]
        np.testing.assert_allclose(recorder.gradient[0, -3:] * stds, expected, atol=1e-6)
        observations = venv.step(np.zeros((1, 2)))[0]
