"""Custom perturbations are batched, and give the same results as in ``DummyVecEnv``."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from sb3_robust import ActionNoise, DynamicsNoise, ObservationNoise, ProcessNoise, Push, Wind
from sb3_robust.perturbations import NoiseWrapper, Stage, check_fraction, check_number, declare_setting
from tests.support.envs import collect_trajectory
from tests.support.parity import assert_same_steps, assert_same_trajectories, make_vec_env_pair


class SpeedDependentGain(NoiseWrapper):
    """Reads the simulator before the step."""

    noise_kind, noise_stage = "gain", Stage.ACTION

    def sample_trigger(self):
        return self.unwrapped.data.qvel[0] > 0

    def apply_noise(self, batch):
        return batch.values / (1.0 + np.abs(self.unwrapped.data.qvel).max())


class BodyTorque(NoiseWrapper):
    """Writes to the simulator before and after the step."""

    noise_kind, noise_stage = "torque", Stage.FORCE
    probability: float = declare_setting(check_fraction, default=0.5)

    def apply_noise(self, batch):
        self.unwrapped.data.xfrc_applied[1, 3:] = self.noise_rng.normal(size=3)
        return batch.values

    def undo_noise(self, batch):
        self.unwrapped.data.xfrc_applied[1, 3:] = 0.0


class VelocityDamping(NoiseWrapper):
    """Modifies the simulator state after the step."""

    noise_kind, noise_stage = "brake", Stage.STATE
    probability: float = declare_setting(check_fraction, default=0.5)

    def apply_noise(self, batch):
        task = self.unwrapped
        task.data.qvel[:] *= self.noise_rng.random()
        mujoco.mj_forward(task.model, task.data)
        return task._get_obs()[None]


class IncreasingJointDamping(NoiseWrapper):
    """Modifies the MuJoCo model at each reset and after steps."""

    noise_kind, noise_stage = "wear", Stage.PARAMETERS
    probability: float = declare_setting(check_fraction, default=0.3)

    def reset_episode_state(self):
        self.unwrapped.model.dof_damping[-1] = self.noise_rng.uniform(1.0, 5.0)

    def apply_noise(self, batch):
        self.unwrapped.model.dof_damping[-1] *= 1.1
        return batch.values


class ObservationOffset(NoiseWrapper, vectorized=True):
    noise_kind, noise_stage = "offset", Stage.OBSERVATION
    offset: float = declare_setting(check_number, default=1.0)

    def setup_noise(self):
        self.batch_sizes = []

    def apply_noise(self, batch):
        self.batch_sizes.append(len(batch.values))
        return batch.values + self.offset


class SpeedDependentNoise(ObservationNoise):
    """Does not inherit ``vectorized=True``, so it can read the env."""

    def apply_noise(self, batch):
        return super().apply_noise(batch) * (1.0 + self.unwrapped.data.qvel[0])


class SubclassedPush(Push):
    pass


class SubclassedProcessNoise(ProcessNoise):
    pass


class SubclassedDynamicsNoise(DynamicsNoise):
    pass


WRAPPERS = {
    "action": SpeedDependentGain,
    "force": BodyTorque,
    "state": VelocityDamping,
    "parameters": IncreasingJointDamping,
    "vectorized": ObservationOffset,
    "observation subclass": lambda env: SpeedDependentNoise(env, 0.1, 0.5),
    "push subclass": lambda env: SubclassedPush(env, "torso", 20.0, 0.3),
    "process subclass": lambda env: SubclassedProcessNoise(env, 0.01, 0.5),
    "dynamics subclass": lambda env: SubclassedDynamicsNoise(env, {"mass": (0.5, 1.5)}, 0.3, observe_parameters=True),
    "inside built-in wrappers": lambda env: Wind(
        ProcessNoise(BodyTorque(VelocityDamping(env)), 0.01, 0.5), "torso", 5.0
    ),
    "outside built-in wrappers": lambda env: BodyTorque(
        VelocityDamping(Wind(ProcessNoise(env, 0.01, 0.5), "torso", 5.0))
    ),
}


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "Walker2d-v4", "sb3_robust/AntWind-v0"])
@pytest.mark.parametrize("wrapper_name", WRAPPERS)
def test_custom_perturbation_is_batched_with_identical_results(wrapper_name, env_id):
    reference_env, batched_env = make_vec_env_pair(env_id, WRAPPERS[wrapper_name])
    assert_same_trajectories(reference_env, batched_env, n_steps=40)
    assert batched_env.is_batched


@pytest.mark.parametrize("wrapper_name", WRAPPERS)
def test_custom_perturbation_changes_trajectory(wrapper_name):
    noisy_env, clean_env = WRAPPERS[wrapper_name](gym.make("Hopper-v5")), gym.make("Hopper-v5")
    # Remove the factors that `observe_parameters` appends. Otherwise the trajectories would always differ in length.
    (n_dimensions,) = clean_env.observation_space.shape
    noisy_env = gym.wrappers.TransformObservation(noisy_env, lambda observation: observation[:n_dimensions], None)
    assert not np.array_equal(collect_trajectory(noisy_env), collect_trajectory(clean_env))


def test_vectorized_class_receives_one_batch_per_group_of_equal_settings():
    reference_env, batched_env = make_vec_env_pair("Hopper-v5", ObservationOffset)
    assert_same_trajectories(reference_env, batched_env, n_steps=1)
    for vec_env in (reference_env, batched_env):
        vec_env.env_method("configure_noise", offset=2.0, indices=1)
    assert_same_steps(reference_env, batched_env, n_steps=1)
    assert batched_env.get_attr("batch_sizes") == [[3, 2], [1], []]


def test_subclass_that_overrides_step_matches_dummy_vec_env():
    class ScaledReward(ActionNoise):
        def step(self, action):
            observation, reward, *other_results = super().step(action)
            return observation, 2.0 * reward, *other_results

    reference_env, batched_env = make_vec_env_pair("Hopper-v5", lambda env: ScaledReward(env, 0.1))
    assert_same_trajectories(reference_env, batched_env, n_steps=5)
    assert batched_env.is_batched


@pytest.mark.parametrize("result", [None, np.zeros(3)])
def test_result_of_wrong_shape_raises_runtime_error(result):
    class WrongShapeNoise(NoiseWrapper):
        noise_kind, noise_stage = "wrong", Stage.ACTION

        def apply_noise(self, batch):
            return result

    env = WrongShapeNoise(gym.make("Hopper-v5"))
    env.reset(seed=0)
    with pytest.raises(RuntimeError, match=r"WrongShapeNoise.apply_noise must return an array of shape \(1, 3\)"):
        env.step(np.zeros(3))
