import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import ObservationNoise, connect
from tests.support.agents import compute_action_norm, compute_value, make_agent


def collect_perturbation_signs(env, attack, seed):
    """Return the signs of the observation perturbations at the reset and at the first step."""
    env.attack = attack
    reset_offset = env.reset(seed=seed)[0] - env.unwrapped._get_obs()
    return np.sign([reset_offset, env.step(np.zeros(3))[0] - env.unwrapped._get_obs()])


def test_varied_attack_samples_one_objective_per_episode():
    env = ObservationNoise(gym.make("Hopper-v5"), 1e-4, attack="varied")
    connect(env, make_agent(env))
    varied_signs, arpl_signs, critic_signs = (
        np.array([collect_perturbation_signs(env, attack, seed) for seed in range(40)])
        for attack in ("varied", "arpl", "critic")
    )
    matches = np.array([(varied_signs == signs).all(axis=(1, 2)) for signs in (arpl_signs, -arpl_signs, critic_signs)])
    assert matches.sum(axis=1).min() >= 4
    # The remaining episodes have the fourth objective, a random direction.
    assert 4 <= (~matches.any(axis=0)).sum() <= 18


@pytest.mark.parametrize(
    ("attack", "compute_score", "sign"), [("arpl", compute_action_norm, 1), ("critic", compute_value, -1)]
)
def test_objectives_of_varied_attack_have_expected_sign(attack, compute_score, sign):
    env = ObservationNoise(gym.make("Hopper-v5"), 1e-4, attack=attack)
    connect(env, agent := make_agent(env))
    offset = 1e-4 * collect_perturbation_signs(env, attack, seed=0)[1]
    observation = env.unwrapped._get_obs()
    assert np.sign(compute_score(agent, observation + offset) - compute_score(agent, observation)) == sign
