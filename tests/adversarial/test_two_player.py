import io
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from sb3_robust import (
    AdversarialPush,
    AdversaryCallback,
    AtlaCallback,
    BatchVecEnv,
    CurriculumCallback,
    InputBaselineCallback,
    MetaPPO,
    ProcessNoise,
    RarlCallback,
)
from sb3_robust.common.sb3_internals import get_last_observations
from sb3_robust.inputs import INPUT_POSITION_KEY
from tests.adversarial.helpers import StepRecorder, disable_training, have_equal_parameters, make_normalized_env

FootPush = partial(AdversarialPush, bodies="foot")
WALKER_WIND = "sb3_robust/Walker2dWind-v0"
#: With two envs, a rollout has 32 timesteps.
ROLLOUT_KWARGS = {"n_steps": 16, "batch_size": 32, "seed": 0}


def make_ppo(wrapper_class=FootPush, **kwargs):
    return PPO("MlpPolicy", make_normalized_env(wrapper_class), n_epochs=2, **ROLLOUT_KWARGS, **kwargs)


@pytest.mark.parametrize("magnitude_scale", [1.0, 0.2])
def test_adversary_action_matches_mujoco_applied_force(magnitude_scale):
    env, reference_env = FootPush(gym.make("Hopper-v5", frame_skip=1)), gym.make("Hopper-v5", frame_skip=1)
    for hopper in (env, reference_env):
        hopper.unwrapped.model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
        hopper.reset(seed=0)
    assert env.set_env_index(1) == 2
    env.configure_noise(magnitude_scale=magnitude_scale)
    env.set_adversary_actions(np.array([[0.0, 0.0], [0.5, -3.0]]))
    reference_env.unwrapped.data.body("foot").xfrc_applied[:3] = magnitude_scale * np.array([2.5, 0.0, -5.0])
    np.testing.assert_allclose(env.step(np.zeros(3))[0], reference_env.step(np.zeros(3))[0], atol=1e-12)


def test_adversary_action_is_valid_for_one_step():
    env = FootPush(gym.make("Hopper-v5"))
    env.reset(seed=0)
    env.set_env_index(0)
    env.set_adversary_actions(np.ones((1, 2)))
    env.step(np.zeros(3))
    with pytest.raises(RuntimeError, match="received no action from an adversary"):
        env.step(np.zeros(3))


