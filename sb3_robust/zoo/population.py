"""Training of PD-VF's population, as one rl-zoo3 run per policy."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np
from filelock import FileLock
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_robust.common.file_io import DirectoryContents, read_directory, write_directory
from sb3_robust.common.provenance import Provenance, select_cache_path
from sb3_robust.jobs import Job, run_jobs
from sb3_robust.pdvf.alignment import apply_action_map
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.serialization import find_run
from sb3_robust.zoo.configs import Hyperparams
from sb3_robust.zoo.launcher import TrainingTask
from sb3_robust.zoo.provenance import compute_training_provenance

POPULATION_ALGO = "ppo"


@dataclass(frozen=True)
class PopulationTrainer:
    """
    Trains the specialists and their parent in a directory named after their settings and provenance.

    :param parent_timesteps: The env steps of the policy from which the specialists start. With 0, there is no parent.
    :param action_maps: If not empty, the parent is an anchor instead of a generalist, and each specialist starts with
        its element of ``action_maps`` applied.
    """

    cache_directory: Path
    env_id: str
    env_kwargs: Mapping[str, object]
    gym_packages: Sequence[str]
    seed: int | None
    parent_timesteps: int
    specialist_timesteps: int
    n_checkpoints: int
    hyperparams: Hyperparams
    perturbations: PerturbationConfig | None
    checkpoint_interval: float
    action_maps: Sequence[np.ndarray] = ()

    @property
    def settings(self) -> dict[str, object]:
        # The directory name is a hash of this dict, so changing a key or the key order invalidates cached populations.
        return {
            "env": self.env_id,
            "env_kwargs": repr(self.env_kwargs),
            "seed": self.seed,
            "steps": [self.parent_timesteps, self.specialist_timesteps],
            **self.hyperparams,
            "checkpoints": self.n_checkpoints,
            **({"perturbations": self.perturbations.to_dict()} if self.perturbations else {}),
            **({"parent": "anchor"} if self.action_maps else {}),
        }

    @cached_property
    def provenance(self) -> Provenance:
        return compute_training_provenance(self.env_id, dict(self.env_kwargs), self.hyperparams)

    def train_missing_runs(self, members: Sequence[int]) -> list[Path]:
        """Train the parent and a specialist for each of ``members``, unless cached. Return all run directories."""
        settings_hash = hashlib.sha256(json.dumps(self.settings).encode()).hexdigest()[:12]
        directory = select_cache_path(self.cache_directory / f"population-{settings_hash}", self.provenance)
        parent_directory = directory / ("anchor" if self.action_maps else "generalist")
        specialist_directories = {member: directory / f"member-{member}" for member in members}
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock"):
            if self.parent_timesteps and not parent_directory.exists():
                member_kwargs = {"member": members[0]} if self.action_maps else {}
                run_jobs([self._create_job(parent_directory, self.parent_timesteps, member_kwargs, None)])
            specialist_jobs = [
                self._create_job(
                    run_directory,
                    self.specialist_timesteps,
                    {"member": member},
                    self._read_initial_run(parent_directory, member),
                )
                for member, run_directory in specialist_directories.items()
                if not run_directory.exists()
            ]
            run_jobs(specialist_jobs)
        return [path for path in (parent_directory, *specialist_directories.values()) if path.exists()]

    def _read_initial_run(self, parent_directory: Path, member: int) -> DirectoryContents | None:
        """Return the files of the run that the specialist for ``member`` continues."""
        if not self.parent_timesteps:
            return None
        files = dict(read_directory(parent_directory))
        if self.action_maps:
            run = find_run(parent_directory)
            archive = run.open_archive()
            apply_action_map(cast(ActorCriticPolicy, archive.policy), self.action_maps[member])
            files[run.archive.relative_to(parent_directory).as_posix()] = archive.read_content().to_bytes()
        return files

    def _create_job(
        self,
        run_directory: Path,
        n_timesteps: int,
        member_kwargs: Mapping[str, object],
        initial_run: DirectoryContents | None,
    ) -> Job:
        # Adding 0.75 instead of 1 increases `save_interval`, so that no checkpoint coincides with the end of the run.
        save_interval = int(n_timesteps / (self.n_checkpoints + 0.75)) if self.n_checkpoints else -1
        flags = ["--seed", str(self.seed), "-n", str(n_timesteps), "--save-freq", str(save_interval)]
        flags += ["--gym-packages", "sb3_robust.zoo", *self.gym_packages]
        if env_kwargs := {**self.env_kwargs, **member_kwargs}:
            flags += ["--env-kwargs", *(f"{name}:{value!r}" for name, value in env_kwargs.items())]
        task = TrainingTask(
            self.hyperparams,
            POPULATION_ALGO,
            self.env_id,
            flags,
            self.settings,
            initial_run,
            perturbations=self.perturbations,
            provenance=self.provenance,
            checkpoint_interval=self.checkpoint_interval,
        )
        write_run, checkpoint_path = partial(write_directory, run_directory), run_directory.with_suffix(".ckpt")
        return Job(f"train {run_directory.name}", task.train_agent, write_run, checkpoint_path=checkpoint_path)
