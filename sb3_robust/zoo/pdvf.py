"""PD-VF as an rl-zoo3 algorithm. It trains its own population of policies, unless ``policies`` is passed."""

from pathlib import Path
from typing import Any, Self

from rl_zoo3.exp_manager import ExperimentManager

from sb3_robust import pdvf
from sb3_robust.common.validation import check_fraction, check_integer, check_number
from sb3_robust.families import get_family
from sb3_robust.pdvf.alignment import measure_action_maps
from sb3_robust.pdvf.population import PolicySources
from sb3_robust.perturbations import PerturbationConfig
from sb3_robust.vec_env.episode_runner import EpisodeRunner
from sb3_robust.zoo.configs import NOMINAL_METHOD, load_hyperparams
from sb3_robust.zoo.launcher import LaunchOptions, compute_training_seed
from sb3_robust.zoo.population import POPULATION_ALGO, PopulationTrainer


class PDVF(pdvf.PDVF):
    """
    Divides the step budget between training the population and the phases of :class:`sb3_robust.PDVF`.

    :param policies: Existing policies. By default, the nominal PPO config trains one policy, the generalist, on all
        training envs. A copy of the generalist is then fine-tuned on each training env. These copies are the
        specialists.
    :param generalist_share: The fraction of ``n_timesteps`` for training the generalist. If it and
        ``anchor_share`` are 0, the specialists are trained from scratch.
    :param specialists_share: The fraction of ``n_timesteps`` for training the specialists, divided equally among them.
    :param checkpoints: The number of checkpoints that the generalist and each specialist add to the population.
    :param population_seed: The seed index for training the population. If it is not ``None``, runs that differ only in
        ``seed`` use the same population.
    :param anchor_share: The fraction of ``n_timesteps`` for training the anchor, which replaces the generalist. The
        anchor trains on the first training env alone. Each specialist starts as a copy whose actions are mapped
        linearly, so that they have the same effect in the specialist's env.
    """

    def __init__(
        self,
        policies: PolicySources = (),
        generalist_share: float = 0.4,
        specialists_share: float = 0.3,
        checkpoints: int = 1,
        population_seed: int | None = None,
        anchor_share: float = 0.0,
        **kwargs: Any,
    ) -> None:
        self.generalist_share = check_fraction("generalist_share", generalist_share)
        self.anchor_share = check_fraction("anchor_share", anchor_share)
        if self.generalist_share and self.anchor_share:
            raise ValueError(f"anchor_share > 0 requires generalist_share=0, got generalist_share={generalist_share}")
        self.specialists_share = check_number("specialists_share", specialists_share, high=1 - self._parent_share)
        self.checkpoints = check_integer("checkpoints", checkpoints, low=0, high=20)
        if population_seed is not None:
            check_integer("population_seed", population_seed, low=0)
        self.population_seed = population_seed
        #: The env steps used for the population, or 0 if ``policies`` was passed.
        self.population_timesteps = 0
        self._was_interrupted = False
        super().__init__(policies, **kwargs)

    @property
    def _parent_share(self) -> float:
        return self.generalist_share + self.anchor_share

    def _load_population(self, policies: PolicySources) -> None:
        # If `policies` is empty, `prepare_population` loads the population later.
        if policies:
            super()._load_population(policies)

    def prepare_population(
        self, manager: ExperimentManager, options: LaunchOptions, perturbations: PerturbationConfig | None
    ) -> None:
        """
        Load the population from the cache directory of ``options``, after training the runs that are missing from it.

        If ``self.population`` is not empty, only ``work_folder`` is set.
        """
        self.work_folder = cache_directory = options.pdvf_cache_directory or Path(manager.log_path, "work")
        if self.population:
            return
        env_id = manager.env_name.gym_id
        members = get_family(self._get_envs()[0]).train
        hyperparams = load_hyperparams(NOMINAL_METHOD, POPULATION_ALGO, env_id)
        seed = self.seed if self.population_seed is None else compute_training_seed(self.population_seed)
        # The step counts are rounded to multiples of `rollout_size`, so that `population_timesteps` is exact.
        rollout_size = hyperparams["n_envs"] * hyperparams["n_steps"]
        parent_timesteps, specialist_timesteps = (
            rollout_size * max(1, round(fraction * manager.n_timesteps / rollout_size))
            for fraction in (self._parent_share, self.specialists_share / len(members))
        )
        parent_timesteps = parent_timesteps if self._parent_share else 0
        action_maps, alignment_timesteps = (
            measure_action_maps(EpisodeRunner(self._get_envs()), seed or 0) if self.anchor_share else ([], 0)
        )
        self.population_timesteps = parent_timesteps + alignment_timesteps + len(members) * specialist_timesteps
        trainer = PopulationTrainer(
            cache_directory=cache_directory,
            env_id=env_id,
            env_kwargs={name: value for name, value in manager.env_kwargs.items() if name not in ("member", "split")},
            gym_packages=manager.args.gym_packages,
            seed=seed,
            parent_timesteps=parent_timesteps,
            specialist_timesteps=specialist_timesteps,
            n_checkpoints=self.checkpoints,
            hyperparams=hyperparams,
            perturbations=perturbations,
            checkpoint_interval=options.checkpoint_interval,
            action_maps=action_maps,
        )
        self._load_population(trainer.train_missing_runs(members))

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        remaining_timesteps = int((1.0 - self._parent_share - self.specialists_share) * total_timesteps)
        try:
            super().learn(max(remaining_timesteps, 1), *args, **kwargs)
        except KeyboardInterrupt:
            self._was_interrupted = True
            raise
        print(f"Env steps: {self.population_timesteps:,} for the population, {self.num_timesteps:,} for phases 2 and 3")
        return self

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        # rl-zoo3 catches KeyboardInterrupt and then saves, but PD-VF has no usable policy before its last phase.
        if self._was_interrupted:
            raise KeyboardInterrupt
        super().save(path, *args, **kwargs)
