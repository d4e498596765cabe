"""Training an observation attack with PPO against a frozen agent."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_robust.adversarial.adversary_env import AdversaryEnv, ObservationActuator
from sb3_robust.adversarial.learned_attack import LearnedAttack
from sb3_robust.agents import Agent, ObservationNormalizer
from sb3_robust.common.rng import preserve_rng_state
from sb3_robust.common.spaces import is_flat_float_box
from sb3_robust.common.validation import check_integer
from sb3_robust.jobs import ProgressCallback
from sb3_robust.policies import MlpPolicy
from sb3_robust.ppo import PPO
from sb3_robust.vec_env import BatchVecEnv

DEFAULT_ADVERSARY_STEPS = 1_000_000
MAX_OBSERVATION_DIMENSIONS = 1000
_POLICY_KWARGS: dict[str, Any] = {"activation_fn": th.nn.ReLU}
_N_ENVS = 32
#: Training starts at this multiple of ``epsilon``, since an agent that rarely fails provides no learning signal.
_INITIAL_EPSILON_MULTIPLIER = 3.0
#: The fraction of ``total_timesteps`` over which the multiplier of ``epsilon`` decays to 1.
_EPSILON_DECAY_FRACTION = 0.6


def train_adversary(
    agent: Agent | BaseAlgorithm,
    make_env: Callable[[], gym.Env],
    epsilon: float,
    *,
    units: str = "normalized",
    norm: str = "linf",
    mask: ArrayLike | None = None,
    total_timesteps: int = DEFAULT_ADVERSARY_STEPS,
    form: str | None = None,
    seed: int = 0,
    report: ProgressCallback | None = None,
) -> LearnedAttack:
    """
    Train an adversary that perturbs the observations of an agent at every step.

    :param agent: The agent to attack, or an SB3 model. It is not modified.
    :param make_env: A function that creates one env without noise wrappers.
    :param epsilon: The maximum magnitude of a perturbation.
    :param units: The unit of ``epsilon``: ``"raw"`` for the env's units, or ``"normalized"`` for standard deviations of
        the agent's observations.
    :param norm: ``"linf"`` to bound each dimension by ``epsilon``, or ``"l2"`` to bound the Euclidean norm.
    :param mask: For each observation dimension, whether the adversary may perturb it.
    :param total_timesteps: The number of env steps for which the adversary is trained.
    :param form: ``"action"`` if the adversary outputs the direction in which the perturbation must move the agent's
        action, or ``"observation"`` if it outputs the direction of the perturbation. The default is ``"action"`` if
        ``agent`` is differentiable and has no frame stack, and otherwise ``"observation"``.
    :param seed: The random seed of the adversary's training.
    :param report: A function that receives the completed fraction of ``total_timesteps`` after each step.
    :return: An attack for the ``attack`` argument of a noise wrapper.
    """
    check_integer("total_timesteps", total_timesteps, high=2**53)
    agent = Agent.from_model_or_agent(agent)
    venv = BatchVecEnv([make_env] * _N_ENVS, verbose=False)
    space = check_learned_attack_space(venv.envs[0])
    actuator = ObservationActuator(space, agent, form, epsilon=epsilon, units=units, norm=norm, mask=mask)
    env = VecNormalize(AdversaryEnv(venv, actuator, partial(agent.predict, deterministic=True)))
    final_epsilon = actuator.noise.epsilon

    def on_step(*_: object) -> bool:
        progress = model.num_timesteps / total_timesteps
        remaining_decay = max(0.0, 1.0 - progress / _EPSILON_DECAY_FRACTION)
        actuator.noise.epsilon = final_epsilon * _INITIAL_EPSILON_MULTIPLIER**remaining_decay
        if report is not None:
            report(progress)
        return True

    with preserve_rng_state():
        model = _create_adversary_model(env, seed)
        model.learn(total_timesteps, ConvertCallback(on_step))
    env.close()
    return LearnedAttack(partial(_predict_directions, Agent.from_model(model)), actuator.form)


def encode_attack(attack: LearnedAttack) -> dict[str, Any]:
    """Return a result of :func:`train_adversary` as values that JSON stores without loss."""
    adversary: Agent = cast(partial, attack.compute_directions).args[0]
    space = cast(spaces.Box, adversary.policy.action_space)
    assert adversary.statistics is not None
    return {
        "form": attack.form,
        "action_bounds": [space.low.tolist(), space.high.tolist()],
        "statistics": [np.asarray(values).tolist() for values in adversary.statistics.to_tuple()],
        "weights": {name: weights.tolist() for name, weights in adversary.policy.state_dict().items()},
    }


@preserve_rng_state()
def decode_attack(content: Mapping[str, Any]) -> LearnedAttack:
    """Return the attack for which :func:`encode_attack` returned ``content``."""
    statistics = ObservationNormalizer(*map(np.array, content["statistics"]))
    action_space = spaces.Box(*np.array(content["action_bounds"], np.float32))
    policy = MlpPolicy(
        spaces.Box(-np.inf, np.inf, statistics.mean.shape), action_space, lambda _: 0.0, **_POLICY_KWARGS
    )
    policy.load_state_dict({name: th.tensor(weights) for name, weights in content["weights"].items()})
    return LearnedAttack(partial(_predict_directions, Agent(policy, statistics)), content["form"])


def check_learned_attack_space(env: gym.Env) -> spaces.Box:
    """Return the observation space of ``env``, or raise ``ValueError`` if ``LearnedAttack`` does not support it."""
    space = env.observation_space
    if not is_flat_float_box(space) or space.shape[0] > MAX_OBSERVATION_DIMENSIONS:
        raise ValueError(
            f"A learned attack requires a flat Box of at most {MAX_OBSERVATION_DIMENSIONS} floats as the observation "
            f"space, got {space}"
        )
    return space


def _create_adversary_model(env: VecEnv, seed: int) -> PPO:
    return PPO(
        MlpPolicy,
        env,
        learning_rate=LinearSchedule(2e-3, 0.0, 1.0),
        n_steps=128,
        batch_size=512,
        n_epochs=5,
        gamma=0.99,
        gae_lambda=0.95,
        ent_coef=0.0,
        policy_kwargs=dict(_POLICY_KWARGS),
        # The offset `2**31` separates the training seeds from the seeds of evaluation episodes.
        seed=2**31 + seed % 2**30,
        device="cpu",
    )


def _predict_directions(adversary: Agent, observations: np.ndarray) -> np.ndarray:
    return adversary.predict(observations, deterministic=True)[0]
