"""The rl-zoo3 internals that the plug-in patches. These tests fail if an upgrade of rl-zoo3 changes them."""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch as th
from stable_baselines3 import PPO

from tests.support.commands import PLUGIN_FLAGS, SHORT_TRAINING_FLAGS
from tests.support.processes import run_python


@cache
def parse_zoo_module(module_name):
    """Return the syntax tree of a module of rl-zoo3, without importing the package."""
    return ast.parse(Path(find_spec("rl_zoo3").origin).with_name(f"{module_name}.py").read_text(encoding="utf-8"))


def find_definition(dotted_name):
    """Return the syntax tree of ``module``, ``module.function`` or ``module.Class.method``."""
    module_name, *names = dotted_name.split(".")
    node = parse_zoo_module(module_name)
    for name in names:
        (node,) = (
            child for child in node.body if isinstance(child, ast.FunctionDef | ast.ClassDef) and child.name == name
        )
    return node


MANAGER_CLASS_NAME = "exp_manager.ExperimentManager"


@pytest.mark.parametrize(
    ("dotted_name", "expected"),
    [
        (f"{MANAGER_CLASS_NAME}.setup_experiment", "self"),
        (f"{MANAGER_CLASS_NAME}.read_hyperparameters", "self"),
        (f"{MANAGER_CLASS_NAME}.create_envs", "self, n_envs: int, eval_env: bool=False, no_log: bool=False"),
        (f"{MANAGER_CLASS_NAME}.learn", "self, model: BaseAlgorithm"),
        (f"{MANAGER_CLASS_NAME}.save_trained_model", "self, model: BaseAlgorithm"),
        (f"{MANAGER_CLASS_NAME}.objective", "self, trial: optuna.Trial"),
        (f"{MANAGER_CLASS_NAME}.hyperparameters_optimization", "self"),
        (f"{MANAGER_CLASS_NAME}._maybe_normalize", "self, env: VecEnv, eval_env: bool"),
        ("train.train", ""),
        ("enjoy.enjoy", ""),
    ],
)
def test_zoo_function_has_assumed_signature(dotted_name, expected):
    assert ast.unparse(find_definition(dotted_name).args) == expected


@pytest.mark.parametrize(
    ("dotted_name", "expected_fragments"),
    [
        (
            "train.train",
            [
                "importlib.import_module(env_module)",
                "exp_manager = ExperimentManager(args,",
                "exp_manager.setup_experiment()",
                "exp_manager.learn(model)",
                "exp_manager.save_trained_model(model)",
                "exp_manager.hyperparameters_optimization()",
            ],
        ),
        ("enjoy.enjoy", ["importlib.import_module(env_module)", "create_test_env(", "ALGOS[algo].load(model_path"]),
        ("enjoy.enjoy", ["_, model_path, log_path = get_model_path(", "stats_path = os.path.join(log_path, env_name)"]),
        (f"{MANAGER_CLASS_NAME}._maybe_normalize", ["os.path.dirname(self.trained_agent), self.env_name"]),
        (f"{MANAGER_CLASS_NAME}._load_pretrained_agent", ["load(self.trained_agent", "dirname(self.trained_agent)"]),
        ("utils.create_test_env", ["env = make_vec_env(", "env_kwargs=env_kwargs"]),
        (
            f"{MANAGER_CLASS_NAME}.__init__",
            ["self.save_path =", "self.params_path = f'{self.save_path}/{self.env_name}'"],
        ),
        (
            f"{MANAGER_CLASS_NAME}.setup_experiment",
            ["self.read_hyperparameters()", "self.create_envs(", "ALGOS[self.algo]("],
        ),
        (f"{MANAGER_CLASS_NAME}.read_hyperparameters", ["importlib.import_module(self.config).hyperparams"]),
        (f"{MANAGER_CLASS_NAME}.create_callbacks", ["self.create_envs(self.n_eval_envs, eval_env=True)"]),
        (f"{MANAGER_CLASS_NAME}.create_envs", ["self.eval_env_kwargs if eval_env else self.env_kwargs"]),
        (
            f"{MANAGER_CLASS_NAME}.learn",
            ["= self.callbacks", "model.learn(self.n_timesteps", "except KeyboardInterrupt"],
        ),
        (f"{MANAGER_CLASS_NAME}.objective", ["ALGOS[self.algo](", "eval_env=True", "TrialEvalCallback("]),
        (f"{MANAGER_CLASS_NAME}.hyperparameters_optimization", ["self.objective", "except KeyboardInterrupt"]),
    ],
)
def test_zoo_function_uses_patched_names_in_assumed_order(dotted_name, expected_fragments):
    remaining_source = ast.unparse(find_definition(dotted_name))
    for fragment in expected_fragments:
        assert fragment in remaining_source
        remaining_source = remaining_source.partition(fragment)[2]


def test_zoo_utils_call_make_vec_env_only_for_replay():
    assert ast.unparse(find_definition("utils")).count("make_vec_env(") == 1


@pytest.mark.slow
def test_plugin_patches_previously_imported_manager_and_its_subclass():
    script = """
import argparse, copy
from rl_zoo3.exp_manager import ExperimentManager
assert "__new__" not in ExperimentManager.__dict__

class CustomManager(ExperimentManager):
    def read_hyperparameters(self):
        print("custom override")
        return super().read_hyperparameters()

import sb3_robust.zoo
for manager_class in (ExperimentManager, CustomManager):
    manager = manager_class(argparse.Namespace(), "ppo", "Hopper-v5", "logs", env_kwargs={"perturb": True})
    assert isinstance(manager, manager_class) and type(copy.copy(manager)) is type(manager)
    try:
        manager.read_hyperparameters()
    except ValueError as error:
        print(error)
"""
    stdout = run_python("-c", script).stdout
    assert stdout.count("custom override") == 1
    assert stdout.count("must not contain 'perturb'") == 2


@pytest.mark.slow
def test_plugin_does_not_change_run_without_noise(tmp_path):
    models = []
    for directory_name, flags in [("without_plugin", []), ("with_plugin", PLUGIN_FLAGS)]:
        run_python(
            "-m",
            "rl_zoo3.train",
            "--env",
            "CartPole-v1",
            "-f",
            tmp_path / directory_name,
            *flags,
            *SHORT_TRAINING_FLAGS,
        )
        models.append(PPO.load(tmp_path / directory_name / "ppo/CartPole-v1_1/CartPole-v1.zip"))
    expected, actual = models
    assert all(map(th.equal, actual.policy.parameters(), expected.policy.parameters(), strict=True))
    assert actual.__dict__.keys() == expected.__dict__.keys()
