"""The default suites on a quadruped with an ordinary velocity-command env."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from sb3_robust import evaluate
from sb3_robust.evaluation import SuiteContext, get_suite_names
from sb3_robust.evaluation.jobs import ConditionRunner
from sb3_robust.evaluation.suites.sensor import SENSOR_SUITE
from sb3_robust.perturbations import create_default_perturbations
from sb3_robust.perturbations.sensor_detection import detect_sensor_mask
from tests.support.paths import SHARED_DIRECTORY, requires_shared_data

pytestmark = [requires_shared_data, pytest.mark.slow]


@pytest.fixture(scope="module")
def make_env():
    class RandomStiffnessGo1(runpy.run_path(str(SHARED_DIRECTORY / "regressions/go1_env.py"))["Go1Velocity"]):
        def reset_model(self):
            kp = self.np_random.uniform(20, 30)
            self.model.actuator_gainprm[:, 0], self.model.actuator_biasprm[:, 1] = kp, -kp
            return super().reset_model()

    return lambda: gym.wrappers.TimeLimit(RandomStiffnessGo1(), 2)


def test_sensors_are_ranked_by_joint_or_sensor_name(make_env):
    conditions = SENSOR_SUITE.get_conditions(
        SuiteContext(env := make_env(), env, noise_mask=tuple(detect_sensor_mask(env)))
    )
    indices = {each.detail: np.flatnonzero(each.settings["mask"]).tolist() for each in conditions if each.detail}
    assert indices["FR_thigh_joint"] == [13, 25]
    assert sum(map(len, indices.values())) == 33


@pytest.mark.parametrize("has_config", [False, True])
def test_default_suites_run_batched_without_skips(make_env, has_config, monkeypatch):
    batched_flags, close_runner = [], ConditionRunner.__exit__

    def record_and_close(runner, *_):
        batched_flags.append(runner.venv.is_batched)
        close_runner(runner)

    monkeypatch.setattr(ConditionRunner, "__exit__", record_and_close)
    config = create_default_perturbations(make_env()) if has_config else None
    table = evaluate(PPO("MlpPolicy", make_env(), seed=0), env_id=make_env, perturbations=config, episodes=1)
    assert set(table["suite"]) == set(get_suite_names(is_default=True)) - {"unseen"}
    assert "skipped" not in str(table.attrs["notes"]).lower()
    assert all(batched_flags)
    if not has_config:
        returns = table.set_index("condition")["return"]
        assert len({returns["gain:* ×0.9"], returns["clean"], returns["gain:* ×1.1"]}) == 3
