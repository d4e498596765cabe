"""A frozen policy with its observation preprocessing, differentiable with respect to raw observations."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self, cast

import cloudpickle
import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike, DTypeLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

from sb3_robust.agents.dict_observations import flatten_dict, get_float_mask, get_shape, unflatten_dict
from sb3_robust.agents.frame_stack import compute_stack_order, get_frame_space, push_frame
from sb3_robust.agents.normalization import ObservationNormalizer, detect_normalization
from sb3_robust.agents.objective import AttackObjective
from sb3_robust.agents.policy_adapters import NumpyNetworks, PolicyAdapter, create_policy_adapter
from sb3_robust.agents.policy_copy import create_frozen_copy
from sb3_robust.common.protocols import HasProbePhase, RecurrentState
from sb3_robust.common.sb3_internals import get_last_observations, get_last_raw_observations
from sb3_robust.common.spaces import are_action_spaces_equal


class Agent:
    """
    A policy together with the preprocessing of its observations. All methods take raw observations, which are not yet
    normalized or concatenated. If ``n_frames`` exceeds 1, the differentiable methods take all frames, oldest first, in
    an array of shape ``(batch_size, n_frames, *observation_shape)``.

    The agent holds a frozen copy of the policy on the CPU, so its methods do not affect a model that is being trained.

    :param policy: An SB3 policy.
    :param statistics: The statistics that normalize the observations, or ``None`` for no normalization.
    :param n_frames: The number of frames that ``VecFrameStack`` stacked. ``predict`` stores the frames in ``state``.
    :param placement: For a policy that was trained on an older env version, the matrix that projects an observation of
        the current version to the observation layout of the older version.
    :param notes: The assumptions about the agent that could not be verified. An evaluation lists them in its report.
    """

    def __init__(
        self,
        policy: BasePolicy,
        statistics: ObservationNormalizer | None = None,
        n_frames: int = 1,
        placement: np.ndarray | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.notes = tuple(notes)
        self.policy = create_frozen_copy(policy)
        self.statistics, self.n_frames, self.placement = statistics, n_frames, placement
        self._adapter = create_policy_adapter(self.policy)
        #: The space of one frame of the policy's observation.
        self.frame_space = get_frame_space(policy.observation_space, n_frames)
        self._dict_space = self.frame_space if isinstance(self.frame_space, spaces.Dict) else None
        self._is_image = is_image_space(policy.observation_space)
        frame_shape = (
            get_shape(self.frame_space) if self._dict_space is None else get_float_mask(self._dict_space).shape
        )
        #: The shape of one raw observation. A ``Dict`` is flattened, and an image has its channels first.
        self.observation_shape = frame_shape if placement is None else placement.shape[:1]
        self._stack_order = compute_stack_order(self.frame_space, n_frames) if n_frames > 1 else np.empty(0, int)
        self._normalizes_stack = statistics is not None and statistics.mean.shape == self._stack_order.shape
        if statistics is not None and not self._normalizes_stack and statistics.mean.shape != frame_shape:
            raise ValueError(
                f"statistics must have the policy's observation shape {frame_shape}, got shape {statistics.mean.shape}"
            )
        #: The observation standard deviations for ``units="normalized"``. If ``statistics`` is ``None``, the caller
        #: can assign an estimate.
        self.observation_std = None if statistics is None else statistics.std
        if self.observation_std is not None and self._normalizes_stack:
            frame_stds = self.observation_std.ravel()[self._stack_order.argsort(axis=None)]
            self.observation_std = frame_stds.reshape(n_frames, *frame_shape)[-1]
        if self.observation_std is not None and placement is not None:
            self.observation_std = placement @ self.observation_std

    @classmethod
    def from_model(cls, model: BaseAlgorithm) -> Self:
        """
        Copy the current weights of ``model`` and the current statistics of its ``VecNormalize``.

        :param model: An SB3 model. If it was trained under ``VecNormalize``, it must have an env.
        :return: An agent that further training of ``model`` does not change.
        """
        n_frames, notes = 1, []
        if (env := model.get_env()) is None:
            is_normalized = detect_normalization(
                get_last_observations(model), get_last_raw_observations(model), isinstance(model, OffPolicyAlgorithm)
            )
            if is_normalized:
                raise ValueError(
                    "model was trained under VecNormalize, but has no env that provides the statistics. "
                    "Load it with its env, or use load_agent."
                )
            if is_normalized is None:
                notes.append(
                    "model has no env, so it is unknown whether it requires VecNormalize. "
                    "The agent will not normalize observations."
                )
                warnings.warn(notes[0], stacklevel=2)
        elif (frame_stack := unwrap_vec_wrapper(env, VecFrameStack)) is not None:
            n_frames = frame_stack.stacked_obs.n_stack
        statistics = ObservationNormalizer.from_vec_normalize(model.get_vec_normalize_env())
        return cls(model.policy, statistics, n_frames, notes=notes)

    @classmethod
    def from_model_or_agent(cls, source: Agent | BaseAlgorithm) -> Agent:
        """
        Convert ``source`` to an agent.

        :param source: An agent or an SB3 model.
        :return: ``source`` if it is an agent, and otherwise the result of :meth:`from_model`.
        """
        return source if isinstance(source, Agent) else cls.from_model(source)

    @property
    def policy_adapter(self) -> PolicyAdapter:
        """The differentiable interface of the policy."""
        if self._adapter is None:
            raise TypeError(f"policy must be a policy of SB3 or sb3-contrib, got {type(self.policy).__name__}")
        return self._adapter

    @property
    def is_stateful(self) -> bool:
        """Whether an action depends on earlier observations of the episode."""
        return self.n_frames > 1 or self._is_recurrent

    @cached_property
    def _is_recurrent(self) -> bool:
        actor_modules = (module for name, module in self.policy.named_modules() if not name.startswith("value_net"))
        has_rnn = any(isinstance(module, th.nn.RNNBase) for module in actor_modules)
        return has_rnn or isinstance(self.policy, HasProbePhase)

    @cached_property
    def n_outputs(self) -> int:
        """The number of columns that :meth:`mean_action` returns."""
        stack_shape = (self.n_frames,) if self.n_frames > 1 else ()
        return self.mean_action(th.zeros(1, *stack_shape, *self.observation_shape)).shape[1]

    def get_gradient_error(self, needs_critic: bool = False) -> str | None:
        """
        Check whether :meth:`mean_action` is differentiable.

        :param needs_critic: Whether :meth:`value` must be differentiable too.
        :return: The reason why the gradient is unavailable, or ``None`` if it is available.
        """
        if self._is_recurrent:
            return "its actions depend on earlier observations, as with a recurrent policy"
        if self._adapter is None:
            return f"{type(self.policy).__name__} is not a policy of SB3 or sb3-contrib"
        has_float_subspace = self._dict_space is not None and get_float_mask(self._dict_space).any()
        if not (isinstance(self.policy.observation_space, spaces.Box) or has_float_subspace):
            return "its observations are discrete"
        return "it has no critic" if needs_critic and not self._adapter.has_critic else None

    def accepts_shape(self, shape: tuple[int, ...] | None) -> bool:
        """
        Compare ``shape`` with ``observation_shape``. An image may have its channels first or last, as in SB3.

        :param shape: The shape of a single observation.
        :return: Whether :meth:`predict` accepts observations of this shape.
        """
        expected_shape = self.observation_shape
        return shape == expected_shape or (self._is_image and shape == (*expected_shape[1:], expected_shape[0]))

    def check_spaces(self, env: gym.Env, name: str) -> None:
        """
        Raise ``ValueError`` unless the observation space and the action space of ``env`` match those of the agent.

        :param env: The env in which the agent will run.
        :param name: The name of the agent in the error message.
        """
        policy, space = self.policy, env.observation_space
        is_accepted = self.accepts_shape(space.shape) or (isinstance(space, spaces.Dict) and space == self._dict_space)
        if not is_accepted or not are_action_spaces_equal(env.action_space, policy.action_space):
            raise ValueError(
                f"{name} is incompatible with {env.spec.id if env.spec else env}: it expects the observation space "
                f"{policy.observation_space} and the action space {policy.action_space}, "
                f"got {env.observation_space} and {env.action_space}"
            )

    def get_padding_frame(self) -> np.ndarray:
        """Return the raw observation that ``VecFrameStack`` uses for the frames before the start of an episode."""
        if self.statistics is None or self._normalizes_stack:
            return np.zeros(self.observation_shape)
        return self.statistics.mean if self.placement is None else self.placement @ self.statistics.mean

    def predict(
        self,
        observation: ArrayLike | Mapping[str, ArrayLike],
        state: RecurrentState = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        **kwargs: Any,
    ) -> tuple[np.ndarray, RecurrentState]:
        """
        Compute actions, like the ``predict`` method of an SB3 model.

        :param observation: One raw observation, or a batch.
        :param state: The state that the previous call returned, for a recurrent policy or a frame stack.
        :param episode_start: For each env, whether ``observation`` is the first observation of an episode.
        :param deterministic: Whether to return the mode of the action distribution instead of a sample.
        :param kwargs: Further arguments of the policy's ``predict``, such as ``action_masks``.
        :return: The actions, and the state for the next call.
        """
        if self._dict_space is not None and isinstance(observation, Mapping):
            observations = flatten_dict(self._dict_space, observation)
        else:
            observations = np.asarray(observation)
        is_single = self.accepts_shape(observations.shape)
        if not (is_single or self.accepts_shape(observations.shape[1:])):
            raise ValueError(
                f"observation must have shape {self.observation_shape} after an optional batch axis, "
                f"got {observations.shape}"
            )
        batch = self._project_and_normalize(observations[None] if is_single else observations)
        frame_state: tuple[np.ndarray, ...] = ()
        if self.n_frames > 1:
            previous_frames = np.zeros((self.n_frames, *batch.shape), batch.dtype) if state is None else state[0]
            frames = push_frame(previous_frames, batch, episode_start)
            batch, frame_state = self._concatenate_frames(frames.swapaxes(0, 1)), (frames,)
            state = (state and state[1:]) or None
        actions, state = self._predict_actions(batch, state, episode_start, deterministic, **kwargs)
        return actions[0] if is_single else actions, (*frame_state, *(state or ())) or None

    def _predict_actions(
        self,
        inputs: np.ndarray,
        state: RecurrentState,
        episode_start: np.ndarray | None,
        deterministic: bool,
        **kwargs: Any,
    ) -> tuple[np.ndarray, RecurrentState]:
        """Run the policy on a batch of normalized and concatenated ``inputs``."""
        if self._dict_space is None and self.statistics is not None:
            inputs = inputs.astype(self._get_input_dtype(self.policy.observation_space), copy=False)
        if deterministic and (actor := self._numpy_networks.actor) is not None:
            space = cast(spaces.Box, self.policy.action_space)
            return np.minimum(np.maximum(actor(inputs)[0].reshape(-1, *space.shape), space.low), space.high), state
        return self.policy.predict(self._restore_dict(inputs), state, episode_start, deterministic, **kwargs)

    def mean_action(self, observations: th.Tensor) -> th.Tensor:
        """
        Compute the mean actions differentiably.

        :param observations: A batch of raw observations.
        :return: The mean actions before clipping. For discrete actions, the logits or Q-values minus their mean.
        """
        return self.policy_adapter.compute_mean_actions(self.preprocess_observations(observations))

    def value(self, observations: th.Tensor, true_observations: th.Tensor | None = None) -> th.Tensor:
        """
        Compute the critic's values differentiably.

        :param observations: A batch of raw observations, as the agent receives them.
        :param true_observations: The unperturbed observations, if they differ from ``observations``. A Q-function is
            evaluated at ``true_observations``, with the action that the agent selects for ``observations``.
        :return: One value per observation. For an off-policy agent, it is the minimum Q-value of the agent's action
            over all Q-functions.
        """
        inputs = self.preprocess_observations(observations)
        true_inputs = inputs if true_observations is None else self.preprocess_observations(true_observations)
        return self.policy_adapter.compute_values(inputs, true_inputs)

    def gradient(
        self, score: Callable[[th.Tensor], th.Tensor] | AttackObjective, observations: np.ndarray
    ) -> np.ndarray:
        """
        Differentiate ``score`` with respect to ``observations``.

        :param score: A differentiable function that maps a batch of raw observations to one scalar per observation. The
            built-in attacks instead pass an ``AttackObjective``, which holds the partial derivatives of the score.
        :param observations: A batch of raw observations.
        :return: The gradient, with the shape of ``observations``.
        """
        if isinstance(score, AttackObjective):
            if (gradient := self._compute_numpy_gradient(score, observations)) is not None:
                return gradient
            score = partial(self._compute_linearized_score, score)
        with th.enable_grad():
            inputs = th.from_numpy(observations.astype(np.float64)).requires_grad_()
            return th.autograd.grad(score(inputs).sum(), inputs)[0].numpy()

    def preprocess_observations(self, observations: th.Tensor) -> PyTorchObs:
        """
        Preprocess ``observations`` differentiably. The policy must not be recurrent.

        :param observations: A batch of raw observations.
        :return: The inputs of the policy.
        """
        inputs = self._compute_inputs(observations).float()
        if isinstance(space := self.policy.observation_space, spaces.Dict):
            return unflatten_dict(space, inputs)
        return inputs.movedim(-1, 1) if inputs.shape[1:] != self.policy.observation_space.shape else inputs

    def _compute_linearized_score(self, objective: AttackObjective, observations: th.Tensor) -> th.Tensor:
        """Return a score that has the partial derivatives of ``objective`` at ``observations``."""
        score: th.Tensor | float = 0.0
        if objective.action_gradient is not None:
            actions = self.mean_action(observations)
            score += (th.from_numpy(objective.action_gradient(actions.detach().numpy())) * actions).sum(dim=1)
        if objective.value_weight is not None:
            true_observations = objective.true_observations
            true_tensor = None if true_observations is None else th.from_numpy(true_observations.astype(float))
            score = score + th.as_tensor(objective.value_weight).flatten() * self.value(observations, true_tensor)
        return cast(th.Tensor, score)

    def _compute_numpy_gradient(self, objective: AttackObjective, observations: np.ndarray) -> np.ndarray | None:
        """Return the gradient of ``objective``, or ``None`` if computing it requires torch."""
        actor, critic = self._numpy_networks
        if actor is None or (critic is None and objective.value_weight is not None) or self.placement is not None:
            return None
        inputs, gradient = self._compute_inputs(observations), np.zeros(())
        if objective.action_gradient is not None:
            actions, compute_vjp = actor(inputs)
            gradient = compute_vjp(objective.action_gradient(actions))
        if critic is not None and objective.value_weight is not None:
            # As in `predict_values`, the context of an input-dependent critic is zero.
            context = np.zeros((len(inputs), critic.input_size - inputs.shape[1]))
            values, compute_vjp = critic(np.hstack([inputs, context]))
            gradient = gradient + compute_vjp(objective.value_weight * np.ones_like(values))[:, : inputs.shape[1]]
        return self._backpropagate_inputs(gradient, inputs).reshape(observations.shape)

    @cached_property
    def _numpy_networks(self) -> NumpyNetworks:
        return NumpyNetworks() if self._adapter is None else self._adapter.create_numpy_networks()

    def _compute_inputs[Array: (np.ndarray, th.Tensor)](self, observations: Array) -> Array:
        """Convert ``observations``, the argument of a differentiable method, to the flat inputs of the policy."""
        frames = self._project_and_normalize(observations)
        return frames if self.n_frames == 1 else self._concatenate_frames(frames)

    def _backpropagate_inputs(self, gradient: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Convert ``gradient`` with respect to the one-dimensional ``inputs`` to the gradient for the raw frames."""
        if self.statistics is None:
            return gradient
        shape = len(inputs), -1, self.statistics.mean.size
        return gradient.reshape(shape) * self.statistics.compute_derivatives(inputs.reshape(shape))

    def _project_and_normalize[Array: (np.ndarray, th.Tensor)](self, observations: Array) -> Array:
        """Project ``observations`` with ``placement``, and normalize them unless ``_normalizes_stack`` is true."""
        if self.placement is not None:
            if isinstance(observations, th.Tensor):
                observations = observations @ th.from_numpy(self.placement).to(observations)
            else:
                observations = observations @ self.placement
        if self.statistics is None or self._normalizes_stack:
            return observations
        return self.statistics.normalize_observations(observations)

    def _concatenate_frames[Array: (np.ndarray, th.Tensor)](self, frames: Array) -> Array:
        """Concatenate ``frames`` along axis 1, and normalize the result if ``VecNormalize`` wrapped the stack."""
        if self._is_image and frames.shape[2:] != self.observation_shape:
            frames = frames.swapaxes(2, 4).swapaxes(3, 4)
        inputs = frames.reshape(len(frames), -1)[:, self._stack_order]
        return self.statistics.normalize_observations(inputs) if self._normalizes_stack and self.statistics else inputs

    def _restore_dict(self, batch: np.ndarray) -> np.ndarray | dict[str, np.ndarray]:
        """Unflatten ``batch`` if the policy has a ``Dict`` observation space."""
        if not isinstance(space := self.policy.observation_space, spaces.Dict):
            return batch
        return {
            key: values.astype(self._get_input_dtype(space[key]))
            for key, values in unflatten_dict(space, batch).items()
        }

    def _get_input_dtype(self, space: spaces.Space) -> DTypeLike:
        """Return the dtype with which the policy receives the normalized values of ``space``."""
        # `VecNormalize` converts an integer `Box` to floats, but an outer `VecFrameStack` truncates them again.
        has_floats = self.n_frames == 1 or self._normalizes_stack or space.dtype == np.float64
        return np.float32 if has_floats and isinstance(space, spaces.Box) else np.dtype(space.dtype)

    def __getstate__(self) -> bytes:
        # Return bytes, because multiprocessing would send each tensor through a separate shared-memory file.
        return cloudpickle.dumps({name: value for name, value in self.__dict__.items() if name != "_numpy_networks"})

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))
