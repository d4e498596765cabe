from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_robust import DynamicsNoise
from sb3_robust.families import get_family
from tests.support.builtin_envs import make_builtin_env
from tests.support.envs import collect_trajectory


def test_ant_legs_member_matches_model_compiled_with_same_lengths(tmp_path):
    env = make_builtin_env("AntLegs", member=18)
    assert get_family(env).settings[18] == {"inner": (1.25,) * 4, "outer": 1.25}
    xml_path = tmp_path / "ant.xml"
    xml_path.write_text(Path(env.unwrapped.fullpath).read_text().replace("0.2 ", "0.25 ").replace("0.4 ", "0.5 "))
    reference_env = gym.make(
        "Ant-v5", xml_file=str(xml_path), contact_cost_weight=0, include_cfrc_ext_in_observation=False
    )
    np.testing.assert_allclose(collect_trajectory(env), collect_trajectory(reference_env), atol=1e-6)


def test_ant_legs_members_do_not_terminate_under_zero_actions():
    env = make_builtin_env("AntLegs")
    for member in range(19):
        env.reset(seed=member, options={"member": member})
        assert not any(env.step(np.zeros(8))[2] for _ in range(40))


def test_dynamics_noise_scales_masses_of_each_ant_legs_member():
    env, clean_env = DynamicsNoise(make_builtin_env("AntLegs"), {"mass": (2, 2)}), make_builtin_env("AntLegs")
    for member in (0, 18, 3):
        env.reset(options={"member": member})
        clean_env.reset(options={"member": member})
        np.testing.assert_array_equal(env.unwrapped.model.body_mass, 2 * clean_env.unwrapped.model.body_mass)
