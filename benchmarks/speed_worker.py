"""
The worker process of speed.py. It reads one JSON request per line, and writes one JSON response for each.

This script also runs in the virtual environment of the peer libraries, which has Python 3.14 and no sb3-robust. Each
optional library is therefore imported by the function that uses it.
"""

import gc
import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import mujoco
import numpy as np
import torch as th
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize

type WrapperFactory = Callable[[gym.Env], gym.Env]

NOISE_KWARGS: dict[str, dict[str, object]] = {
    "ProcessNoise": {"epsilon": 0.01, "probability": 0.1},
    "ObservationNoise": {"epsilon": 0.01, "probability": 0.1},
    "ActionNoise": {"epsilon": 0.01, "probability": 0.1},
    "DynamicsNoise": {"parameters": {"mass": (0.5, 1.5)}},
}
ARPL_KWARGS = {"attack": "arpl", "epsilon": 0.02, "units": "normalized", "probability": 0.1}
N_PRETRAINING_STEPS = 400_000

gym.register(
    "CustomXml-v0", HopperEnv, max_episode_steps=1000, kwargs={"xml_file": str(Path(__file__).with_name("stilt.xml"))}
)


@dataclass
class Timer:
    """Accumulates the duration of all calls to the functions that `wrap_function` returns."""

    seconds: float = 0.0

    def wrap_function(self, function: Callable[..., None], weight: float = 1.0) -> Callable[..., None]:
        def call_timed_function(*args: Any) -> None:
            start_time = time.perf_counter()
            function(*args)
            self.seconds += weight * (time.perf_counter() - start_time)

        return call_timed_function


@dataclass
class Workload:
    env: gym.Env | VecEnv
    #: Runs a fixed number of env steps, and returns that number.
    run_steps: Callable[[], int]
    mujoco_timer: Timer = field(default_factory=Timer)

    def time_mujoco(self) -> None:
        """Make `mujoco_timer` measure the physics of `env`, a `BatchVecEnv`, as an average over its threads."""
        venv, run_steps = self.env.unwrapped, self.run_steps
        if hasattr(task := venv._stepper.task, "batch") and not task.runs_in_place:
            task.batch.step = self.mujoco_timer.wrap_function(task.batch.step)
            return
        timed_step = self.mujoco_timer.wrap_function(mujoco.mj_step, 1 / venv.n_threads)
        self.run_steps = patch("mujoco.mj_step", lambda model, data, nstep=1: timed_step(model, data, nstep))(run_steps)


def create_vec_env(task: str, n_envs: int, vec_env: str, wrapper: WrapperFactory | None = None) -> VecEnv:
    if vec_env == "batch":
        from sb3_robust import BatchVecEnv as vec_env_class
    else:
        vec_env_class = {"dummy": DummyVecEnv, "subproc": partial(SubprocVecEnv, start_method="fork")}[vec_env]
    return make_vec_env(task, n_envs, seed=0, vec_env_cls=vec_env_class, wrapper_class=wrapper)


@cache
def create_noise_wrapper_factory(class_name: str, task: str) -> WrapperFactory:
    import sb3_robust

    if class_name == "default config":
        from sb3_robust.perturbations import create_default_perturbations

        return partial(sb3_robust.apply_perturbations, config=create_default_perturbations(gym.make(task)))
    return partial(getattr(sb3_robust, class_name), **NOISE_KWARGS[class_name])


def add_all_perturbations(env: gym.Env, task: str) -> gym.Env:
    """Apply the default perturbation config at its full magnitude, and ARPL's attack on the observations."""
    import sb3_robust

    return sb3_robust.ObservationNoise(create_noise_wrapper_factory("default config", task)(env), **ARPL_KWARGS)


