"""The PD-VF algorithm. It saves models in SB3's zip archive format."""

import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_robust.common.file_io import open_archive_atomically
from sb3_robust.common.provenance import select_cache_path
from sb3_robust.common.rng import seed_torch_temporarily
from sb3_robust.common.sb3_internals import get_total_timesteps, prepare_learn
from sb3_robust.common.validation import check_choice, check_fraction, check_integer
from sb3_robust.families import get_family
from sb3_robust.pdvf.embeddings import EmbeddingResult, learn_embeddings
from sb3_robust.pdvf.experience import ExperienceCollector, ValueDataset
from sb3_robust.pdvf.phase_cache import (
    EmbeddingPhaseOutput,
    StageOutput,
    ValuePhaseOutput,
    compute_env_provenance,
    compute_fingerprint,
    load_phase,
    run_phase,
    save_phase,
)
from sb3_robust.pdvf.policy import FORMAT_VERSION, FORMS, MAX_PROBE_STEPS, PDVFPolicy
from sb3_robust.pdvf.population import PolicySources, PopulationPolicy, load_population
from sb3_robust.pdvf.values import PROPOSAL_RULES, ValueTrainer
from sb3_robust.serialization import Archive, find_run
from sb3_robust.vec_env import BatchVecEnv
from sb3_robust.vec_env.episode_runner import EpisodeRunner

_N_ENVS = 60
#: The fraction of the training envs that are held out as validation envs, on which ``form`` is selected. The validation
#: envs have the highest member indices.
_VALIDATION_FRACTION = 0.2
_MIN_VALIDATION_EPISODES = 5


