import numpy as np
import pytest
from scipy import stats

from sb3_robust.perturbations import ParameterRange, parse_parameter_range


@pytest.mark.parametrize(
    ("distribution", "expected_distribution"),
    [
        ("uniform", stats.uniform(0.5, 2)),
        ("log-uniform", stats.loguniform(0.5, 2.5)),
        ("normal", stats.truncnorm(-2, 2, loc=1.5, scale=0.5)),
    ],
)
def test_quantiles_match_scipy(distribution, expected_distribution):
    parameter_range = parse_parameter_range("mass", {"range": (0.5, 2.5), "distribution": distribution})
    probabilities = np.linspace(0, 1, 21)
    quantiles = [parameter_range.compute_quantile(probability) for probability in probabilities]
    np.testing.assert_allclose(quantiles, expected_distribution.ppf(probabilities))
    assert 0.5 <= min(quantiles) <= max(quantiles) <= 2.5


@pytest.mark.parametrize(
    ("value", "expected_range"),
    [
        (np.array([0.5, 2]), ParameterRange(0.5, 2)),
        ({"range": ["-1e-2", 3], "operation": "add"}, ParameterRange(-0.01, 3, "add")),
        (ParameterRange(1, 2, "set", "log-uniform"), ParameterRange(1, 2, "set", "log_uniform")),
    ],
)
def test_range_is_parsed_from_each_form(value, expected_range):
    assert parse_parameter_range("mass", value) == expected_range
    assert parse_parameter_range("mass", expected_range.to_dict()) == expected_range


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2, "mass must be a pair of bounds"),
        ("12", "mass must be a pair of bounds"),
        ({"operation": "add"}, "mass must be a pair of bounds"),
        ((1, [2, 3]), "finite number"),
        ((2, 1), "low <= high, got low=2, high=1"),
        ((1, float("nan")), "finite number.* got nan"),
        ({"range": (-1, 1), "operation": "scale"}, ">= 0, got -1"),
        ({"rang": (1, 2)}, "Did you mean 'range'"),
        ({"range": (1, 2), "operation": "ad"}, "Did you mean 'add'"),
        ({"range": (1, 2), "distribution": "loguniform"}, "Did you mean 'log_uniform'"),
        ({"range": (0, 2), "distribution": "log_uniform"}, "low > 0"),
    ],
)
def test_invalid_range_is_rejected(value, message):
    with pytest.raises(ValueError, match=message):
        parse_parameter_range("mass", value)
