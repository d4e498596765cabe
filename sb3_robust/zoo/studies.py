"""The ``compare`` command: trains each method with each seed, skips existing runs, and evaluates all runs."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import pandas as pd

from sb3_robust.common.file_io import compute_digest, lock_directory, write_directory
from sb3_robust.common.provenance import Provenance, describe_changes, select_cache_path
from sb3_robust.common.validation import check_integer
from sb3_robust.evaluation import AgentSpec, EvaluationConfig, EvaluationEntry, run_suites
from sb3_robust.evaluation.episode_table import AGENT_ROLE, REFERENCE_ROLE
from sb3_robust.evaluation.suites.transfer import TRANSFER_SUITE
from sb3_robust.evaluation.suites.unseen import UNSEEN_SUITE
from sb3_robust.families import get_family
from sb3_robust.jobs import DEFAULT_CHECKPOINT_INTERVAL, Job, run_jobs
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.simulators.mujoco.warnings import redirect_mujoco_warnings
from sb3_robust.zoo.config_validation import check_env_support, check_hyperparams
from sb3_robust.zoo.configs import (
    NOMINAL_METHOD,
    YAML_SUFFIXES,
    Hyperparams,
    get_config_path,
    list_methods,
    load_config,
    select_algo,
    select_algo_for_config,
    select_hyperparams,
)
from sb3_robust.zoo.launcher import (
    PROVENANCE_FILE_NAME,
    SETTINGS_FILE_NAME,
    TrainingTask,
    compute_training_seed,
    parse_key_value_flags,
)
from sb3_robust.zoo.perturbations import resolve_perturbations
from sb3_robust.zoo.provenance import compute_training_provenance

logger = logging.getLogger(__name__)

MAX_SEEDS = 1000
#: The method that trains the nominal config on single envs of a family, as a reference.
SPECIALIST_METHOD = "specialist"
_PATH_ENV_KWARGS = ("traces", "xml_file")
#: The methods that train under the config of ``--perturbations``.
_RANDOMIZED_METHODS = ("robust", "domain-randomization")


@dataclass(frozen=True)
class StudyMethod:
    """A bundled method or a user's config file, resolved for the env of a study."""

    name: str
    algo: str
    hyperparams: Hyperparams
    perturbations: PerturbationConfig | None

    @classmethod
    def from_argument(
        cls,
        argument: str,
        preferred_algo: str,
        env_id: str,
        make_env: Callable[[], gym.Env],
        perturbations: PerturbationConfig | None,
    ) -> Self:
        """Load ``argument``, the name of a method or the path of a YAML file, whose stem becomes the name."""
        if argument.endswith(YAML_SUFFIXES):
            config_path = Path(argument)
            name, algo = config_path.stem, select_algo_for_config(argument, preferred_algo)
        else:
            config_method = NOMINAL_METHOD if argument == SPECIALIST_METHOD else argument
            name, algo = argument, select_algo(config_method, preferred_algo)
            config_path = get_config_path(config_method, algo)
        perturbations = perturbations if argument in _RANDOMIZED_METHODS else None
        hyperparams = select_hyperparams(load_config(config_path), env_id)
        return cls(name, algo, resolve_perturbations(hyperparams, perturbations, make_env), perturbations)


