"""The models for which ``sb3_robust.PPO`` runs SB3's loops."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor

from sb3_robust import MlpPolicy, SmoothnessCallback
from tests.ppo.helpers import ALGORITHMS, create_model


class ScaledExtractor(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class ScaledMlpExtractor(MlpExtractor):
    def forward_actor(self, features):
        return 2 * super().forward_actor(features)


class ScaledLatentPolicy(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = ScaledMlpExtractor(self.features_dim, [4], th.nn.Tanh, "cpu")


class ScaledValuePolicy(MlpPolicy):
    def predict_values(self, obs):
        return 2 * super().predict_values(obs)


class ScaledRewardBuffer(RolloutBuffer):
    def add(self, obs, action, reward, *args):
        super().add(obs, action, 2 * reward, *args)


IMAGE_DICT_SPACE = spaces.Dict(image=spaces.Box(0, 255, (1, 36, 36), np.uint8), position=spaces.Box(-1, 1, (2,)))
#: For each reason, the arguments of the model, or a function that modifies its policy.
CASES = {
    "uses StateDependentNoiseDistribution": {"use_sde": True},
    "extractor ScaledExtractor": {"policy_kwargs": {"features_extractor_class": ScaledExtractor}},
    "extractor NatureCNN": {"env_kwargs": {"observation_space": IMAGE_DICT_SPACE}},
    "is a ScaledMlpExtractor": {"policy": ScaledLatentPolicy},
    "ScaledValuePolicy overrides predict_values": {"policy": ScaledValuePolicy},
    "layer Softsign": {"policy_kwargs": {"activation_fn": th.nn.Softsign}},
    "optimizer is AdamW": {"policy_kwargs": {"optimizer_class": th.optim.AdamW}},
    "amsgrad=True": {"policy_kwargs": {"optimizer_kwargs": {"amsgrad": True}}},
    "ScaledRewardBuffer overrides add": {"rollout_buffer_class": ScaledRewardBuffer},
    "share a parameter": lambda policy: policy.mlp_extractor.value_net.add_module(
        "0", policy.mlp_extractor.policy_net[0]
    ),
    "requires_grad=False": lambda policy: policy.log_std.requires_grad_(False),
    "Linear module has a hook": lambda policy: policy.value_net.register_forward_hook(lambda *args: 2 * args[-1]),
    "parameter or the optimizer has a hook": lambda policy: policy.log_std.register_hook(th.neg),
    "Adam overrides step": lambda policy: th.optim.lr_scheduler.StepLR(policy.optimizer, 1),
    "one group": lambda policy: policy.optimizer.add_param_group({"params": th.nn.Parameter(th.ones(1))}),
}


@pytest.mark.parametrize(("reason", "case"), CASES.items(), ids=CASES)
def test_unsupported_model_is_identical_to_sb3_and_logs_reason_once(reason, case, caplog):
    weights = []
    for algorithm in ALGORITHMS:
        model = create_model(algorithm, **{} if callable(case) else case)
        if callable(case):
            case(model.policy)
        weights.append(model.learn(48, None if model.use_sde else SmoothnessCallback(0.1)).policy.state_dict())
    th.testing.assert_close(*weights, rtol=0, atol=0)
    (message,) = caplog.messages
    assert reason in message


def test_hook_that_exists_only_during_rollouts_is_called():
    class HookCallback(BaseCallback):
        rollout_count = 0

        def _on_rollout_start(self):
            self.rollout_count += 1
            self.hook = self.model.policy.value_net.register_forward_hook(lambda *args: th.full_like(args[-1], 7.0))

        def _on_step(self):
            return True

        def _on_rollout_end(self):
            self.hook.remove()

    model = create_model().learn(48, callback := HookCallback())
    np.testing.assert_array_equal(model.rollout_buffer.values, 7.0)
    assert (callback.rollout_count, callback.n_calls) == (2, 16)


def test_subclass_that_keeps_forward_pass_is_supported(caplog):
    class NarrowPolicy(MlpPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs, net_arch=[4])

    create_model(policy=NarrowPolicy).learn(1)
    assert not caplog.messages


def test_policy_on_other_device_is_unsupported(caplog):
    model = create_model()
    model.policy.to("meta")
    assert model._create_actor_critic() is None
    assert "device='cpu'" in caplog.text
