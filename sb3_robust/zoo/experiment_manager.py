"""The subclass of rl-zoo3's ``ExperimentManager`` that runs every experiment once the plug-in is imported."""

import copy
import os
import shutil
import sys
import weakref
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, override

import gymnasium as gym
from optuna import Trial
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.common.sb3_internals import get_total_timesteps
from sb3_robust.common.validation import check_number
from sb3_robust.jobs import ProgressCallback
from sb3_robust.perturbations import PerturbationConfig, load_perturbations
from sb3_robust.perturbations.config.writing import format_perturbations
from sb3_robust.serialization import find_run
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.vec_env import FastIntegratorCallback
from sb3_robust.zoo.config_structure import check_env_key
from sb3_robust.zoo.config_validation import check_hyperparams
from sb3_robust.zoo.configs import YAML_SUFFIXES, ConfigModule, Hyperparams
from sb3_robust.zoo.envs import set_noise_enabled, split_perturb_kwarg
from sb3_robust.zoo.launcher import LaunchOptions
from sb3_robust.zoo.pdvf import PDVF
from sb3_robust.zoo.perturbations import resolve_perturbations
from sb3_robust.zoo.resumable_manager import ResumableExperimentManager
from sb3_robust.zoo.staging import stage_training_run

#: The default of rl-zoo3's ``--n-timesteps``, which selects the config's value.
_UNSET_TIMESTEPS = -1
#: The file beside a run's ``config.yml`` that records the content of ``--perturbations``.
_PERTURBATIONS_FILE_NAME = "perturbations.yml"


