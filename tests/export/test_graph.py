"""Exported graphs against the stock SB3 stack."""

import json
import runpy
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch as th
from gymnasium import spaces
from onnx.reference import ReferenceEvaluator
from sb3_contrib import ARS, QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import PDVF, PrivilegedPolicy, create_default_perturbations, evaluate, export_agent, load_agent
from sb3_robust.cli import main
from sb3_robust.export import formats
from sb3_robust.export.metadata import encode_metadata
from sb3_robust.export.pdvf_stage import compute_top_eigenvectors
from tests.evaluation.helpers import save_zoo_run
from tests.export.helpers import OnnxSession, check_steps, save_run
from tests.support.dict_env import DictEnv
from tests.support.paths import REPOSITORY_ROOT, SHARED_DIRECTORY, STORED_DIRECTORY, requires_shared_data

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(does not record its env|The VecNormalize statistics|precision lowered)"),
]


class SpaceEnv(DictEnv):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


BOX = spaces.Box(-1, 1, (3,))
SPACES = {
    "MultiDiscrete": (spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([2, 3])),
    "MultiBinary": (spaces.Discrete(5), spaces.MultiBinary(3)),
    "Image": (spaces.Box(0, 255, (36, 38, 3), np.uint8), spaces.Discrete(4)),
    "Goal": (spaces.Dict([("observation", BOX), ("z", BOX), ("goal", BOX)]), spaces.Box(-1, np.float32([2, 3]))),
}
gym.register("ExportDict-v0", lambda: DictEnv(has_image=True))
for name, pair in SPACES.items():
    gym.register(f"Export{name}-v0", lambda pair=pair: SpaceEnv(*pair))

