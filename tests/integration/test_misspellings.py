"""A misspelt name is rejected with the nearest valid name, before a large robot is simulated at length."""

import gymnasium as gym
import pytest
from stable_baselines3 import A2C

from sb3_robust import DynamicsNoise, Push, apply_perturbations, evaluate
from tests.support.xml_envs import PlainEnv

N_BODIES, EPISODE_LENGTH = 30, 100
LINK_XML = '<body name="link{0}" pos="0.1 0 0"><joint name="hinge{0}" damping="1" armature="0.1"/><geom size="0.04"/>'
SNAKE_XML = f"""
<mujoco>
  <worldbody>
    <geom type="plane" size="9 9 1"/>
    <body name="head" pos="0 0 0.04"><freejoint/><geom size="0.04"/>
      {"".join(map(LINK_XML.format, range(1, N_BODIES)))}{"</body>" * N_BODIES}
  </worldbody>
  <actuator>{"".join(f'<position joint="hinge{index}"/>' for index in range(1, N_BODIES))}</actuator>
</mujoco>
"""
VALID_CONFIG = {
    "parameters": {"mass:*": [0.9, 1.1], "friction": [0.5, 1]},
    "sensors": {"joints": {"key": "position", "noise": 0.01}},
    "latency": {"action": {"seconds": [0, 0.01]}},
    "pushes": {"body": "head", "force": 1, "duration": 0.1, "interval": 1},
    "info": ["height"],
}
MISSPELLINGS = [
    ("parameters", {"frictoin": [1, 2]}, "friction"),
    ("parameters", {"mass:lnik17": [1, 2]}, "mass:link17"),
    ("pushes", {"body": "haed"}, "head"),
    ("pushes", {"forse": 1}, "force"),
    ("sensors", {"speeds": {"key": "velocty"}}, "velocity"),
]


class SnakeEnv(PlainEnv):
    def __init__(self):
        super().__init__(SNAKE_XML)

    def step(self, action):
        type(self).step_count += 1
        return *super().step(action)[:4], {"height": self.data.qpos[2]}

    def _get_obs(self):
        return {"position": self.data.qpos.copy(), "velocity": self.data.qvel.copy()}


@pytest.fixture
def env():
    # Measurements are cached by class, so a new class is simulated regardless of the previous tests.
    return gym.wrappers.TimeLimit(type("Snake", (SnakeEnv,), {"step_count": 0})(), EPISODE_LENGTH)


def evaluate_config(env, config):
    evaluate(A2C("MultiInputPolicy", env), env_id=lambda: env, perturbations=config)


@pytest.mark.parametrize(
    ("wrap_env", "expected_name"),
    [
        (lambda env: DynamicsNoise(env, {"mass:*": (1, 2), "mass:lnik17": (1, 2)}), "mass:link17"),
        (lambda env: DynamicsNoise(env, {"mass:*": (1, 2), "frictoin": (1, 2)}), "friction"),
        (lambda env: Push(env, ["head", "lnik17"], 1.0), "link17"),
    ],
)
def test_wrapper_rejects_misspelling_without_simulation(env, wrap_env, expected_name):
    with pytest.raises(ValueError, match=f"Did you mean '{expected_name}'"):
        wrap_env(env)
    assert env.unwrapped.step_count == 0


@pytest.mark.parametrize(("use_config", "max_step_count"), [(apply_perturbations, 0), (evaluate_config, 1)])
@pytest.mark.parametrize(("section", "entry", "expected_name"), MISSPELLINGS)
def test_config_with_misspelling_is_rejected_early(env, use_config, max_step_count, section, entry, expected_name):
    with pytest.raises(ValueError, match=f"Did you mean '{expected_name}'"):
        use_config(env, VALID_CONFIG | {section: VALID_CONFIG[section] | entry})
    assert env.unwrapped.step_count <= max_step_count


def test_misspelt_info_key_is_rejected_after_one_episode(env):
    with pytest.raises(ValueError, match="Did you mean 'height'"):
        evaluate_config(env, VALID_CONFIG | {"info": ["hieght"]})
    assert env.unwrapped.step_count <= EPISODE_LENGTH + 1
