import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import evaluate
from sb3_robust.evaluation import Suite
from sb3_robust.evaluation.suites.dynamics import DYNAMICS_SUITE
from sb3_robust.evaluation.suites.parameter_samples import create_sampled_conditions
from sb3_robust.perturbations import ParameterRange
from tests.support.agents import make_agent


class RewardMass(gym.RewardWrapper):
    def reward(self, reward):
        return self.unwrapped.m


@pytest.mark.parametrize(("bounds", "center"), [((0.5, 2.0), 1.0), ((2.0, 3.0), 2.0)])
def test_samples_fill_each_fraction_of_range(bounds, center):
    suite = Suite(
        "samples",
        create_conditions=lambda context: create_sampled_conditions(
            context.task_env, {"mass": ParameterRange(*bounds)}
        ),
        job_class_by_kind=DYNAMICS_SUITE.job_class_by_kind,
    )

    def make_env():
        return RewardMass(gym.make("Pendulum-v1", max_episode_steps=1))

    table = evaluate(make_agent(make_env()), env_id=make_env, suites=[suite])
    assert table["sampled:mass"].tolist() == pytest.approx(table["return"].tolist())
    for fraction, masses in table.groupby("magnitude")["return"]:
        low, high = center + fraction * (np.array(bounds) - center)
        assert masses.nunique() == (100 if fraction == 1 else 50)
        assert masses.between(low, high).all()
        assert np.ptp(masses) > 0.8 * (high - low)
