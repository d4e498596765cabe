"""The import paths of the package, the side effects of importing it, and the speed benchmark."""

import re
from ctypes.util import find_library

import pytest

from tests.support.commands import CONFIG_DIRECTORY
from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

#: Archives, saved configs or the manual refer to these names, so their import paths must not change.
STABLE_IMPORT_PATHS = [
    "sb3_robust.baselines:InputPolicy",
    "sb3_robust.baselines:InputRolloutBuffer",
    "sb3_robust.baselines.buffer:InputRolloutBuffer",
    "sb3_robust.baselines.policy:InputPolicy",
    "sb3_robust.cli:main",
    "sb3_robust.pdvf:PDVFPolicy",
    "sb3_robust.pdvf.policy:PDVFPolicy",
    "sb3_robust.perturbations:Attack",
    "sb3_robust.perturbations:Constant",
    "sb3_robust.perturbations:FullGradient",
    "sb3_robust.perturbations:Target",
    "sb3_robust.policies:MlpPolicy",
    "sb3_robust.policies:PrivilegedPolicy",
    "sb3_robust.zoo:batch_envs",
    *(f"sb3_robust.zoo.{path.parent.name}.{path.stem}:hyperparams" for path in CONFIG_DIRECTORY.glob("*/*.yml")),
]
#: The top-level names of version 0.1.0.
STABLE_PUBLIC_NAMES = """
    ActionDelay ActionNoise ActionTakeover AdversarialPush AdversaryCallback Agent AtlaCallback BatchVecEnv
    CurriculumCallback DynamicsNoise InputBaselineCallback InputDriven KwargsFamily MetaA2C MetaPPO
    MetaTRPO MlpPolicy ObservationNoise ObserveLastStep PDVF ParameterFamily PrivilegedPolicy ProcessNoise Push
    RarlCallback RobustCallback RobustnessCallback SensorBias SensorDropout SensorStuck SmoothnessCallback Suite Traces
    Wind connect evaluate every_noise export_agent gradient_variance load_agent read_episodes train_adversary
    use_cluster worst_cases
"""


def test_stable_import_paths_resolve():
    script = """
import importlib, sys
for import_path in sys.argv[1:]:
    module_name, name = import_path.split(":")
    assert getattr(importlib.import_module(module_name), name), import_path
"""
    run_python("-c", script, *STABLE_IMPORT_PATHS, *(f"sb3_robust:{name}" for name in STABLE_PUBLIC_NAMES.split()))


def test_importing_public_names_does_not_patch_gymnasium():
    script = """
import sys, gymnasium, sb3_robust
for name in sb3_robust.__all__:
    getattr(sb3_robust, name)
print("rl_zoo3" in sys.modules, gymnasium.wrappers.TimeLimit)
"""
    assert (
        run_python("-c", script, reimport_package=True).stdout
        == "False <class 'gymnasium.wrappers.common.TimeLimit'>\n"
    )


def test_help_does_not_import_torch():
    result = run_python("-X", "importtime", "-m", "sb3_robust", "evaluate", "--help", new_interpreter=True)
    assert "--suite" in result.stdout
    assert "torch" not in result.stderr


def test_torch_and_pandas_are_imported_on_first_use(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    print_statement = "print([name for name in ('torch', 'pandas', 'sklearn') if name in sys.modules])"
    script = f"import sys, sb3_robust.cli; {print_statement}; from sb3_robust import evaluate; {print_statement}"
    assert run_python("-c", script, new_interpreter=True).stdout == "[]\n['torch', 'pandas']\n"


@pytest.mark.skipif(not find_library("OSMesa"), reason="requires OSMesa")
@pytest.mark.parametrize("imports", ["sb3_robust, mujoco", "mujoco, sb3_robust"])
def test_model_creation_does_not_crash_with_osmesa(imports, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "OSMesa")
    run_python(
        "-c", f"import {imports}, stable_baselines3 as sb3; sb3.PPO('MlpPolicy', 'Hopper-v5')", new_interpreter=True
    )


def test_speed_benchmark_prints_tables():
    flags = ["--tables", "stepping", "training", "wrappers", "--tasks", "CustomXml-v0", "--seconds", 0]
    stdout = run_python(REPOSITORY_ROOT / "benchmarks/speed.py", *flags, "--rounds", 2).stdout
    assert len(re.findall(r"\d of 2 ratios repeat within 10%", stdout)) == 2
    assert len(re.findall(r"\| \d+\.\d\d ", stdout)) == 4
