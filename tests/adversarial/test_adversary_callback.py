from functools import partial

import numpy as np
import pytest
import torch as th
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from sb3_robust import (
    AdversaryCallback,
    BatchVecEnv,
    DynamicsNoise,
    ObservationNoise,
    PrivilegedPolicy,
    ProcessNoise,
    connect,
)
from tests.adversarial.helpers import (
    ArplProcessNoise,
    NoiseFrequencyRecorder,
    have_equal_parameters,
    make_normalized_env,
)

ALGORITHMS = [partial(PPO, batch_size=32, n_epochs=2), partial(TRPO, batch_size=32, n_critic_updates=2), A2C]
FrictionNoise = partial(DynamicsNoise, parameters={"friction": (0.5, 1.5)})


def get_connected_agent(env):
    return env.get_attr("connected_agent")[0]


@pytest.mark.slow
def test_training_is_identical_across_vec_env_classes():
    def add_noise(env):
        env = DynamicsNoise(env, {"mass": (0.5, 1.5)}, 0.2, attack="arpl", epsilon=0.1, observe_parameters=True)
        return ObservationNoise(ArplProcessNoise(env), 0.02, attack="critic", units="normalized")

    def collect_final_observations(vec_env_cls):
        env, observations = make_normalized_env(add_noise, vec_env_cls=vec_env_cls), []
        for algorithm in ALGORITHMS:
            recorder = NoiseFrequencyRecorder()
            algorithm("MlpPolicy", env, n_steps=16, seed=0).learn(64, [AdversaryCallback(), recorder])
            assert min(recorder.frequencies) > 0.2
            observations.append(env.get_original_obs())
        env.close()
        return observations

    expected = collect_final_observations(DummyVecEnv)
    for vec_env_cls in (SubprocVecEnv, BatchVecEnv):
        np.testing.assert_allclose(collect_final_observations(vec_env_cls), expected, atol=1e-4)


def test_attack_uses_current_policy_weights():
    env, weight_sums = make_normalized_env(partial(ObservationNoise, epsilon=0.1, attack="critic")), set()

    def check_rollout(callback):
        attack_policy = get_connected_agent(env).policy
        assert have_equal_parameters(attack_policy, callback.model.policy)
        weight_sums.add(attack_policy.action_net.weight.sum().item())

    recorder = NoiseFrequencyRecorder(on_rollout=check_rollout)
    model = PPO("MlpPolicy", env, n_steps=32, n_epochs=1, seed=0).learn(192, [AdversaryCallback(), recorder])
    assert len(weight_sums) == 3
    assert have_equal_parameters(get_connected_agent(env).policy, model.policy)


def test_attack_does_not_affect_parameter_gradients_or_stored_log_probs():
    class GradientClearingPPO(PPO):
        def train(self):
            super().train()
            self.policy.zero_grad()

    def check_rollout(callback):
        policy, buffer = callback.model.policy, callback.model.rollout_buffer
        assert all(parameter.grad is None for parameter in policy.parameters())
        observations, actions = (th.tensor(array).flatten(0, 1) for array in (buffer.observations, buffer.actions))
        log_ratios = policy.evaluate_actions(observations, actions)[1] - th.tensor(buffer.log_probs).flatten()
        assert log_ratios.abs().max() < 1e-5

    env = make_normalized_env(partial(ObservationNoise, epsilon=0.1, probability=0.5, attack="critic"))
    recorder = NoiseFrequencyRecorder("observation_noise", check_rollout)
    GradientClearingPPO("MlpPolicy", env, n_steps=128, n_epochs=1, seed=0).learn(768, [AdversaryCallback(), recorder])
    assert np.mean(recorder.frequencies) == pytest.approx(0.5, abs=0.06)


def test_negligible_attack_does_not_change_training():
    def train_policy(wrapper_class, callback):
        model = PPO("MlpPolicy", make_normalized_env(wrapper_class), n_steps=32, n_epochs=2, seed=0)
        return model.learn(128, callback).policy

    attacked_policy = train_policy(partial(ObservationNoise, epsilon=1e-300, attack="arpl"), AdversaryCallback())
    assert have_equal_parameters(attacked_policy, train_policy(None, None))


@pytest.mark.parametrize("kwargs", [{"use_sde": True}, {"policy_kwargs": {"share_features_extractor": False}}])
def test_attack_supports_sde_and_separate_features_extractors(kwargs):
    model = PPO("MlpPolicy", make_normalized_env(ArplProcessNoise), n_steps=32, n_epochs=1, seed=0, **kwargs)
    model.learn(128, [AdversaryCallback(), recorder := NoiseFrequencyRecorder()])
    assert min(recorder.frequencies) > 0.2


def test_eval_callback_env_is_connected():
    eval_env = make_normalized_env(ArplProcessNoise, n_envs=1)
    eval_callback = EvalCallback(eval_env, eval_freq=16, n_eval_episodes=1, verbose=0)
    model = PPO("MlpPolicy", make_normalized_env(ArplProcessNoise), n_steps=32, n_epochs=1, seed=0)
    model.learn(64, [eval_callback, AdversaryCallback()])
    assert eval_callback.last_mean_reward > 0
    assert have_equal_parameters(get_connected_agent(eval_env).policy, model.policy)


