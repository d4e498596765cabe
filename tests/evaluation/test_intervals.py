import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sb3_robust.evaluation.intervals import estimate_mean, estimate_sum_of_means

RETURNS = np.random.default_rng(0).normal(0, 10, (7, 20))


def create_episodes(matrix):
    rows = [(agent_index, seed, value) for (agent_index, seed), value in np.ndenumerate(matrix)]
    return pd.DataFrame(rows, columns=["agent", "seed", "return"])


def test_interval_of_one_agent_is_t_interval_over_episodes():
    estimate = estimate_mean(create_episodes(RETURNS[:1]))
    assert estimate[1:3] == pytest.approx(stats.ttest_1samp(RETURNS[0], 0).confidence_interval())
    assert not estimate.covers_training_seeds


def test_difference_of_single_agents_is_paired_t_interval():
    estimate = estimate_mean(create_episodes(RETURNS[:1]), create_episodes(RETURNS[1:2]))
    assert estimate[1:3] == pytest.approx(stats.ttest_rel(*RETURNS[:2]).confidence_interval())
    assert not estimate.covers_training_seeds


def test_difference_without_episode_variance_is_welch_interval():
    first, second = RETURNS[:3, 0], RETURNS[3:, 0]
    estimate = estimate_mean(*(create_episodes(np.tile(means[:, None], 4)) for means in (first, second)))
    assert estimate[1:3] == pytest.approx(stats.ttest_ind(first, second, equal_var=False).confidence_interval())
    assert estimate.covers_training_seeds


def test_single_episode_has_no_interval():
    assert np.isnan(estimate_mean(create_episodes(RETURNS[:1, :1]))[1:3]).all()


@pytest.mark.parametrize("seed_count", [3, 5, 10])
@pytest.mark.parametrize(("agent_std", "episode_std", "residual_std"), [(800, 0, 150), (300, 300, 300), (50, 300, 100)])
def test_intervals_have_stated_coverage(seed_count, agent_std, episode_std, residual_std):
    rng, trial_count = np.random.default_rng(0), 4000
    trials = (
        rng.normal(0, agent_std, (trial_count, 2, seed_count, 1))
        + rng.normal(0, episode_std, (trial_count, 1, 1, 10))
        + rng.normal(0, residual_std, (trial_count, 2, seed_count, 10))
    )
    means = [estimate_sum_of_means([first]) for first, _ in trials]
    differences = [estimate_sum_of_means([first, -second]) for first, second in trials]
    for estimates in (means, differences):
        assert 0.93 <= np.mean([estimate.low <= 0 <= estimate.high for estimate in estimates]) <= 0.97
