"""`DynamicsNoise` on envs that edit their own parameters. The reference is the unwrapped env."""

import copy
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from mujoco import mj_step as unintercepted_step
from mujoco.batch import MODEL_FIELDS
from stable_baselines3 import PPO

from sb3_robust import DynamicsNoise, ParameterFamily, connect
from sb3_robust.simulators import get_shared_parameters
from sb3_robust.simulators.batching import BatchableWrapper
from sb3_robust.simulators.mujoco.model_fields import ModelFields
from tests.support.envs import collect_trajectory
from tests.support.parity import assert_same_trajectories, make_vec_env_pair
from tests.support.xml_envs import PlainEnv, run_steps

ACTION = np.ones(1)
XML = """<mujoco><worldbody>{extra_body}
  <body name="cart"><joint name="slide" type="slide" axis="1 0 0" damping="1"/><geom size=".1" mass="2"/></body>
  <body name="load" pos="0 1 0"><joint type="slide" axis="0 0 1"/><geom size=".1" mass="3"/></body>
</worldbody><equality>{equality}</equality><actuator>{actuator}</actuator></mujoco>"""
EXTRA_BODY = '<body name="extra" pos="0 2 0"><geom size=".1" mass="7"/></body>'


def compile_model(extra_body="", equality="", actuator='<motor joint="slide"/>'):
    return mujoco.MjModel.from_xml_string(XML.format(extra_body=extra_body, equality=equality, actuator=actuator))


class Cart(gym.Env):
    """A MuJoCo env that is not a `MujocoEnv`. It calls each function in `edits` at the point that the key names."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Box(0, 1, (1,))

    def __init__(self, model=None, **edits):
        self.edits, self.step_count = edits, 0
        self.load_model(model or compile_model())

    def load_model(self, model):
        self.model, self.data = model, mujoco.MjData(model)

    def run_edit(self, name):
        self.edits.get(name, lambda env: None)(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.run_edit("before_forward")
        mujoco.mj_resetData(self.model, self.data)
        mujoco.mj_forward(self.model, self.data)
        self.run_edit("after_forward")
        return self._get_obs(), {}

    def step(self, action):
        self.step_count += 1
        self.run_edit("before_step")
        self.data.ctrl = action
        self.run_physics()
        self.run_edit("after_step")
        return self._get_obs(), 0.0, False, self.step_count == 10, {}

    def run_physics(self):
        mujoco.mj_step(self.model, self.data)

    def _get_obs(self):
        return np.array([*self.data.qvel, self.data.body("cart").cinert[9], get_mass(self)])


def get_mass(env):
    return env.unwrapped.model.body("cart").mass[0]


def set_mass(env):
    env.model.body("cart").mass = env.np_random.uniform(1, 3)


def multiply_mass(env):
    env.model.body("cart").mass *= env.np_random.uniform(0.9, 1.1)


def set_mass_from_first_value(env):
    env.model.body("cart").mass = vars(env).setdefault("first_mass", get_mass(env)) * env.np_random.uniform(0.5, 1.5)


def multiply_mass_once(env):
    if env.step_count == 7:
        multiply_mass(env)


def set_load_and_constants(env):
    env.model.body("load").mass = env.np_random.uniform(1, 3)
    mujoco.mj_setConst(env.model, mujoco.MjData(env.model))


def recompile_model(env):
    env.load_model(compile_model(extra_body=EXTRA_BODY * env.np_random.integers(2)))


def assert_same_model(model, expected_model):
    np.testing.assert_equal(ModelFields(model).read(MODEL_FIELDS), ModelFields(expected_model).read(MODEL_FIELDS))


def assert_doubled_mass(env, clean_env):
    """Compare the acceleration of each step with Newton's law for twice the mass of `clean_env`."""
    for seed in (0, None, None):
        observation, clean_observation = env.reset(seed=seed)[0], clean_env.reset(seed=seed)[0]
        np.testing.assert_array_equal(observation[2:], 2 * clean_observation[2:])
        for _ in range(10):
            velocity, observation, clean_observation = observation[0], env.step(ACTION)[0], clean_env.step(ACTION)[0]
            np.testing.assert_array_equal(observation[2:], 2 * clean_observation[2:])
            # The Euler integrator treats the damping implicitly.
            expected_acceleration = (1 - velocity) / (2 * clean_observation[2] + 0.002)
            assert (observation[0] - velocity) / 0.002 == pytest.approx(expected_acceleration)
            assert get_mass(env) == 2 * get_mass(clean_env)
    env.close()
    assert_same_model(env.unwrapped.model, clean_env.unwrapped.model)


