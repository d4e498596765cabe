"""The direction of each attack, compared with finite differences and known optima."""

from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, PPO, SAC, TD3

from sb3_robust import Agent, DynamicsNoise, ObservationNoise, ProcessNoise, connect
from sb3_robust.agents import ObservationNormalizer
from sb3_robust.perturbations import Attack, FullGradient
from tests.support.agents import compute_action_norm, compute_finite_differences, compute_value, make_agent
from tests.support.envs import CLASSIC_ENV_IDS, V5_ENV_IDS, get_state, sample_actions
from tests.support.noise_wrappers import StepComparison


class ConstantValueAttack(Attack):
    """Returns the same value for every coordinate, regardless of the budget."""

    needs_agent = False

    def __init__(self, value):
        self.value = value

    def __call__(self, target):
        return np.full((len(target.epsilon), target.n_coordinates), self.value)


def attack_third_step(wrapper, env_id, **settings):
    """Return the agent, and a ``StepComparison`` of an attacked and an unperturbed env at their third step."""
    noisy_env, clean_env = wrapper(gym.make(env_id), **settings), gym.make(env_id)
    agent = make_agent(clean_env)
    connect(noisy_env, agent)
    noisy_env.enabled = False
    for env in (noisy_env, clean_env):
        env.reset(seed=0)
    for step_index, action in enumerate(sample_actions(clean_env, 3)):
        noisy_env.enabled = step_index == 2
        step_results = noisy_env.step(action), clean_env.step(action)
    return agent, StepComparison(noisy_env, clean_env, *step_results)


def get_observation_change(comparison):
    return comparison.noisy_result[0] - comparison.clean_result[0].astype(float)


def attack_first_observation(agent, env_id, **settings):
    """Return the first observation with and without ``ObservationNoise``."""
    env = ObservationNoise(gym.make(env_id), **settings)
    connect(env, agent)
    return env.reset(seed=0)[0].astype(float), gym.make(env_id).reset(seed=0)[0].astype(float)


@pytest.mark.parametrize("units", ["raw", "normalized"])
@pytest.mark.parametrize("env_id", ["Hopper-v5", "Reacher-v5"])
def test_observation_attacks_match_finite_differences(env_id, units):
    agent, comparison = attack_third_step(ObservationNoise, env_id, epsilon=0)
    observation = comparison.clean_result[0]
    scale = agent.statistics.std if units == "normalized" else 1.0

    def compute_gradient(function):
        return compute_finite_differences(
            lambda offset: function(agent, observation + scale * offset), len(observation)
        )

    def run_attack(attack):
        _, comparison = attack_third_step(ObservationNoise, env_id, epsilon=0.01, attack=attack, units=units)
        return get_observation_change(comparison)

    norm_gradient = compute_gradient(compute_action_norm)
    squared_norm_gradient = 2 * compute_action_norm(agent, observation) * norm_gradient
    assert_close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-9)
    assert_close(run_attack("arpl-gradient"), 0.01 * scale * norm_gradient)
    assert_close(run_attack(FullGradient(squared=True)), 0.01 * scale * squared_norm_gradient)
    np.testing.assert_allclose(run_attack("arpl"), 0.01 * scale * np.sign(norm_gradient))
    np.testing.assert_allclose(run_attack("critic"), -0.01 * scale * np.sign(compute_gradient(compute_value)))


