"""After an exception in ``learn``, the callbacks leave the env as they do after a normal return."""

from functools import partial

import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from sb3_robust import (
    AdversarialPush,
    AdversaryCallback,
    AtlaCallback,
    CurriculumCallback,
    ProcessNoise,
    RarlCallback,
    RobustCallback,
)
from sb3_robust.common.sb3_internals import get_last_observations
from tests.adversarial.helpers import ArplProcessNoise, make_normalized_env


class InterruptCallback(BaseCallback):
    def _on_step(self):
        if self.n_calls == 12:
            raise KeyboardInterrupt
        return True


def interrupt_training(env, callback):
    model = PPO("MlpPolicy", env, n_steps=8, batch_size=16, n_epochs=1, seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(10_000, [callback, InterruptCallback()])
    return model


@pytest.mark.parametrize(
    ("callback_class", "setting"),
    [
        (CurriculumCallback, "probability_scale"),
        (RobustCallback, "magnitude_scale"),
    ],
)
def test_scale_of_each_env_is_restored(callback_class, setting):
    env = make_normalized_env(partial(ProcessNoise, epsilon=0.01))
    env.env_method("configure_noise", indices=1, **{setting: 0.5})
    interrupt_training(env, callback_class())
    assert env.get_attr(setting) == [1.0, 0.5]


def test_wrappers_have_the_final_statistics():
    env = make_normalized_env(ArplProcessNoise)
    interrupt_training(env, AdversaryCallback())
    np.testing.assert_allclose(env.get_attr("connected_agent")[0].observation_std, np.sqrt(env.obs_rms.var + 1e-8))


def test_no_force_of_the_adversary_is_pending():
    env = make_normalized_env(partial(AdversarialPush, bodies="torso"))
    interrupt_training(env, RarlCallback())
    with pytest.raises(RuntimeError, match="received no action"):
        env.step(np.zeros((2, 3)))


def test_last_observations_are_unperturbed():
    env = make_normalized_env()
    model = interrupt_training(env, AtlaCallback(epsilon=0.5))
    np.testing.assert_array_equal(get_last_observations(model), env.normalize_obs(env.get_original_obs()))
