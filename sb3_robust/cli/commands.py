"""The handler of each command. A handler takes the parsed arguments, and returns the exit status."""

import argparse
import sys
from pathlib import Path
from typing import Any

lazy import gymnasium as gym
lazy import pandas as pd

from sb3_robust.common.gym_packages import import_packages
from sb3_robust.common.rendering import select_renderer
from sb3_robust.common.validation import check_number
lazy from sb3_robust.evaluation import (
    EvaluationConfig,
    evaluate,
    find_threshold_failures,
    measure_variance,
    merge_tables,
    print_summary,
    read_episodes,
    save_report,
)
lazy from sb3_robust.evaluation.replay import replay_episode
lazy from sb3_robust.export import export_agent
lazy from sb3_robust.finetuning.record import describe_record
lazy from sb3_robust.hardening import REPORT_DIRECTORY_NAME, HardeningError, harden_agent
lazy from sb3_robust.jobs import DEFAULT_CHECKPOINT_INTERVAL
lazy from sb3_robust.perturbations import PerturbationConfig, load_perturbations, write_default_perturbations
lazy from sb3_robust.zoo.configs import get_config_path, select_algo, select_algo_for_config
lazy from sb3_robust.zoo.launcher import (
    LaunchOptions,
    parse_key_value_flags,
    run_enjoy_command,
    run_train_command,
)
lazy from sb3_robust.zoo.studies import run_study

# argparse exits with 2 after a usage error.
EXIT_SUCCESS = 0
EXIT_ERROR = 1
EXIT_BELOW_THRESHOLD = 3
EXIT_NOT_IMPROVED = 4
EXIT_INTERRUPTED = 130
EXIT_TERMINATED = 143


def handle_init(args: argparse.Namespace) -> int:
    import_packages(args.gym_packages)
    with gym.make(args.env, **parse_key_value_flags(args.env_kwargs), disable_env_checker=True) as env:
        omissions = write_default_perturbations(env, args.out)
    print(*omissions, f"Perturbation config: {args.out.resolve()}", sep="\n")
    return EXIT_SUCCESS


def handle_train(args: argparse.Namespace) -> int:
    if args.conf_file is None:
        algo = args.algo or select_algo(args.method)
        config_path = get_config_path(args.method, algo)
    else:
        algo, config_path = args.algo or select_algo_for_config(args.conf_file), args.conf_file
    options = LaunchOptions(
        use_fast_integrator=args.fast_integrator,
        resume=args.resume,
        checkpoint_interval=_get_checkpoint_interval(args),
        pdvf_policies=args.policies,
        perturbations=_load_perturbations(args),
        statistics=args.statistics,
        trust=args.trust,
    )
    run_train_command(config_path, algo, args.zoo_flags, options)
    return EXIT_SUCCESS


def handle_enjoy(args: argparse.Namespace) -> int:
    run_enjoy_command(args.zoo_flags, args.statistics, args.trust)
    return EXIT_SUCCESS


def handle_export(args: argparse.Namespace) -> int:
    paths = export_agent(args.run, args.out, **_get_agent_options(args))
    print(*paths, sep="\n")
    return EXIT_SUCCESS


def handle_evaluate(args: argparse.Namespace) -> int:
    if args.video:
        select_renderer()
    episodes = evaluate(
        args.runs,
        args.out,
        video=args.video,
        workers=args.workers,
        **_get_agent_options(args),
        **_get_evaluation_options(args),
    )
    _print_results(episodes, args.out, has_videos=args.video)
    return _check_returns(episodes, args.fail_below)


def handle_replay(args: argparse.Namespace) -> int:
    video_path = None if args.viewer or args.no_render else args.out or args.report / "videos/replay.gif"
    if video_path is not None:
        select_renderer()
    filters = {name: getattr(args, name) for name in ("agent", "suite", "condition", "seed")}
    replay = replay_episode(
        args.report,
        args.episode,
        **filters,
        video=video_path,
        viewer=args.viewer,
        run=args.run,
        gym_packages=args.gym_packages,
        trust=args.trust,
    )
    print(f"Episode {replay.index}:", ", ".join(f"{name}={replay.row[name]!r}" for name in filters))
    comparison = "as in the table" if replay.is_exact else f"but the table has {replay.row['return']:.10g}"
    print(f"Return: {replay.episode_return:.10g} after {replay.length} steps, {comparison}")
    if video_path is not None:
        print(f"Video: {video_path.resolve()}")
    return EXIT_SUCCESS if replay.is_exact else EXIT_ERROR