OFF_POLICY = {"buffer_size": 10, "policy_kwargs": {"net_arch": [8]}}
PENDULUM = "MlpPolicy", "Pendulum-v1"
TIME_FEATURE = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
CASES = {
    "clipped frame stack": (PPO, *PENDULUM, {"normalize": {"clip_obs": 1.0}, "frame_stack": 3}),
    "squashed gSDE": (PPO, *PENDULUM, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
    "Dict": (PPO, "MultiInputPolicy", "ExportDict-v0", {"normalize": {"norm_obs_keys": ["velocity", "count"]}}),
    "Dict frame stack": (A2C, "MultiInputPolicy", "ExportGoal-v0", {"wrappers": [TIME_FEATURE], "frame_stack": 2}),
    "MultiDiscrete": (A2C, "MlpPolicy", "ExportMultiDiscrete-v0", {}),
    "MultiBinary": (A2C, "MlpPolicy", "ExportMultiBinary-v0", {}),
    "DQN on images": (DQN, "CnnPolicy", "ExportImage-v0", OFF_POLICY | {"frame_stack": 2}),
    "QR-DQN": (QRDQN, "MlpPolicy", "CartPole-v1", OFF_POLICY),
    "SAC": (SAC, *PENDULUM, OFF_POLICY | {"use_sde": True}),
    "TD3": (TD3, "MlpPolicy", "ExportGoal-v0", OFF_POLICY | {"wrappers": ["gymnasium.wrappers.FlattenObservation"]}),
    "TQC": (
        TQC,
        *PENDULUM,
        OFF_POLICY | {"wrappers": [{"gymnasium.wrappers.FrameStackObservation": {"stack_size": 3}}]},
    ),
    "CrossQ": (CrossQ, *PENDULUM, OFF_POLICY | {"wrappers": [{"rl_zoo3.wrappers.HistoryWrapper": {"horizon": 3}}]}),
    "history": (
        PPO,
        *PENDULUM,
        {"normalize": {}, "wrappers": [{"sb3_robust.ObservationActionHistory": {"history_length": 3}}]},
    ),
    "ARS": (ARS, *PENDULUM, {"zero_policy": False, "wrappers": ["sb3_robust.ObserveLastStep"]}),
    "LSTM": (
        RecurrentPPO,
        "MlpLstmPolicy",
        "Pendulum-v1",
        {"normalize": {}, "frame_stack": 2, "policy_kwargs": {"n_lstm_layers": 2, "lstm_hidden_size": 8}},
    ),
    "action wrappers": (
        PPO,
        *PENDULUM,
        {
            "wrappers": [
                "gymnasium.wrappers.RecordEpisodeStatistics",
                {"gymnasium.wrappers.RescaleAction": {"min_action": 0.0, "max_action": 0.5}},
                "sb3_robust.ObserveLastStep",
                {"gymnasium.wrappers.ClipReward": {"min_reward": -1.0}},
            ]
        },
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_onnx_graph_selects_the_actions_of_sb3(case, tmp_path):
    *args, kwargs = CASES[case]
    steps = save_run(tmp_path, *args, **kwargs)
    (path,) = export_agent(tmp_path / "run", tmp_path / "policy.onnx")
    assert check_steps(path, steps).shapes["observation"][0] == "batch"


def test_pt2_graph_selects_the_actions_of_sb3(tmp_path):
    *args, kwargs = CASES["LSTM"]
    steps = save_run(tmp_path, *args, **kwargs)
    (path,) = export_agent(tmp_path / "run", tmp_path / "policy.pt2")
    module = th.export.load(path, extra_files=(metadata := {"env_id": ""})).module()
    assert json.loads(metadata["env_id"]) == "Pendulum-v1"
    for is_first, observation, _, expected in steps:
        if is_first:
            state = th.zeros(1, json.loads(metadata["state_size"]))
        action, state = module(th.tensor(observation[None]), state=state)
        np.testing.assert_allclose(action[0], expected, atol=1e-4)


def test_maskable_graph_selects_the_best_valid_action(tmp_path):
    model = MaskablePPO("MlpPolicy", SpaceEnv(BOX, spaces.MultiDiscrete([3, 4])), seed=0)
    model.save(tmp_path / "model")
    session = OnnxSession(*export_agent(tmp_path / "model", tmp_path / "policy.onnx"))
    rng = np.random.default_rng(0)
    for observation, mask in zip(rng.normal(size=(20, 3)), rng.random((20, 7)) < 0.5, strict=True):
        expected, _ = model.predict(observation, deterministic=True, action_masks=mask)
        np.testing.assert_array_equal(session.predict(observation, action_mask=mask), expected)


@pytest.mark.parametrize("form", ["archive", "closed form", "regression"])
def test_pdvf_graph_probes_and_selects_like_the_model(form, tmp_path):
    model = PDVF.load(STORED_DIRECTORY / "pdvf.zip")
    model.policy.form = model.policy.selection_rule = model.policy_kwargs["form"] = form
    model.save(tmp_path / "model.zip")
    assert load_agent(tmp_path / "model.zip").policy.selection_rule == form
    session, state = OnnxSession(*export_agent(tmp_path / "model.zip", tmp_path / "policy.onnx")), None
    for observation in np.random.default_rng(0).normal(size=(10, *model.observation_space.shape)):
        expected, state = model.predict(observation, state)
        np.testing.assert_allclose(session.predict(observation), expected, atol=1e-4)


def test_top_eigenvectors_equal_those_of_eigh():
    factors = th.randn(200, 8, 8, generator=th.Generator().manual_seed(0)).tril()
    matrices, reference = factors @ factors.mT, th.ones(8)
    expected = th.linalg.eigh(matrices.double()).eigenvectors[..., -1].float()
    expected *= (expected @ reference).sign()[:, None]
    np.testing.assert_allclose(compute_top_eigenvectors(matrices, reference), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected_shapes"),
    [
        ("arpl-privileged", {"observation": ["batch", 4]}),
        ("arpl-dynamics", {"observation": ["batch", 4], "parameters": ["batch", 2]}),
        ("input-lstm", {"observation": ["batch", 1]}),
    ],
)
def test_graph_takes_only_the_inputs_of_the_actor(name, expected_shapes, tmp_path):
    session = OnnxSession(*export_agent(STORED_DIRECTORY / name, tmp_path / "policy.onnx"))
    assert session.shapes == expected_shapes
    agent, size = load_agent(STORED_DIRECTORY / name), expected_shapes["observation"][1]
    values = np.random.default_rng(0).normal(agent.statistics.mean, agent.statistics.std).astype(np.float32)
    expected, _ = agent.predict(values, deterministic=True)
    np.testing.assert_allclose(session.predict(values[:size], parameters=values[size:]), expected, atol=1e-5)


def test_graph_omits_privileged_dimensions_of_the_env(tmp_path):
    steps = save_run(tmp_path, PPO, PrivilegedPolicy, "Pendulum-v1", normalize={}, policy_kwargs={"n_privileged": 1})
    (path,) = export_agent(tmp_path / "run", tmp_path / "policy.onnx")
    check_steps(path, [(is_first, observation[:2], *others) for is_first, observation, *others in steps])


def test_metadata_describes_the_env_and_the_perturbations(tmp_path):
    config = create_default_perturbations(gym.make("InvertedPendulum-v5")).to_dict()
    wrappers = [{"sb3_robust.apply_perturbations": {"config": config}}]
    save_run(tmp_path, PPO, "MlpPolicy", "InvertedPendulum-v5", wrappers)
    (path,) = export_agent(tmp_path / "run", tmp_path / "policy.onnx")
    metadata = OnnxSession(path).metadata
    assert metadata["perturbations"] == json.loads(json.dumps(config))
    assert (metadata["env_id"], metadata["control_period"]) == ("InvertedPendulum-v5", pytest.approx(0.04))
    assert metadata["action_space"] == {"type": "Box", "shape": [1], "dtype": "float32", "low": [-3], "high": [3]}
    assert metadata["observation_space"]["low"] == [None] * 4
    assert str(REPOSITORY_ROOT).encode() not in path.read_bytes()


class ClipLargeObservations(gym.ObservationWrapper):
    def observation(self, observation):
        return observation.clip(-20, 20)


class HalveActions(gym.ActionWrapper):
    def action(self, action):
        return action / 2


class RepeatActions(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


@pytest.mark.parametrize(
    ("wrapper", "effect"),
    [(ClipLargeObservations, "observation"), (HalveActions, "action"), (RepeatActions, "number of env steps")],
)
def test_wrapper_outside_the_graph_is_refused_by_name(wrapper, effect, tmp_path):
    save_run(tmp_path, PPO, *PENDULUM, [f"{__name__}.{wrapper.__name__}"])
    with pytest.raises(ValueError, match=f"{wrapper.__name__} changes the {effect}"):
        export_agent(tmp_path / "run", tmp_path / "policy.onnx")
    with pytest.warns(UserWarning, match=f"requires the run's wrapper .*{wrapper.__name__}"):
        export_agent(tmp_path / "run", tmp_path / "policy.zip")
    assert not (tmp_path / "policy.onnx").exists()


def test_wrapper_that_changes_only_rare_observed_rewards_is_refused(tmp_path):
    wrappers = [{"gymnasium.wrappers.ClipReward": {"min_reward": -20, "max_reward": 20}}, "sb3_robust.ObserveLastStep"]
    save_run(tmp_path, PPO, *PENDULUM, wrappers)
    with pytest.raises(ValueError, match="ClipReward changes the reward"):
        export_agent(tmp_path / "run", tmp_path / "policy.onnx")


def test_observation_that_float32_cannot_resolve_is_refused(tmp_path):
    model = PPO("MlpPolicy", env := VecNormalize(make_vec_env("InvertedPendulum-v5")))
    env.obs_rms.mean[2] = 5.2e6
    run = save_zoo_run(tmp_path / "run", model, "InvertedPendulum-v5")
    with pytest.raises(ValueError, match=r"cannot resolve observation element 2 with mean 5\.2e\+06"):
        export_agent(run, tmp_path / "policy.onnx")


def test_metadata_with_infinity_is_strict_json():
    kwargs = {"range": [-np.inf, np.inf], "name": 'a "Infinity'}
    assert json.loads(encode_metadata({"env_kwargs": kwargs})["env_kwargs"], parse_constant=pytest.fail) == kwargs


class NegatingPolicy(ActorCriticPolicy):
    def predict(self, *args, **kwargs):
        actions, state = super().predict(*args, **kwargs)
        return -actions, state


def test_graph_that_differs_from_predict_is_not_written(tmp_path):
    save_run(tmp_path, PPO, NegatingPolicy, "Pendulum-v1")
    with pytest.raises(ValueError, match="does not reproduce the agent"):
        export_agent(tmp_path / "run", tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()


class BranchingPolicy(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return observation[:, :1] if observation.sum() > 0 else observation[:, 1:2]


def test_policy_that_cannot_be_traced_is_named(tmp_path):
    save_run(tmp_path, PPO, BranchingPolicy, "Pendulum-v1")
    with pytest.raises(RuntimeError, match="cannot convert the BranchingPolicy"):
        export_agent(tmp_path / "run", tmp_path / "policy.pt2")


def test_file_that_differs_from_the_traced_module_is_not_written(tmp_path, monkeypatch):
    def trace_other_weights(controller, inputs):
        controller.stages[-1].policy.action_net.bias.data += 0.1
        return formats.trace_controller(controller, inputs)

    monkeypatch.setattr("sb3_robust.export.graph.trace_controller", trace_other_weights)
    with pytest.raises(ValueError, match="does not reproduce the agent"):
        export_agent(STORED_DIRECTORY / "robust", tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


def test_unknown_suffix_and_existing_file_are_errors(tmp_path, capsys):
    assert main(["export", str(STORED_DIRECTORY / "robust"), "--out", str(tmp_path / "policy.onx")]) == 1
    assert "Did you mean '.onnx'?" in capsys.readouterr().err
    with pytest.raises(ValueError, match="a name before its suffix"):
        export_agent(STORED_DIRECTORY / "robust", tmp_path / ".onnx")
    (tmp_path / "policy.onnx").write_text("existing")
    with pytest.raises(FileExistsError):
        export_agent(STORED_DIRECTORY / "robust", tmp_path / "policy.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.filterwarnings("error")
def test_invalid_archive_is_error_without_warning(tmp_path):
    (tmp_path / "agent.zip").write_text("not an archive")
    with pytest.raises(ValueError, match="not an SB3 archive"):
        export_agent(tmp_path / "agent.zip", tmp_path / "policy.pt2")


class InferenceSession:
    """The part of onnxruntime's interface that the example uses. onnxruntime has no build for Python 3.15."""

    def __init__(self, path):
        model, shapes = onnx.load(path), OnnxSession(path).shapes
        metadata = SimpleNamespace(custom_metadata_map={entry.key: entry.value for entry in model.metadata_props})
        self.run, self.get_modelmeta = ReferenceEvaluator(model).run, lambda: metadata
        self.get_inputs = lambda: [SimpleNamespace(name=name, shape=shape) for name, shape in shapes.items()]


@requires_shared_data
def test_example_reaches_the_return_that_evaluate_reports(tmp_path, monkeypatch):
    run, env_kwargs = SHARED_DIRECTORY / "agents/ppo/Hopper-v3_1", {"max_episode_steps": 100}
    (path,) = export_agent(run, tmp_path / "policy.onnx", env_kwargs=env_kwargs)
    monkeypatch.setitem(sys.modules, "onnxruntime", SimpleNamespace(InferenceSession=InferenceSession))
    monkeypatch.setattr(sys, "argv", ["run_onnx.py", str(path), "--episodes", "2"])
    returns = runpy.run_path(str(REPOSITORY_ROOT / "examples/deployment/run_onnx.py"))["returns"]
    table = evaluate([run], tmp_path / "report", suites=["nominal"], episodes=2, workers=1, env_kwargs=env_kwargs)
    expected = table.query("condition == 'clean' and role == 'agent'")["return"]
    np.testing.assert_allclose(returns, expected, rtol=1e-4)
