import gymnasium as gym
import numpy as np
import pytest

from sb3_robust import ObservationNoise, ProcessNoise
from tests.support.envs import ALL_ENV_IDS, get_state
from tests.support.noise_wrappers import run_first_step


@pytest.mark.parametrize("env_id", ALL_ENV_IDS)
def test_noise_changes_state_within_epsilon_and_is_observed(env_id):
    noisy_env, clean_env, noisy_result, clean_result = run_first_step(env_id, 0.01)
    assert 0.002 < np.abs(get_state(noisy_env) - get_state(clean_env)).max() <= 0.01 + 1e-12
    assert noisy_result[1:4] == clean_result[1:4]
    task = noisy_env.unwrapped
    expected_observation = task.state.astype(np.float32) if env_id == "CartPole-v1" else task._get_obs()
    np.testing.assert_array_equal(noisy_result[0], expected_observation)


@pytest.mark.parametrize("env_id", ["Ant-v5", "Humanoid-v5", "Reacher-v5", "Pendulum-v1"])
def test_unobserved_noise_changes_state_but_not_observation(env_id):
    unobserved_step, observed_step = (
        run_first_step(env_id, 0.01, observed=is_observed) for is_observed in (False, True)
    )
    np.testing.assert_array_equal(unobserved_step.noisy_result[0], unobserved_step.clean_result[0])
    np.testing.assert_array_equal(get_state(unobserved_step.noisy_env), get_state(observed_step.noisy_env))


def test_noise_preserves_inner_observation_noise():
    outer_process_noise_env = ProcessNoise(ObservationNoise(gym.make("Hopper-v5"), 0.1), 0.01)
    inner_process_noise_env = ObservationNoise(ProcessNoise(gym.make("Hopper-v5"), 0.01), 0.1)
    observations = []
    for env in (outer_process_noise_env, inner_process_noise_env):
        env.reset(seed=0)
        observations.append(env.step(np.zeros(3))[0])
    np.testing.assert_allclose(*observations, atol=1e-12)


@pytest.mark.parametrize("add_inner_noise", [lambda env: env, lambda env: ObservationNoise(env, 0.1)])
def test_step_rejects_inner_wrapper_that_changes_only_some_observations(add_inner_noise):
    clipped_env = gym.wrappers.TransformObservation(gym.make("Hopper-v5"), lambda value: value.clip(-2, 2), None)
    env = ProcessNoise(add_inner_noise(clipped_env), 0.01)
    env.reset(seed=0)
    env.step(np.zeros(3))
    env.unwrapped.data.qvel[0] = 5.0
    with pytest.raises(ValueError, match="TransformObservation changes the observation"):
        env.step(np.zeros(3))


def test_reset_rejects_inner_wrapper_that_changes_observation():
    class DoubleObservation(gym.Wrapper):
        def reset(self, **kwargs):
            observation, info = self.env.reset(**kwargs)
            return 2 * observation, info

    env = ProcessNoise(DoubleObservation(gym.make("Hopper-v5")), 0.1)
    with pytest.raises(ValueError, match=r"DoubleObservation.*changes the observation"):
        env.reset()
