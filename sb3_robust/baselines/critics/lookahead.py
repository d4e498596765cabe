"""The ``lookahead`` critic."""

import numpy as np
import scipy
import torch as th

from sb3_robust.baselines.critics.base import CriticArchitecture, store_statistics
from sb3_robust.baselines.critics.clock import ClockCritic, compute_time_features
from sb3_robust.common.validation import check_integer

#: Inputs beyond this number of standard deviations are compressed logarithmically.
_LINEAR_RANGE = 3.0


class LookaheadCritic(ClockCritic):
    """
    Receives exponential moving averages of the future inputs and of the past inputs.

    Past inputs are informative if they determine unobserved state, such as the size of a queued job.

    :param n_scales: The number of future averages, with time scales of 1, 2, 4, ... positions. The past averages have
        time scales of 4, 16, 64, ... positions, up to the largest time scale of the future averages.
    """

    #: The mean and the standard deviation of each moving average.
    summary_mean: th.Tensor
    summary_std: th.Tensor

    def __init__(self, architecture: CriticArchitecture, *, n_scales: int = 9) -> None:
        n_scales = check_integer("n_scales", n_scales, high=24)
        n_averages = architecture.n_inputs * (n_scales + (n_scales - 1) // 2)
        super().__init__(architecture, n_averages)
        self.n_scales = n_scales
        self.register_buffer("summary_mean", th.zeros(n_averages, dtype=th.float64))
        self.register_buffer("summary_std", th.ones(n_averages, dtype=th.float64))

    def _calibrate_inputs(self, sequences: list[np.ndarray]) -> None:
        super()._calibrate_inputs(sequences)
        averages = np.concatenate([self._compute_averages(inputs) for inputs in sequences])
        store_statistics(averages, self.summary_mean, self.summary_std)

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        averages = (self._compute_averages(inputs) - self.summary_mean.cpu().numpy()) / self.summary_std.cpu().numpy()
        # Without `arcsinh`, heavy-tailed `averages` would saturate the activations of `self.network`.
        return np.hstack([compute_time_features(len(inputs)), np.arcsinh(averages, dtype=np.float32)])

    def _compute_averages(self, inputs: np.ndarray) -> np.ndarray:
        # Without the compression, one outlier would hide all other inputs in the averages with a long time scale.
        compressed_inputs = _LINEAR_RANGE * np.arcsinh(self._standardize_inputs(inputs) / _LINEAR_RANGE)
        # After standardization, zero padding represents the mean input.
        padded_inputs = np.pad(compressed_inputs, ((1, 1), (0, 0)))
        smoothing_factors = 0.5 ** np.arange(self.n_scales)
        future_averages = [_compute_moving_average(padded_inputs[:0:-1], factor)[::-1] for factor in smoothing_factors]
        past_averages = [_compute_moving_average(padded_inputs[:-1], factor) for factor in smoothing_factors[2::2]]
        return np.hstack([*future_averages, *past_averages])


def _compute_moving_average(values: np.ndarray, smoothing_factor: float) -> np.ndarray:
    return scipy.signal.lfilter([smoothing_factor], [1.0, smoothing_factor - 1.0], values, axis=0)
