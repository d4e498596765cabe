"""The ``transfer`` suite and its gap."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_robust import evaluate, read_episodes
from sb3_robust.evaluation import render_report
from sb3_robust.evaluation.transfer import summarize_transfer
from tests.pdvf.helpers import TRAINING_DRIFTS, DriftEnv, make_constant_agent

gym.register("TransferDrift-v0", DriftEnv)


def create_episodes(returns):
    """Return the table for ``returns``, whose axes are the agent, the member and the seed."""
    index = pd.MultiIndex.from_product(map(range, np.shape(returns)), names=["agent", "member", "seed"])
    return pd.DataFrame({"return": np.ravel(returns), "split": "train"}, index).reset_index()


def test_report_has_closed_form_matrix_and_gap(tmp_path):
    actions = np.array([-0.8, 0.0, 0.8])
    agents = [make_constant_agent(action) for action in actions]
    episodes = evaluate(agents, tmp_path, env_id="TransferDrift-v0", suites=["transfer"], episodes=4)
    expected = -np.abs(actions[:, None] + TRAINING_DRIFTS) * episodes["length"].mean()
    np.testing.assert_allclose(summarize_transfer(episodes).matrix, expected, atol=1e-5)
    best_per_env, best_single = expected.max(axis=0).mean(), expected[1].mean()
    (task,) = json.loads((tmp_path / "summary.json").read_bytes())["tasks"]
    assert task["transfer"] == pytest.approx(
        {"best_per_env": best_per_env, "best_single": best_single, "gap": best_per_env - best_single}, abs=1e-5
    )
    report = render_report(read_episodes(tmp_path / "episodes.csv"))
    assert report.count('style="background: #') == expected.size
    assert f"<b>{best_per_env - best_single:.3g}</b>" in report


def test_equal_agents_have_no_gap_despite_noise():
    summary = summarize_transfer(create_episodes(np.random.default_rng(0).normal(size=(15, 200, 4))))
    assert summary.matrix.max().mean() - summary.matrix.mean(axis=1).max() > 0.7
    assert abs(summary.gap) < 0.15


def test_agent_with_nan_return_is_never_the_best():
    summary = summarize_transfer(create_episodes([[[np.nan], [9]], [[3], [1]]]))
    assert (summary.best_per_env, summary.best_single, summary.is_cross_validated) == (6, 2, False)