class PluginExperimentManager(ResumableExperimentManager):
    """Resolves and validates the config, and disables noise in evaluation envs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.perturbations = self._select_perturbations()
        self._was_search_interrupted = False
        if self.launch_options is not None and self.launch_options.statistics and not self.trained_agent:
            raise ValueError("--statistics requires -i, the agent to which the statistics belong")

    @override
    def read_hyperparameters(self) -> tuple[Hyperparams, Hyperparams]:
        config = self.config
        if config.endswith(YAML_SUFFIXES):
            # rl-zoo3 cannot resolve an overlay, decodes files with the locale's encoding, and parses 1e-2 as a string.
            # `config` is therefore passed as a module, whose `hyperparams` attribute rl-zoo3 uses unchanged.
            self.config = f"the file '{config}'"
            sys.modules[self.config] = ConfigModule(self.config, Path(config))
            check_env_key(sys.modules[self.config].hyperparams, self.env_name.gym_id)
        try:
            hyperparams, saved_hyperparams = super().read_hyperparameters()
        finally:
            self.config = config
        check_hyperparams(hyperparams, self.algo)
        if self.trained_agent and self.launch_options is not None:
            self._stage_trained_agent(hyperparams, self.launch_options)
            if "normalize" in hyperparams:
                saved_hyperparams["normalize"] = copy.copy(hyperparams["normalize"])
        self._check_n_timesteps(hyperparams)
        if self.launch_options is not None and self.launch_options.pdvf_policies:
            hyperparams["policies"] = self.launch_options.pdvf_policies
        if self.launch_options is not None and self.algo == "pdvf":
            hyperparams["trust"] = self.launch_options.trust
        env_kwargs = hyperparams.get("env_kwargs", self.env_kwargs)
        if "perturb" in env_kwargs:
            raise ValueError(
                f"--env-kwargs must not contain 'perturb', since training always applies the noise, got "
                f"{env_kwargs}. To evaluate under the noise, use --eval-env-kwargs perturb:True."
            )
        make_env = partial(gym.make, self.env_name.gym_id, **env_kwargs)
        hyperparams = resolve_perturbations(hyperparams, self.perturbations, make_env)
        if "env_wrapper" in hyperparams:
            saved_hyperparams["env_wrapper"] = hyperparams["env_wrapper"]
        self.run_hyperparams = dict(hyperparams)
        return hyperparams, saved_hyperparams

    @override
    def create_log_folder(self) -> None:
        super().create_log_folder()
        if self.perturbations is not None:
            write_file_atomically(
                Path(self.params_path, _PERTURBATIONS_FILE_NAME), format_perturbations(self.perturbations)
            )

    @override
    @redirect_mujoco_warnings()
    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        if not eval_env:
            return super().create_envs(n_envs, eval_env, no_log)
        # `self` is copied, because the trials of a hyperparameter search call this method from several threads.
        manager = copy.copy(self)
        manager.eval_env_kwargs, perturb = split_perturb_kwarg(self.eval_env_kwargs)
        # rl-zoo3 omits the config's `env_kwargs`, and `perturb` alone would disable its fallback to `--env-kwargs`.
        inherited_kwargs = self.run_hyperparams.get("env_kwargs", {}) if manager.eval_env_kwargs else self.env_kwargs
        manager.eval_env_kwargs = inherited_kwargs | manager.eval_env_kwargs
        env = super(PluginExperimentManager, manager).create_envs(n_envs, eval_env, no_log)
        set_noise_enabled(env, perturb)
        return env

    @override
    def _maybe_normalize(self, env: VecEnv, eval_env: bool) -> VecEnv:
        if self.trained_agent or self.launch_options is None:
            return super()._maybe_normalize(env, eval_env)
        # For an empty `trained_agent`, rl-zoo3 would unpickle <env>/vecnormalize.pkl in the working directory.
        manager = copy.copy(self)
        manager.trained_agent = f"{os.devnull}/"
        return super(PluginExperimentManager, manager)._maybe_normalize(env, eval_env)

    @override
    def learn(self, model: BaseAlgorithm) -> None:
        if self.launch_options is not None and self.launch_options.on_progress is not None:
            self.callbacks.append(_ProgressForwarder(self.launch_options.on_progress))
        if self.launch_options is not None and self.launch_options.use_fast_integrator:
            self.callbacks.append(FastIntegratorCallback())
        if isinstance(model, PDVF):
            model.prepare_population(self, self.launch_options or LaunchOptions(), self.perturbations)
        super().learn(model)

    @override
    def objective(self, trial: Trial) -> float:
        try:
            return super().objective(trial)
        except KeyboardInterrupt:
            self._was_search_interrupted = True
            raise

    @override
    def hyperparameters_optimization(self) -> None:
        super().hyperparameters_optimization()
        if self._was_search_interrupted and self.launch_options is not None:
            raise KeyboardInterrupt

    def _select_perturbations(self) -> PerturbationConfig | None:
        """Return the config of ``--perturbations``, or else the one that the run of ``--trained-agent`` recorded."""
        if self.launch_options is not None and self.launch_options.perturbations is not None:
            return self.launch_options.perturbations
        recorded_path = Path(self.trained_agent).parent / self.env_name / _PERTURBATIONS_FILE_NAME
        if not (self.trained_agent and recorded_path.is_file()):
            return None
        print(f"Continuing with the perturbations in {recorded_path}")
        return load_perturbations(recorded_path)

    def _stage_trained_agent(self, hyperparams: Hyperparams, options: LaunchOptions) -> None:
        """Replace ``trained_agent`` with a staged copy, and make ``hyperparams`` normalize as in its training."""
        run = find_run(self.trained_agent, self.env_name.gym_id, statistics=options.statistics, trust=options.trust)
        staging_directory = Path(mkdtemp(prefix="sb3-robust-"))
        # rl-zoo3 reads the statistics again for each env that it creates.
        weakref.finalize(self, shutil.rmtree, staging_directory, ignore_errors=True)
        normalize = hyperparams.get("normalize")
        # As in rl-zoo3, a string in the user's own config is Python code.
        normalize_kwargs = eval(normalize) if isinstance(normalize, str) else normalize
        normalize_kwargs = normalize_kwargs if isinstance(normalize_kwargs, dict) else {}
        update_statistics = normalize_kwargs.get("training", True)
        if stage_training_run(run, staging_directory / self.env_name, hyperparams, update_statistics) is not None:
            hyperparams["normalize"] = normalize or True
        elif normalize:
            print(f"Continuing with raw observations, since {run.archive} was trained without VecNormalize")
            hyperparams["normalize"] = normalize_kwargs | {"norm_obs": False}
        self.trained_agent = str(staging_directory / run.archive.name)

    def _check_n_timesteps(self, hyperparams: Hyperparams) -> None:
        """Reject ``n_timesteps`` below 1, which rl-zoo3 would silently replace with the config's value."""
        if "n_timesteps" in self.args and self.args.n_timesteps != _UNSET_TIMESTEPS:
            check_number("n_timesteps", self.args.n_timesteps, low=1)
        elif self.n_timesteps <= 0:
            check_number("n_timesteps", hyperparams.get("n_timesteps"), low=1)


class _ProgressForwarder(BaseCallback):
    """Calls ``on_progress`` with ``num_timesteps / total_timesteps`` after each rollout."""

    def __init__(self, on_progress: ProgressCallback) -> None:
        super().__init__()
        self.on_progress = on_progress

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self.on_progress(self.num_timesteps / get_total_timesteps(self.model))
