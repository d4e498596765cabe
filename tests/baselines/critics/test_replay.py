import numpy as np
import pytest
import torch as th

from sb3_robust.baselines.critics import BASELINES, CriticArchitecture, CriticBatch

N_ENVS, N_STEPS = 4, 4000


def create_batch(positions):
    """Return the steps of ``N_ENVS`` envs that each visit ``positions`` of one sequence."""
    env_indices, n_rows = np.repeat(np.arange(N_ENVS), len(positions)), N_ENVS * len(positions)
    return CriticBatch(th.zeros(n_rows, 1), np.zeros(n_rows, int), np.tile(positions, N_ENVS), env_indices, None)


def create_critic():
    return BASELINES["replay"](CriticArchitecture(1, 1, [], th.nn.Tanh))


@pytest.mark.parametrize("input_variance", [0.0, 0.3, 30.0])
def test_corrected_variance_matches_gaussian_conditional_variance(input_variance):
    critic, batch, rng = create_critic(), create_batch(np.arange(N_STEPS)), np.random.default_rng(0)
    for _ in range(2):
        advantages = rng.normal(0.0, np.sqrt(input_variance), N_STEPS) + rng.normal(size=(N_ENVS, N_STEPS))
        corrected_advantages = critic.correct_advantages(batch, advantages.ravel())
    expected_variance = 1.0 + input_variance / (1.0 + (N_ENVS - 1) * input_variance)
    assert corrected_advantages.var() == pytest.approx(expected_variance, rel=0.03)


def test_baseline_is_independent_of_own_advantages_at_repeated_positions():
    batch = create_batch(np.array([0, 0, 1]))

    def compute_baselines(advantages):
        critic = create_critic()
        critic.correct_advantages(batch, np.ones(len(advantages)))
        return advantages - critic.correct_advantages(batch, advantages)

    baselines = compute_baselines(np.array([6.0, 18.0, 3.0, *np.zeros(9)]))
    np.testing.assert_allclose(baselines, [0.0, 0.0, 0.0, *[4.0, 4.0, 1.0] * 3])
