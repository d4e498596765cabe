"""The constructor, the attributes and the validation that derive from ``declare_setting``."""

import inspect

import gymnasium as gym
import pytest

import sb3_robust
from sb3_robust import DynamicsNoise, ProcessNoise, Push, SensorDropout
from sb3_robust.perturbations import NoiseWrapper, Stage, check_number, declare_setting

ATTACK_PARAMETERS = "attack='random', units='raw', norm='linf'"
RELEASED_SIGNATURES = {
    "ActionDelay": "delay, units='steps'",
    "ActionNoise": f"epsilon, probability=1.0, {ATTACK_PARAMETERS}, mask=None",
    "ActionTakeover": "probability",
    "AdversarialPush": "bodies=None, epsilon=5.0, units='raw'",
    "DynamicsNoise": "parameters, probability=0.0, attack='random', epsilon=None, observe_parameters=False",
    "ObservationNoise": f"epsilon, probability=1.0, {ATTACK_PARAMETERS}, mask=None, scale=None",
    "ProcessNoise": "epsilon, probability=1.0, attack='random', observed=True, units='raw', norm='linf', mask=None",
    "Push": f"bodies, epsilon, probability=0.02, duration=5, {ATTACK_PARAMETERS}",
    "SensorBias": f"epsilon, probability=1.0, {ATTACK_PARAMETERS}, mask=None, scale=None",
    "SensorDropout": "probability, mask=None",
    "SensorStuck": "probability, duration=10, mask=None",
    "Wind": f"bodies, epsilon, probability=0.0, {ATTACK_PARAMETERS}",
}


@pytest.mark.parametrize("class_name", RELEASED_SIGNATURES)
def test_constructor_signature_matches_release_and_docstring(class_name):
    wrapper_class = getattr(sb3_robust, class_name)
    signature = inspect.signature(wrapper_class)
    assert str(signature) == f"(env, {RELEASED_SIGNATURES[class_name]})"
    assert [argument for argument in signature.parameters if f":param {argument}:" not in wrapper_class.__doc__] == []


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [({}, r"ProcessNoise\(\) missing .*'epsilon'"), ({"epsilon": 1, "enabled": False}, "unexpected .*'enabled'")],
)
def test_missing_or_unexpected_constructor_argument_raises_type_error(kwargs, message):
    with pytest.raises(TypeError, match=message):
        ProcessNoise(gym.make("CartPole-v1"), **kwargs)


def test_assignment_converts_and_validates_value():
    env = ProcessNoise(gym.make("CartPole-v1"), 0.1)
    env.epsilon = "1e-2"
    with pytest.raises(ValueError, match=r"epsilon must be a finite number >= 0, got -1"):
        env.epsilon = -1
    assert env.epsilon == 0.01


@pytest.mark.parametrize(
    ("wrapper", "name", "value"),
    [
        (lambda env: SensorDropout(env, 0.1), "epsilon", 0.0),
        (lambda env: Push(env, "pole", 1.0), "bodies", "cart"),
        (lambda env: DynamicsNoise(env, {"mass": (1, 2)}), "observe_parameters", True),
    ],
)
def test_assigning_undeclared_or_constructor_only_setting_raises_value_error(wrapper, name, value):
    with pytest.raises(ValueError, match=f"Unknown .* setting '{name}'"):
        setattr(wrapper(gym.make("InvertedPendulum-v5")), name, value)


def test_subclass_with_explicit_constructor_preserves_signature():
    class SmallNoise(ProcessNoise):
        def __init__(self, env, scale=1.0):
            super().__init__(env, 0.01 * scale, probability=0.5)

    env = SmallNoise(gym.make("CartPole-v1"), scale=2.0)
    assert (env.epsilon, env.probability) == (0.02, 0.5)
    assert str(inspect.signature(SmallNoise)) == "(env, scale=1.0)"


def test_required_setting_after_default_raises_type_error():
    with pytest.raises(TypeError, match=r"MisorderedNoise must declare its required settings .* first=1, second"):

        class MisorderedNoise(NoiseWrapper):
            first: float = declare_setting(check_number, default=1)
            second: float = declare_setting(check_number)


def test_missing_noise_kind_raises_type_error():
    class NoiseWithoutKind(NoiseWrapper):
        noise_stage = Stage.ACTION

        def apply_noise(self, batch):
            return batch.values

    with pytest.raises(TypeError, match="NoiseWithoutKind must set noise_kind"):
        NoiseWithoutKind(gym.make("CartPole-v1"))