EDITS = [
    *({point: multiply_mass} for point in ("before_forward", "after_forward", "before_step", "after_step")),
    *(
        {point: edit}
        for point in ("after_forward", "before_step")
        for edit in (set_mass, set_mass_from_first_value, set_load_and_constants)
    ),
    {"before_step": multiply_mass_once},
    {"before_forward": recompile_model, "after_forward": multiply_mass},
]


@pytest.mark.parametrize("edits", EDITS, ids=lambda edits: "-".join(f"{k}-{v.__name__}" for k, v in edits.items()))
def test_factor_applies_on_top_of_edits(edits):
    assert_doubled_mass(DynamicsNoise(Cart(**edits), {"mass:cart": (2, 2)}), Cart(**edits))
    neutral_env = DynamicsNoise(
        Cart(**edits), {"mass": (1, 1), "armature": {"range": (0, 0), "operation": "add"}}, probability=0.5
    )
    np.testing.assert_array_equal(collect_trajectory(neutral_env), collect_trajectory(Cart(**edits)))


def test_stacked_owners_apply_on_top_of_edits():
    make_env = partial(Cart, after_forward=multiply_mass, before_step=multiply_mass)
    family = ParameterFamily(make_env(), [{"mass:c*": 0.5}], [{"mass:c*": 3}])
    env = DynamicsNoise(DynamicsNoise(family, {"mass:cart": (8, 8)}, probability=0.5), {"mass:cart": (0.5, 0.5)})
    assert_doubled_mass(env, make_env())


def test_factor_applies_on_top_of_edits_by_inner_wrapper():
    class RandomMass(gym.Wrapper):
        def reset(self, **kwargs):
            self.unwrapped.model.body("cart").mass *= 1.5
            return super().reset(**kwargs)

        def step(self, action):
            (set_mass if self.unwrapped.step_count < 2 else multiply_mass)(self.unwrapped)
            return super().step(action)

    assert_doubled_mass(DynamicsNoise(RandomMass(Cart()), {"mass:cart": (2, 2)}), RandomMass(Cart()))


def test_lookahead_attack_leaves_edits_and_state_unchanged():
    make_env = partial(Cart, after_forward=multiply_mass, before_step=multiply_mass)
    env = DynamicsNoise(make_env(), {"mass:cart": (4, 4)}, probability=1.0, attack="arpl", epsilon=0.1)
    env = DynamicsNoise(env, {"mass:cart": (0.5, 0.5)})
    connect(env, PPO("MlpPolicy", env, seed=0))
    assert_doubled_mass(env, make_env())


def test_edit_between_steps_becomes_nominal():
    env, clean_env = DynamicsNoise(Cart(), {"mass": (2, 2)}), Cart()
    for any_env in (env, clean_env):
        any_env.reset(seed=0)
        any_env.unwrapped.model.body("cart").mass = 5
        mujoco.mj_setConst(any_env.unwrapped.model, mujoco.MjData(any_env.unwrapped.model))
    assert env.step(ACTION)[0][2] == 10
    assert env.unwrapped.model.body("load").mass == 6
    env.enabled = False
    assert_same_model(env.unwrapped.model, clean_env.model)


def test_edit_of_another_body_survives_resampling():
    def add_payload(env):
        env.model.body("load").mass = 8

    env = DynamicsNoise(Cart(before_forward=add_payload), {"mass:cart": (0.9, 1.1)}, probability=1.0)
    env.reset(seed=0)
    env.step(ACTION)
    assert env.unwrapped.model.body("load").mass == 8


def test_gain_applies_to_stiffness_that_reset_samples():
    def sample_stiffness(env):
        env.stiffness = env.np_random.uniform(90, 110)
        env.model.actuator_gainprm[0, 0], env.model.actuator_biasprm[0, 1] = env.stiffness, -env.stiffness

    model = compile_model(actuator='<position joint="slide" kp="100"/>')
    env = DynamicsNoise(Cart(model, after_forward=sample_stiffness), {"gain": (0.5, 0.5)})
    env.reset(seed=0)
    env.step(ACTION)
    assert env.unwrapped.data.actuator_force[0] == pytest.approx(0.5 * env.unwrapped.stiffness)


def test_mass_change_keeps_weld_pose_that_env_set():
    model = compile_model(equality='<weld body1="cart" body2="load"/>')
    model.eq_data[0, 3:6] = 0.3, 0, 0
    DynamicsNoise(Cart(model), {"mass": (2, 2)}).reset(seed=0)
    assert model.eq_data[0, 3:6].tolist() == [0.3, 0, 0]
    assert model.dof_invweight0[0] == 1 / 4


