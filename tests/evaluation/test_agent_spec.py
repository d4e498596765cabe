"""Agents of every algorithm and observation type have the same return as in SB3's evaluation."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit, TransformObservation
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_maskable_policy
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_robust import evaluate, load_agent
from tests.evaluation.helpers import MAX_EPISODE_STEPS, SHORT_PENDULUM, compute_sb3_returns, save_zoo_run


def make_dict_pendulum(render_mode=None):
    space = gym.spaces.Dict(
        speed=gym.spaces.Box(-8, 8, (1,)), angle=gym.spaces.Box(-1, 1, (2,)), side=gym.spaces.Discrete(2)
    )

    def split_observation(observation):
        return {"speed": observation[2:], "angle": observation[:2], "side": int(observation[1] > 0)}

    return TransformObservation(gym.make("Pendulum-v1"), split_observation, space)


class DenseRewardCartPole(CartPoleEnv):
    """The reward depends on the state, so that any changed action changes the return."""

    def step(self, action):
        observation, reward, *other_results = super().step(action)
        return observation, reward - abs(float(observation[2])), *other_results


class SeededImageEnv(FakeImageEnv):
    def __init__(self, render_mode=None):
        super().__init__(screen_height=36, screen_width=36, discrete=False)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *other_results = super().step(action)
        return observation, float(action.sum()), *other_results


class SeededMaskedEnv(InvalidActionEnvDiscrete):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        self.action_space.seed(seed)
        return super().reset(seed=seed)


def make_masked_env(render_mode=None):
    return TimeLimit(SeededMaskedEnv(dim=6, ep_length=10, n_invalid_actions=4), 10)


CARTPOLE, DICT_PENDULUM, IMAGE_ENV = "DenseRewardCartPole-v0", "DictPendulum-v0", "SeededImage-v0"
gym.register(CARTPOLE, DenseRewardCartPole)
gym.register(DICT_PENDULUM, make_dict_pendulum, max_episode_steps=MAX_EPISODE_STEPS)
BOX_DICT_PENDULUM = "BoxDictPendulum-v0"
gym.register(BOX_DICT_PENDULUM, lambda: gym.wrappers.FilterObservation(make_dict_pendulum(), ["angle", "speed"]))
gym.register(IMAGE_ENV, SeededImageEnv)
gym.register("SeededMasked-v0", make_masked_env)

OFF_POLICY_KWARGS = {"buffer_size": 100, "learning_starts": 28, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}}
ON_POLICY_KWARGS = {"n_steps": 16, "batch_size": 16}
RECURRENT_KWARGS = ON_POLICY_KWARGS | {"n_epochs": 1, "policy_kwargs": {"lstm_hidden_size": 8}}
CNN_KWARGS = {"learning_rate": 0.0, "policy_kwargs": {"features_extractor_kwargs": {"features_dim": 16}}}
ALL_ATTACKS = frozenset({"random", "arpl", "critic", "mad"})


class AgentCase(NamedTuple):
    algorithm: type
    policy: str
    env_id: str
    kwargs: dict
    n_frames: int = 1
    supported_attacks: frozenset = ALL_ATTACKS
    max_episode_steps: int = MAX_EPISODE_STEPS


AGENT_CASES = {
    "a2c": AgentCase(A2C, "MlpPolicy", CARTPOLE, {"learning_rate": 0.0}),
    "ppo gsde": AgentCase(PPO, "MlpPolicy", SHORT_PENDULUM, ON_POLICY_KWARGS | {"use_sde": True}),
    "trpo discrete states": AgentCase(TRPO, "MlpPolicy", "CliffWalking-v1", ON_POLICY_KWARGS, 1, set(), 20),
    "sac gsde": AgentCase(SAC, "MlpPolicy", SHORT_PENDULUM, OFF_POLICY_KWARGS | {"use_sde": True}),
    "td3": AgentCase(TD3, "MlpPolicy", SHORT_PENDULUM, OFF_POLICY_KWARGS),
    "ddpg": AgentCase(DDPG, "MlpPolicy", SHORT_PENDULUM, OFF_POLICY_KWARGS),
    "tqc": AgentCase(TQC, "MlpPolicy", SHORT_PENDULUM, OFF_POLICY_KWARGS),
    "crossq": AgentCase(CrossQ, "MlpPolicy", SHORT_PENDULUM, OFF_POLICY_KWARGS),
    "dqn": AgentCase(DQN, "MlpPolicy", CARTPOLE, OFF_POLICY_KWARGS | {"policy_kwargs": {"net_arch": []}}),
    "qrdqn": AgentCase(QRDQN, "MlpPolicy", CARTPOLE, OFF_POLICY_KWARGS | {"policy_kwargs": {"net_arch": []}}),
    "ars": AgentCase(
        ARS, "LinearPolicy", SHORT_PENDULUM, {"n_delta": 2, "zero_policy": False}, 1, ALL_ATTACKS - {"critic"}
    ),
    "recurrent": AgentCase(RecurrentPPO, "MlpLstmPolicy", SHORT_PENDULUM, RECURRENT_KWARGS, 1, {"random"}),
    "frame stack": AgentCase(PPO, "MlpPolicy", SHORT_PENDULUM, ON_POLICY_KWARGS, 3),
    "recurrent frame stack": AgentCase(RecurrentPPO, "MlpLstmPolicy", SHORT_PENDULUM, RECURRENT_KWARGS, 2, {"random"}),
    "dict": AgentCase(PPO, "MultiInputPolicy", DICT_PENDULUM, ON_POLICY_KWARGS),
    "dict frame stack": AgentCase(PPO, "MultiInputPolicy", BOX_DICT_PENDULUM, ON_POLICY_KWARGS, 2),
    "dict sac": AgentCase(SAC, "MultiInputPolicy", DICT_PENDULUM, OFF_POLICY_KWARGS),
    "image": AgentCase(A2C, "CnnPolicy", IMAGE_ENV, CNN_KWARGS),
    "image frame stack": AgentCase(A2C, "CnnPolicy", IMAGE_ENV, CNN_KWARGS, 2),
}


class Evaluation(NamedTuple):
    case: AgentCase
    model: object
    table: object


def train_model(case):
    env = make_vec_env(case.env_id, env_kwargs={"max_episode_steps": case.max_episode_steps})
    if case.env_id not in (IMAGE_ENV, "CliffWalking-v1"):
        env = VecNormalize(env, norm_obs_keys=["angle", "speed"] if case.env_id == DICT_PENDULUM else None)
    if case.n_frames > 1:
        env = VecFrameStack(env, case.n_frames)
    return case.algorithm(case.policy, env, seed=0, **copy.deepcopy(case.kwargs)).learn(32)


@pytest.fixture(scope="module", params=AGENT_CASES)
def evaluation(request, tmp_path_factory):
    case = AGENT_CASES[request.param]
    model = train_model(case)
    config = {"frame_stack": case.n_frames} if case.n_frames > 1 else {}
    run_directory = save_zoo_run(tmp_path_factory.mktemp("run"), model, case.env_id, case.max_episode_steps, **config)
    suites, epsilon = ["nominal", "action"], None
    if case.supported_attacks:
        suites, epsilon = [*suites, "observation"], 8 if case.env_id == IMAGE_ENV else 0.5
    if case.env_id == SHORT_PENDULUM:
        suites.append("process")
    if request.param == "dict":
        suites.append("dynamics")
    return Evaluation(case, model, evaluate(run_directory, suites=suites, episodes=2, seed=3, epsilon=epsilon))


def test_clean_return_matches_evaluate_policy(evaluation):
    actual = evaluation.table.query("suite == 'nominal'")["return"].tolist()
    assert actual == pytest.approx(compute_sb3_returns(evaluation.model, [3, 4]), rel=1e-4, abs=1e-5)


def test_action_perturbations_change_return(evaluation):
    episodes = evaluation.table.query("suite == 'action'")
    assert not np.allclose(episodes["return"], episodes["clean_return"], rtol=1e-4)
    assert episodes["return"].nunique() > 2


def test_supported_attacks_change_return(evaluation):
    episodes = evaluation.table.query("suite == 'observation' and kind != 'worst case'")
    is_changed = (episodes["return"] - episodes["clean_return"]).abs() > 0
    assert set(episodes["attack"]) == evaluation.case.supported_attacks
    if isinstance(evaluation.model.action_space, gym.spaces.Box):
        assert is_changed.mean() > 0.9
    else:
        # A discrete action changes only if the argmax changes. ARPL increases the difference between the two logits,
        # so it is not required to change the return.
        assert set(episodes.loc[is_changed, "attack"]) >= evaluation.case.supported_attacks - {"arpl"}


def test_unsupported_attacks_are_listed_in_notes(evaluation):
    notes, supported_attacks = str(evaluation.table.attrs["notes"]), evaluation.case.supported_attacks
    listed_attacks = {attack for attack in ALL_ATTACKS if f"{attack} attack on the observation" in notes}
    assert listed_attacks == (ALL_ATTACKS - supported_attacks if supported_attacks else set())


def test_maskable_agent_receives_action_masks(tmp_path):
    model = MaskablePPO("MlpPolicy", make_vec_env("SeededMasked-v0"), **ON_POLICY_KWARGS).learn(16)
    model.save(tmp_path / "model.zip")
    table = evaluate(tmp_path / "model.zip", env_id="SeededMasked-v0", suites=["nominal"], episodes=1, seed=1)
    assert table["return"].tolist() == compute_sb3_returns(model, [1], evaluate_maskable_policy)


@pytest.mark.parametrize("wrapper_order", [["stack"], ["normalize", "stack"], ["stack", "normalize"]], ids="-".join)
def test_frame_stack_is_inferred_for_standalone_archive(wrapper_order, tmp_path):
    env = make_vec_env(SHORT_PENDULUM)
    for wrapper_name in wrapper_order:
        env = VecFrameStack(env, 3) if wrapper_name == "stack" else VecNormalize(env)
    model, archive_path = A2C("MlpPolicy", env, seed=0).learn(40), tmp_path / "model.zip"
    model.save(archive_path)
    if "normalize" in wrapper_order:
        model.get_vec_normalize_env().save(tmp_path / "vecnormalize.pkl")
    for agent_source in (archive_path, model):
        table = evaluate(agent_source, env_id=SHORT_PENDULUM, suites=["nominal"], episodes=2)
        assert table["return"].tolist() == pytest.approx(compute_sb3_returns(model, [0, 1]), rel=1e-5)
    # In consecutive episodes, the agent must discard the frames of the previous episode.
    model.env.seed(0)
    actual = evaluate_policy(load_agent(archive_path, SHORT_PENDULUM), make_vec_env(SHORT_PENDULUM, seed=0), 3)
    assert actual == pytest.approx(evaluate_policy(model, model.env, 3), rel=1e-6)
