"""Measures the peak memory of `PDVF.learn`, and the latency of selecting a policy embedding."""

import argparse
import resource
import timeit

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust import PDVF, Agent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # SwimmerCurrent has the longest episodes of the bundled families.
    parser.add_argument("--env", default="sb3_robust/SwimmerCurrent-v0", help="the ID of a family of envs")
    parser.add_argument("--policies", type=int, default=100, help="the size of the population")
    args = parser.parse_args()
    th.set_num_threads(1)

    # Neither measurement depends on the returns of the policies or on the number of updates.
    env = gym.make(args.env)
    policies = [ActorCriticPolicy(env.observation_space, env.action_space, lambda _: 0.0) for _ in range(args.policies)]
    model = PDVF(list(map(Agent, policies)), args.env, embedding_updates=20, value_updates=20, n_stages=2).learn(0)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")

    observation, policy_state = np.zeros(env.observation_space.shape), None
    for _ in range(model.policy.probe_steps):
        policy_state = model.predict(observation, policy_state)[1]
    for selection_rule in ("archive", "closed form"):
        model.policy.selection_rule = selection_rule
        latency_seconds = min(timeit.repeat(lambda: model.predict(observation, policy_state), number=100)) / 100
        print(f"Latency of the selection step for one env, {selection_rule}: {1000 * latency_seconds:.2f} ms")


if __name__ == "__main__":
    main()