@pytest.mark.parametrize("env_id", [*V5_ENV_IDS, "Ant-v4", "Reacher-v4", "Humanoid-v4"])
def test_process_attack_matches_finite_differences_in_mujoco(env_id):
    agent, comparison = attack_third_step(ProcessNoise, env_id, epsilon=1e-3, attack="arpl-gradient")
    task, noisy_data = comparison.clean_env.unwrapped, comparison.noisy_env.unwrapped.data
    model, qpos, qvel = task.model, task.data.qpos.copy(), task.data.qvel.copy()

    def compute_norm_at_offset(offset):
        task.data.qpos, task.data.qvel = qpos, qvel + offset[model.nv :]
        mujoco.mj_integratePos(model, task.data.qpos, offset[: model.nv], 1.0)
        for run_pipeline_stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
            run_pipeline_stage(model, task.data)
        return compute_action_norm(agent, task._get_obs())

    expected = 1e-3 * compute_finite_differences(compute_norm_at_offset, 2 * model.nv)
    actual = np.concatenate([np.zeros(model.nv), noisy_data.qvel - qvel])
    mujoco.mj_differentiatePos(model, actual[: model.nv], 1.0, qpos, noisy_data.qpos)
    is_compared = actual != 0
    for joint in map(model.joint, np.flatnonzero(model.jnt_limited)):
        is_compared[joint.dofadr] &= joint.range[0] + 1e-3 < qpos[joint.qposadr] < joint.range[1] - 1e-3
    assert is_compared.sum() >= 0.5 * model.nv
    # These envs observe quantities such as body positions, which MuJoCo computes before the last substep. The attack
    # therefore differentiates at a slightly different state.
    tolerance = 0.05 if env_id.startswith(("Humanoid", "Reacher", "Pusher")) else 1e-4
    np.testing.assert_allclose(actual[is_compared], expected[is_compared], atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("env_id", CLASSIC_ENV_IDS)
def test_process_attack_matches_finite_differences_in_classic_control(env_id):
    agent, comparison = attack_third_step(ProcessNoise, env_id, epsilon=0.01, attack="arpl-gradient")
    clean_state = get_state(comparison.clean_env)

    def compute_norm_at_offset(offset):
        state = clean_state + offset
        observation = state if env_id == "CartPole-v1" else np.array([np.cos(state[0]), np.sin(state[0]), state[1]])
        return compute_action_norm(agent, observation)

    expected = 0.01 * compute_finite_differences(compute_norm_at_offset, len(clean_state))
    np.testing.assert_allclose(get_state(comparison.noisy_env) - clean_state, expected, rtol=1e-3)


def test_normalized_process_attack_moves_each_dimension_by_epsilon_standard_deviations():
    agent, comparison = attack_third_step(ProcessNoise, "Swimmer-v5", epsilon=0.01, attack="critic", units="normalized")
    np.testing.assert_allclose(np.abs(get_observation_change(comparison)) / agent.statistics.std, 0.01)


def test_attack_receives_parameters_that_outer_wrapper_appends():
    add_parameters = partial(DynamicsNoise, parameters={"mass": (0.5, 1.5)}, observe_parameters=True)
    add_attack = partial(ProcessNoise, epsilon=0.01, attack="arpl-gradient")
    observations = []
    for inner_wrapper, outer_wrapper in ((add_attack, add_parameters), (add_parameters, add_attack)):
        env = outer_wrapper(inner_wrapper(gym.make("Hopper-v5")))
        connect(env, make_agent(env))
        env.reset(seed=0)
        observations.append(env.step(np.zeros(3))[0])
    np.testing.assert_array_equal(*observations)


def create_saturated_model(cause, bias):
    """Return a model for Pendulum whose first output layer has ``bias``, or whose hidden ReLUs have ``-bias``."""
    off_policy_kwargs = {"buffer_size": 1, "seed": 0, "policy_kwargs": {"net_arch": [16]}}
    match cause:
        case "tanh":
            model = TD3("MlpPolicy", "Pendulum-v1", **off_policy_kwargs)
            model.actor.mu[-2].bias.data.fill_(bias)
        case "clip_mean":
            model = SAC("MlpPolicy", "Pendulum-v1", use_sde=True, **off_policy_kwargs)
            model.actor.mu[0].bias.data.fill_(bias)
        case "squashed_sde":
            model = PPO("MlpPolicy", "Pendulum-v1", use_sde=True, seed=0, policy_kwargs={"squash_output": True})
            model.policy.action_net.bias.data.fill_(bias)
        case "clipped_action":
            model = PPO("MlpPolicy", "Pendulum-v1", seed=0)
            model.policy.action_net.bias.data.fill_(bias)
        case "dead_relu":
            model = PPO("MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"activation_fn": th.nn.ReLU})
            for network in (model.policy.mlp_extractor.policy_net, model.policy.mlp_extractor.value_net):
                network[0].bias.data.fill_(-bias)
    return model


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("cause", ["tanh", "clip_mean", "squashed_sde", "clipped_action", "dead_relu"])
def test_saturated_attack_spends_budget(cause, norm):
    agent = Agent.from_model(create_saturated_model(cause, 30.0))
    # The gradient of an unclipped mean is not masked, so "arpl-gradient" remains proportional to it.
    for attack in ["arpl", "critic", "mad", "varied", *(["arpl-gradient"] if cause != "clipped_action" else [])]:
        offsets = np.subtract(*attack_first_observation(agent, "Pendulum-v1", epsilon=0.1, attack=attack, norm=norm))
        np.testing.assert_allclose(np.linalg.norm(offsets) if norm == "l2" else np.abs(offsets), 0.1, rtol=1e-4)


@pytest.mark.parametrize("cause", ["tanh", "clip_mean", "squashed_sde"])
def test_saturated_attack_follows_unsaturated_gradient(cause):
    saturated, unsaturated = (
        attack_first_observation(
            create_saturated_model(cause, bias), "Pendulum-v1", epsilon=0.1, attack="arpl", norm="l2"
        )
        for bias in (30.0, 1.0)
    )
    np.testing.assert_allclose(saturated, unsaturated, atol=1e-5)


def test_clipped_observation_receives_linf_budget_but_no_l2_budget():
    policy = make_agent(gym.make("Hopper-v5")).policy
    run_attack = partial(attack_first_observation, env_id="Hopper-v5", epsilon=0.1, attack="arpl")
    # The height, which is the first dimension, is 1.25.
    agent = Agent(policy, ObservationNormalizer(np.zeros(11), np.ones(11), clip=1.0))
    noisy_observation, clean_observation = run_attack(agent)
    unclipped_agent = Agent(policy, ObservationNormalizer(np.zeros(11), np.ones(11), clip=10.0))
    gradient = compute_finite_differences(
        lambda offset: compute_action_norm(unclipped_agent, clean_observation.clip(max=1) + offset), 11
    )
    np.testing.assert_allclose(noisy_observation - clean_observation, 0.1 * np.sign(gradient))
    assert abs(np.subtract(*run_attack(agent, norm="l2"))[0]) < 1e-6


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_gradient_attack_respects_scale(norm):
    agent, scale = make_agent(gym.make("Hopper-v5")), np.arange(11.0)
    noisy_observation, clean_observation = attack_first_observation(
        agent, "Hopper-v5", epsilon=0.01, attack="critic", norm=norm, scale=scale
    )
    gradient = compute_finite_differences(lambda steps: -compute_value(agent, clean_observation + scale * steps), 11)
    steps = np.sign(gradient) if norm == "linf" else gradient / np.linalg.norm(gradient)
    np.testing.assert_allclose(noisy_observation - clean_observation, 0.01 * scale * steps, rtol=1e-3)


def test_arpl_attack_increases_q_value_gap_of_dqn():
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1, seed=0, policy_kwargs={"net_arch": []})
    observations = attack_first_observation(model, "CartPole-v1", epsilon=0.1, attack="arpl")
    noisy_gap, clean_gap = model.q_net(th.tensor(np.array(observations), dtype=th.float32)).diff().abs()
    weight_difference = model.q_net.q_net[0].weight.diff(dim=0)
    assert (noisy_gap - clean_gap).item() == pytest.approx(0.1 * weight_difference.abs().sum().item(), rel=1e-4)


def test_critic_attack_evaluates_q_function_at_clean_observation():
    model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=1, seed=0, policy_kwargs={"net_arch": [16]})
    noisy_observation, clean_observation = attack_first_observation(
        model, "Pendulum-v1", epsilon=0.01, attack="critic", norm="l2"
    )

    def compute_q_value(offset):
        action = model.actor(th.tensor((clean_observation + offset)[None], dtype=th.float32), deterministic=True)
        return min(
            q_value.item() for q_value in model.critic(th.tensor(clean_observation[None], dtype=th.float32), action)
        )

    gradient = compute_finite_differences(compute_q_value, 3, step=0.01)
    np.testing.assert_allclose(
        noisy_observation - clean_observation, -0.01 * gradient / np.linalg.norm(gradient), atol=5e-4
    )


