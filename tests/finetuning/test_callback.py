import os
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from gymnasium.wrappers import FrameStackObservation
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_robust import PPO, FastIntegratorCallback, ObservationNoise, RobustCallback, apply_perturbations, every_noise
from sb3_robust.finetuning import callback as callback_module
from sb3_robust.finetuning.privileged_critic import use_privileged_critic
from sb3_robust.finetuning.validation import ValidationResult, set_episode_distribution, validate_agent
from sb3_robust.perturbations import SAMPLED_EPISODE_KEY
from sb3_robust.vec_env import BatchVecEnv
from tests.adversarial.helpers import StepRecorder, disable_training, make_normalized_env
from tests.support.dict_env import DictEnv
from tests.support.target_env import OFFSET_CONFIG, TARGET_ID


def make_model(algorithm=PPO, wrapper_class=None, **kwargs):
    env = make_vec_env(
        TARGET_ID, 8, 0, wrapper_class=wrapper_class or partial(apply_perturbations, config=OFFSET_CONFIG)
    )
    return algorithm("MlpPolicy", VecNormalize(env), n_steps=16, gamma=0.0, seed=0, **kwargs)


def get_applied_noise_kinds(callback):
    return {key.removesuffix("_noise") for info in callback.locals["infos"] for key in info if key.endswith("_noise")}