class PDVF(BaseAlgorithm):
    """
    Combines trained policies into one agent that adapts to new dynamics after the first steps of an episode. Two
    autoencoders learn vectors that represent a policy (the policy embedding) and an env (the dynamics embedding).

    Paper: https://arxiv.org/abs/2007.02879

    :param policies: The population: rl-zoo3 run directories, SB3 archives, directories that contain runs or archives,
        or models. The policies may differ in algorithm and in normalization statistics. Checkpoints count as policies.
    :param env: A family of envs, as an ID, a function that returns an env, an env, a ``DummyVecEnv`` or a
        ``BatchVecEnv``. Only its training envs are used.
    :param probe_steps: The number of steps at the start of an episode from which the dynamics are inferred, at most 4.
        These steps are called the probe.
    :param n_embedding: The dimension of the policy embedding and of the dynamics embedding.
    :param form: The form of the value function: ``"closed form"`` computes the policy embedding with the highest value
        analytically, as in the PD-VF paper. ``"archive"`` selects one of the policy embeddings that were evaluated in
        training. ``"regression"`` is an affine function of the dynamics embedding, fitted to the selections of
        ``"archive"``. ``None`` selects the form with the highest mean return on the last 20% of the training envs. The
        value functions are not fitted on those envs until the forms have been compared.
    :param n_probes: The number of probes per training env for learning the dynamics embedding.
    :param embedding_updates: The number of gradient steps per autoencoder.
    :param n_stages: The number of stages. Each stage evaluates policy embeddings and refits the value functions.
    :param value_updates: The number of gradient steps per stage.
    :param work_folder: A directory that caches the trained embeddings and value functions, so that an interrupted
        ``learn`` can resume.
    :param tensorboard_log: The directory for TensorBoard logs, or ``None`` to disable them.
    :param verbose: The verbosity level: 0 for no output, or 1 to print the logged metrics.
    :param seed: The seed of the random number generators.
    :param device: The torch device of the networks.
    :param policy: The policy class.
    :param trust: Whether the files of ``policies`` may name objects outside the allow-list, which can run code.
    :param decoder: How both decoders depend on their embedding. ``"mlp"`` is the paper's design. ``"linear"`` decoders
        are affine in the embedding, and the dynamics embedding is a least-squares fit.
    :param false_alarm_rate: The agent infers the dynamics again when the dynamics decoder stops predicting well. This
        is the fraction of the steps at which it does so although the dynamics have not changed. ``None`` disables it.
    :param _init_setup_model: Whether to build the networks and load the population in the constructor.
    """

    policy: PDVFPolicy

    def __init__(
        self,
        policies: PolicySources = (),
        env: GymEnv | str | Callable[[], gym.Env] | None = None,
        probe_steps: int = MAX_PROBE_STEPS,
        n_embedding: int = 8,
        form: str | None = None,
        n_probes: int = 400,
        embedding_updates: int = 2000,
        n_stages: int = 12,
        value_updates: int = 300,
        work_folder: str | os.PathLike | None = None,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "cpu",
        policy: type[PDVFPolicy] = PDVFPolicy,
        trust: bool = False,
        decoder: str = "mlp",
        false_alarm_rate: float | None = 0.01,
        _init_setup_model: bool = True,
    ) -> None:
        if isinstance(env, str) or callable(env):
            env = BatchVecEnv([partial(gym.make, env) if isinstance(env, str) else env] * _N_ENVS)
        super().__init__(
            policy,
            env,
            learning_rate=0.0,
            policy_kwargs={
                "probe_steps": probe_steps,
                "n_embedding": n_embedding,
                "format_version": FORMAT_VERSION,
                "decoder": decoder,
            },
            stats_window_size=1,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
        )
        self.form = None if form is None else check_choice("form", form, FORMS)
        self.n_probes = check_integer("n_probes", n_probes)
        self.embedding_updates = check_integer("embedding_updates", embedding_updates)
        self.n_stages = check_integer("n_stages", n_stages, low=2)
        self.value_updates = check_integer("value_updates", value_updates)
        self.false_alarm_rate = (
            None if false_alarm_rate is None else check_fraction("false_alarm_rate", false_alarm_rate)
        )
        self.work_folder = None if work_folder is None else Path(work_folder)
        self.trust = trust
        #: The mean return of each form on the validation envs.
        self.held_out_returns: dict[str, float] = {}
        self.population: list[PopulationPolicy] = []
        if _init_setup_model:
            if (n_training_envs := len(get_family(self._get_envs()[0]).train)) < 2:
                raise ValueError(f"env must have at least 2 training envs, got {n_training_envs}")
            self._setup_model()
            self._load_population(policies)

    def _load_population(self, policies: PolicySources) -> None:
        self.population = load_population(policies, self._get_envs()[0], self.trust)

    def _setup_model(self) -> None:
        policy = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs)
        self.policy = cast(PDVFPolicy, policy).to(self.device)

    def _get_envs(self) -> Sequence[gym.Env]:
        if not isinstance(self.env, DummyVecEnv):
            raise ValueError(
                "env must be an env ID, a function that returns an env, a DummyVecEnv or a BatchVecEnv, "
                f"got {type(self.env).__name__}. PD-VF steps the envs in this process, without normalization."
            )
        return self.env.envs

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "PDVF",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Train the embeddings and the value functions, starting from newly initialized weights.

        :param total_timesteps: The approximate number of env steps. At a minimum, each policy runs two episodes in
            each training env, and each stage evaluates five embeddings in each training env.
        :param callback: A callback or a list of callbacks. ``on_step`` is called after each stage.
        :param log_interval: Ignored. Metrics are logged after each stage.
        :param tb_log_name: The name of the TensorBoard run.
        :param reset_num_timesteps: Ignored. The step count always starts at 0.
        :param progress_bar: Whether to display a progress bar.
        :return: The trained model.
        """
        if not self.population:
            raise ValueError(
                "learn() requires a population, which a loaded PD-VF model does not have. "
                "Create a new model with PDVF(policies, env)."
            )
        prepare_learn(self, check_integer("total_timesteps", total_timesteps, low=0, high=2**53), tb_log_name)
        callback = self._init_callback(callback, progress_bar)
        callback.on_training_start(locals(), globals())
        seed = int(np.random.randint(2**31)) if self.seed is None else self.seed
        with seed_torch_temporarily(seed):
            self._setup_model()
        collector = ExperienceCollector(EpisodeRunner(self._get_envs()), self.policy)

        # Each phase uses a different `seed` offset, so that a resumed run has the same result as an uninterrupted run.
        output = run_phase(self._train_embeddings, collector, seed + 1, self._get_cache_path("embeddings"))
        embedding_result = EmbeddingResult(
            output["embeddings"], ValueDataset(*output["records"]), output["contexts"], output["change_scores"]
        )
        scores, rate = embedding_result.change_scores, self.false_alarm_rate
        threshold = None if rate is None else scores.quantile(1.0 - rate).item()
        self.policy_kwargs["change_threshold"] = self.policy.change_threshold = threshold
        returns = embedding_result.population_dataset.returns.reshape(len(self.population), -1)
        best_policy_paths = [self.population[index].path for index in returns.argmax(dim=0).tolist()]
        self.policy_kwargs["policy_paths"] = self.policy.policy_paths = best_policy_paths

        cache_path = self._get_cache_path("values", get_total_timesteps(self), self.n_stages, self.value_updates)
        stage_path = cache_path and cache_path.with_suffix(".stage")
        train_value_functions = partial(
            self._train_value_functions, embedding_result=embedding_result, callback=callback, stage_path=stage_path
        )
        value_output = run_phase(train_value_functions, collector, seed + 2, cache_path)
        self.held_out_returns = value_output["held_out_returns"]
        if stage_path is not None and value_output["is_finished"]:
            stage_path.unlink(missing_ok=True)

        self._select_form()
        self.num_timesteps = collector.step_count
        callback.on_training_end()
        return self

    def _get_cache_path(self, phase_name: str, *phase_settings: int) -> Path | None:
        """
        Return the cache path of ``phase_name``, or ``None`` if ``work_folder`` is ``None``.

        The file name contains a hash of the embedding settings, ``phase_settings``, the env and the population,
        and a digest of the env's provenance.
        """
        if self.work_folder is None:
            return None
        policy = self.policy
        settings = [
            self.seed,
            policy.probe_steps,
            policy.n_embedding,
            policy.decoder,
            self.n_probes,
            self.embedding_updates,
        ]
        agents = [agent for agent, _ in self.population]
        fingerprint = compute_fingerprint([*settings, *phase_settings], self._get_envs()[0], agents)
        provenance = compute_env_provenance(self._get_envs()[0])
        return select_cache_path(self.work_folder / f"{phase_name}-{fingerprint}.pt", provenance)

    def _train_embeddings(self, collector: ExperienceCollector) -> EmbeddingPhaseOutput:
        agents = [agent for agent, _ in self.population]
        embeddings, dataset, contexts, scores = learn_embeddings(
            collector, agents, self.embedding_updates, self.n_probes
        )
        return EmbeddingPhaseOutput(
            embeddings=embeddings, records=tuple(dataset), contexts=contexts, change_scores=scores, is_finished=True
        )

    def _train_value_functions(
        self,
        collector: ExperienceCollector,
        embedding_result: EmbeddingResult,
        callback: BaseCallback,
        stage_path: Path | None,
    ) -> ValuePhaseOutput:
        n_validation_envs = max(1, round(_VALIDATION_FRACTION * len(collector.training_members)))
        member_indices, validation_indices = np.split(collector.training_members, [-n_validation_envs])
        if stage_path is not None and stage_path.is_file():
            state = cast(StageOutput, load_phase(stage_path, collector))
            trainer = ValueTrainer(collector, embedding_result, self.value_updates, state["datasets"])
            first_stage, mean_episode_length = state["finished_stage_count"], state["mean_episode_length"]
            self.held_out_returns = state["held_out_returns"]
            th.set_rng_state(state["rng_state"].cpu())
            if first_stage > self.n_stages // 2:
                self._select_form()
                member_indices = collector.training_members
        else:
            # The constructor of `ValueTrainer` runs one episode per row of `population_dataset`. The resulting
            # increase in `step_count` is used to estimate `mean_episode_length`.
            first_stage, initial_step_count = 0, collector.step_count
            trainer = ValueTrainer(collector, embedding_result, self.value_updates)
            n_initial_episodes = len(embedding_result.population_dataset.returns)
            mean_episode_length = (collector.step_count - initial_step_count) / n_initial_episodes
            trainer.fit_value_functions(member_indices, update_multiplier=3)
        for stage in range(first_stage, self.n_stages):
            remaining_timesteps = get_total_timesteps(self) - collector.step_count
            n_episodes = remaining_timesteps / (self.n_stages - stage) / mean_episode_length
            if stage == self.n_stages // 2:
                episodes_per_env = max(_MIN_VALIDATION_EPISODES, int(n_episodes / len(FORMS) / n_validation_envs))
                self.held_out_returns = trainer.compare_forms(validation_indices, episodes_per_env)
                self._select_form()
                member_indices = collector.training_members
                trainer.fit_value_functions(member_indices)
            n_mutations = max(1, int(n_episodes / len(member_indices)) - len(PROPOSAL_RULES))
            trainer.explore_embeddings(member_indices, n_mutations)
            trainer.fit_value_functions(member_indices)
            if stage_path is not None:
                state = StageOutput(
                    finished_stage_count=stage + 1,
                    mean_episode_length=mean_episode_length,
                    datasets=trainer.get_datasets(),
                    rng_state=th.get_rng_state(),
                    held_out_returns=self.held_out_returns,
                    is_finished=False,
                )
                save_phase(stage_path, state, collector)
            if not self._finish_stage(collector, callback):
                return ValuePhaseOutput(held_out_returns=self.held_out_returns, is_finished=False)
        return ValuePhaseOutput(held_out_returns=self.held_out_returns, is_finished=True)

    def _finish_stage(self, collector: ExperienceCollector, callback: BaseCallback) -> bool:
        """Log the metrics of a stage, call ``callback``, and return whether training continues."""
        self.num_timesteps = collector.step_count
        self.logger.record("time/total_timesteps", self.num_timesteps)
        self.logger.record("pdvf/archive_size", len(self.policy.archive))
        for form, mean_return in self.held_out_returns.items():
            self.logger.record(f"pdvf/held_out_{form.replace(' ', '_')}", mean_return)
        self.logger.dump(self.num_timesteps)
        continue_training = callback.on_step()
        callback.on_rollout_end()
        return continue_training

    def _select_form(self) -> None:
        form = self.form or max(self.held_out_returns, key=self.held_out_returns.__getitem__, default="archive")
        self.policy_kwargs["form"] = self.policy.form = self.policy.selection_rule = form

    def save(self, path: Any, *args: Any, **kwargs: Any) -> None:
        """
        Save the trained model, without its population.

        :param path: A binary file, or the path of the archive, which is written atomically.
        :param args: The further positional arguments of SB3's ``save``.
        :param kwargs: The keyword arguments of SB3's ``save``.
        """
        if not self.policy.is_trained:
            raise RuntimeError("This PD-VF model is not trained. Call learn() before save().")
        with open_archive_atomically(path) as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def load(cls, path: str | Path | io.BufferedIOBase, *args: Any, trust: bool = False, **kwargs: Any) -> Self:
        """
        Load a saved model, without running code from the archive.

        :param path: The path of the archive, or a binary file.
        :param args: The further positional arguments of SB3's ``load``.
        :param trust: Whether to load objects outside the allow-list, which can run arbitrary code.
        :param kwargs: The keyword arguments of SB3's ``load``.
        :return: The model.
        """
        archive = Archive(path, trust) if isinstance(path, io.IOBase) else find_run(path, trust=trust).open_archive()
        return super().load(io.BytesIO(archive.read_content().to_bytes()), *args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "population", "trust", "work_folder"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], []
