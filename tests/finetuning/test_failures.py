import numpy as np
import pytest

from sb3_robust.finetuning.failures import FailureModel
from sb3_robust.perturbations import SampledEpisode


def create_model(is_failure, clean_rate=3.0, n_episodes=1500):
    """Return a model of episodes with a uniform ``friction`` and ``mass``. Every tenth episode is unperturbed."""
    model, rng = FailureModel(), np.random.default_rng(0)
    for index, (friction, mass) in enumerate(rng.random((n_episodes, 2))):
        values = {"friction": friction, "mass": mass} if index % 10 else {}
        rate = clean_rate - abs(clean_rate) * (
            0.9 if values and is_failure(friction, mass, rng) else 0.1 * rng.random()
        )
        model.episodes.append(SampledEpisode(np.array([1, friction, mass]), values, rate))
    return model


@pytest.mark.parametrize("clean_rate", [3.0, -3.0])
def test_coefficients_recover_linear_failure_probability(clean_rate):
    model = create_model(lambda friction, mass, rng: rng.random() < 0.1 + 0.8 * mass, clean_rate)
    np.testing.assert_allclose(model.fit_coefficients(), 0.9 * np.array([0.1, 0, 0.8]), atol=0.1)


@pytest.mark.parametrize("limit", [0.2, 0.9])
def test_infeasible_range_is_attributed_to_its_parameter_alone(limit):
    [found] = create_model(lambda friction, mass, rng: friction < limit or rng.random() < 0.1).find_infeasible_ranges()
    assert found["name"] == "friction"
    assert (found["low"], found["high"]) == pytest.approx((0, limit), abs=0.01)


def test_both_ends_are_found():
    ranges = create_model(lambda friction, mass, rng: abs(mass - 0.5) > 0.35).find_infeasible_ranges()
    assert sorted((round(each["low"], 1), round(each["high"], 2)) for each in ranges) in (
        [(0.0, 0.15), (0.8, 1.0)],
        [(0.0, 0.15), (0.9, 1.0)],
    )


def test_frequent_random_failures_are_not_infeasible():
    assert create_model(lambda friction, mass, rng: rng.random() < 0.5).find_infeasible_ranges() == []


def test_few_episodes_give_no_estimate():
    model = create_model(lambda *_: True, n_episodes=50)
    assert (model.fit_coefficients(), model.find_infeasible_ranges()) == (None, [])
