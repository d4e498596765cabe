import json

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C

from sb3_robust import Agent, ObservationNoise, Suite, evaluate
from sb3_robust.agents import ObservationNormalizer
from sb3_robust.evaluation import AgentSpec
from sb3_robust.evaluation.observation_scale import ScaleReference
from sb3_robust.perturbations import Constant
from tests.evaluation.helpers import SHORT_PENDULUM, save_zoo_run


class TripleObservation(gym.ObservationWrapper):
    def observation(self, observation):
        return 3 * observation


@pytest.fixture(scope="module")
def agents():
    policy = A2C("MlpPolicy", SHORT_PENDULUM, seed=0).policy
    return [
        Agent(policy),
        *(Agent(policy, ObservationNormalizer(np.zeros(3), np.full(3, std), 10.0)) for std in (1, 5)),
    ]


def measure_offsets(agents, **options):
    """Return, for each agent, the size of the velocity offset under a bias of 0.01 standard deviations."""
    offsets = []

    def add_bias(env):
        def record_offset(observation):
            offsets.append(abs(observation[2] - env.unwrapped.state[1]))
            return observation

        biased_env = ObservationNoise(env, 0.01, attack=Constant(), units="normalized")
        return gym.wrappers.TransformObservation(biased_env, record_offset, None)

    options |= {"env_id": SHORT_PENDULUM, "env_kwargs": {"max_episode_steps": 1}, "episodes": 1}
    evaluate(agents, suites=[Suite("bias", {"bias": add_bias})], **options)
    # An episode of one step has two observations.
    return offsets[-2 * len(agents) :: 2]


def test_agents_get_same_perturbation_regardless_of_normalizer(agents, tmp_path):
    offsets = measure_offsets(agents, out=tmp_path)
    saved_scales = json.loads((tmp_path / "observation-scale.json").read_text())
    assert offsets == pytest.approx([0.01 * saved_scales["agent 1"]["agent_std"][2]] * 3, rel=1e-3)
    assert min(offsets) > 0.001


def test_agent_units_are_those_of_each_normalizer(agents):
    assert measure_offsets(agents[1:], epsilon_units="agent") == pytest.approx([0.01, 0.05], rel=1e-3)


def test_agent_units_are_labeled(agents):
    table = evaluate(agents[1], env_id=SHORT_PENDULUM, suites=["sensor"], episodes=1, epsilon_units="agent")
    assert set(table.query("kind == 'bias'")["unit"]) == {"each agent's own std"}
    assert "physical size differs" in table.attrs["notes"][-1]


def test_scale_is_converted_through_run_wrappers(agents, tmp_path):
    model = A2C("MlpPolicy", SHORT_PENDULUM, seed=1)
    run = save_zoo_run(tmp_path / "a2c" / "run_1", model, SHORT_PENDULUM, env_wrapper=[f"{__name__}.TripleObservation"])
    reference = ScaleReference(AgentSpec.from_source(agents[0], SHORT_PENDULUM))
    scale = reference.measure_scale(AgentSpec.from_source(run))
    np.testing.assert_allclose(scale.agent_std, 3 * scale.task_std, rtol=1e-5)
