import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_robust.networks import Mlp, UnsupportedError

ACTIVATION_MODULES = [nn.Tanh(), nn.ReLU(), nn.LeakyReLU(0.3), nn.ELU(0.7), nn.SiLU()]


@pytest.mark.parametrize("row_count", [1, 600])
@pytest.mark.parametrize("activation", ACTIVATION_MODULES, ids=str)
def test_outputs_and_gradients_match_autograd(activation, row_count):
    th.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 16), activation, nn.Linear(16, 5), activation, nn.Linear(5, 2))
    # The network ignores the last two columns.
    inputs, output_gradient = (3 * th.randn(row_count, 6)).requires_grad_(), th.randn(row_count, 2) / row_count
    (expected_outputs := network(inputs[:, :4])).backward(output_gradient)
    expected_gradients = [parameter.grad.clone() for parameter in network.parameters()]
    for parameter in network.parameters():
        parameter.grad.fill_(np.nan)

    mlp = Mlp(list(network))
    outputs, compute_input_gradient = mlp(inputs.detach().numpy())
    np.testing.assert_allclose(outputs, expected_outputs.detach(), atol=1e-6)
    np.testing.assert_allclose(compute_input_gradient(output_gradient.numpy()), inputs.grad, rtol=1e-3, atol=1e-8)
    with pytest.raises(RuntimeError, match="only once"):
        compute_input_gradient(output_gradient.numpy())
    mlp.run_training_pass(inputs.detach().numpy())[1](output_gradient.numpy())
    th.testing.assert_close([parameter.grad for parameter in network.parameters()], expected_gradients)


@pytest.mark.parametrize(
    "layers",
    [[nn.Linear(2, 2), nn.Tanh()], [nn.Linear(2, 2)] * 3, [nn.Linear(2, 2, bias=False)], [nn.Linear(2, 2).double()]],
)
def test_other_structure_is_rejected(layers):
    with pytest.raises(UnsupportedError):
        Mlp(layers)