@pytest.fixture
def script_validations(monkeypatch):
    """
    Return a function that fixes the two returns of each validation, and optionally its clean length.

    Its result receives each validated actor bias.
    """

    def set_returns(*returns, interpolated=()):
        biases, iterator = [], iter([*returns, *interpolated])

        def validate(model, env, n_timesteps):
            biases.append(model.policy.action_net.bias.item())
            return ValidationResult(*(*next(iterator), 10)[:3], n_timesteps // 5 // (len(returns) + 1))

        monkeypatch.setattr(callback_module, "validate_agent", validate)
        return biases

    return set_returns


def test_hardening_follows_nominal_training_within_the_budget():
    model, recorder = (
        make_model(learning_rate=3e-3, n_epochs=4),
        StepRecorder(lambda each: (each.num_timesteps, each.training_env.get_attr("offset"))),
    )
    model.learn(12_000, [RobustCallback(keep=0.5), recorder])
    first_perturbed_step = min(timestep for timestep, offsets in recorder.values if any(offsets))
    assert 0.6 * 12_000 < first_perturbed_step < 0.7 * 12_000
    before, after = (model.hardening["validations"][index] for index in (0, model.hardening["best_index"]))
    assert after["perturbed_return"] > before["perturbed_return"] + 0.3
    assert 8 * len(recorder.values) < model.num_timesteps <= 12_000 + 128
    assert model.noise_strengths == {"dynamics": 1.0}


@pytest.mark.parametrize("algorithm", [PPO, sb3.PPO])
def test_training_before_the_hardening_is_identical_to_nominal_training(algorithm):
    def record_observations(wrapper_class, callbacks):
        env = make_vec_env("Hopper-v5", 2, wrapper_class=wrapper_class, vec_env_cls=BatchVecEnv)
        recorder = StepRecorder(lambda each: each.locals["new_obs"].copy())
        model = algorithm("MlpPolicy", VecNormalize(env), n_steps=32, batch_size=32, n_epochs=2, seed=3)
        model.learn(320, [*callbacks, recorder])
        return np.array(recorder.values)

    nominal, robust = record_observations(None, []), record_observations(every_noise, [RobustCallback()])
    np.testing.assert_array_equal(robust[:96], nominal[:96])
    assert (robust[96] != nominal[96]).any()


@pytest.mark.parametrize(
    ("returns", "best_index"),
    [
        ([(100, 50), (95, 70), (89, 99), (100, 60)], 1),
        ([(100, 50), (100, 50), (80, 90), (89, 40)], 0),
        ([(-100, -200), (-111, -120), (-109, -150), (-100, -160)], 2),
    ],
)
def test_best_checkpoint_with_sufficient_clean_return_is_selected(script_validations, returns, best_index):
    biases, model = script_validations(*returns), make_model(n_epochs=1)
    model.learn(2000, RobustCallback(0.9, nominal_fraction=0))
    assert len(set(biases)) == 4
    assert model.hardening["best_index"] == best_index
    assert model.policy.action_net.bias.item() == biases[best_index]


def test_final_weights_with_low_clean_return_are_interpolated_with_the_best(monkeypatch):
    def validate(model, env, n_timesteps):
        biases.append(model.policy.action_net.bias.item())
        return ValidationResult(*next(returns), 10, n_timesteps)

    biases, returns, model = [], iter([(100, 50), (80, 90), (91, 70)]), make_model(n_epochs=1)
    monkeypatch.setattr(callback_module, "validate_agent", validate)
    model.learn(1000, RobustCallback(0.9, nominal_fraction=0))
    # The interpolation aims at a clean return of 92.
    assert biases[2] == pytest.approx(0.6 * biases[0] + 0.4 * biases[1]) == model.policy.action_net.bias.item()
    assert model.hardening["best_index"] == 2


@pytest.mark.parametrize(
    ("last_clean_return", "interpolated_returns", "fraction"),
    [(85, [85, 95], 0.2), (85, [85, 89, 95], 0.1), (85, [85, 85, 85], 0.0), (95, [85], 0.0)],
)
def test_interpolation_is_halved_if_its_steps_were_charged(
    script_validations, last_clean_return, interpolated_returns, fraction
):
    returns = [(100, 50), (95, 40), (last_clean_return, 40), (80, 90)]
    biases = script_validations(*returns, interpolated=[(each, 70) for each in interpolated_returns])
    model = make_model(n_epochs=1)
    model.learn(2000, RobustCallback(0.9, nominal_fraction=0))
    assert len(biases) == len(returns) + len(interpolated_returns)
    assert model.policy.action_net.bias.item() == pytest.approx((1 - fraction) * biases[0] + fraction * biases[3])


@pytest.mark.parametrize(("returns", "index"), [([(95, 40), (20, 20)], 1), ([(77, 40), (78, 45)], 2)])
def test_fallen_clean_return_lowers_magnitudes_and_keeps_the_better_checkpoint(script_validations, returns, index):
    biases, model = script_validations((100, 50), *returns, (95, 60)), make_model(n_epochs=1)
    recorder = StepRecorder(lambda each: (len(biases), each.model.policy.action_net.bias.item()))
    model.learn(2000, [RobustCallback(0.9, nominal_fraction=0), recorder])
    assert biases[1] != biases[2]
    assert next(bias for n_validations, bias in recorder.values if n_validations == 3) == biases[index]
    assert [row["scale"] for row in model.hardening["validations"][1:]] == [1.0, 1.0, 0.7]


def test_lower_magnitudes_come_with_more_unperturbed_episodes(script_validations, monkeypatch):
    def set_distribution(env, distribution):
        distributions.append(distribution)
        return set_episode_distribution(env, distribution)

    distributions = []
    script_validations((100, 50), (20, 20), (20, 20), (95, 60))
    monkeypatch.setattr(callback_module, "set_episode_distribution", set_distribution)
    make_model(n_epochs=1).learn(2000, RobustCallback(0.9, nominal_fraction=0))
    probabilities = {round(each.clean_probability, 3) for each in distributions[1:-1]}
    assert probabilities == {0.3, 0.51, 0.657}


def test_every_checkpoint_is_attacked_with_the_critic_of_the_input(monkeypatch):
    def get_values(model):
        return model.policy.predict_values(th.ones(1, *model.observation_space.shape)).item()

    def validate(model, env, n_timesteps):
        validated_values.append(get_values(model))
        return ValidationResult(100, len(validated_values), 10, n_timesteps // 25)

    validated_values, model = [], make_model(n_epochs=1)
    monkeypatch.setattr(callback_module, "validate_agent", validate)
    model.learn(2000, RobustCallback(nominal_fraction=0))
    assert validated_values == [validated_values[0]] * 4
    assert abs(get_values(model) - validated_values[0]) > 1e-3


@pytest.mark.parametrize(("validation", "scale"), [((20, 60, 2), 1.0), ((20, 40, 2), 0.7), ((20, 60, 10), 0.7)])
def test_early_terminations_of_a_more_robust_checkpoint_do_not_lower_magnitudes(script_validations, validation, scale):
    script_validations((100, 50), (95, 40), validation, (95, 60))
    assert make_model(n_epochs=1).learn(2000, RobustCallback(0.9, nominal_fraction=0)).hardening["scale"] == scale


@pytest.mark.parametrize(("nominal_fraction", "best_index"), [(0, 1), (0.1, 2)])
def test_reference_rises_with_the_clean_return_after_nominal_training(script_validations, nominal_fraction, best_index):
    script_validations((100, 50), (100, 80), (130, 70), (120, 60))
    model = make_model(n_epochs=1).learn(2000, RobustCallback(0.9, nominal_fraction=nominal_fraction))
    assert model.hardening["best_index"] == best_index


def test_randomly_truncated_episodes_are_logged():
    recorder = StepRecorder(lambda each: [info for info in each.locals["infos"] if SAMPLED_EPISODE_KEY in info])
    env = make_vec_env("Pendulum-v1", 8, 0, wrapper_class=partial(ObservationNoise, epsilon=0.1, attack="random"))
    PPO("MlpPolicy", env, n_steps=64, n_epochs=1, seed=0).learn(
        2000, [RobustCallback(0.9, nominal_fraction=0), recorder]
    )
    infos = [info for infos in recorder.values for info in infos]
    assert min(info["episode"]["l"] for info in infos) < 200
    for info in infos:
        assert info["episode"]["r"] / info["episode"]["l"] == pytest.approx(info[SAMPLED_EPISODE_KEY].reward_rate)


@pytest.mark.parametrize(("ent_coef", "expected"), [(0.0, 0.0), (None, 0.01)])
def test_entropy_coefficient_changes_only_during_the_hardening(ent_coef, expected):
    model, recorder = make_model(n_epochs=1, ent_coef=0.01), StepRecorder(lambda each: each.model.ent_coef)
    model.learn(1000, [RobustCallback(ent_coef=ent_coef), recorder])
    assert (recorder.values[0], recorder.values[-1], model.ent_coef) == (0.01, expected, 0.01)


def test_resumed_hardening_restores_the_entropy_coefficient(tmp_path):
    model = make_model(n_epochs=1, ent_coef=0.01)
    model.learn(1000, [RobustCallback(nominal_fraction=0), CheckpointCallback(20, tmp_path)])
    resumed = PPO.load(min(tmp_path.iterdir(), key=os.path.getmtime), model.get_env())
    assert resumed.ent_coef == 0
    resumed.learn(1000 - resumed.num_timesteps, RobustCallback(), reset_num_timesteps=False)
    assert resumed.ent_coef == 0.01


def test_critic_warmup_leaves_the_actor_unchanged(script_validations):
    script_validations((1, 1), (1, 1))
    model = make_model(n_epochs=1)
    recorder = StepRecorder(
        lambda each: [each.model.policy.action_net.bias.item(), each.model.policy.value_net.network[-1].bias.item()]
    )
    model.learn(1280, [RobustCallback(nominal_fraction=0, critic_warmup=0.6), recorder])
    actor_biases, critic_biases = np.array(recorder.values)[::16].T
    assert len(set(actor_biases[:4])) == 1 < len(set(actor_biases))
    assert len(set(critic_biases)) == len(critic_biases)


def test_privileged_critic_starts_with_the_same_values_and_hands_back_its_weights():
    model, observations = make_model(sb3.PPO), th.linspace(-1, 1, 5)[:, None]
    original_policy, expected_values = model.policy, model.policy.predict_values(observations)
    with use_privileged_critic(model, 3):
        th.testing.assert_close(model.policy.predict_values(th.cat([observations, th.rand(5, 3)], 1)), expected_values)
        for parameter in model.policy.parameters():
            parameter.data += 0.1 * th.randn_like(parameter)
        expected = model.policy.predict_values(observations), model.policy._predict(observations, deterministic=True)
    assert model.policy is original_policy
    th.testing.assert_close(
        (model.policy.predict_values(observations), model.policy._predict(observations, True)), expected
    )


def test_privileged_critic_explains_the_reward_of_the_hidden_parameter():
    def compute_advantage_std(privileged_critic):
        config = {"parameters": {"offset": {"range": [0, 30], "operation": "add"}}}
        model = make_model(
            wrapper_class=partial(apply_perturbations, config=config),
            learning_rate=3e-3,
            policy_kwargs={"log_std_init": -2},
        )
        stds, recorder = [], StepRecorder(lambda each: None)
        recorder._on_rollout_end = lambda: stds.append(model.rollout_buffer.advantages.std())
        model.learn(
            4000,
            [RobustCallback(0.0, nominal_fraction=0, critic_warmup=1.0, privileged_critic=privileged_critic), recorder],
        )
        return np.mean(stds[-10:])

    assert compute_advantage_std(True) < 0.75 * compute_advantage_std(False)


@pytest.mark.parametrize("algorithm", [partial(sb3.PPO, n_epochs=1), sb3.A2C, TRPO], ids=["PPO", "A2C", "TRPO"])
def test_stock_model_is_stock_again_and_continues_without_callback(algorithm, tmp_path):
    model = make_model(algorithm, partial(every_noise, perturbations=OFFSET_CONFIG))
    model.learn(512, RobustCallback()).save(tmp_path / "model")
    assert ("train/smoothness_kl" in model.logger.name_to_value) == (algorithm is not TRPO)
    loaded_model = type(model).load(tmp_path / "model", model.env).learn(128)
    assert type(loaded_model.policy) is ActorCriticPolicy


def test_trained_model_is_hardened_from_the_first_step():
    model = make_model(n_epochs=1).learn(128)
    assert model.learn(256, RobustCallback()).hardening["start_timestep"] == 0


def test_validation_is_repeatable_and_uses_the_original_integrator(monkeypatch):
    def make_env():
        return apply_perturbations(gym.make("Hopper-v5", 20), {"parameters": {"mass": [0.5, 1.5]}})

    def validate(model, env, n_timesteps):
        integrators.append(env.get_attr("model")[0].opt.integrator)
        results.append([validate_agent(model, env, n_timesteps) for _ in range(2)])
        return results[-1][0]

    integrators, results, model = [], [], PPO("MlpPolicy", make_normalized_env(env_id=make_env, n_envs=4), n_steps=16)
    monkeypatch.setattr(callback_module, "validate_agent", validate)
    recorder = StepRecorder(lambda each: each.training_env.get_attr("model")[0].opt.integrator)
    model.learn(512, [FastIntegratorCallback(), RobustCallback(nominal_fraction=0), recorder])
    assert set(integrators) == {int(mujoco.mjtIntegrator.mjINT_RK4)} != {recorder.values[0]}
    assert all(first == second for first, second in results)


@pytest.mark.parametrize("pessimism", [0.0, 2.0])
def test_pessimism_scales_negative_advantages_but_not_returns(pessimism):
    recorder = StepRecorder(lambda each: each.model.rollout_buffer)
    disable_training(make_model()).learn(128, [RobustCallback(pessimism=pessimism), recorder])
    buffer = recorder.values[-1]
    unscaled_advantages = buffer.returns - buffer.values
    assert unscaled_advantages.min() < 0 < unscaled_advantages.max()
    expected = unscaled_advantages + pessimism * np.minimum(unscaled_advantages, 0)
    np.testing.assert_allclose(buffer.advantages, expected, atol=1e-5)


def get_penalty_offsets(callback):
    """Return the maximum change of each policy input in the smoothness penalty of the last rollout."""
    return np.ptp(callback._penalty._observation_pairs, axis=0).max(axis=0)


def test_penalty_perturbs_only_attacked_entries_of_dict():
    noise = partial(ObservationNoise, epsilon=0.2, attack="varied", units="normalized", mask={"velocity": True})
    venv = make_vec_env(lambda: gym.wrappers.TimeLimit(DictEnv(), 3), 2, wrapper_class=noise)
    model = sb3.A2C("MultiInputPolicy", VecNormalize(venv, norm_obs_keys=["position", "velocity"]), seed=0)
    model.learn(100, callback := RobustCallback(keep=0.0))
    np.testing.assert_allclose(get_penalty_offsets(callback), [0] * 5 + [0.1] * 3, atol=1e-6)


@pytest.mark.parametrize(
    ("wrap_env", "wrap_vec_env"),
    [
        (every_noise, lambda venv: VecFrameStack(VecNormalize(venv), 3)),
        (every_noise, lambda venv: VecNormalize(VecFrameStack(venv, 3))),
        (lambda env: FrameStackObservation(every_noise(env), 3), VecNormalize),
    ],
    ids=["outside_normalization", "inside_normalization", "gymnasium"],
)
def test_every_noise_perturbs_through_frame_stack(wrap_env, wrap_vec_env):
    venv = make_vec_env("Pendulum-v1", 4, 0, env_kwargs={"max_episode_steps": 10}, wrapper_class=wrap_env)
    model, recorder = (
        sb3.A2C("MlpPolicy", wrap_vec_env(venv), n_steps=16, seed=0),
        StepRecorder(get_applied_noise_kinds),
    )
    model.learn(400, [callback := RobustCallback(keep=0.0), recorder])
    assert {"process", "observation"} <= set().union(*recorder.values)
    np.testing.assert_allclose(get_penalty_offsets(callback), 0.1, atol=1e-6)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Reacher-v5"])
def test_every_noise_perturbs_other_envs(env_id):
    model = sb3.A2C("MlpPolicy", make_normalized_env(every_noise, env_id, n_envs=4), n_steps=16, seed=0)
    model.learn(300, [RobustCallback(keep=0.0, nominal_fraction=0), recorder := StepRecorder(get_applied_noise_kinds)])
    assert {"process", "observation"} <= set().union(*recorder.values)
    assert ("push" in model.noise_strengths) == (env_id != "CartPole-v1")


@pytest.mark.slow
def test_subprocess_envs_are_hardened():
    venv = make_vec_env(
        "Pendulum-v1", 2, env_kwargs={"max_episode_steps": 5}, wrapper_class=every_noise, vec_env_cls=SubprocVecEnv
    )
    model = PPO("MlpPolicy", VecNormalize(venv), n_steps=32, n_epochs=1).learn(256, RobustCallback())
    venv.close()
    assert len(model.hardening["validations"]) == 2


@pytest.mark.parametrize(
    ("algorithm", "wrapper_class", "message"),
    [
        (PPO, None, "requires a noise wrapper in env"),
        (partial(sb3.SAC, buffer_size=8), every_noise, "on-policy.*got SAC"),
    ],
)
def test_unsupported_configuration_is_rejected(algorithm, wrapper_class, message):
    model = algorithm("MlpPolicy", make_vec_env("Pendulum-v1", 2, wrapper_class=wrapper_class))
    with pytest.raises(ValueError, match=message):
        model.learn(1, RobustCallback())
