"""
Run a training command on Hopper-v5, and print the seconds from START_TIME until the agent reaches a return.

speed.py starts this script, possibly with another checkout of sb3-robust or without it. The evaluations are not timed.
"""

import argparse
import math
import os
import runpy
import sys
import time
from typing import Any
from unittest.mock import patch

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

N_EVAL_EPISODES = 5
#: The interval between evaluations, as a fraction of the time so far. It bounds the error of the result.
EVAL_INTERVAL_FRACTION = 0.07


class ExitAtReturnCallback(BaseCallback):
    """Ends the process at `target_return`, or after `timeout` seconds."""

    def __init__(self, start_time: float, target_return: float, timeout: float) -> None:
        super().__init__()
        self._start_time, self._target_return, self._timeout = start_time, target_return, timeout
        self._next_eval_seconds = 0.0
        self._eval_env: VecNormalize | None = None

    def _on_step(self) -> bool:
        if (seconds := time.time() - self._start_time) < self._next_eval_seconds:
            return True
        if seconds > self._timeout:
            exit_with_result(math.inf)
        if self._compute_mean_return() >= self._target_return:
            exit_with_result(seconds)
        self._start_time, self._next_eval_seconds = time.time() - seconds, (1 + EVAL_INTERVAL_FRACTION) * seconds
        return True

    def _compute_mean_return(self) -> float:
        if self._eval_env is None:
            self._eval_env = VecNormalize(make_vec_env("Hopper-v5", N_EVAL_EPISODES, seed=0), training=False)
        self._eval_env.obs_rms = self.model.get_vec_normalize_env().obs_rms
        return evaluate_policy(self.model, self._eval_env, N_EVAL_EPISODES)[0]


def exit_with_result(seconds: float) -> None:
    print(f"\n{seconds}", flush=True)
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start_time", type=float, help="the value of time.time() before this process was started")
    parser.add_argument("target_return", type=float)
    parser.add_argument("timeout", type=float, help="the seconds after which the result is inf")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the arguments of `python -m`")
    args = parser.parse_args()
    exit_callback = ExitAtReturnCallback(args.start_time, args.target_return, args.timeout)
    init_callback = BaseAlgorithm._init_callback

    def add_exit_callback(model: BaseAlgorithm, callback: Any, *other_args: Any) -> BaseCallback:
        callbacks = CallbackList([init_callback(model, callback, *other_args), exit_callback])
        exit_callback.init_callback(model)
        callbacks.model = model
        return callbacks

    sys.argv = args.command
    with patch.object(BaseAlgorithm, "_init_callback", add_exit_callback):
        try:
            runpy.run_module(args.command[0], run_name="__main__")
        except SystemExit as error:
            if error.code:
                raise
    exit_with_result(math.inf)


if __name__ == "__main__":
    main()