@pytest.mark.slow
def test_rarl_is_identical_across_vec_env_classes():
    final_observations = []
    for vec_env_cls in (DummyVecEnv, SubprocVecEnv, BatchVecEnv):
        env = make_normalized_env(FootPush, vec_env_cls=vec_env_cls)
        recorder = StepRecorder(lambda callback: callback.locals["infos"][0]["adversary_noise"])
        TRPO("MlpPolicy", env, **ROLLOUT_KWARGS).learn(96, [RarlCallback(), recorder])
        assert recorder.values == [True] * 32
        final_observations.append(env.get_original_obs())
        env.close()
    assert env.unwrapped.is_batched
    np.testing.assert_allclose(final_observations[1:], [final_observations[0]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("callback_class", "wrapper_class"), [(RarlCallback, FootPush), (partial(AtlaCallback, 0.1), None)]
)
def test_schedules_count_timesteps_of_both_models(callback_class, wrapper_class):
    def get_learning_rate(model):
        return model.policy.optimizer.param_groups[0]["lr"]

    model = make_ppo(wrapper_class, learning_rate=lambda progress_remaining: 1e-3 * progress_remaining)
    callback = callback_class()
    recorder = StepRecorder(lambda _: [get_learning_rate(model), get_learning_rate(callback.adversary)])
    model.learn(7 * 32, [callback, recorder])
    assert recorder.n_training_starts == 1
    assert model.num_timesteps == sum(model.env.get_attr("total_steps")) == 7 * 32
    assert callback.adversary.num_timesteps == 3 * 32
    np.testing.assert_allclose(np.array(recorder.values[::16]) * 7e3, [[7, 7], [6, 5], [4, 3], [2, 1]])


def test_adversary_reward_is_negated_agent_reward():
    env = make_normalized_env(partial(AdversarialPush, bodies="pole"), "InvertedPendulum-v5")
    env.norm_reward = False
    A2C("MlpPolicy", env, n_steps=16, seed=0).learn(96, callback := RarlCallback())
    assert set(callback.adversary.rollout_buffer.rewards.ravel()) == {-1.0, 0.0}


class ActionRewardEnv(gym.Env):
    """Has episodes of one step, in which the observation is random and the reward equals the action."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-9, 9, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action[0]), True, False, {}


@pytest.mark.parametrize("policy_weight", [-2.0, 2.0])
def test_adversary_learns_to_reduce_agent_reward(policy_weight):
    model = PPO("MlpPolicy", make_vec_env(ActionRewardEnv, 8), policy_kwargs={"net_arch": []}, **ROLLOUT_KWARGS)
    disable_training(model).policy.action_net.weight.data[:] = policy_weight
    callback = AtlaCallback(1.0, form="observation", adversary_kwargs={"learning_rate": 0.03})
    model.learn(1400, callback)
    directions = callback.adversary.predict(np.array([[-0.5], [0.0], [0.5]]), deterministic=True)[0]
    assert (directions * policy_weight < -1).all()


@pytest.mark.parametrize("form", ["action", "observation"])
def test_atla_perturbs_training_observations_by_epsilon(form):
    # Pendulum's normalized observations exceed the bounds of its observation space, and must not be clipped to them.
    env = make_normalized_env(env_id="Pendulum-v1")
    recorder = StepRecorder(lambda _: env.normalize_obs(env.get_original_obs()))
    model = disable_training(A2C("MlpPolicy", env, n_steps=16, seed=0)).learn(96, [recorder, AtlaCallback(0.1, form)])
    unperturbed_observations = recorder.values
    offsets = model.rollout_buffer.observations[1:] - unperturbed_observations[-16:-1]
    np.testing.assert_allclose(np.abs(offsets), 0.1, atol=1e-5)
    np.testing.assert_array_equal(get_last_observations(model), unperturbed_observations[-1])


def test_zero_epsilon_does_not_change_agent_rollout():
    def collect_rewards(wrapper_class, callback):
        model = disable_training(make_ppo(wrapper_class, policy_kwargs={"log_std_init": -40}))
        return model.learn(32, callback).rollout_buffer.rewards

    with pytest.warns(UserWarning, match="too small"):
        rewards = collect_rewards(partial(FootPush, epsilon=0), RarlCallback())
    np.testing.assert_allclose(rewards, collect_rewards(None, None), atol=1e-6)


@pytest.fixture(scope="module")
def saved_rarl_run(tmp_path_factory):
    archive_path = tmp_path_factory.mktemp("rarl") / "model.zip"
    make_ppo().learn(96, callback := RarlCallback()).save(archive_path)
    return archive_path, callback.adversary


@pytest.mark.filterwarnings("ignore:total_timesteps was too small")
def test_loaded_model_restores_adversary_weights_and_optimizer(saved_rarl_run):
    archive_path, saved_adversary = saved_rarl_run
    model = PPO.load(archive_path, make_normalized_env(FootPush)).learn(32, callback := RarlCallback())
    for adversary in (callback.adversary, PPO.load(io.BytesIO(model.rarl_adversary))):
        assert have_equal_parameters(adversary.policy, saved_adversary.policy)
        assert adversary.policy.optimizer.state_dict()["state"]


def test_saved_adversary_with_different_shapes_is_rejected(saved_rarl_run):
    model = PPO.load(saved_rarl_run[0], make_normalized_env(partial(AdversarialPush, bodies=["foot", "torso"])))
    with pytest.raises(ValueError, match=r"model\.rarl_adversary has different parameter shapes"):
        model.learn(32, RarlCallback())


@pytest.mark.parametrize("callback_order", [1, -1])
def test_input_baseline_tracks_input_position_across_adversary_rollout(callback_order):
    recorder = StepRecorder(lambda callback: callback.locals["infos"][0][INPUT_POSITION_KEY][1])
    model = TRPO("MlpPolicy", make_normalized_env(FootPush, WALKER_WIND), n_steps=4, batch_size=8, seed=0)
    model.learn(24, [*[RarlCallback(), InputBaselineCallback()][::callback_order], recorder])
    assert recorder.values == [0, 1, 2, 3, 8, 9, 10, 11]
    assert model.rollout_buffer._input_positions[:, 1].tolist() == recorder.values[4:]


@pytest.mark.parametrize(
    ("make_model", "callback", "message"),
    [
        (partial(make_ppo, None), RarlCallback(), r"AdversarialPush wrapper on every env, but env indices \[0, 1\]"),
        (lambda: SAC("MlpPolicy", "Pendulum-v1", buffer_size=10), AtlaCallback(0.1), "requires PPO, TRPO or A2C"),
        (lambda: MetaPPO("MlpPolicy", make_normalized_env(FootPush, WALKER_WIND)), RarlCallback(), "adaptation_steps"),
        (lambda: PPO("MlpPolicy", "FrozenLake-v1"), AtlaCallback(0.1), "flat Box of floats"),
        (make_ppo, [RarlCallback(), AtlaCallback(0.1)], "at most one RarlCallback or AtlaCallback, got 2"),
        (lambda: PPO("MlpPolicy", VecFrameStack(make_normalized_env(), 2)), AtlaCallback(0.1), "VecFrameStack"),
        (make_ppo, RarlCallback({"gama": 0.9}), "Did you mean 'gamma'"),
    ],
    ids=[
        "no_wrapper",
        "off_policy",
        "meta_policy",
        "discrete_space",
        "two_adversaries",
        "frame_stack",
        "unknown_kwarg",
    ],
)
def test_unsupported_configuration_is_rejected(make_model, callback, message):
    model = make_model()
    with pytest.raises(ValueError, match=message):
        model.learn(1, callback)


def test_adversarial_push_without_callback_raises_runtime_error():
    with pytest.raises(RuntimeError, match="Pass callback=RarlCallback"):
        make_ppo().learn(1)


def test_adversary_rollout_is_deferred_to_next_learn_call_with_warning():
    model, callback = make_ppo(), RarlCallback()
    with pytest.warns(UserWarning, match="too small for a rollout of the adversary"):
        model.learn(64, callback)
    model.learn(64, callback, reset_num_timesteps=False)
    assert callback.adversary.num_timesteps == 32


def test_noise_is_scaled_before_first_resumed_adversary_rollout(tmp_path):
    wrapper_class, scales = partial(ProcessNoise, epsilon=0.01, probability=1.0, attack="arpl"), []

    class ScaleRecordingAtlaCallback(AtlaCallback):
        def _train_adversary(self, unperturbed_observations):
            scales.extend(self.training_env.get_attr("probability_scale"))
            return super()._train_adversary(unperturbed_observations)

    model = make_ppo(wrapper_class)
    model.noise_curriculum = {"steps": 0, "ramp_steps": 10**6}
    model.learn(96, [AtlaCallback(0.1), AdversaryCallback(), CurriculumCallback()]).save(tmp_path / "model")
    loaded_model = PPO.load(tmp_path / "model", make_normalized_env(wrapper_class))
    loaded_model.learn(64, [ScaleRecordingAtlaCallback(0.1), AdversaryCallback(), CurriculumCallback()])
    assert scales
    assert max(scales) < 0.01
