"""The update and the archive, compared with SB3's PPO."""

import copy
import threading
import zipfile

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import LinearSchedule

from sb3_robust import PPO, InputBaselineCallback, MlpPolicy, PrivilegedPolicy, SmoothnessCallback
from sb3_robust.baselines import BASELINES, InputPolicy
from sb3_robust.networks import Mlp
from sb3_robust.networks.activations import ACTIVATIONS
from sb3_robust.ppo import threads
from tests.ppo.helpers import (
    ACTION_SPACES,
    ALGORITHMS,
    DICT_SPACE,
    OBSERVATION_SPACES,
    assert_models_close,
    create_model,
)

pytestmark = [
    pytest.mark.usefixtures("forbid_fallback"),
    pytest.mark.filterwarnings("ignore:You have specified a mini"),
]

HIDDEN_SIZES = st.lists(st.integers(1, 12), max_size=3)
OPTIONS = st.fixed_dictionaries(
    {
        "policy": st.sampled_from(["MlpPolicy", MlpPolicy]),
        "env_kwargs": st.fixed_dictionaries(
            {"observation_space": st.sampled_from(OBSERVATION_SPACES), "action_space": st.sampled_from(ACTION_SPACES)}
        ),
        # The rollout has 24 steps, so a batch size of 23 leaves a minibatch of one row.
        "batch_size": st.sampled_from([7, 12, 23, 64]),
        "n_epochs": st.integers(1, 3),
        "learning_rate": st.sampled_from([1e-3, LinearSchedule(3e-3, 0.0, 1.0)]),
        "clip_range": st.sampled_from([0.2, LinearSchedule(0.1, 0.01, 1.0)]),
        "clip_range_vf": st.sampled_from([None, 0.2, LinearSchedule(0.5, 0.0, 1.0)]),
        "target_kl": st.sampled_from([None, 0.015, 0.04]),
        "ent_coef": st.sampled_from([0.0, 0.3]),
        "vf_coef": st.sampled_from([0.5, 0.1, 0.0]),
        "max_grad_norm": st.sampled_from([0.5, 100.0]),
        "normalize_advantage": st.booleans(),
        "seed": st.integers(0, 1000),
        "policy_kwargs": st.fixed_dictionaries(
            {
                "net_arch": st.fixed_dictionaries({"pi": HIDDEN_SIZES, "vf": HIDDEN_SIZES}),
                "activation_fn": st.sampled_from(list(ACTIVATIONS)),
                "ortho_init": st.booleans(),
                "log_std_init": st.sampled_from([0.0, -1.0]),
                "share_features_extractor": st.booleans(),
                "optimizer_kwargs": st.sampled_from([None, {"eps": 1e-3, "betas": (0.5, 0.9), "weight_decay": 0.1}]),
            }
        ),
    }
)


def run_update_from_same_buffer(expected_model, model):
    """Collect a rollout with ``expected_model``, and update both models from it with the same minibatch order."""
    _, callback = expected_model._setup_learn(1)
    buffer, rng = expected_model.rollout_buffer, np.random.default_rng(0)
    expected_model.collect_rollouts(expected_model.env, callback, buffer, buffer.buffer_size)
    # The offsets activate both clipping ranges from the first minibatch on.
    buffer.log_probs += rng.normal(0.0, 0.2, buffer.log_probs.shape)
    buffer.values += rng.normal(0.0, 0.2, buffer.values.shape)
    model.rollout_buffer = copy.deepcopy(buffer)
    for each_model in (expected_model, model):
        each_model._current_progress_remaining = 0.6
        np.random.seed(0)
        each_model.train()


@settings(max_examples=80, derandomize=True, deadline=None)
@given(OPTIONS)
def test_update_matches_sb3(options):
    expected_model, model = (create_model(algorithm, **options) for algorithm in ALGORITHMS)
    run_update_from_same_buffer(expected_model, model)
    assert_models_close(model, expected_model)


def test_update_with_large_minibatch_matches_sb3():
    expected_model, model = (create_model(algorithm, n_steps=100, batch_size=300) for algorithm in ALGORITHMS)
    run_update_from_same_buffer(expected_model, model)
    assert_models_close(model, expected_model)


@pytest.mark.parametrize(
    "options",
    [
        {"policy": PrivilegedPolicy, "policy_kwargs": {"n_privileged": 2, "ortho_init": False}},
        {"env_kwargs": {"observation_space": DICT_SPACE}, "policy_kwargs": {"ortho_init": False}},
    ],
    ids=["privileged", "dict"],
)
def test_update_with_smoothness_penalties_matches_sb3(options):
    expected_model, model = (
        create_model(algorithm, **options).learn(
            48, [SmoothnessCallback(0.3, 5.0, ramp=0, n_samples=7), SmoothnessCallback(0.1, 9.0, ramp=0)]
        )
        for algorithm in ALGORITHMS
    )
    assert_models_close(model, expected_model)


