from dataclasses import replace
from pathlib import Path

import gymnasium as gym

from sb3_robust.evaluation import SuiteContext
from sb3_robust.evaluation.suites.dynamics import DYNAMICS_SUITE
from sb3_robust.simulators.mujoco.parameter_specs import PARAMETER_SPECS


def create_conditions(env_id, **env_kwargs):
    env = gym.make(env_id, **env_kwargs)
    return DYNAMICS_SUITE.get_conditions(SuiteContext(env, env))


def test_map_uses_main_body_of_any_name(tmp_path):
    xml = Path(gym.make("Hopper-v5").unwrapped.fullpath).read_text().replace('"torso"', '"trunk"')
    (tmp_path / "robot.xml").write_text(xml)
    condition = create_conditions("Hopper-v5", xml_file=str(tmp_path / "robot.xml"))[0]
    assert (condition.parameter_x, condition.parameter_y) == ("mass:trunk", "friction")


def test_search_includes_mass_of_all_bodies():
    parameter_names = create_conditions("Ant-v5")[-1].parameter_names
    assert sum(name.startswith("mass:") for name in parameter_names) == gym.make("Ant-v5").unwrapped.model.nbody - 1


def test_search_return_is_at_most_grid_minimum(hopper_table):
    episodes = hopper_table.query("suite == 'dynamics' and agent.str.endswith('second.zip')")
    mean_returns = episodes.groupby(["kind", "condition"])["return"].mean()
    assert mean_returns["search"].item() <= mean_returns["map"].min() * 1.02


def test_registered_parameter_does_not_change_conditions(monkeypatch):
    expected = [condition.settings for condition in create_conditions("Hopper-v5")]
    monkeypatch.setitem(PARAMETER_SPECS, "viscosity", replace(PARAMETER_SPECS["damping"], is_default=False))
    assert [condition.settings for condition in create_conditions("Hopper-v5")] == expected
