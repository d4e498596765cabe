import numpy as np
import torch as th

from sb3_robust.baselines.critics import CriticArchitecture, LookaheadCritic
from sb3_robust.inputs import GeneratedProcess
from tests.baselines.helpers import sample_gaussian_inputs


def test_features_are_exponential_moving_averages():
    critic = LookaheadCritic(CriticArchitecture(4, 2, [8], th.nn.Tanh))
    input_process = GeneratedProcess(sample_gaussian_inputs)
    features = critic.bind_input_process(input_process).get_sequence_features(5)
    averages = np.sinh(features[:, 2:]) * critic.summary_std.numpy() + critic.summary_mean.numpy()
    inputs = (input_process.get_sequence(5) - critic.input_mean.numpy()) / critic.input_std.numpy()
    inputs = 3 * np.arcsinh(inputs / 3)
    for scale_index in range(9):
        future_weights = 0.5**scale_index * (1 - 0.5**scale_index) ** np.arange(9)
        np.testing.assert_allclose(
            averages[3, 2 * scale_index : 2 * scale_index + 2], future_weights @ inputs[3:], atol=1e-5
        )
    past_weights = 0.25 * 0.75 ** np.arange(3)
    np.testing.assert_allclose(averages[3, 18:20], past_weights @ inputs[2::-1], atol=1e-5)
