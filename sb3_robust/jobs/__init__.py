"""Running independent jobs on the local machine or on a Dask cluster."""

from sb3_robust.jobs.checkpoints import DEFAULT_CHECKPOINT_INTERVAL, get_checkpoint_store
from sb3_robust.jobs.cluster import use_cluster
from sb3_robust.jobs.job import WORKER_DISCONNECT_ERRORS, Job, ProgressCallback, get_available_cpu_count
from sb3_robust.jobs.runner import JobsFailedError, preload_workers, run_jobs

__all__ = [
    "DEFAULT_CHECKPOINT_INTERVAL",
    "WORKER_DISCONNECT_ERRORS",
    "Job",
    "JobsFailedError",
    "ProgressCallback",
    "get_available_cpu_count",
    "get_checkpoint_store",
    "preload_workers",
    "run_jobs",
    "use_cluster",
]
