"""``Agent.predict`` equals the ``predict`` of SB3 and sb3-contrib on sampled policies, spaces and wrapper stacks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_robust import evaluate
from sb3_robust.agents import Agent

N_ENVS = 3
FLOATS, INTEGERS = spaces.Box(-3, 5, (2,)), spaces.Box(0, 20, (2,), np.int64)
STACKABLE_SPACES = [
    FLOATS,
    INTEGERS,
    spaces.Box(-3, 5, (1,), np.float64),
    spaces.Box(-3, 5, (2, 3)),
    spaces.Dict([("z", FLOATS), ("count", INTEGERS), ("matrix", spaces.Box(0, 1, (2, 2), np.float64))]),
]
DISCRETE_SPACES = [spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]
MIXED_SPACE = spaces.Dict({"z": FLOATS} | {f"key{index}": space for index, space in enumerate(DISCRETE_SPACES)})
CONTINUOUS_SPACES = [spaces.Box(-0.2, 0.7, (2,))]
OFF_POLICY_KWARGS = {"buffer_size": 10}
#: The action spaces and the constructor arguments of each algorithm.
ALGORITHMS = {
    A2C: ([*CONTINUOUS_SPACES, spaces.Box(-1, 1, (2, 2)), *DISCRETE_SPACES], {"policy_kwargs": {"ortho_init": False}}),
    MaskablePPO: (DISCRETE_SPACES[:2], {}),
    RecurrentPPO: ([*CONTINUOUS_SPACES, DISCRETE_SPACES[0]], {"policy_kwargs": {"lstm_hidden_size": 4}}),
    **dict.fromkeys((SAC, TD3, TQC), (CONTINUOUS_SPACES, OFF_POLICY_KWARGS)),
    **dict.fromkeys((DQN, QRDQN), (DISCRETE_SPACES[:1], OFF_POLICY_KWARGS)),
}
WRAPPER_STACKS = [[], ["normalize"], ["stack"], ["normalize", "stack"], ["stack", "normalize"]]
OBSERVATION_CASES = [
    *((space, wrapper_names) for space in STACKABLE_SPACES for wrapper_names in WRAPPER_STACKS),
    *((space, []) for space in (*DISCRETE_SPACES, MIXED_SPACE)),
    (MIXED_SPACE, ["normalize"]),
]


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last_observation = self.observation_space.sample()
        return self.last_observation, {}

    def step(self, action):
        return self.reset()[0], 0.0, self.np_random.random() < 0.2, False, {}


def get_raw_observations(envs):
    observations = [env.last_observation for env in envs]
    if isinstance(observations[0], dict):
        return {key: np.array([observation[key] for observation in observations]) for key in observations[0]}
    return np.array(observations)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_predict_matches_sb3(algorithm):
    rng = np.random.default_rng(list(ALGORITHMS).index(algorithm))
    action_spaces, kwargs = ALGORITHMS[algorithm]
    n_cases = 6 if kwargs is OFF_POLICY_KWARGS else len(OBSERVATION_CASES)
    for case_index in rng.permutation(len(OBSERVATION_CASES))[:n_cases]:
        (space, wrapper_names), action_space = OBSERVATION_CASES[case_index], rng.choice(np.arange(len(action_spaces)))
        if algorithm is RecurrentPPO and (space is MIXED_SPACE or space in DISCRETE_SPACES):
            continue  # sb3-contrib passes a NumPy integer as the input size, which torch's LSTM rejects.
        space.seed(0)
        envs = [RandomEnv(space, action_spaces[action_space]) for _ in range(N_ENVS)]
        venv = DummyVecEnv([lambda env=env: env for env in envs])
        for name in wrapper_names:
            keys = ["z"] if space is MIXED_SPACE else None
            venv = VecFrameStack(venv, 2) if name == "stack" else VecNormalize(venv, clip_obs=1.2, norm_obs_keys=keys)
        policy = ("MultiInput" if isinstance(space, spaces.Dict) else "Mlp") + "Lstm" * (algorithm is RecurrentPPO)
        policy_kwargs = {"net_arch": [8], **kwargs.get("policy_kwargs", {})}
        model = algorithm(f"{policy}Policy", venv, seed=0, **kwargs | {"policy_kwargs": policy_kwargs})
        venv.reset()
        if normalizer := model.get_vec_normalize_env():
            normalizer.training = False
        agent, observations = Agent.from_model(model), venv.reset()
        state, expected_state, episode_starts = None, None, np.ones(N_ENVS, bool)
        for _ in range(5):
            options = {"episode_start": episode_starts, "deterministic": True}
            if algorithm is MaskablePPO:
                options["action_masks"] = rng.random((N_ENVS, spaces.flatdim(venv.action_space))) < 0.7
            expected, expected_state = model.predict(observations, expected_state, **options)
            actual, state = agent.predict(get_raw_observations(envs), state, **options)
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True, err_msg=f"{space} {wrapper_names}")
            observations, _, episode_starts, _ = venv.step(expected)


class ConstantMaskedEnv(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def action_masks(self):
        return np.array([True, True, False])

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        return np.ones(1, np.float32), float(action), False, self.step_count == 6, {}


def test_evaluate_combines_action_masks_with_frame_stack():
    model = MaskablePPO("MlpPolicy", VecFrameStack(DummyVecEnv([ConstantMaskedEnv]), 2), policy_kwargs={"net_arch": []})
    # Action 2 has the largest logit but is masked. Action 1 exceeds action 0 once the previous frame is 1.
    model.policy.action_net.weight.data[:] = model.policy.action_net.weight.new([[0, 1], [2, 0], [0, 9]])
    assert evaluate(model, env_id=ConstantMaskedEnv, suites=["nominal"], episodes=2)["return"].tolist() == [5, 5]
