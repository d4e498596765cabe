"""PD-VF with linear decoders, on a family whose optimal policies have a closed form."""

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust import PDVF, ActuatorFaultFamily, Agent, evaluate, export_agent
from sb3_robust.envs.base import ArrayEnv, TaskState, TaskStepResult
from sb3_robust.pdvf import PolicyState
from sb3_robust.pdvf.alignment import apply_action_map, measure_action_maps
from sb3_robust.vec_env.episode_runner import DeterministicActor, EpisodeRunner, EpisodeSpec
from tests.export.helpers import OnnxSession

*TRAINING_GAINS, TEST_GAINS = product((1, -1), repeat=3)
ONSET_STEP = 10


class LagEnv(ArrayEnv):
    """A first-order lag, rewarded for holding each coordinate at 1. The action 0.5 does so."""

    def __init__(self):
        self.state = TaskState()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (3,), np.float32)

    def create_initial_state(self):
        return {"position": self.np_random.normal(size=3), "step_count": 0}

    def step_batch(self, state, env_indices, actions):
        state.position[env_indices] = 0.5 * state.position[env_indices] + actions
        state.step_count[env_indices] += 1
        rewards = -np.abs(state.position[env_indices] - 1).mean(axis=1)
        return TaskStepResult(rewards, state.step_count[env_indices] == 25, {})

    def get_observations(self, state, env_indices):
        return state.position[env_indices].astype(np.float32)


def make_env(**kwargs):
    train = [{"gains": gains} for gains in TRAINING_GAINS]
    return ActuatorFaultFamily(LagEnv(), train, [{"gains": TEST_GAINS}], **kwargs)


gym.register("FaultyLag-v0", make_env)


def make_policy(space):
    return ActorCriticPolicy(LagEnv().observation_space, space, lambda _: 0.0, net_arch=[])


def make_specialist(gains):
    policy = make_policy(LagEnv().action_space)
    policy.action_net.weight.data.zero_()
    policy.action_net.bias.data.copy_(0.5 * th.tensor(gains))
    return Agent(policy)


@pytest.fixture(scope="module")
def model():
    settings = {"embedding_updates": 200, "value_updates": 30, "n_stages": 2, "n_probes": 50, "n_embedding": 4}
    population = list(map(make_specialist, TRAINING_GAINS))
    return PDVF(population, make_env, decoder="linear", probe_steps=2, seed=0, **settings).learn(0)


@pytest.fixture(scope="module")
def faulty_episode(model):
    return EpisodeRunner([make_env(split="test", onset_step=ONSET_STEP)]).collect_trajectories(model, [EpisodeSpec(0)])


def test_action_maps_undo_faults():
    train = [{}, {"degrees": 90}, {"gains": [2, -1, 0]}]
    runner = EpisodeRunner([ActuatorFaultFamily(LagEnv(), train, [{"degrees": 1}]) for _ in range(50)])
    (identity_map, rotation_map, gain_map), step_count = measure_action_maps(runner, seed=0)
    np.testing.assert_allclose(identity_map, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(rotation_map, [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], atol=0.02)
    # The disabled actuator has no measurable effect, so its command stays near the original one.
    np.testing.assert_allclose(np.diag(gain_map), [0.55, -1, 1], atol=0.1)
    assert step_count == 3 * 2000


def test_mapped_policy_outputs_mapped_distribution():
    policy, observations = make_policy(gym.spaces.Box(0, 4, (2,))), th.randn(5, 3)
    policy.log_std.data.copy_(th.tensor([0.1, 0.3]).log())
    offsets = policy.get_distribution(observations).distribution.mean - 2
    apply_action_map(policy, np.array([[0.0, -2.0], [1.0, 0.0]]))
    distribution = policy.get_distribution(observations).distribution
    th.testing.assert_close(distribution.mean - 2, th.column_stack([-2 * offsets[:, 1], offsets[:, 0]]))
    th.testing.assert_close(distribution.stddev[0], th.tensor([0.6, 0.1]))


@pytest.mark.slow
def test_agent_adapts_to_held_out_fault_in_mid_episode(model, faulty_episode):
    assert model.policy.form == "regression"
    np.testing.assert_allclose(faulty_episode.actions[2:ONSET_STEP], 0.5, atol=0.1)
    np.testing.assert_allclose(faulty_episode.actions[ONSET_STEP + 2 :], -0.5, atol=0.1)


@pytest.mark.slow
def test_ablations_do_not_recover_from_fault_in_mid_episode(model):
    options = {"env_id": "FaultyLag-v0", "env_kwargs": {"onset_step": ONSET_STEP}, "suites": ["unseen"], "episodes": 4}
    returns = evaluate({"pdvf": model}, **options).groupby("method")["return"].mean()
    # Each step with all actuators inverted costs up to 2.
    assert returns["pdvf"] > returns[["pdvf: probe only", "pdvf: archive"]].max() + 4
    assert returns["pdvf: probe only"] < -25


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*does not record its env")
def test_exported_graphs_adapt_in_mid_episode_like_the_model(model, faulty_episode, tmp_path):
    model.save(tmp_path / "model.zip")
    session = OnnxSession(*export_agent(tmp_path / "model.zip", tmp_path / "policy.onnx"))
    export_agent(tmp_path / "model.zip", tmp_path / "policy.pt2")
    module, state = th.export.load(tmp_path / "policy.pt2").module(), th.zeros(1, session.shapes["state"][1])
    for observation, expected in zip(faulty_episode.observations, faulty_episode.actions, strict=True):
        action, state = module(th.tensor(observation[None]), state=state)
        np.testing.assert_allclose([session.predict(observation), action[0].detach()], [expected] * 2, atol=1e-3)


@pytest.mark.slow
def test_agent_rarely_infers_unchanged_dynamics_again(model):
    contexts, actor = [], DeterministicActor(model.predict, 50)
    runner = EpisodeRunner([make_env() for _ in range(50)])
    runner.run_episodes(
        actor,
        list(map(EpisodeSpec, range(50))),
        on_step=lambda *_: contexts.append(PolicyState(*actor.state).context.copy()),
    )
    assert np.diff(contexts[model.policy.probe_steps :], axis=0).any(axis=-1).mean() < 3 * model.false_alarm_rate
