"""The zero-sum game between an agent and an adversary, as an env for the adversary."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_robust.adversarial.learned_attack import LearnedAttack
from sb3_robust.agents import Agent
from sb3_robust.common.protocols import RecurrentState
from sb3_robust.jobs import WORKER_DISCONNECT_ERRORS
from sb3_robust.perturbations import AdversarialPush, create_standalone_noise

#: The signature of SB3's ``predict(observation, state, episode_start)``.
type PredictFunction = Callable[[np.ndarray, RecurrentState, np.ndarray], tuple[np.ndarray, RecurrentState]]

#: The bound of the adversary's action space. It is large, because clipping would change the direction of an action, and
#: ``LearnedAttack`` uses only that direction.
_DIRECTION_BOUND = 100.0


class AdversaryActuator(ABC):
    """Converts the actions of an adversary to perturbations."""

    action_space: spaces.Box

    @abstractmethod
    def apply_actions(self, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """
        Apply the adversary's ``actions`` to the next env step, and return ``observations`` as the agent receives them.
        """

    def discard_actions(self) -> None:  # noqa: B027
        """Undo the effect of the last ``apply_actions`` call on the env."""


class ObservationActuator(AdversaryActuator):
    """
    Perturbs the agent's observations.

    :param observation_space: The space of the observations to perturb.
    :param agent: The agent to attack.
    :param form: The ``form`` of :class:`LearnedAttack`. ``None`` selects ``"action"`` if ``agent`` is differentiable
        and has no frame stack, and otherwise ``"observation"``.
    :param settings: Keyword arguments of ``ObservationNoise``.
    """

    def __init__(self, observation_space: spaces.Box, agent: Agent, form: str | None, **settings: Any) -> None:
        if not agent.accepts_shape(observation_space.shape):
            raise ValueError(f"The agent expects observations of {agent.frame_space}, got {observation_space}")
        if form == "action" and agent.n_frames > 1:
            raise ValueError("An adversary for an agent with a frame stack requires form='observation', got 'action'")
        self.form = form or ("observation" if agent.is_stateful or agent.get_gradient_error() else "action")
        self._directions = np.empty(0)
        attack = LearnedAttack(lambda _: self._directions, self.form)
        self.noise = create_standalone_noise(observation_space, attack, **settings)
        self.noise.attach_agent(agent)
        self.noise.get_requirements().check_agent(agent)
        n_dimensions = agent.n_outputs if attack.needs_agent else observation_space.low.size
        self.action_space = spaces.Box(-_DIRECTION_BOUND, _DIRECTION_BOUND, (n_dimensions,), np.float32)

    def apply_actions(self, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        self._directions = actions
        return self.noise.perturb_observations(observations)


class ForceActuator(AdversaryActuator):
    """Sets the forces of the ``AdversarialPush`` wrapper of each env."""

    def __init__(self, venv: VecEnv) -> None:
        has_wrapper = venv.env_is_wrapped(AdversarialPush)
        if missing_indices := [index for index, is_wrapped in enumerate(has_wrapper) if not is_wrapped]:
            raise ValueError(
                f"RarlCallback requires an AdversarialPush wrapper on every env, but env indices {missing_indices} "
                "have none"
            )
        self._venv = venv
        action_sizes = [
            venv.env_method(AdversarialPush.set_env_index.__name__, env_index, indices=env_index)[0]
            for env_index in range(venv.num_envs)
        ]
        self.action_space = spaces.Box(-1.0, 1.0, (action_sizes[0],), np.float32)

    def apply_actions(self, actions: np.ndarray, observations: np.ndarray) -> np.ndarray:
        self._venv.env_method(AdversarialPush.set_adversary_actions.__name__, actions)
        return observations

    def discard_actions(self) -> None:
        with suppress(*WORKER_DISCONNECT_ERRORS):
            self._venv.env_method(AdversarialPush.set_adversary_actions.__name__, [None] * self._venv.num_envs)


class AdversaryEnv(VecEnvWrapper):
    """
    The adversary's env. Its actions perturb the agent's observations or env, and its rewards are the negated rewards of
    the agent.

    :param venv: The agent's env.
    :param actuator: Applies the adversary's actions.
    :param predict: The agent's ``predict`` method.
    """

    def __init__(self, venv: VecEnv, actuator: AdversaryActuator, predict: PredictFunction) -> None:
        super().__init__(venv, action_space=actuator.action_space)
        self._actuator, self._predict_actions = actuator, predict

    def reset(self) -> np.ndarray:
        observations = cast(np.ndarray, self.venv.reset())
        self.resume_episodes(observations, np.ones(self.num_envs, dtype=bool))
        return observations

    def resume_episodes(self, observations: np.ndarray, episode_starts: np.ndarray) -> None:
        """Store the current ``observations`` and ``episode_starts`` of ``venv``, which the agent may have stepped."""
        self._unperturbed_observations, self._episode_starts = observations, episode_starts
        self._agent_state: RecurrentState = None

    def step_async(self, actions: np.ndarray) -> None:
        observations = self._actuator.apply_actions(actions, self._unperturbed_observations)
        agent_actions, self._agent_state = self._predict_actions(observations, self._agent_state, self._episode_starts)
        self.venv.step_async(agent_actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._unperturbed_observations, self._episode_starts = cast(np.ndarray, observations), dones
        return observations, -rewards, dones, infos
