"""The bundled configs, and the resolution of overlays."""

import json
import os
import re
import shutil

import gymnasium as gym
import pytest
import yaml

from sb3_robust.families import get_family
from tests.support.commands import CONFIG_DIRECTORY, SHORT_TRAINING_FLAGS, run_cli, run_failing_cli, run_zoo
from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

CONFIG_NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in CONFIG_DIRECTORY.glob("*/*.yml"))
OVERLAY_NAMES = [name for name in CONFIG_NAMES if not name.startswith(("nominal/", "pdvf/"))]
ROLLOUT_KEYS = {"n_envs", "n_steps", "batch_size"}
#: The keys, besides env_wrapper and callback, in which a method may differ from nominal.
LEARNER_OVERRIDES = {
    "arpl-privileged": {"policy", "policy_kwargs"},
    "history": {"policy_kwargs"},
    "mpo": {"adaptation_steps", *ROLLOUT_KEYS},
    "mpo-input": {"adaptation_steps", *ROLLOUT_KEYS},
    "rl2": {"policy", "policy_kwargs", "n_epochs", *ROLLOUT_KEYS},
}
PRINT_BUNDLED_CONFIGS_SCRIPT = """
import importlib, json, sys
import sb3_robust.zoo
modules = {name: importlib.import_module("sb3_robust.zoo." + name.replace("/", ".")) for name in sys.argv[1:]}
print(json.dumps({name: module.hyperparams for name, module in modules.items()}))
"""
PRINT_CONFIG_SCRIPT = """
import json, pathlib, sys
from sb3_robust.zoo.configs import load_config
print(json.dumps(load_config(pathlib.Path(sys.argv[1]))))
"""


@pytest.fixture(scope="module")
def configs():
    return json.loads(run_python("-c", PRINT_BUNDLED_CONFIGS_SCRIPT, *CONFIG_NAMES).stdout)


@pytest.fixture(scope="module")
def env_ids(configs):
    """The top-level keys of all configs: the env ids and ``default``."""
    return sorted({env_id for config in configs.values() for env_id in config})


def select_hyperparams(config, env_id):
    return config.get(env_id, config["default"])


def drop_keys(hyperparams, keys):
    return {key: value for key, value in hyperparams.items() if key not in keys}


def read_saved_config(log_directory):
    (path,) = log_directory.glob("*/*/*/config.yml")
    return dict(yaml.unsafe_load(path.read_text()))


@pytest.mark.parametrize("config_name", OVERLAY_NAMES)
def test_method_has_nominal_n_timesteps_and_hyperparams_on_all_envs(configs, env_ids, config_name):
    method, algo = config_name.split("/")
    nominal_config = configs["nominal/" + algo.removesuffix("_lstm")]
    method_keys = {"env_wrapper", "callback", *LEARNER_OVERRIDES.get(method, ())}
    family_ids = configs["pdvf/pdvf"].keys() - {"default"}
    for env_id in env_ids:
        actual, expected = select_hyperparams(configs[config_name], env_id), select_hyperparams(nominal_config, env_id)
        # On the bundled families, rl2's n_timesteps is chosen to match PD-VF's training time, not PD-VF's step count.
        ignored_keys = method_keys | ({"n_timesteps"} if method == "rl2" and env_id in family_ids else set())
        assert drop_keys(actual, ignored_keys) == drop_keys(expected, ignored_keys), env_id
        assert actual.keys() & {"env_wrapper", "callback", "adaptation_steps"}, env_id


@pytest.mark.parametrize("algo", ["ppo", "trpo", "a2c"])
def test_privileged_method_adds_only_n_privileged_to_policy_kwargs(configs, env_ids, algo):
    for env_id in env_ids:
        actual = select_hyperparams(configs[f"arpl-privileged/{algo}"], env_id)["policy_kwargs"]
        expected = select_hyperparams(configs[f"nominal/{algo}"], env_id).get("policy_kwargs", {})
        assert re.subn(r"(, )?'?n_privileged'?(: |=)\d", "", str(actual)) == (str(expected), 1), env_id


@pytest.mark.parametrize("algo", ["ppo", "trpo", "a2c"])
def test_mpo_input_differs_from_mpo_only_in_callback(configs, algo):
    actual = {
        env_id: drop_keys(hyperparams, ["callback"]) for env_id, hyperparams in configs[f"mpo-input/{algo}"].items()
    }
    assert actual == configs[f"mpo/{algo}"]


def test_pdvf_has_nominal_n_timesteps_on_all_families(configs, env_ids):
    family_ids = ["default"]
    for env_id in set(env_ids) - {"default"}:
        with gym.make(env_id) as env:
            try:
                get_family(env)
            except ValueError:
                continue
        family_ids.append(env_id)
    assert sorted(family_ids) == sorted(configs["pdvf/pdvf"])
    for env_id in family_ids:
        assert configs["pdvf/pdvf"][env_id]["n_timesteps"] == configs["nominal/ppo"][env_id]["n_timesteps"]