def test_mad_finds_optimum_of_linear_policy():
    model = PPO("MlpPolicy", "Hopper-v5", policy_kwargs={"net_arch": []}, seed=0)
    model.policy.action_net.weight.data *= th.tensor([[300.0], [100.0], [100.0]])
    model.policy.log_std.data = th.tensor([0.0, -2.5, 0.0])
    weights = (model.policy.action_net.weight / model.policy.log_std.exp()[:, None]).detach().numpy()
    noisy_observation, clean_observation = attack_first_observation(
        model, "Hopper-v5", epsilon=0.1, attack="mad", norm="l2"
    )
    assert np.linalg.norm(weights @ (noisy_observation - clean_observation)) == pytest.approx(
        0.1 * np.linalg.norm(weights, 2), rel=0.02
    )


@pytest.mark.parametrize("env_id", ["Hopper-v5", "CartPole-v1"])
def test_mad_changes_action_more_than_random_search(env_id):
    agent = make_agent(gym.make(env_id))
    noisy_observation, clean_observation = attack_first_observation(agent, env_id, epsilon=0.1, attack="mad")
    random_observations = clean_observation + np.random.default_rng(0).uniform(-0.1, 0.1, (100, len(clean_observation)))
    actions = agent.mean_action(
        th.from_numpy(np.vstack([clean_observation, noisy_observation, random_observations]))
    ).numpy()
    mad_distance, *random_distances = np.linalg.norm(actions[1:] - actions[0], axis=1)
    assert mad_distance > max(random_distances)


def test_attack_computes_gradient_under_no_grad():
    with th.no_grad():
        _, comparison = attack_third_step(ProcessNoise, "Hopper-v5", epsilon=0.1, attack="arpl")
    assert comparison.noisy_result[4]["process_noise"]
    assert np.abs(get_observation_change(comparison)).max() == pytest.approx(0.1)


def test_custom_attack_is_projected_onto_budget():
    _, comparison = attack_third_step(ObservationNoise, "Hopper-v5", epsilon=0.1, attack=ConstantValueAttack(5.0))
    np.testing.assert_allclose(get_observation_change(comparison), 0.1)


def test_custom_attack_with_non_finite_steps_raises_runtime_error():
    with pytest.raises(RuntimeError, match="ConstantValueAttack must return finite steps"):
        attack_third_step(ProcessNoise, "Hopper-v5", epsilon=0.1, attack=ConstantValueAttack(np.nan))
