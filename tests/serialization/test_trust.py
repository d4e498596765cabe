"""Without ``trust``, loading runs no code from a file."""

import base64
import io
import pickle
import shutil
import sys
from collections import deque

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_robust import PDVF, evaluate, export_agent, load_agent
from sb3_robust.cli import main
from sb3_robust.serialization import UntrustedError
from sb3_robust.serialization.rebuilding import load_pickle
from tests.support.markers import Marker, edit_archive
from tests.support.paths import STORED_DIRECTORY

ENV_ID = "InvertedPendulum-v5"
ARCHIVE_NAME = f"{ENV_ID}.zip"
SHORT_EVALUATION = {"suites": ["nominal"], "episodes": 1}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "robust", tmp_path / "run")


@pytest.fixture
def marker(tmp_path):
    return Marker(tmp_path / "marker")


@pytest.fixture
def marker_module(marker, tmp_path, monkeypatch):
    """The name of an importable module whose import creates the marker. Its source shows no allowed class."""
    source = f"import os, gymnasium\nos.makedirs({str(marker.path)!r})\n"
    source += "Wrapper = type('Wrapper', (gymnasium.Wrapper,), {})"
    (tmp_path / "marker_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield "marker_module"
    sys.modules.pop("marker_module", None)


def edit_yaml(run, file_name, **values):
    path = run / ENV_ID / file_name
    path.write_text(yaml.dump(yaml.unsafe_load(path.read_text()) | values))


def save_torch_file(value, **kwargs):
    th.save(value, buffer := io.BytesIO(), **kwargs)
    return buffer.getvalue()


def edit_attribute(key, wrap_marker=lambda marker: marker):
    return lambda run, marker: edit_archive(run / ARCHIVE_NAME, {key: wrap_marker(marker)})


def edit_weights(**kwargs):
    return lambda run, marker: edit_archive(run / ARCHIVE_NAME, files={"policy.pth": save_torch_file(marker, **kwargs)})


def create_moments(attributes):
    vars(moments := RunningMeanStd()).update(attributes)
    return moments


MARKER_INSERTIONS = {
    "policy_class": edit_attribute("policy_class"),
    "policy_kwargs": edit_attribute("policy_kwargs", lambda marker: {"net_arch": [marker]}),
    "space": edit_attribute("observation_space"),
    "object array": edit_attribute("_last_obs", lambda marker: np.array([marker])),
    "weights": edit_weights(),
    "legacy weights": edit_weights(_use_new_zipfile_serialization=False),
    "statistics": lambda run, marker: (run / ENV_ID / "vecnormalize.pkl").write_bytes(pickle.dumps(marker)),
    "config": lambda run, marker: edit_yaml(run, "config.yml", env_kwargs={"name": marker}),
    "arguments": lambda run, marker: edit_yaml(run, "args.yml", env_kwargs={"name": marker}),
}


@pytest.mark.parametrize("location", MARKER_INSERTIONS)
def test_marker_is_refused_by_name_and_runs_only_with_trust(location, run, marker, tmp_path):
    MARKER_INSERTIONS[location](run, marker)
    for load in (load_agent, evaluate, lambda run: export_agent(run, tmp_path / "exported")):
        with pytest.raises(UntrustedError, match=r"os\.makedirs.*--trust"):
            load(run)
    assert not marker.path.exists()
    main(["export", str(run), "--out", str(tmp_path / "exported"), "--trust"])
    assert marker.path.exists()


def test_values_that_inference_does_not_need_are_skipped(run, marker, tmp_path):
    policy_kwargs = {"net_arch": [4], "optimizer_class": marker}
    edit_archive(run / ARCHIVE_NAME, {"learning_rate": marker, "lr_schedule": marker, "policy_kwargs": policy_kwargs})
    code = f"__import__('os').makedirs({str(marker.path)!r})"
    edit_yaml(run, "config.yml", callback=[marker], policy_kwargs=code, normalize=code)
    expected = evaluate(STORED_DIRECTORY / "robust", **SHORT_EVALUATION)["return"].item()
    assert evaluate(run, **SHORT_EVALUATION)["return"].item() == expected
    with pytest.warns(UserWarning, match="omits learning_rate, optimizer_class"):
        exported_path, _ = export_agent(run, tmp_path / "exported")
    A2C.load(exported_path)
    assert not marker.path.exists()


@pytest.mark.parametrize("create_container", [dict, lambda items: items | {"array": np.zeros(1)}, create_moments])
def test_converted_archive_has_no_pickle_that_an_attribute_contains(create_container, run, marker, tmp_path):
    items = {":serialized:": base64.b64encode(pickle.dumps(marker)).decode()}
    edit_archive(run / ARCHIVE_NAME, {"extra": create_container(items)})
    with pytest.warns(UserWarning, match="omits extra"):
        exported_path, _ = export_agent(run, tmp_path / "exported")
    A2C.load(exported_path)
    assert not marker.path.exists()


@pytest.mark.parametrize(
    ("file_name", "values"),
    [
        ("config.yml", {"env_wrapper": "marker_module.Wrapper"}),
        ("args.yml", {"env": f"marker_module:{ENV_ID}"}),
        ("args.yml", {"env": "Unregistered-v0", "gym_packages": ["marker_module"]}),
    ],
)
def test_module_that_a_run_names_is_not_imported(file_name, values, run, marker, marker_module):
    edit_yaml(run, file_name, **values)
    with pytest.raises(UntrustedError, match=marker_module):
        evaluate(run, **SHORT_EVALUATION)
    assert not marker.path.exists()


def test_unnecessary_gym_package_is_skipped(run, marker, marker_module):
    edit_yaml(run, "args.yml", gym_packages=[marker_module])
    assert len(evaluate(run, **SHORT_EVALUATION)) == 1
    assert not marker.path.exists()


@pytest.mark.parametrize("options", [{"trust": True}, {"gym_packages": ["marker_module"]}])
def test_user_can_allow_wrapper_of_own_module(options, run, marker, marker_module):
    edit_yaml(run, "config.yml", env_wrapper=f"{marker_module}.Wrapper")
    assert len(evaluate(run, **SHORT_EVALUATION, **options)) == 1
    assert marker.path.exists()


@pytest.mark.parametrize("is_in_working_directory", [False, True])
@pytest.mark.parametrize(
    ("file_name", "values"),
    [
        ("config.yml", {"env_wrapper": "installed_module.Derived"}),
        ("args.yml", {"env": "InstalledPendulum-v0", "gym_packages": ["installed_module"]}),
    ],
)
def test_installed_class_and_env_load_unless_in_working_directory(
    file_name, values, is_in_working_directory, run, tmp_path, monkeypatch
):
    (tmp_path / "installed_module.py").write_text(
        "import gymnasium as gym\nclass Base(gym.Wrapper): pass\nclass Derived(Base): pass\n"
        f"gym.register('InstalledPendulum-v0', gym.spec({ENV_ID!r}).entry_point, max_episode_steps=5)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    edit_yaml(run, file_name, **values)
    try:
        if is_in_working_directory:
            monkeypatch.chdir(tmp_path)
            with pytest.raises(UntrustedError, match="installed_module"):
                evaluate(run, **SHORT_EVALUATION)
        else:
            assert len(evaluate(run, **SHORT_EVALUATION)) == 1
        assert ("installed_module" in sys.modules) != is_in_working_directory
    finally:
        sys.modules.pop("installed_module", None)
        gym.registry.pop("InstalledPendulum-v0", None)


class CustomWrapper(gym.Wrapper):
    pass


@pytest.mark.slow
def test_workers_load_wrapper_that_main_process_allowed(run):
    edit_yaml(run, "config.yml", env_wrapper=f"{__name__}.CustomWrapper")
    table = evaluate(run, suites=["nominal", "action"], episodes=1, workers=2)
    assert set(table["suite"]) == {"nominal", "action"}


@pytest.mark.parametrize("path", ["builtins.print", "sb3_robust.__main__.main", "gymnasium.wrappers.RecordVideo"])
def test_wrapper_outside_allow_list_is_refused(path, run):
    edit_yaml(run, "config.yml", env_wrapper=path)
    with pytest.raises(UntrustedError, match=path):
        evaluate(run, **SHORT_EVALUATION)


class CustomExtractor(FlattenExtractor):
    pass


def test_class_must_have_expected_base_class(run):
    edit_archive(run / ARCHIVE_NAME, {"policy_kwargs": {"net_arch": [4], "features_extractor_class": CustomExtractor}})
    assert type(load_agent(run).policy.features_extractor) is CustomExtractor
    edit_archive(run / ARCHIVE_NAME, {"policy_kwargs": {"net_arch": [4], "features_extractor_class": th.nn.Linear}})
    with pytest.raises(UntrustedError, match="Linear"):
        load_agent(run)


def test_pdvf_refuses_marker_in_model_and_in_population(run, marker, tmp_path):
    archive_path = shutil.copy(STORED_DIRECTORY / "pdvf.zip", tmp_path)
    edit_archive(archive_path, {"action_space": marker})
    edit_archive(run / ARCHIVE_NAME, {"action_space": marker})
    with pytest.raises(UntrustedError):
        PDVF.load(archive_path)
    with pytest.raises(UntrustedError):
        PDVF([run / ARCHIVE_NAME], "sb3_robust/Spaceship-v0")
    assert not marker.path.exists()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_rebuilt_values_equal_unpickled_values(protocol):
    array = np.random.default_rng(0).normal(size=(2, 3, 4))
    subspaces = [
        ("z", spaces.Box(-np.inf, array[0])),
        ("image", spaces.Box(0, 255, (2, 2, 3), np.uint8)),
        ("discrete", spaces.Discrete(3, start=-1)),
        ("multi", spaces.MultiDiscrete([2, 3], start=[1, 1])),
        ("binary", spaces.MultiBinary([2, 2])),
    ]
    space = spaces.Dict(subspaces, seed=0)
    arrays = [array, array.T, array.transpose(1, 0, 2), array[:, ::2], array.astype(">f4"), array > 0, np.float32(2)]
    values = [space, deque([1, 2], 5), TrainFreq(2, TrainFrequencyUnit.STEP), {"activation_fn": th.nn.ELU}]
    actual_arrays, actual_values = load_pickle(pickle.dumps((arrays, values), protocol), "test", trust=False)
    for actual, expected in zip(actual_arrays, pickle.loads(pickle.dumps(arrays, protocol)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert actual_values == values
    assert list(actual_values[0]) == list(space)
