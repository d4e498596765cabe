import importlib
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from sb3_robust.common.provenance import compute_provenance, describe_changes
from sb3_robust.inputs import Traces

ENV_SOURCE = """
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv
from provenance_constants import LATE_BONUS

class Env(CartPoleEnv):
    def __init__(self):
        super().__init__()
        self.table = Path(__file__).with_name("table.txt").read_text()
"""
XML = """
<mujoco><include file="extra.xml"/>
<worldbody><body><joint name="a" type="slide"/><geom size="1"/><body><joint/><geom size="1"/></body></body></worldbody>
<actuator><motor joint="a" ctrlrange="-1 1"/></actuator></mujoco>
"""


@pytest.mark.parametrize("env_id", ["Hopper-v5", "sb3_robust/Bitrate-v0", "sb3_robust/Spaceship-v0"])
def test_an_unchanged_env_has_the_same_provenance(env_id):
    provenance = compute_provenance(partial(gym.make, env_id))
    assert provenance == compute_provenance(partial(gym.make, env_id))
    assert {"the env's seeded trajectory", "the source of sb3-robust", "the version of gymnasium"} <= provenance.keys()
    assert ("the version of mujoco" in provenance) == (env_id == "Hopper-v5")


def test_edits_of_imported_modules_and_read_files_are_named(tmp_path, monkeypatch):
    (tmp_path / "provenance_env.py").write_text(ENV_SOURCE)
    (tmp_path / "provenance_constants.py").write_text("LATE_BONUS = 1")
    (tmp_path / "table.txt").write_text("1")
    monkeypatch.syspath_prepend(tmp_path)
    make_env = importlib.import_module("provenance_env").Env
    stored = compute_provenance(make_env)
    (tmp_path / "provenance_constants.py").write_text("LATE_BONUS = 2")
    (tmp_path / "table.txt").write_text("2")
    changes = describe_changes(stored, compute_provenance(make_env))
    del sys.modules["provenance_env"], sys.modules["provenance_constants"]
    assert changes == ["the file table.txt changed", "the module provenance_constants changed"]


def test_an_edit_of_an_included_xml_file_is_detected(tmp_path):
    (tmp_path / "robot.xml").write_text(XML)
    make_env = partial(gym.make, "InvertedPendulum-v5", xml_file=str(tmp_path / "robot.xml"))
    provenances = []
    for height in (50, 60):
        body = f'<worldbody><geom size="1" pos="0 0 {height}"/></worldbody>'
        (tmp_path / "extra.xml").write_text(f"<mujoco>{body}</mujoco>")
        provenances.append(compute_provenance(make_env))
    assert describe_changes(*provenances) == ["the MuJoCo model changed"]


def test_an_edit_of_a_cached_trace_is_detected(tmp_path):
    def make_env():
        Traces(tmp_path / "wind.csv", 2, test_share=0.0)
        return CartPoleEnv()

    provenances = []
    for speed in (1, 22):
        (tmp_path / "wind.csv").write_text(f"time,speed\n0,1\n1,1\n2,1\n3,{speed}\n")
        provenances.append(compute_provenance(make_env))
    assert describe_changes(*provenances) == ["the file wind.csv changed"]


def test_an_env_that_ignores_its_seed_has_a_stable_provenance():
    def make_env():
        return gym.wrappers.TransformReward(CartPoleEnv(), lambda _: np.random.default_rng().random())

    assert compute_provenance(make_env) == compute_provenance(make_env)
