import pandas as pd
import pytest
import torch as th
from stable_baselines3 import A2C
from stable_baselines3.common.logger import configure

from sb3_robust import RobustnessCallback

ENV_ID = "InvertedPendulum-v5"


@pytest.fixture(scope="module")
def evaluated_model(tmp_path_factory):
    model = A2C("MlpPolicy", ENV_ID, seed=0)
    model.set_logger(configure(str(tmp_path_factory.mktemp("log")), ["csv"]))
    return model.learn(40, RobustnessCallback(ENV_ID, eval_freq=20, episodes=1))


def test_callback_logs_default_suites_at_eval_freq(evaluated_model):
    metrics = pd.read_csv(f"{evaluated_model.logger.get_dir()}/progress.csv").filter(like="robustness/")
    assert metrics.shape == (2, 8)
    assert metrics.notna().all(axis=None)


def test_callback_does_not_change_trained_weights(evaluated_model):
    reference_model = A2C("MlpPolicy", ENV_ID, seed=0).learn(40)
    assert all(map(th.equal, evaluated_model.policy.parameters(), reference_model.policy.parameters(), strict=True))
