import mujoco
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_robust import BatchVecEnv, FastIntegratorCallback

EULER, RK4 = int(mujoco.mjtIntegrator.mjINT_EULER), int(mujoco.mjtIntegrator.mjINT_RK4)


class IntegratorRecorder(BaseCallback):
    def __init__(self, n_steps_until_error=None):
        super().__init__()
        self.integrators, self.n_steps_until_error = [], n_steps_until_error

    def _on_step(self):
        self.integrators.append(self.training_env.get_attr("model")[-1].opt.integrator)
        if self.n_calls == self.n_steps_until_error:
            raise KeyboardInterrupt
        return True


def create_model(env_id="Hopper-v5"):
    return A2C("MlpPolicy", make_vec_env(env_id, 2, vec_env_cls=BatchVecEnv), seed=0, device="cpu")


def test_training_finishes_on_original_integrator():
    recorder = IntegratorRecorder()
    create_model().learn(20, [recorder, FastIntegratorCallback(0.6)])
    assert recorder.integrators == [EULER] * 6 + [RK4] * 4


def test_batch_simulates_with_replaced_integrator():
    fast_model, reference_model = create_model(), create_model()
    for model in reference_model.env.get_attr("model"):
        model.opt.integrator = EULER
    observations = []
    for model, callback in ((fast_model, FastIntegratorCallback()), (reference_model, None), (create_model(), None)):
        model.set_random_seed(0)
        observations.append(model.learn(10, callback).rollout_buffer.observations[3].tolist())
    assert observations[0] == observations[1] != observations[2]


def test_interrupted_training_restores_integrator():
    with pytest.raises(KeyboardInterrupt):
        (model := create_model()).learn(20, [IntegratorRecorder(2), FastIntegratorCallback()])
    assert [env_model.opt.integrator for env_model in model.env.get_attr("model")] == [RK4, RK4]


def test_env_without_mujoco_is_rejected():
    with pytest.raises(ValueError, match="requires a MuJoCo env"):
        create_model("Pendulum-v1").learn(10, FastIntegratorCallback())
