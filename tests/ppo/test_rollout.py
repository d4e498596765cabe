"""The rollout loop, compared with SB3's PPO. With the same seed, both sample the same actions."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from sb3_robust.ppo.normalization import create_step_function
from tests.ppo.helpers import ACTION_SPACES, ALGORITHMS, OBSERVATION_SPACES, create_model
from tests.support.random_env import RandomEnv

pytestmark = pytest.mark.usefixtures("forbid_fallback")

BUFFER_FIELDS = "observations", "actions", "rewards", "episode_starts", "values", "log_probs", "advantages", "returns"
ARRAY_LOCALS = "obs_tensor", "actions", "clipped_actions", "values", "log_probs", "new_obs", "rewards", "dones"


class RecordingCallback(BaseCallback):
    """Records ``locals`` and the buffer, and calls ``edit`` at each step."""

    def __init__(self, edit=lambda _: None):
        super().__init__()
        self.records, self.edit = [], edit

    def _record_locals(self):
        assert self.locals["self"] is self.model
        assert self.locals["env"] is self.model.env
        assert self.locals["rollout_buffer"] is self.model.rollout_buffer
        self.records.append(
            copy.deepcopy([self.locals[name] for name in (*ARRAY_LOCALS, "n_steps", "n_rollout_steps")])
        )
        self.records.append([self.num_timesteps, self.model.rollout_buffer.pos, self.model.rollout_buffer.full])

    def _on_step(self):
        self._record_locals()
        return self.edit(self) is not False

    def _on_rollout_end(self):
        self._record_locals()
        self.records.append({name: copy.deepcopy(getattr(self.model.rollout_buffer, name)) for name in BUFFER_FIELDS})
        self.records.append([[info["r"], info["l"]] for info in self.model.ep_info_buffer])
        self.records.append(list(self.model.ep_success_buffer))


def assert_rollouts_match(create_env, edit=lambda _: None):
    records = []
    for algorithm in ALGORITHMS:
        options = {"learning_rate": 0.0, "batch_size": 8, "n_epochs": 1, "policy_kwargs": {"ortho_init": False}}
        model = create_model(algorithm, env=create_env(), **options)
        model.learn(16 * model.n_envs, callback := RecordingCallback(edit))
        records.append(callback.records)
    assert [list(map(type, record)) for record in records[1]] == [list(map(type, record)) for record in records[0]]
    th.testing.assert_close(records[1], records[0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("observation_space", OBSERVATION_SPACES, ids=str)
@settings(max_examples=6, derandomize=True, deadline=None)
@given(action_space=st.sampled_from(ACTION_SPACES), env_count=st.sampled_from([1, 4]), is_normalized=st.booleans())
def test_buffer_locals_and_episode_statistics_match_sb3(observation_space, action_space, env_count, is_normalized):
    def create_env():
        env = make_vec_env(lambda: RandomEnv(observation_space, action_space), env_count)
        return VecNormalize(env, norm_obs=isinstance(observation_space, spaces.Box)) if is_normalized else env

    assert_rollouts_match(create_env)


def edit_locals(callback):
    for name in ("rewards", "new_obs", "actions", "values", "log_probs"):
        callback.locals[name][0] *= 0.5
    callback.locals["dones"][1] = True
    callback.locals["infos"][2].pop("terminal_observation", None)


def replace_weights(callback):
    policy = callback.model.policy
    policy.load_from_vector(0.9 * policy.parameters_to_vector())


@pytest.mark.parametrize("edit", [edit_locals, replace_weights, lambda callback: callback.n_calls < 11])
def test_callback_has_same_effect_as_in_sb3(edit):
    assert_rollouts_match(lambda: make_vec_env(RandomEnv, 3), edit)


def test_nan_observation_is_rejected():
    def insert_nan(callback):
        callback.locals["new_obs"][0] = np.nan

    with pytest.raises(ValueError, match="output is NaN"):
        create_model().learn(1, RecordingCallback(insert_nan))


@pytest.mark.parametrize("env_count", [1, 11])
@pytest.mark.parametrize("space", OBSERVATION_SPACES[:2])
@pytest.mark.parametrize("options", [{}, {"clip_obs": 0.7, "clip_reward": 0.3, "epsilon": 0.1}, {"training": False}])
def test_normalized_step_is_bit_identical_to_vec_normalize(env_count, space, options):
    def run_steps(select_step_function):
        env = VecNormalize(make_vec_env(lambda: RandomEnv(space), env_count, seed=0), **options)
        env.reset()
        for _ in range(20):
            *arrays, infos = select_step_function(env)(np.zeros((env_count, 2)))
            terminal_observations = [info["terminal_observation"] for info in infos if "terminal_observation" in info]
            moments = [vars(env.obs_rms), vars(env.ret_rms)]
            yield copy.deepcopy([arrays, terminal_observations, moments, env.old_obs, env.old_reward, env.returns])

    th.testing.assert_close(
        list(run_steps(create_step_function)), list(run_steps(lambda env: env.step)), rtol=0, atol=0
    )


def test_overridden_vec_normalize_method_is_called():
    env = VecNormalize(make_vec_env(RandomEnv, 3))
    env.normalize_reward = np.zeros_like
    env.reset()
    assert not create_step_function(env)(np.zeros((3, 2)))[1].any()


class IntegerRewards(VecEnvWrapper):
    """Returns rewards with the dtype that ``SubprocVecEnv`` has for an env whose rewards are integers."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, np.full(len(rewards), 3), dones, infos


def test_integer_rewards_are_bootstrapped_as_in_sb3():
    assert_rollouts_match(lambda: IntegerRewards(make_vec_env(RandomEnv, 3)))


class FrozenMoments(RunningMeanStd):
    def update(self, values):
        pass


@pytest.mark.parametrize("name", ["obs_rms", "ret_rms"])
@pytest.mark.parametrize("is_subclass", [False, True])
def test_overridden_update_of_statistics_is_called(name, is_subclass):
    env = VecNormalize(make_vec_env(RandomEnv, 3))
    if is_subclass:
        setattr(env, name, FrozenMoments(shape=getattr(env, name).mean.shape))
    else:
        getattr(env, name).update = lambda _: None
    create_model(env=env).learn(1)
    assert getattr(env, name).count < 1


def test_parameter_that_is_replaced_at_rollout_start_is_used():
    class ReplacingCallback(RecordingCallback):
        def _on_rollout_start(self):
            policy = self.model.policy
            policy.log_std = th.nn.Parameter(policy.log_std.detach() - 5.0)
            policy.optimizer = th.optim.Adam(policy.parameters())

    model = create_model().learn(1, ReplacingCallback())
    assert np.abs(model.rollout_buffer.actions).max() < 0.1