def handle_harden(args: argparse.Namespace) -> int:
    options = _drop_unset_options(
        n_timesteps=args.n_timesteps,
        seed=args.seed,
        min_clean_ratio=args.min_clean_ratio,
        history_length=args.history,
        episodes=args.episodes,
    )
    try:
        result = harden_agent(
            args.run,
            args.out,
            perturbations=args.perturbations,
            fast_integrator=args.fast_integrator,
            hyperparams=parse_key_value_flags(args.hyperparams),
            suites=args.suite,
            workers=args.workers,
            checkpoint_interval=_get_checkpoint_interval(args),
            **_get_agent_options(args),
            **options,
        )
    except HardeningError as error:
        print(error, file=sys.stderr)
        return EXIT_NOT_IMPROVED
    print(*describe_record(result.record), sep="\n", end="\n\n")
    _print_results(result.episodes, args.out / REPORT_DIRECTORY_NAME, has_videos=False)
    print(f"Agent:    {args.out.resolve()}")
    return EXIT_SUCCESS


def handle_compare(args: argparse.Namespace) -> int:
    # `gym_packages` are imported first, because they can register suites that `args.suite` names.
    import_packages(args.gym_packages)
    evaluation_config = EvaluationConfig(**_get_evaluation_options(args))
    episodes = run_study(
        args.env,
        args.methods,
        args.out,
        evaluation_config,
        algo=args.algo,
        n_seeds=args.seeds,
        first_seed=args.first_seed,
        n_timesteps=args.n_timesteps,
        hyperparams=args.hyperparams,
        env_kwargs=args.env_kwargs,
        gym_packages=args.gym_packages,
        perturbations=evaluation_config.perturbations,
        n_workers=args.workers,
        reuse_stale=args.reuse_stale,
        checkpoint_interval=_get_checkpoint_interval(args),
        trust=args.trust,
    )
    _print_results(episodes, args.out, has_videos=False)
    return _check_returns(episodes, args.fail_below)


def handle_report(args: argparse.Namespace) -> int:
    episodes = merge_tables([read_episodes(path / "episodes.csv" if path.is_dir() else path) for path in args.results])
    save_report(episodes, args.out)
    _print_results(episodes, args.out, has_videos=False)
    return EXIT_SUCCESS


def handle_variance(args: argparse.Namespace) -> int:
    options = _drop_unset_options(baselines=args.baselines, episodes=args.episodes, gamma=args.gamma, seed=args.seed)
    table = measure_variance(args.runs, args.out, args.env, args.workers, args.statistics, args.trust, **options)
    print(table.to_string(index=False, float_format="{:.3g}".format))
    print(f"\nChart: {(args.out / 'variance.svg').resolve()}")
    return EXIT_SUCCESS


def _load_perturbations(args: argparse.Namespace) -> PerturbationConfig | None:
    return None if args.perturbations is None else load_perturbations(args.perturbations)


def _get_checkpoint_interval(args: argparse.Namespace) -> float:
    interval = args.checkpoint_interval
    return DEFAULT_CHECKPOINT_INTERVAL if interval is None else check_number("--checkpoint-interval", interval)


def _get_agent_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments that select how a saved agent and its env are loaded."""
    return {
        "env_id": args.env,
        # The parser imports rl-zoo3, which most commands do not need.
        "env_kwargs": parse_key_value_flags(args.env_kwargs) if args.env_kwargs else None,
        "gym_packages": args.gym_packages,
        "statistics": args.statistics,
        "trust": args.trust,
    }


def _get_evaluation_options(args: argparse.Namespace) -> dict[str, Any]:
    return _drop_unset_options(
        suites=args.suite,
        episodes=args.episodes,
        seed=args.seed,
        epsilon=args.epsilon,
        epsilon_units=args.epsilon_units,
        adversary_steps=args.adversary_steps,
        perturbations=_load_perturbations(args),
    )


def _drop_unset_options(**options: Any) -> dict[str, Any]:
    """Return ``options`` without the ``None`` values, so that the callee's defaults apply to those keys."""
    return {name: value for name, value in options.items() if value is not None}


def _print_results(episodes: pd.DataFrame, output_directory: Path, has_videos: bool) -> None:
    print_summary(episodes)
    print(f"\nEpisodes: {(output_directory / 'episodes.csv').resolve()}")
    print(f"Report:   {(output_directory / 'report.html').resolve()}")
    if has_videos:
        print(f"Videos:   {(output_directory / 'videos').resolve()}")


def _check_returns(episodes: pd.DataFrame, threshold: tuple[float, bool] | None) -> int:
    """
    Print each agent and suite whose worst-case return is below ``threshold``, and return the exit status.

    Raise ``ValueError`` if a return in ``episodes`` is NaN.
    """
    nan_episodes = episodes[episodes["return"].isna()]
    if not nan_episodes.empty:
        first_nan_episode = nan_episodes.iloc[0]
        raise ValueError(
            f"{len(nan_episodes)} returns are NaN. The first has agent={first_nan_episode['agent']!r} and "
            f"condition={first_nan_episode['condition']!r}"
        )
    failure_messages = find_threshold_failures(episodes, *threshold) if threshold else []
    for message in failure_messages:
        print(message, file=sys.stderr)
    return EXIT_BELOW_THRESHOLD if failure_messages else EXIT_SUCCESS