@pytest.mark.parametrize("baseline", BASELINES)
def test_input_dependent_critic_matches_sb3(baseline):
    expected_model, model = (
        create_model(algorithm, env=make_vec_env("sb3_robust/GridWorld-v0", 8), batch_size=32).learn(
            128, InputBaselineCallback(baseline)
        )
        for algorithm in ALGORITHMS
    )
    assert_models_close(model, expected_model)


def test_input_policy_without_callback_is_rejected():
    with pytest.raises(RuntimeError, match="pass callback=InputBaselineCallback"):
        create_model(policy=InputPolicy).learn(1)


@pytest.mark.parametrize("algorithms", [ALGORITHMS, ALGORITHMS[::-1]], ids=["from-sb3", "to-sb3"])
@pytest.mark.parametrize("policy", ["MlpPolicy", MlpPolicy])
def test_archive_resumes_in_other_implementation(algorithms, policy, tmp_path):
    def train_save_and_resume(first_algorithm, second_algorithm):
        first_model = create_model(first_algorithm, policy).learn(24, SmoothnessCallback(0.1))
        first_model.save(tmp_path / "model")
        model = second_algorithm.load(tmp_path / "model", first_model.env, device="cpu")
        model.set_logger(Logger(None, []))
        return model.learn(24, reset_num_timesteps=False)

    model, expected_model = train_save_and_resume(*algorithms), train_save_and_resume(sb3.PPO, sb3.PPO)
    assert_models_close(model, expected_model)
    assert model.policy.optimizer.state[model.policy.log_std]["step"] == 8


def test_archive_has_same_attributes_as_sb3(tmp_path):
    keys = []
    for algorithm in ALGORITHMS:
        create_model(algorithm).learn(24, SmoothnessCallback(0.1)).save(tmp_path / "model")
        keys.append(vars(sb3.PPO.load(tmp_path / "model", device="cpu")).keys())
    assert keys[0] == keys[1]
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert not any(b"sb3_robust" in archive.read(name) for name in archive.namelist())


def test_nan_reward_raises_before_it_changes_weights():
    model = create_model().learn(1)
    expected_weights = model.policy.parameters_to_vector()
    model.rollout_buffer.returns[:] = np.nan
    with pytest.raises(ValueError, match="gradient of the loss is NaN"):
        model.train()
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), expected_weights)


@pytest.mark.parametrize(("cpu_count", "expected_thread_count"), [(1, 1), (2, 2)])
def test_weights_do_not_depend_on_worker_thread(cpu_count, expected_thread_count, monkeypatch):
    expected_model, thread_names = create_model().learn(48), set()
    run_training_pass = Mlp.run_training_pass

    def record_thread(*args):
        thread_names.add(threading.current_thread().name)
        return run_training_pass(*args)

    monkeypatch.setattr(Mlp, "run_training_pass", record_thread)
    monkeypatch.setattr(threads, "_MIN_PARALLEL_WORK", 0)
    monkeypatch.setattr(threads, "get_available_cpu_count", lambda: cpu_count)
    model = create_model(PPO).learn(48)
    assert len(thread_names) == expected_thread_count
    th.testing.assert_close(model.policy.state_dict(), expected_model.policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("worker_duration", "expected_fraction"), [(0.6, 1.0), (0.95, 0.0), (1.5, 0.0)])
def test_worker_thread_is_used_only_if_it_is_faster(worker_duration, expected_fraction, monkeypatch):
    selector, durations = threads.WorkerSelector(), []
    monkeypatch.setattr(threads, "perf_counter", lambda: sum(durations))
    monkeypatch.setattr(threads, "get_available_cpu_count", lambda: 2)
    for _ in range(100):
        with selector.select_worker(10**9) as worker:
            durations.append(worker_duration if worker else 1.0)
    assert durations.count(worker_duration) / 100 == pytest.approx(expected_fraction, abs=0.06)
    assert set(durations[50:]) == {worker_duration, 1.0}


def test_single_slow_epochs_do_not_disable_worker_thread(monkeypatch):
    selector, durations, workers = threads.WorkerSelector(), [], []
    monkeypatch.setattr(threads, "perf_counter", lambda: sum(durations))
    monkeypatch.setattr(threads, "get_available_cpu_count", lambda: 2)
    for epoch in range(1, 201):
        with selector.select_worker(10**9) as worker:
            workers.append(worker)
            durations.append((0.75 if worker else 1.0) * (1.5 if epoch % 10 == 0 else 1.0))
    assert workers.count(None) < 10


def test_parameters_keep_their_memory():
    model = create_model()
    state_dict = model.policy.share_memory().state_dict()
    th.testing.assert_close(state_dict, model.learn(48).policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("action_space", ACTION_SPACES[::3])
def test_underflow_is_ignored_if_numpy_raises_errors(action_space):
    def train_model(algorithm):
        model = create_model(algorithm, env_kwargs={"action_space": action_space}, vf_coef=1e-25)
        model.policy.action_net.bias.data[0] = -200.0
        with np.errstate(all="raise"):
            return model.learn(24)

    expected_model, model = map(train_model, ALGORITHMS)
    th.testing.assert_close(model.policy.state_dict(), expected_model.policy.state_dict(), rtol=1e-4, atol=2e-5)