def sample_actions(space: gym.spaces.Box, *batch_shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(space.low, space.high, (*batch_shape, *space.shape)).astype(np.float32)


def create_single_env_workload(task: str, wrapper: str | None = None) -> Workload:
    env = create_noise_wrapper_factory(wrapper, task)(gym.make(task)) if wrapper else gym.make(task)
    env.reset(seed=0)
    actions = sample_actions(env.action_space, 500)

    def run_steps() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return Workload(env, run_steps)


def create_stepping_workload(task: str, n_envs: int, vec_env: str, wrapper: str | None = None) -> Workload:
    if vec_env == "envpool":
        import envpool

        env = envpool.make_gymnasium(task, num_envs=n_envs, seed=0)
    else:
        env = create_vec_env(task, n_envs, vec_env, create_noise_wrapper_factory(wrapper, task) if wrapper else None)
    env.reset()
    action_batches = sample_actions(env.action_space, max(5, 800 // n_envs), n_envs)

    def run_steps() -> int:
        for actions in action_batches:
            env.step(actions)
        return n_envs * len(action_batches)

    workload = Workload(env, run_steps)
    if vec_env == "batch":
        workload.time_mujoco()
    return workload


def create_training_workload(
    task: str, n_envs: int, vec_env: str, algo: str, width: int, method: str, checkpoint: str | None = None
) -> Workload:
    """
    Return a workload that calls `learn`.

    `method` is the name of an sb3-robust training method, or "sb3" or "sbx" to train without the plug-in.
    `checkpoint` is a file from `save_trained_policy`, from which the training continues.
    """
    algorithm_class, policy, wrapper, callback = {"ppo": PPO, "trpo": TRPO}[algo], "MlpPolicy", None, None
    if method == "sbx":
        from sbx import PPO as algorithm_class
    elif method != "sb3":
        import sb3_robust

        algorithm_class, policy = {"ppo": sb3_robust.PPO, "trpo": TRPO}[algo], sb3_robust.MlpPolicy
        wrapper, callback = {
            "nominal": (None, None),
            "arpl": (partial(sb3_robust.ProcessNoise, **ARPL_KWARGS), sb3_robust.AdversaryCallback()),
            "rarl": (sb3_robust.AdversarialPush, sb3_robust.RarlCallback()),
            "atla": (None, sb3_robust.AtlaCallback(0.1)),
            "smooth": (None, sb3_robust.SmoothnessCallback(0.1)),
            "robust": (
                partial(add_all_perturbations, task=task),
                [sb3_robust.AdversaryCallback(), sb3_robust.SmoothnessCallback(0.1)],
            ),
        }[method]
    env, n_steps = VecNormalize(create_vec_env(task, n_envs, vec_env, wrapper)), max(8, 4096 // n_envs)
    policy_kwargs = {"net_arch": [width, width]}
    model = algorithm_class(policy, env, n_steps=n_steps, batch_size=512, policy_kwargs=policy_kwargs, seed=0)
    if checkpoint is not None:
        weights, mean, variance = th.load(checkpoint)
        model.policy.load_state_dict(weights)
        env.obs_rms.mean, env.obs_rms.var, env.obs_rms.count = mean.numpy(), variance.numpy(), N_PRETRAINING_STEPS
    # Several rollouts amortize the start of the callbacks, and contain the turns of both players.
    n_rollouts = 1 if callback is None else 3 if method in ("rarl", "atla") else 2
    total_timesteps = n_rollouts * n_steps * n_envs

    def run_steps() -> int:
        # Only wide networks are faster with a second thread.
        th.set_num_threads(1 if width <= 64 else os.process_cpu_count())
        model.learn(total_timesteps, callback, reset_num_timesteps=False)
        return total_timesteps

    workload = Workload(env, run_steps)
    if method == "nominal":
        workload.time_mujoco()
    return workload


def measure_first_steps(n_steps: int, **request: Any) -> dict[str, float]:
    """Measure the first `n_steps` steps of a training run, including the creation of the envs and the model."""
    start_time, n_completed_steps = time.perf_counter(), 0
    workload = create_training_workload(**request)
    while n_completed_steps < n_steps:
        n_completed_steps += workload.run_steps()
    steps_per_second = n_completed_steps / (time.perf_counter() - start_time)
    workload.env.close()
    return {"steps_per_second": steps_per_second}


def save_trained_policy(task: str, checkpoint: str) -> None:
    """Train until the episodes are long, and save the weights and the observation statistics to `checkpoint`."""
    import sb3_robust

    env = VecNormalize(create_vec_env(task, 32, "batch"))
    model = sb3_robust.PPO("MlpPolicy", env, 1e-3, n_steps=128, batch_size=512, seed=0).learn(N_PRETRAINING_STEPS)
    th.save((model.policy.state_dict(), th.tensor(env.obs_rms.mean), th.tensor(env.obs_rms.var)), checkpoint)


WORKLOAD_FACTORIES: dict[str, Callable[..., Workload]] = {
    "single_env": create_single_env_workload,
    "stepping": create_stepping_workload,
    "training": create_training_workload,
}


SINGLE_RUN_HANDLERS: dict[str, Callable[..., object]] = {
    "first_steps": measure_first_steps,
    "pretraining": save_trained_policy,
}


def measure_workload(workload: Workload, min_seconds: float) -> dict[str, float]:
    workload.mujoco_timer.seconds = 0.0
    n_steps, start_time = 0, time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < min_seconds or not n_steps:
        n_steps += workload.run_steps()
    peak_kilobytes = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    return {
        "steps_per_second": n_steps / elapsed_seconds,
        "peak_megabytes": peak_kilobytes / 1000,
        "mujoco_fraction": workload.mujoco_timer.seconds / elapsed_seconds,
    }


def release_workloads(workloads: dict[str, Workload]) -> None:
    while workloads:
        workloads.popitem()[1].env.close()
    gc.collect()
    # Writing 5 to clear_refs resets VmHWM, the peak resident memory of this process.
    Path("/proc/self/clear_refs").write_text("5")


def serve_requests() -> None:
    # Libraries print to stdout, which must contain only the responses.
    response_stream, sys.stdout = sys.stdout, sys.stderr
    mujoco.set_mju_user_warning(lambda _: None)
    th.set_num_threads(1)
    workloads: dict[str, Workload] = {}
    all_cores = sorted(os.sched_getaffinity(0))
    for request_line in sys.stdin:
        request, response = json.loads(request_line), None
        request_kind = request.pop("kind")
        for thread_id in map(int, os.listdir("/proc/self/task")):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread_id, all_cores[: request.get("n_cores")])
        request.pop("n_cores", None)
        if request_kind == "clear":
            release_workloads(workloads)
        elif request_kind in SINGLE_RUN_HANDLERS:
            response = SINGLE_RUN_HANDLERS[request_kind](**request)
        else:
            min_seconds = request.pop("min_seconds")
            if request_line not in workloads:
                workloads[request_line] = WORKLOAD_FACTORIES[request_kind](**request)
                # An untimed warm-up, which includes any compilation.
                workloads[request_line].run_steps()
            response = measure_workload(workloads[request_line], min_seconds)
        print(json.dumps(response), file=response_stream, flush=True)


if __name__ == "__main__":
    serve_requests()