def test_attack_without_callback_raises_runtime_error():
    with pytest.raises(RuntimeError, match="AdversaryCallback"):
        PPO("MlpPolicy", make_normalized_env(ArplProcessNoise)).learn(1)


def test_recurrent_policy_is_rejected():
    env = make_normalized_env(ArplProcessNoise, "CartPole-v1")
    with pytest.raises(ValueError, match="depend on earlier observations"):
        RecurrentPPO("MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 4}).learn(1, AdversaryCallback())


def test_env_without_noise_warns():
    with pytest.warns(UserWarning, match="nothing is perturbed"):
        A2C("MlpPolicy", make_normalized_env()).learn(1, AdversaryCallback())


def test_connect_rejects_model_loaded_without_statistics(tmp_path):
    A2C("MlpPolicy", make_normalized_env()).learn(10).save(tmp_path / "model")
    with pytest.raises(ValueError, match="no env that provides the statistics"):
        connect(make_normalized_env(ArplProcessNoise), A2C.load(tmp_path / "model"))


def test_instability_count_is_logged():
    model = A2C("MlpPolicy", make_normalized_env(partial(ProcessNoise, epsilon=1e12)), n_steps=4)
    assert model.learn(8, AdversaryCallback()).logger.name_to_value["rollout/blow_ups"] == 4


@pytest.fixture(scope="module", params=[SAC, TD3])
def off_policy_run(request):
    """
    Return a trained model and a record of each of its 250 steps.

    A record has the perturbed observations, the true observations, the dones, and the agent that the attack used.
    """
    env = make_normalized_env(lambda env: ObservationNoise(ArplProcessNoise(env), 0.05, attack="critic"))
    kwargs = {"buffer_size": 1000, "learning_starts": 480, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}
    step_records = []

    def record_step(callback):
        true_observations = np.array(env.env_method("_get_obs"))
        step_records.append(
            (env.get_original_obs(), true_observations, callback.locals["dones"], get_connected_agent(env))
        )

    model = request.param("MlpPolicy", env, **kwargs, seed=0)
    model.learn(500, [AdversaryCallback(), NoiseFrequencyRecorder(on_rollout=record_step)])
    return model, *map(np.array, zip(*step_records, strict=True))


def test_replay_buffer_stores_perturbed_observations(off_policy_run):
    model, observations, true_observations, dones, _ = off_policy_run
    np.testing.assert_allclose(model.replay_buffer.observations[1:250], observations[:-1])
    np.testing.assert_allclose(model.replay_buffer.next_observations[:250][~dones], observations[~dones])
    assert np.median(np.abs(observations - true_observations)) == pytest.approx(0.05)


def test_off_policy_model_is_copied_every_100_steps(off_policy_run):
    *_, agents = off_policy_run
    assert len(set(map(id, agents))) == 3


def make_privileged_model(n_privileged=2, attack="critic"):
    parameter_ranges = {"mass:torso": (0.5, 1.5), "friction": (0.5, 1.5)}
    env = make_normalized_env(
        partial(
            DynamicsNoise, parameters=parameter_ranges, probability=1, attack=attack, epsilon=1, observe_parameters=True
        )
    )
    policy_kwargs = {"n_privileged": n_privileged, "ortho_init": False}
    return PPO(PrivilegedPolicy, env, 0.0, n_steps=8, batch_size=16, policy_kwargs=policy_kwargs, seed=0)


def test_privileged_critic_determines_attack_direction():
    model = make_privileged_model()
    # With these weights, the value increases with the torso's mass and decreases with the friction.
    first_layer, _, second_layer, _ = model.policy.mlp_extractor.value_net
    for layer in (first_layer, second_layer, model.policy.value_net):
        layer.weight.data.abs_().mul_(1e-3)
    first_layer.weight.data[:, -1] *= -1
    model.env.training, model.env.obs_rms.var[:] = False, 1.0
    model.learn(16, AdversaryCallback())
    assert model.env.get_attr("factors") == [{"mass:torso": 0.5, "friction": 1.5}] * 2


@pytest.mark.parametrize("n_privileged", [1, 3])
def test_n_privileged_must_equal_observed_parameter_count(n_privileged):
    with pytest.raises(ValueError, match=f"appends 2 parameters, got {n_privileged}"):
        make_privileged_model(n_privileged, "random").learn(1, AdversaryCallback())


def test_privileged_policy_rejects_actor_attack_on_parameters():
    with pytest.raises(ValueError, match="Use attack='critic'"):
        make_privileged_model(attack="arpl").learn(1, AdversaryCallback())


def test_privileged_policy_without_observed_parameters_warns():
    model = A2C(PrivilegedPolicy, make_normalized_env(FrictionNoise), policy_kwargs={"n_privileged": 1})
    with pytest.warns(UserWarning, match="lacks observe_parameters"):
        model.learn(1, AdversaryCallback())


def test_privileged_policy_rejects_frame_stack():
    env = VecFrameStack(make_normalized_env(partial(FrictionNoise, observe_parameters=True)), 2)
    with pytest.raises(ValueError, match="older frames"):
        A2C(PrivilegedPolicy, env, policy_kwargs={"n_privileged": 1}).learn(1, AdversaryCallback())
