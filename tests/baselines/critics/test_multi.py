import pytest
import torch as th

from sb3_robust.baselines.critics import CriticArchitecture, MultiCritic
from tests.baselines.helpers import collect_rollout, make_cartpole_vec_env, measure_advantage_variance


def test_training_uses_only_fixed_sequences():
    model, recorder = collect_rollout("multi", make_cartpole_vec_env(), n_steps=200)
    sequence_ids = recorder.get_input_positions()[..., 0]
    assert set(sequence_ids.ravel()) == set(model.policy.value_net.get_fixed_sequence_ids())


def test_batched_values_match_individual_networks():
    model, _ = collect_rollout("multi", make_cartpole_vec_env())
    batch = next(model.rollout_buffer.get(20))
    for sample, value in zip(batch.observations, batch.old_values, strict=True):
        network_index, features = int(sample[4]), th.cat([sample[:4], sample[5:]])
        w1, b1, w2, b2, w3, b3 = (
            stacked_parameter[network_index] for stacked_parameter in model.policy.value_net.weights
        )
        expected = ((features @ w1 + b1).tanh() @ w2 + b2).tanh() @ w3 + b3
        assert value.item() == pytest.approx(expected.item(), abs=1e-5)


def test_critic_adds_little_variance_if_inputs_have_no_effect():
    assert measure_advantage_variance("multi", input_size=0.0) < 1.15 * measure_advantage_variance(
        "clock", input_size=0.0
    )


def test_each_network_receives_gradients_of_all_networks():
    critic = MultiCritic(CriticArchitecture(1, 1, [], th.nn.Tanh), n_sequences=3)
    context = th.zeros(3, critic.context_size)
    context[:, 0] = th.tensor([0, 0, 1])
    critic(th.ones(3, 1), context).sum().backward()
    assert critic.weights[-1].grad.flatten().tolist() == [3 + 2, 3 + 1, 3 + 0]