def test_mass_change_keeps_muscle_force():
    forces = []
    for factor in (1, 3):
        model = compile_model(actuator='<muscle joint="slide" lengthrange="-1 1"/>')
        DynamicsNoise(Cart(model), {"mass": (factor, factor)}).reset(seed=0)
        data = mujoco.MjData(model)
        data.act = 1
        mujoco.mj_forward(model, data)
        forces.append(data.actuator_force[0])
    assert forces[0] == forces[1] != 0


def test_env_can_return_to_previous_model():
    models = [compile_model(), compile_model(extra_body=EXTRA_BODY)]
    env = DynamicsNoise(Cart(models[0]), {"mass:cart": (2, 2)})
    env.reset(seed=0)
    for index in (1, 0, 1):
        env.unwrapped.load_model(models[index])
        assert env.step(ACTION)[0][2] == 4
        assert models[1 - index].body("cart").mass == 2


def test_envs_that_share_a_model_keep_their_own_factors():
    model = compile_model()
    envs = {factor: DynamicsNoise(Cart(model), {"mass": (factor, factor)}) for factor in (1, 2, 3)}
    for env in envs.values():
        env.reset(seed=0)
    for factor, env in [*envs.items()] * 2:
        assert env.step(ACTION)[0][2] == 2 * factor


def test_copy_of_env_keeps_nominal_values():
    env = DynamicsNoise(Cart(), {"mass": (2, 2)})
    env.reset(seed=0)
    assert_doubled_mass(copy.deepcopy(env), Cart())
    assert get_mass(env) == 4


class UninterceptedCart(Cart):
    def run_physics(self):
        unintercepted_step(self.model, self.data)


def test_factor_applies_after_single_edit_without_intercepted_physics():
    def drop_cargo(env):
        if env.step_count == 2:
            env.model.body("cart").mass = 0.5

    env = DynamicsNoise(UninterceptedCart(after_step=drop_cargo), {"mass": (2, 2)})
    env.reset(seed=0)
    assert [env.step(ACTION)[0][2] for _ in range(4)] == [4, 4, 1, 1]


def test_repeated_edits_without_intercepted_physics_raise_runtime_error():
    env = DynamicsNoise(UninterceptedCart(before_step=set_mass), {"mass": (2, 2)})
    with pytest.raises(RuntimeError, match="overwrote the perturbed parameters body_mass"):
        collect_trajectory(env)


def test_own_parameters_add_to_those_of_the_model():
    class LoadedCart(Cart):
        def get_parameters(self):
            return {"cargo": get_mass(self) - 1, "gravity": self.model.opt.gravity[0]}

        def set_parameters(self, values):
            self.model.body("cart").mass = values["cargo"] + 1
            self.model.opt.gravity[0] = values["gravity"]
            mujoco.mj_forward(self.model, self.data)

    ranges = {"cargo": (3, 3), "mass:cart": (2, 2), "gravity": {"range": (1, 1), "operation": "add"}}
    env = DynamicsNoise(LoadedCart(), ranges, probability=0.5)
    for _ in range(2):
        assert env.reset(seed=0)[0][2] == 8
        assert [env.step(ACTION)[0][2] for _ in range(4)] == [8] * 4
    assert env.unwrapped.model.opt.gravity.tolist() == [1, 0, -9.81]
    env.close()
    assert_same_model(env.unwrapped.model, compile_model())
    for name, expected_name in [("cargoo", "cargo"), ("mass:crat", "mass:cart")]:
        with pytest.raises(ValueError, match=f"Did you mean '{expected_name}'"):
            DynamicsNoise(LoadedCart(), {name: (1, 2)})


class CustomPendulum(PendulumEnv):
    def get_parameters(self):
        return {"mass": self.m}

    def set_parameters(self, values):
        self.m = values["mass"]

    def _get_obs(self):
        return np.array([*super()._get_obs(), self.m])


@pytest.mark.parametrize(
    ("base_class", "attribute"), [(CartPoleEnv, "masspole"), (PendulumEnv, "m"), (CustomPendulum, "m")]
)
@pytest.mark.parametrize("is_relative", [False, True])
def test_factor_applies_on_top_of_attribute_that_reset_samples(base_class, attribute, is_relative):
    class RandomEnv(base_class):
        def reset(self, **kwargs):
            result = super().reset(**kwargs)
            setattr(self, attribute, self.np_random.uniform(0.5, 1.5) * getattr(self, attribute) ** is_relative)
            return result

    env, clean_env = DynamicsNoise(RandomEnv(), {"mass": (2, 2)}, probability=1.0), RandomEnv()
    for seed in range(3):
        env.reset(seed=seed)
        clean_env.reset(seed=seed)
        env.step(env.action_space.sample())
        assert getattr(env.unwrapped, attribute) == 2 * getattr(clean_env, attribute)
    env.close()
    assert getattr(env.unwrapped, attribute) == getattr(clean_env, attribute)