def test_overlay_precedence_is_env_overrides_then_default_overrides_then_base(configs, tmp_path):
    overrides = {
        "default": {"gamma": 0.5, "n_epochs": 1, "policy_kwargs": {"log_std_init": 2.0, "net_arch": [8]}},
        "Hopper-v5": {"gamma": 0.6, "callback": []},
        "Reacher-v5": {"policy_kwargs": "dict(ortho_init=False)"},
    }
    (tmp_path / "overlay.yml").write_text(yaml.safe_dump({"extends": "arpl/ppo", "overrides": overrides}))
    actual = json.loads(run_python("-c", PRINT_CONFIG_SCRIPT, tmp_path / "overlay.yml").stdout)
    base_config = configs["arpl/ppo"]
    assert actual.keys() == {*base_config, "Reacher-v5"}
    assert actual["Hopper-v5"] == base_config["Hopper-v5"] | overrides["default"] | overrides["Hopper-v5"]
    assert actual["Reacher-v5"] == base_config["default"] | overrides["default"] | overrides["Reacher-v5"]
    merged_kwargs = "dict(activation_fn=nn.ReLU, log_std_init=2.0, net_arch=[8])"
    assert actual["HalfCheetah-v5"] == base_config["HalfCheetah-v5"] | overrides["default"] | {
        "policy_kwargs": merged_kwargs
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("extends: nominl/ppo\noverrides: {default: {}}", "Did you mean 'nominal'"),
        ("extends: nominal\noverrides: {default: {}}", "extends must be <method>/<algo>"),
        ("extends: nominal/ppo\ndefault: {gamma: 0.9}", "must be 'extends' and 'overrides'"),
        ("extends: nominal/ppo\noverrides: {gamma: 0.9}", "got gamma: 0.9"),
        ("extends: nominal/ppo\noverrides: {env_wrapper: {sb3_robust.ActionDelay: {delay: 1}}}", "got env_wrapper: "),
        ("extends: nominal/ppo\noverrides: {Default: {gamma: 0.9}}", "got Default: "),
    ],
)
def test_malformed_overlay_is_rejected(content, message, tmp_path):
    (tmp_path / "overlay.yml").write_text(content)
    assert message in run_failing_cli("train", "--conf-file", tmp_path / "overlay.yml", "-f", tmp_path, "-n", 1)


def test_algo_defaults_to_algo_of_extended_config(tmp_path):
    (tmp_path / "overlay.yml").write_text("extends: nominal/a2c\noverrides: {default: {gamma: 0.5}}")
    run_cli("train", "--conf-file", "overlay.yml", "--env", "CartPole-v1", *SHORT_TRAINING_FLAGS, cwd=tmp_path)
    assert [path.name for path in (tmp_path / "logs").iterdir()] == ["a2c"]


def test_overlay_without_plugin_fails_even_with_all_required_keys(tmp_path):
    content = "extends: arpl/ppo\noverrides: {default: {policy: MlpPolicy, n_timesteps: 1}}"
    (tmp_path / "overlay.yml").write_text(content)
    result = run_python("-m", "rl_zoo3.train", "--conf-file", "overlay.yml", cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "Hyperparameters not found" in result.stderr


def test_copy_of_bundled_overlay_trains_with_resolved_hyperparams(configs, tmp_path):
    shutil.copy(CONFIG_DIRECTORY / "arpl/trpo.yml", tmp_path / "copy.yml")
    flags = ["--algo", "trpo", "--env", "Hopper-v5", "--conf-file", "copy.yml", *SHORT_TRAINING_FLAGS]
    run_zoo("train", *flags, cwd=tmp_path)
    assert read_saved_config(tmp_path / "logs") == configs["arpl/trpo"]["Hopper-v5"] | {"n_envs": 4, "n_steps": 16}


def test_example_overlay_in_packaged_config_directory_is_available_as_method(configs, tmp_path, monkeypatch):
    package_directory = shutil.copytree(REPOSITORY_ROOT / "sb3_robust", tmp_path / "site/sb3_robust")
    config_directory = shutil.copytree(CONFIG_DIRECTORY, package_directory / "zoo/hyperparams")
    (config_directory / "example").mkdir()
    shutil.copy(REPOSITORY_ROOT / "examples/custom_method.yml", config_directory / "example/ppo.yml")
    monkeypatch.setenv("PYTHONPATH", str(package_directory.parent), prepend=os.pathsep)
    flags = ["--method", "example", "--env", "Hopper-v5", "-f", tmp_path / "logs", *SHORT_TRAINING_FLAGS]
    run_python("-m", "sb3_robust", "train", *flags, reimport_package=True)
    actual = read_saved_config(tmp_path / "logs")
    assert actual["env_wrapper"] == [{"sb3_robust.ActionNoise": {"epsilon": 0.1, "units": "range"}}]
    assert actual["gamma"] == configs["nominal/ppo"]["Hopper-v5"]["gamma"]
