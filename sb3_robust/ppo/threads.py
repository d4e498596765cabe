"""The threads of the update."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from time import perf_counter

import torch as th
from threadpoolctl import ThreadpoolController

from sb3_robust.jobs import get_available_cpu_count

#: For a smaller product of the batch size and the critic's parameter count, passing the GIL costs more than it saves.
_MIN_PARALLEL_WORK = 1_000_000
#: The number of epochs after which the slower mode is measured again.
_MEASUREMENT_INTERVAL = 32
#: The worker thread must reduce the duration of an epoch to this fraction, since it takes CPU time from other jobs.
_MAX_DURATION_RATIO = 0.9


class WorkerSelector:
    """
    Decides for each epoch whether a worker thread computes the critic's gradient.

    The benefit depends on the sizes of the arrays and on whether a core is idle, so both modes are timed. They compute
    the same results.
    """

    def __init__(self) -> None:
        self._epoch_count = 0
        #: The durations of the last epochs without and with the worker thread. Their minimum ignores an outlier.
        self._durations = [deque[float](maxlen=3) for _ in range(2)]

    @contextmanager
    def select_worker(self, work: int) -> Iterator[Executor | None]:
        """Yield the executor for an epoch, or ``None``. ``work`` is the critic's multiplication count per minibatch."""
        if work < _MIN_PARALLEL_WORK or get_available_cpu_count() < 2:
            yield None
            return
        serial_duration, worker_duration = (min(durations, default=0.0) for durations in self._durations)
        is_worker_faster = worker_duration < _MAX_DURATION_RATIO * serial_duration
        self._epoch_count += 1
        uses_worker = is_worker_faster != (self._epoch_count % _MEASUREMENT_INTERVAL == 0)
        start_time = perf_counter()
        # The executor starts its thread at the first `submit`.
        with ThreadPoolExecutor(1, thread_name_prefix="critic") as executor:
            yield executor if uses_worker else None
        self._durations[uses_worker].append(perf_counter() - start_time)


def limit_blas_threads() -> AbstractContextManager:
    """Run BLAS on one thread. Its idle threads spin, which takes cores from the simulator and the worker thread."""
    return _find_blas_libraries().limit(limits=1)


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """Run torch's operations on one thread."""
    previous_thread_count = th.get_num_threads()
    th.set_num_threads(1)
    try:
        yield
    finally:
        th.set_num_threads(previous_thread_count)


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
