"""Reading a perturbation config."""

import pickle

import pytest
import yaml

from sb3_robust import load_perturbations
from sb3_robust.perturbations import Latency, ParameterRange, PerturbationConfig, Pushes, SensorGroup
from sb3_robust.perturbations.config.writing import format_perturbations
from tests.support.quadruped import QUADRUPED_CONFIG

CONFIG_TEXT = """\
version: 1
parameters:
  friction: [0.5, 1.25]
  mass:trunk: {range: [-1, 2], operation: add}
sensors:
  gyro:
    indices: 12:15
    noise: 0.01
  "0:1": {indices: [7, 0:2], bias: 0.5, distribution: gaussian, scale: [1, 2, 3], key: state}
latency:
  action: {seconds: [0, 0.02]}
  sensor: {steps: 1}
pushes: {body: trunk, force: 1000, duration: 0.1, interval: 10}
info: [is_success]
"""
EXPECTED_CONFIG = PerturbationConfig(
    {"friction": ParameterRange(0.5, 1.25), "mass:trunk": ParameterRange(-1, 2, "add")},
    {"gyro": SensorGroup((12, 13, 14), 0.01), "0:1": SensorGroup((7, 0, 1), 0, 0.5, "gaussian", (1, 2, 3), "state")},
    Latency(0, 0.02, "seconds"),
    Latency(1, 1, "steps"),
    Pushes("trunk", 1000, 0.1, 10),
    ("is_success",),
)


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "robot.yml").write_bytes(text.encode(encoding))
        return load_perturbations(tmp_path / "robot.yml")

    return write_and_load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("", ""), ("\n", " # Réglé\r\n"), ("0.01", "1e-2"), ("1000", "1_000"), ("1000", "1E3"), (": 10}", ": 010}")],
)
def test_encodings_and_number_spellings_give_same_config(load_text, encoding, old, new):
    assert load_text(CONFIG_TEXT.replace(old, new), encoding) == EXPECTED_CONFIG


def test_config_survives_conversion_to_dict_text_and_pickle(load_text):
    assert load_perturbations(EXPECTED_CONFIG.to_dict()) == EXPECTED_CONFIG
    assert load_text(format_perturbations(EXPECTED_CONFIG)) == EXPECTED_CONFIG
    assert pickle.loads(pickle.dumps(EXPECTED_CONFIG)) == EXPECTED_CONFIG


def test_dict_and_file_give_same_config():
    assert load_perturbations(yaml.safe_load(QUADRUPED_CONFIG.read_text())) == load_perturbations(QUADRUPED_CONFIG)


@pytest.mark.parametrize("text", ["", "version: 1", "parameters:\nsensors:\nlatency:\npushes:\ninfo:\n"])
def test_sections_are_optional(load_text, text):
    assert load_text(text) == PerturbationConfig()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2\nterrain: {}", "version must be at most 1, got 2"),
        ("parameters:", "paramters:", "Did you mean 'parameters'"),
        ("latency:", "LATENCY:", "Did you mean 'latency'"),
        ("noise:", "noice:", "in sensors.gyro 'noice'. Did you mean 'noise'"),
        ("operation:", "operaton:", "Did you mean 'operation'"),
        ("gaussian", "Gaussian", "Did you mean 'gaussian'"),
        ("gaussian", "normal", "Did you mean 'gaussian'"),
        ("[1, 2, 3]", "[1, 0, 3]", "scale must be > 0, got 0"),
        ("[0.5, 1.25]", "(0.5, 1.25)", r"such as \[0.5, 1.5\]"),
        ("seconds", "second", "Did you mean 'seconds'"),
        ("    noise: 0.01", "noise:", "'noise' is a key of a sensor group"),
        ("    noise", "  noise", "sensors.noise must be a mapping"),
        ("pushes:", "  pushes:", "'pushes' is a key of the top level, got it in latency"),
        ("info:", "pushes:", "line 14: duplicate key 'pushes'"),
        ("0.01", "0,01", "sensors.gyro.noise must be a finite number >= 0, got '0,01'"),
        ("0.01", "-0.01", "sensors.gyro.noise must be"),
        ("bias: 0.5", "bias: 0,5", "decimal comma"),
        ("[0.5, 1.25]", "[0,5, 1,25]", "must be a pair of bounds"),
        ("[0, 0.02]", "[0, 0,02]", "latency.action must have the form"),
        ("[0, 0.02]", "[0.02, 0]", "low <= high"),
        ("steps: 1", "steps: 0.5", "whole number of steps"),
        ("12:15", "15:12", "start < stop"),
        ("12:15", "-1", "Each index in sensors.gyro.indices"),
        ("12:15", "[]", "sensors.gyro.indices must be"),
        ("[7, 0:2]", "[1, 0:2]", "got 1 more than once"),
        ("    indices: 12:15\n", "", "sensors.gyro must have indices"),
        ("force: 1000, ", "", "pushes must have force"),
        ("interval: 10", "interval: 0.05", "duration <= interval"),
    ],
)
def test_invalid_file_is_rejected_with_file_name(load_text, old, new, message):
    with pytest.raises(ValueError, match=f"robot.yml.*{message}"):
        load_text(CONFIG_TEXT.replace(old, new))


def test_sensor_latency_requires_sensors():
    with pytest.raises(ValueError, match="requires a group in sensors"):
        load_perturbations({"latency": {"sensor": {"steps": 1}}})