@dataclass(frozen=True)
class StudyRun:
    """The run of one method with one training seed. ``directory`` is created only when training has finished."""

    study_directory: Path
    env_id: str
    method: StudyMethod
    seed_index: int
    zoo_flags: Sequence[str]
    #: The digest of each file or directory that an env kwarg names.
    env_file_digests: Mapping[str, str]
    #: For the ``specialist`` method, the index of the env on which the run trains. Otherwise ``None``.
    member: int | None
    provenance: Provenance
    #: Whether ``member`` is a training env.
    has_training_member: bool = False

    @property
    def agent_name(self) -> str:
        return f"{self.method.name}/seed-{self.seed_index}"

    @property
    def name(self) -> str:
        return self.agent_name if self.member is None else f"{self.agent_name}-member-{self.member}"

    @property
    def directory(self) -> Path:
        return self.study_directory / "runs" / self.name

    def load_settings(self) -> dict[str, Any]:
        """Return the settings that determine the trained agent, after a JSON round trip as in ``settings.json``."""
        settings: dict[str, object] = {
            "env": self.env_id,
            "algo": self.method.algo,
            "flags": self.zoo_flags,
            **self.env_file_digests,
        }
        if self.method.perturbations is not None:
            settings["perturbations"] = self.method.perturbations.to_dict()
        return json.loads(json.dumps(settings | self.method.hyperparams))

    def is_finished(self) -> bool:
        """Return whether ``directory`` exists. Raise ``ValueError`` if its settings differ from ``load_settings()``."""
        if not self.directory.exists():
            return False
        stored_settings = json.loads((self.directory / SETTINGS_FILE_NAME).read_bytes())
        expected_settings = self.load_settings()
        differences = [
            f"{key} was {stored_settings.get(key)!r} and is now {expected_settings.get(key)!r}"
            for key in stored_settings | expected_settings
            if stored_settings.get(key) != expected_settings.get(key)
        ]
        if differences:
            raise ValueError(
                f"{self.directory} was trained with different settings ({'; '.join(differences)}). "
                "Use another --out, or delete that directory to train the run again."
            )
        return True

    def find_stale_components(self) -> list[str]:
        """Describe each change of the code, files and library versions since this finished run was trained."""
        if not (path := self.directory / PROVENANCE_FILE_NAME).exists():
            logger.warning("Reusing %s unverified: it does not record its code and library versions", self.directory)
            return []
        return describe_changes(json.loads(path.read_bytes()), self.provenance)

    def create_training_job(self, checkpoint_interval: float, trust: bool) -> Job:
        task = TrainingTask(
            self.method.hyperparams,
            self.method.algo,
            self.env_id,
            ["--seed", str(compute_training_seed(self.seed_index)), *self.zoo_flags],
            self.load_settings(),
            pdvf_cache_directory=self.study_directory / "work",
            perturbations=self.method.perturbations,
            provenance=self.provenance,
            checkpoint_interval=checkpoint_interval,
            trust=trust,
        )
        # PD-VF writes its population and its completed phases to `study_directory`.
        needs_local_disk = self.method.algo == "pdvf"
        base_path = self.study_directory / "checkpoints" / f"{self.name}.ckpt"
        checkpoint_path = select_cache_path(base_path, self.load_settings() | self.provenance)
        write_run = partial(write_directory, self.directory)
        return Job(f"train {self.name}", task.train_agent, write_run, needs_local_disk, checkpoint_path)

    def create_evaluation_entry(self, trust: bool) -> EvaluationEntry:
        role = AGENT_ROLE if self.member is None else REFERENCE_ROLE
        agent_spec = AgentSpec.from_source(self.directory, trust=trust)
        # The specialists of the test envs together count as one agent. Those of the training envs are compared.
        name = self.name if self.has_training_member else self.agent_name
        return EvaluationEntry(name, self.method.name, agent_spec, self.directory / "episodes", role)


