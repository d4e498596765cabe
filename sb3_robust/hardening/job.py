"""The training of ``harden``: the initial model, and its fine-tuning through rl-zoo3."""

import copy
import io
import json
import os
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import yaml

from sb3_robust.agents import Agent
from sb3_robust.common.file_io import compute_digest, read_directory, write_file_atomically
from sb3_robust.evaluation import AgentSpec, EvaluationConfig
from sb3_robust.finetuning.record import HARDENING_RECORD, HardeningRecord
from sb3_robust.finetuning.validation import validate_agent
from sb3_robust.hardening.config import N_ENVS, create_envs, create_hyperparams, create_wrapper_entries
from sb3_robust.hardening.distillation import distill_agent
from sb3_robust.hardening.initial_model import add_history_inputs, create_initial_model, normalize_env
from sb3_robust.jobs.progress import display_progress_bars
from sb3_robust.perturbations import (
    PerturbationConfig,
    connect,
)
from sb3_robust.serialization import SavedRun, find_run

# Lazy, since importing the plug-in patches rl-zoo3.
lazy from sb3_robust.zoo.launcher import LaunchOptions, run_train_command

#: The directory with the initial model, the config and the checkpoint. It exists until the training has ended.
WORK_DIRECTORY_NAME = "unfinished"
_CRITIC_WARMUP = 0.05
#: The env steps of a distillation, as a fraction of those of the fine-tuning, and their bounds.
_DISTILLATION_FRACTION, _DISTILLATION_BOUNDS = 0.1, (10_000, 200_000)


@dataclass(frozen=True)
class HardeningJob:
    """The validated arguments of :func:`harden_agent` that concern the training."""

    spec: AgentSpec
    config: PerturbationConfig
    n_timesteps: int
    seed: int
    min_clean_ratio: float
    history_length: int
    fast_integrator: bool
    hyperparams: dict[str, Any]
    checkpoint_interval: float

    @property
    def run(self) -> SavedRun:
        return cast(SavedRun, self.spec.run)

    def check_agent(self, evaluation_config: EvaluationConfig) -> None:
        """Raise ``ValueError`` if the training or the report would fail, before any file is written."""
        agent = self.spec.agent
        if reason := self.spec.get_hardening_error():
            raise ValueError(f"{self.run.archive} cannot be hardened, because {reason}")
        if self.history_length and agent.n_frames > 1:
            raise ValueError(f"history_length must be 0 for an agent with a frame stack, got {self.history_length}")
        with self.spec.make_env() as env, self.spec.make_task_env() as task_env:
            agent.check_spaces(env, str(self.run.archive))
            evaluation_config.check_env(task_env)
        create_envs(self.spec, create_wrapper_entries(self.spec, self.config, self.history_length), 1).close()

    def get_settings(self) -> dict[str, Any]:
        """Return the values that determine the hardened agent, after a JSON round trip."""
        settings = {name: getattr(self, name) for name in ("n_timesteps", "seed", "min_clean_ratio", "history_length")}
        settings |= {
            "the input agent": compute_digest(self.run.archive),
            "statistics": self.run.named_statistics_file and compute_digest(self.run.named_statistics_file),
            "env": self.spec.env_id,
            "env_kwargs": self.spec.env_kwargs,
            "perturbations": self.config.to_dict(),
            "fast_integrator": self.fast_integrator,
            "hyperparams": self.hyperparams,
        }
        return json.loads(json.dumps(settings, default=repr))

    def train_agent(self, directory: Path) -> HardeningRecord:
        """Run or resume the fine-tuning. If a checkpoint beats the input, write its run to ``directory``."""
        work_directory = directory / WORK_DIRECTORY_NAME
        archive_path, config_path = work_directory / "initial.zip", work_directory / "config.yml"
        if not config_path.exists():
            hyperparams = self._write_initial_model(archive_path) | {"n_timesteps": self.n_timesteps} | self.hyperparams
            write_file_atomically(config_path, yaml.safe_dump({self.spec.env_id: hyperparams}, sort_keys=False))
        flags = [f"--env={self.spec.env_id}", f"--log-folder={work_directory}", f"--trained-agent={archive_path}"]
        flags += [f"--seed={self.seed}", "--eval-freq=-1", "--verbose=0"]
        if packages := [*dict.fromkeys([*self.spec.gym_packages, *self.run.gym_packages])]:
            flags += ["--gym-packages", *packages]
        with display_progress_bars(["harden"], False) as update_progress, redirect_stdout(io.StringIO()):
            options = LaunchOptions(
                partial(update_progress, 0),
                use_fast_integrator=self.fast_integrator,
                checkpoint_interval=self.checkpoint_interval,
                trust=self.run.trust,
            )
            run_train_command(config_path, "ppo", flags, options)
        # A change of the code starts a new run beside the unfinished one.
        trained_run = find_run(max(work_directory.glob("ppo/*/*.zip"), key=os.path.getmtime), trust=self.run.trust)
        record = trained_run.open_archive().read_attribute(HARDENING_RECORD.name)
        if record["best_index"]:
            files = read_directory(trained_run.archive.parent)
            # The archive is last, since it marks the run as finished.
            for name in sorted(files, key=lambda name: name.endswith(".zip")):
                write_file_atomically(directory / name, files[name])
        return record

    def _write_initial_model(self, path: Path) -> dict[str, Any]:
        """Save a PPO model that acts like the agent, and return the config that fine-tunes it."""
        spec, agent, archive = self.spec, self.spec.agent, self.run.open_archive()
        statistics, gamma = (
            self.run.load_statistics(archive).vec_normalize,
            float(archive.read_attribute("gamma") or 0.99),
        )
        callback_kwargs = dict[str, object](
            keep=self.min_clean_ratio, ent_coef=None, nominal_fraction=0.0, critic_warmup=_CRITIC_WARMUP
        )
        entries = create_wrapper_entries(spec, self.config, self.history_length, omits_history=True)
        with closing(create_envs(spec, entries, N_ENVS)) as raw_env:
            env = normalize_env(raw_env, agent, statistics, gamma)
            # The critic of the agent is of use only if it predicts normalized returns.
            copies_critic = statistics is not None and statistics.norm_obs and statistics.norm_reward
            model, is_copy = create_initial_model(agent, env, copies_critic, self.seed)
            if not is_copy:
                low, high = _DISTILLATION_BOUNDS
                distill_agent(agent, model, min(max(int(_DISTILLATION_FRACTION * self.n_timesteps), low), high))
                # The attacks on the agent must have the same size as those on the checkpoints.
                attacked_agent = copy.copy(agent)
                attacked_agent.observation_std = Agent.from_model(model).observation_std
                connect(raw_env, attacked_agent)
                callback_kwargs["input_returns"] = list(validate_agent(agent, raw_env, self.n_timesteps)[:2])
            entries = create_wrapper_entries(spec, self.config, self.history_length)
            if self.history_length:
                with closing(create_envs(spec, entries, 1)) as history_env:
                    model = add_history_inputs(model, history_env, self.history_length)
            model.save(path)
        return create_hyperparams(spec, entries, gamma, callback_kwargs)
