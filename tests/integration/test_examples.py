"""The scripts in examples/."""

import re

import gymnasium as gym
import pytest

from sb3_robust import apply_perturbations
from tests.support.commands import SHORT_EPISODES_DRIVER
from tests.support.paths import REPOSITORY_ROOT
from tests.support.processes import run_python

#: For each script, a regular expression that must match part of its stdout. A script without an entry fails the test.
EXPECTED_OUTPUT = {
    "arpl": r"critic .*=0.5 +\d",
    "battery": r"time of use +-?\d",
    "custom_parameter": r"factor (\d\.\d+): inertia ratio \1",
    "custom_perturbation": r"(?s)batched: True\n.*\bclean +-?\d",
    "custom_suite": r"resolution=0.4: return \d",
    "own_attack": r"0.1: return \d",
    "own_family": r"member 7: return \d",
    "own_inputs": r"lookahead +\d",
    "own_mujoco_env": r"critic attack +\d",
    "own_simulator": r"force +\d",
}
TRAINING_STEPS = 100


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(REPOSITORY_ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_prints_expected_output(path, tmp_path):
    assert path.stem in EXPECTED_OUTPUT
    stdout = run_python(SHORT_EPISODES_DRIVER, path, TRAINING_STEPS, cwd=tmp_path).stdout
    assert re.search(EXPECTED_OUTPUT[path.stem], stdout), stdout


@pytest.mark.parametrize(
    ("name", "env_id", "max_mass"),
    [("hopper", "Hopper-v5", 3), ("walker2d", "Walker2d-v5", 5), ("half_cheetah", "HalfCheetah-v5", 7)],
)
def test_m2td3_config_spans_published_torso_masses_without_changing_inertia(name, env_id, max_mass):
    env = apply_perturbations(gym.make(env_id), REPOSITORY_ROOT / f"examples/m2td3/{name}.yml")
    model, bounds = env.unwrapped.model, env.parameters["mass:torso"]
    nominal_inertia = model.body_inertia[1].tolist()
    env.reset(seed=0)
    for offset, expected_mass in ((bounds.low, 0.1), (bounds.high, max_mass)):
        env.set_factors({"mass:torso": offset})
        assert model.body_mass[1] == pytest.approx(expected_mass, abs=1e-3)
        assert model.body_inertia[1].tolist() == nominal_inertia
