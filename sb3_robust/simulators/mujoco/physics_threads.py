"""The threads that run the physics of envs in their own ``MjData``. MuJoCo releases the GIL during a step."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


def run_concurrently(
    indices: deque[int], run_here: Callable[[int], None], run_in_worker: Callable[[int], None], n_threads: int
) -> None:
    """
    Call one of two functions for each of ``indices``, and empty that deque.

    :param run_here: Runs on the calling thread, which takes indices from the start.
    :param run_in_worker: Runs on the other ``n_threads - 1`` threads, which take indices from the end.
    """
    futures = [
        _get_executor(n_threads - 1, os.getpid()).submit(_drain, indices.pop, run_in_worker)
        for _ in range(min(n_threads, len(indices)) - 1)
    ]
    try:
        _drain(indices.popleft, run_here)
    finally:
        indices.clear()
        # A future that has not started has no index left to take.
        for future in futures:
            if not future.cancel():
                future.result()


@cache
def _get_executor(n_workers: int, process_id: int) -> ThreadPoolExecutor:
    """Return the executor of a process. A forked process does not inherit the threads of its parent."""
    return ThreadPoolExecutor(n_workers, thread_name_prefix="physics")


def _drain(pop: Callable[[], int], run: Callable[[int], None]) -> None:
    """Call ``run(pop())`` until the deque is empty. Another thread may empty it at any time."""
    while True:
        try:
            index = pop()
        except IndexError:
            return
        run(index)
