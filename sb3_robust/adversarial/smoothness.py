"""The smoothness penalty of SA-PPO (Zhang et al., 2020)."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback

from sb3_robust.adversarial.policy_inputs import get_input_space
from sb3_robust.adversarial.schedules import LinearWarmup, WarmupState
from sb3_robust.agents import Agent
from sb3_robust.agents.dict_observations import flatten_dict, get_float_mask, get_shape, unflatten_dict
from sb3_robust.common.learn_exit import create_learn_exit_stack
from sb3_robust.common.model_attributes import ModelAttribute
from sb3_robust.common.validation import check_fraction, check_integer, check_number
from sb3_robust.networks import Divergence, Observations, create_distribution
from sb3_robust.networks.distributions import Gaussian
from sb3_robust.perturbations import MaximalActionDifference, create_standalone_noise
from sb3_robust.ppo import ActorLoss, add_actor_loss

SMOOTHNESS_WARMUP = ModelAttribute[WarmupState]("smoothness_ramp")


class SmoothnessCallback(BaseCallback, ActorLoss):
    """
    Adds a penalty to the loss of PPO or A2C: the KL divergence between the action distributions at an observation and
    at the worst-case perturbation of that observation.

    The penalty is logged as ``train/smoothness_kl``. The losses that the algorithm logs exclude the penalty.

    :param epsilon: The maximum perturbation of each policy input. Under ``VecNormalize``, its unit is the standard
        deviation of the observations.
    :param weight: The coefficient of the penalty.
    :param ramp: The fraction of the first ``learn`` call over which ``epsilon`` increases from 0.
    :param n_steps: The number of gradient ascent steps that compute the perturbations, once per rollout.
    :param n_samples: The number of observations that are sampled from the rollout for each gradient step.
    :param verbose: The verbosity level, as in SB3's callbacks.
    :param mask: For each flattened input of the policy, whether it is perturbed. By default, all inputs are.
    """

    model: PPO | A2C

    def __init__(
        self,
        epsilon: float,
        weight: float = 0.1,
        ramp: float = 0.6,
        n_steps: int = 3,
        n_samples: int = 128,
        verbose: int = 0,
        mask: Sequence[bool] | np.ndarray | None = None,
    ) -> None:
        super().__init__(verbose)
        self.epsilon, self.weight = check_number("epsilon", epsilon), check_number("weight", weight)
        self.ramp = check_fraction("ramp", ramp)
        self.n_samples = check_integer("n_samples", n_samples)
        self.mask = mask
        self._attack = MaximalActionDifference(n_steps)
        self._exit_stack = ExitStack()
        #: A factor on ``epsilon`` for each flattened input of the policy. ``None`` stands for factors of 1.
        self.scale: np.ndarray | None = None
        #: For continuous actions, a lower bound on the standard deviations by which the divergence divides.
        self.min_std: np.ndarray | None = None

    def _on_training_start(self) -> None:
        model = self.model
        if not isinstance(model, PPO | A2C):
            raise ValueError(f"The smoothness penalty requires PPO or A2C, got {type(model).__name__}")
        if model.use_sde:
            raise ValueError(
                "The smoothness penalty requires use_sde=False, got True. With RobustCallback, pass smoothness=0."
            )
        self._warmup = LinearWarmup(model, SMOOTHNESS_WARMUP, self.ramp)
        self._noise = create_standalone_noise(self._get_input_space(), self._attack, mask=self.mask)
        self._noise.seed_noise(int(np.random.randint(2**31)))
        self._exit_stack = create_learn_exit_stack(model)

    def _get_input_space(self) -> spaces.Box | spaces.Dict:
        space = self.model.observation_space
        is_float_box = isinstance(space, spaces.Box) and space.dtype.kind == "f"
        if not (is_float_box or (isinstance(space, spaces.Dict) and get_float_mask(space).any())):
            raise ValueError(
                "The smoothness penalty requires a Box of floats, or a Dict that contains one, as the observation "
                f"space, got {space}"
            )
        return cast(spaces.Box | spaces.Dict, get_input_space(self.model))

    def _on_step(self) -> bool:
        self._warmup.update_progress()
        return True

    def _on_rollout_end(self) -> None:
        if not self.epsilon:
            return
        policy, observations = self.model.policy, self._get_rollout_observations()
        self._noise.attach_agent(Agent(policy))
        self._noise.update_settings(epsilon=self.epsilon * self._warmup.compute_factor(), scale=self.scale)
        perturbed_observations = self._noise.perturb_observations(observations)
        #: The unperturbed and the perturbed observations, with shape ``(2, rollout_size, ...)``.
        self._observation_pairs = np.stack([observations, perturbed_observations], dtype=np.float32)
        self._distribution = create_distribution(policy)
        if self.min_std is not None and isinstance(self._distribution, Gaussian):
            self._distribution = Gaussian(policy.log_std.detach().cpu().clamp(min=th.tensor(self.min_std).log()))
        self._exit_stack.enter_context(add_actor_loss(self.model, self))

    def _get_rollout_observations(self) -> np.ndarray:
        """Return one row per step of the rollout. A ``Dict`` observation is flattened."""
        space, observations = self.model.observation_space, self.model.rollout_buffer.observations
        if isinstance(space, spaces.Dict):
            return flatten_dict(space, {key: observations[key].reshape(-1, *get_shape(space[key])) for key in space})
        # An input-dependent baseline appends its context to the observations in the buffer.
        return observations[..., : get_shape(space)[-1]].reshape(-1, *get_shape(space))

    def _on_rollout_start(self) -> None:
        self._exit_stack.close()

    def _on_training_end(self) -> None:
        self._exit_stack.close()

    def sample_observations(self) -> Observations:
        rollout_size = self._observation_pairs.shape[1]
        indices = self._noise.noise_rng.choice(rollout_size, min(self.n_samples, rollout_size), replace=False)
        return self._select_observations(indices)

    def compute_gradient(self, outputs: np.ndarray) -> np.ndarray:
        divergence = self._compute_divergence(outputs)
        self.logger.record_mean("train/smoothness_kl", float(divergence.values.mean()))
        gradient = np.concatenate([divergence.reference_gradient, divergence.gradient])
        return self.weight / len(divergence.values) * gradient

    def _select_observations(self, indices: np.ndarray | slice) -> Observations:
        """Return the unperturbed observations at ``indices``, followed by the perturbed ones."""
        space, observations = self.model.observation_space, np.concatenate(self._observation_pairs[:, indices])
        return unflatten_dict(space, observations) if isinstance(space, spaces.Dict) else observations

    def _compute_divergence(self, outputs: np.ndarray) -> Divergence:
        return self._distribution.compute_divergence(*outputs.reshape(2, -1, outputs.shape[1]))