def test_first_observation_of_custom_env_includes_factor():
    assert DynamicsNoise(CustomPendulum(), {"mass": (2, 2)}).reset(seed=0)[0][-1] == 2


def test_reset_of_custom_env_uses_sampled_value():
    class HangingPendulum(CustomPendulum):
        reset_count = 0

        def reset(self, **kwargs):
            self.reset_count += 1
            self.state = np.array([self.m, 0.0])
            return self.state.copy(), {}

    env = DynamicsNoise(HangingPendulum(), {"mass": (2, 3)})
    for seed in range(3):
        assert env.reset(seed=seed)[0][0] == env.factors["mass"]
    assert env.unwrapped.reset_count == 3


def test_detection_of_edit_in_reset_leaves_no_trace():
    external_simulator = {"mass": 1.0}

    class GrowingPendulum(PendulumEnv):
        episode_count = 0

        def get_parameters(self):
            return dict(external_simulator)

        def set_parameters(self, values):
            external_simulator.update(values)

        def reset(self, **kwargs):
            self.episode_count += 1
            external_simulator["mass"] += self.episode_count
            return super().reset(**kwargs)

    env, clean_env = DynamicsNoise(GrowingPendulum(), {"mass": (2, 2)}), PendulumEnv()
    env.unwrapped.np_random, clean_env.np_random = np.random.default_rng(0), np.random.default_rng(0)
    for expected_mass in (4.0, 8.0):
        np.testing.assert_array_equal(env.reset()[0], clean_env.reset()[0])
        assert external_simulator["mass"] == expected_mass


def test_misspelt_name_is_rejected_without_simulation():
    def fail(env):
        pytest.fail("The env was simulated")

    with pytest.raises(ValueError, match="Did you mean 'mass'"):
        DynamicsNoise(Cart(before_forward=fail), {"gain": (1, 2), "mas": (1, 2)})


def test_effect_is_measured_on_model_after_reset_without_changing_env():
    def add_armature(env):
        env.model.dof_armature[0] = env.np_random.uniform(1, 2)

    env = Cart(after_forward=add_armature)
    assert get_shared_parameters(env).has_effect("armature")
    assert_same_model(env.model, compile_model())
    assert (env.step_count, env.data.time) == (0, 0)
    parameters = get_shared_parameters(Cart())
    assert (parameters.has_effect("armature"), parameters.has_effect("armature", "add")) == (False, True)


def test_force_limit_has_effect_if_nominal_limit_is_never_reached():
    model = compile_model(actuator='<motor joint="slide" forcerange="-20 20"/>')
    assert get_shared_parameters(Cart(model)).has_effect("force_limit")


class RandomDamping(BatchableWrapper):
    @classmethod
    def step_batch(cls, wrappers, step_wrapped_envs, context, actions):
        for wrapper in wrappers:
            wrapper.unwrapped.model.dof_damping[3:] = wrapper.np_random.uniform(1, 2)
        return step_wrapped_envs(actions)


def test_native_batch_raises_runtime_error_if_inner_wrapper_overwrites_factor():
    _, vec_env = make_vec_env_pair("Hopper-v5", lambda env: DynamicsNoise(RandomDamping(env), {"damping": (2, 3)}))
    vec_env.reset()
    vec_env.step(np.zeros((3, 3)))
    with pytest.raises(RuntimeError, match="overwrote the perturbed parameters dof_damping"):
        vec_env.step(np.zeros((3, 3)))


def test_batch_matches_dummy_vec_env_if_outer_wrapper_edits_model():
    ranges = {"damping": (2, 3), "mass:*": (0.8, 1.2), "com:torso": (-0.02, 0.02), "gravity:leg": (0.5, 1.5)}
    vec_envs = make_vec_env_pair("Hopper-v5", lambda env: RandomDamping(DynamicsNoise(env, ranges, probability=0.1)))
    assert_same_trajectories(*vec_envs)


def test_joint_offset_shifts_target_of_controller_in_env():
    class ControlledSlider(PlainEnv):
        def simulate(self, action):
            super().simulate(50 * (action - self.data.qpos) - 20 * self.data.qvel)

    env = DynamicsNoise(ControlledSlider(), {"joint_offset": (0.1, 0.1)})
    assert run_steps(env, [[0.5]] * 300)[-1][0] == pytest.approx(0.5)
    assert env.unwrapped.data.body("cart").xpos[0] == pytest.approx(0.4)
