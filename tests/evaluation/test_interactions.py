import numpy as np
import pandas as pd
import pytest

from sb3_robust.evaluation.interactions import find_interactions


def sample_values(rng):
    return pd.DataFrame(rng.uniform(0.5, 1.5, (100, 12)), columns=list("abcdefghijkl"))


def test_planted_interaction_is_found_with_its_directions():
    values = sample_values(rng := np.random.default_rng(0))
    is_failure = (values["c"] < 1) & (values["j"] > 1)
    (interaction,) = find_interactions(values, rng.normal(0.8 * is_failure + 0.1 * values["a"], 0.05))
    assert dict(zip(interaction.names, interaction.is_high, strict=True)) == {"c": False, "j": True}
    assert interaction.excess_loss == pytest.approx(0.8, abs=0.2)


def test_additive_losses_rarely_give_interaction():
    rng, false_positive_count = np.random.default_rng(0), 0
    for _ in range(40):
        values = sample_values(rng)
        losses = 0.5 * values["a"] - 0.4 * values["b"] + 0.3 * (rng.random(100) < 0.3)
        false_positive_count += bool(find_interactions(values, losses.to_numpy()))
    assert false_positive_count <= 3
