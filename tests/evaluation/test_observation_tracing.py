"""The observations that the suites perturb, with and without wrappers in the run."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import DelayObservation, FrameStackObservation, TransformObservation
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_robust import evaluate
from sb3_robust.evaluation import AgentSpec, EvaluationConfig, EvaluationEntry
from sb3_robust.evaluation.plan import EvaluationPlan
from sb3_robust.perturbations import load_perturbations
from tests.evaluation.helpers import save_zoo_run
from tests.evaluation.slider_env import N_STEPS, SLIDER, SliderEnv

SENSORS = {"sensors": {"velocity": {"indices": 1, "noise": 0.5, "bias": 0.25, "scale": 0.1}}}


class ReverseObservation(gym.Wrapper):
    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return observation[::-1], info

    def step(self, action):
        observation, *results = self.env.step(action)
        return observation[::-1], *results


class DictSliderEnv(SliderEnv):
    def __init__(self, render_mode=None):
        super().__init__()
        box = gym.spaces.Box
        self.observation_space = gym.spaces.Dict(state=box(-np.inf, np.inf, (2,), float), goal=box(0, 1, (1,), float))

    def _get_obs(self):
        observation = super()._get_obs()
        return {"state": observation[:2], "goal": observation[2:]}


gym.register(DICT_SLIDER := "EvaluationDictSlider-v0", DictSliderEnv, max_episode_steps=N_STEPS)


def stack_frames(env):
    return FrameStackObservation(env, 2)


def copy_observation(env):
    return TransformObservation(env, np.copy, None)


def clip_observation(env):
    return TransformObservation(env, lambda observation: observation.clip(-5, 5), None)


def read_simulator(env):
    return TransformObservation(env, lambda _: env.unwrapped.data.qvel.repeat(3), None)


def delay_observation(env):
    return DelayObservation(env, 1)


def create_agent_spec(directory, wrapper):
    model = A2C("MlpPolicy", SLIDER, seed=0)
    return AgentSpec.from_source(
        save_zoo_run(directory, model, SLIDER, N_STEPS, env_wrapper=f"{__name__}.{wrapper}"), trust=True
    )


def measure_offsets(agent_spec, suite, condition_name, **options):
    """Return the absolute change of the agent's first observation under a condition of ``suite``."""
    plan = EvaluationPlan(EvaluationConfig([suite], episodes=1, **options))
    plan.add_entry(EvaluationEntry("agent", "method", agent_spec))
    job, case = next(
        (job, case)
        for *_, job in plan.agent_jobs
        for case in job.cases
        if case.condition.name.startswith(condition_name)
    )
    env = replace(job, cases=[case]).create_runner().envs[0]
    return np.abs(env.reset(seed=0)[0] - agent_spec.make_env().reset(seed=0)[0])


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        ("copy_observation", True),
        ("ReverseObservation", False),
        ("clip_observation", False),
        ("delay_observation", False),
    ],
)
def test_change_of_observation_is_measured(wrapper, expected, tmp_path):
    assert create_agent_spec(tmp_path, wrapper).preserves_observation == expected


@pytest.mark.parametrize(
    ("suite", "condition_name"), [("observation", "random epsilon=0.3 probability=1"), ("sensor", "bias epsilon")]
)
@pytest.mark.parametrize(("wrapper", "command_index"), [("copy_observation", 2), ("ReverseObservation", 0)])
def test_default_budgets_leave_command_unchanged(suite, condition_name, wrapper, command_index, tmp_path):
    offsets = measure_offsets(create_agent_spec(tmp_path, wrapper), suite, condition_name)
    assert np.flatnonzero(offsets == 0).tolist() == [command_index]


@pytest.mark.parametrize(
    ("suite", "condition_name", "expected"),
    [
        ("observation", "critic epsilon=1 (times the config) probability=1", 0.05),
        ("sensor", "bias of velocity epsilon=0.25", 0.025),
    ],
)
def test_config_budget_is_in_physical_units(suite, condition_name, expected, tmp_path):
    agent_spec = create_agent_spec(tmp_path, "copy_observation")
    offsets = measure_offsets(agent_spec, suite, condition_name, perturbations=load_perturbations(SENSORS))
    assert offsets == pytest.approx([0, expected, 0])


@pytest.mark.parametrize("case", ["wrapper stack", "dict", "dict stack"])
def test_gradient_attacks_on_task_env_reach_agent(case, tmp_path):
    if case == "wrapper stack":
        model = A2C("MlpPolicy", stack_frames(gym.make(SLIDER)), seed=0)
        run, config = save_zoo_run(tmp_path, model, SLIDER, N_STEPS, env_wrapper=f"{__name__}.stack_frames"), SENSORS
    else:
        env, n_frames = make_vec_env(DICT_SLIDER), 2 if case == "dict stack" else 1
        model = A2C("MultiInputPolicy", VecFrameStack(env, n_frames) if n_frames > 1 else env, seed=0)
        run = save_zoo_run(tmp_path, model, DICT_SLIDER, N_STEPS, frame_stack=n_frames)
        config = {"sensors": {"state": {"key": "state", "noise": 0.1}}}
    table = evaluate(run, perturbations=config, suites=["process", "observation"], episodes=1, trust=True)
    changed_episodes = table[table["return"] != table["clean_return"]].dropna(subset="attack")
    attacks = changed_episodes.groupby("suite")["attack"].agg(set).tolist()
    assert attacks == [{"random", "arpl", "critic", "mad"}] * 2


def test_default_budgets_leave_dict_command_unchanged():
    agent_spec = AgentSpec.from_source(A2C("MultiInputPolicy", DICT_SLIDER, seed=0), DICT_SLIDER)
    assert np.flatnonzero(measure_offsets(agent_spec, "sensor", "bias epsilon")).tolist() == [1, 2]


def test_observation_without_detected_sensor_is_perturbed(tmp_path):
    agent_spec = create_agent_spec(tmp_path, "read_simulator")
    assert measure_offsets(agent_spec, "sensor", "bias epsilon").all()


def test_epsilon_overrides_config_budget(tmp_path):
    agent_spec = create_agent_spec(tmp_path, "copy_observation")
    agent_spec.agent.observation_std = np.full(3, 2.0)
    options = {"perturbations": load_perturbations(SENSORS), "epsilon": 0.7, "epsilon_units": "agent"}
    offsets = measure_offsets(agent_spec, "observation", "critic epsilon=0.7 probability=1", **options)
    assert offsets == pytest.approx([0, 1.4, 0])