def run_study(
    env_id: str,
    methods: Sequence[str],
    output_directory: Path,
    evaluation_config: EvaluationConfig,
    *,
    algo: str,
    n_seeds: int,
    first_seed: int,
    n_timesteps: int | None,
    hyperparams: Sequence[str],
    env_kwargs: Sequence[str],
    gym_packages: Sequence[str],
    perturbations: PerturbationConfig | None,
    n_workers: int | None,
    reuse_stale: bool = False,
    checkpoint_interval: float = DEFAULT_CHECKPOINT_INTERVAL,
    trust: bool = False,
) -> pd.DataFrame:
    """
    Train and evaluate each of ``methods`` with ``n_seeds`` seeds, reusing the results in ``output_directory``.

    :param methods: Names of bundled methods, or paths of rl-zoo3 configs in YAML.
    :param hyperparams: Overrides for all methods, in rl-zoo3's form ``name:value``.
    :param env_kwargs: The env's keyword arguments for training and evaluation, also in the form ``name:value``.
    :param gym_packages: Imported modules that register envs. Each training job imports them too.
    :param perturbations: The config under which ``robust`` and ``domain-randomization`` train.
    :param trust: Whether the runs that already exist may name objects outside the allow-list.
    :param reuse_stale: Whether to evaluate runs that were trained with other code, files or library versions.
    :param checkpoint_interval: The time between two checkpoints of a run, in seconds.
    :return: The episode table.
    """
    check_integer("--seeds", n_seeds, high=MAX_SEEDS)
    check_integer("--first-seed", first_seed, low=0, high=MAX_SEEDS**2)
    common_flags = []
    if n_timesteps is not None:
        common_flags += ["--n-timesteps", str(check_integer("n_timesteps", n_timesteps, high=2**53))]
    common_flags += _format_list_flag("--hyperparams", hyperparams) + _format_list_flag("--gym-packages", gym_packages)
    hyperparam_overrides = parse_key_value_flags(hyperparams)
    parsed_env_kwargs = parse_key_value_flags(env_kwargs)
    make_env = partial(gym.make, env_id, **parsed_env_kwargs)
    _check_config_names(methods)
    study_methods = [
        StudyMethod.from_argument(argument, algo, env_id, make_env, perturbations)
        for argument in dict.fromkeys(methods)
    ]

    with redirect_mujoco_warnings(), make_env() as env:
        evaluation_config.check_env(env)
        for method in study_methods:
            check_hyperparams(method.hyperparams | hyperparam_overrides, method.algo)
            check_env_support(method.hyperparams | hyperparam_overrides, method.algo, make_env)
        training_members, test_members = _select_specialist_members(env, methods, evaluation_config)

    def format_run_flags(member: int | None) -> list[str]:
        member_kwargs = [] if member is None else [f"member:{member}"]
        return common_flags + _format_list_flag("--env-kwargs", [*env_kwargs, *member_kwargs])

    digests = _compute_env_file_digests(parsed_env_kwargs)
    provenances = {
        method.name: compute_training_provenance(env_id, parsed_env_kwargs, method.hyperparams | hyperparam_overrides)
        for method in study_methods
    }
    runs = [
        StudyRun(
            output_directory,
            env_id,
            method,
            seed_index,
            format_run_flags(member),
            digests,
            member,
            provenances[method.name],
            member in training_members,
        )
        for seed_index in range(first_seed, first_seed + n_seeds)
        for method in study_methods
        for member in ([*training_members, *test_members] if method.name == SPECIALIST_METHOD else [None])
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(output_directory, f"--out {output_directory} is locked by another compare process"):
        new_runs = [run for run in runs if not run.is_finished()]
        _check_provenance([run for run in runs if run not in new_runs], reuse_stale)
        run_jobs([run.create_training_job(checkpoint_interval, trust) for run in new_runs], n_workers)
        entries = [run.create_evaluation_entry(trust or run in new_runs) for run in runs]
        return run_suites(entries, evaluation_config, output_directory, n_workers)


def _select_specialist_members(
    env: gym.Env, methods: Sequence[str], config: EvaluationConfig
) -> tuple[Sequence[int], Sequence[int]]:
    """Return the training envs and the test envs that get a specialist."""
    if SPECIALIST_METHOD not in methods:
        return [], []
    family, suites = get_family(env), config.selected_suites
    if TRANSFER_SUITE not in suites:
        return [], family.test
    return family.train, family.test if UNSEEN_SUITE in suites else []


def _check_provenance(finished_runs: Sequence[StudyRun], reuse_stale: bool) -> None:
    """Raise ``ValueError`` with the changes that make each stale run stale, or with ``reuse_stale`` only log them."""
    changes = {run.directory: run.find_stale_components() for run in finished_runs}
    if not (lines := [f"{directory}: {', '.join(phrases)}" for directory, phrases in changes.items() if phrases]):
        return
    message = "\n  ".join(["These runs are stale:", *lines])
    if not reuse_stale:
        raise ValueError(
            f"{message}\nUse another --out, delete those directories to train the runs again, or pass --reuse-stale to "
            "evaluate the runs as they are."
        )
    logger.warning(message)


def _check_config_names(methods: Sequence[str]) -> None:
    """Reject a YAML file in ``methods`` whose stem is in use, since the stem names the method's runs and results."""
    used_names = {SPECIALIST_METHOD, *list_methods()}
    for path in map(Path, dict.fromkeys(methods)):
        if path.suffix in YAML_SUFFIXES and path.stem in used_names:
            raise ValueError(f"--methods {path}: another method has the name {path.stem!r}. Rename the file.")
        used_names.add(path.stem)


def _format_list_flag(flag: str, values: Sequence[str]) -> list[str]:
    return [flag, *values] if values else []


def _compute_env_file_digests(env_kwargs: Mapping[str, object]) -> dict[str, str]:
    paths = {name: Path(str(env_kwargs[name])) for name in _PATH_ENV_KWARGS if env_kwargs.get(name)}
    return {f"content of {name}": compute_digest(path) for name, path in paths.items() if path.exists()}
