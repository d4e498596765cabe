"""The command-line arguments of each command."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from sb3_robust.cli import commands

_METHOD_HELP = "nominal, robust, arpl, rarl, input, or another method in the manual"
_RUN_HELP = "an rl-zoo3 run directory or an SB3 archive"

type _CommandHandler = Callable[[argparse.Namespace], int]
type _Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse ``argv``. The ``zoo_flags`` attribute of the result lists the flags to forward to rl-zoo3."""
    parser = _build_parser()
    args, zoo_flags = parser.parse_known_args(argv)
    if zoo_flags and args.command not in ("train", "enjoy"):
        parser.error(f"unrecognized arguments: {' '.join(zoo_flags)}")
    args.zoo_flags = zoo_flags
    if args.command == "train":
        if args.method is None and args.conf_file is None:
            if args.algo != "pdvf":
                parser.error("train requires --method, --conf-file, or --algo pdvf")
            args.method = "pdvf"
        if (args.policies or args.scheduler) and "pdvf" not in (args.method, args.algo):
            parser.error("train accepts --policies and --scheduler only with --algo pdvf")
        if args.algo == "pdvf" and args.fast_integrator:
            parser.error("train does not accept --fast-integrator with --algo pdvf")
    return args


def _parse_threshold(text: str) -> tuple[float, bool]:
    """Parse ``--fail-below``. Return the threshold, and whether it is a fraction of the unperturbed return."""
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"must be a finite number, or a percentage such as 50%, got {text!r}")
    return (value / 100, True) if text.endswith("%") else (value, False)


def _build_parser() -> argparse.ArgumentParser:
    description = "Train robust SB3 agents, and evaluate them under perturbations."
    parser = argparse.ArgumentParser(prog="sb3-robust", description=description)
    parser.set_defaults(scheduler=None)
    subparsers = parser.add_subparsers(dest="command", required=True)
    _add_init_command(subparsers)
    _add_train_command(subparsers)
    _add_enjoy_command(subparsers)
    _add_export_command(subparsers)
    _add_evaluate_command(subparsers)
    _add_replay_command(subparsers)
    _add_harden_command(subparsers)
    _add_variance_command(subparsers)
    _add_compare_command(subparsers)
    _add_report_command(subparsers)
    return parser


def _add_command(
    subparsers: _Subparsers, name: str, handler: _CommandHandler, summary: str, epilog: str | None = None
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    return parser


def _add_init_command(subparsers: _Subparsers) -> None:
    parser = _add_command(subparsers, "init", commands.handle_init, "Write the default perturbation config of an env.")
    parser.add_argument("--env", required=True, help="the env id")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a YAML file that does not exist yet")
    _add_env_arguments(parser, "the env's keyword arguments")


def _add_train_command(subparsers: _Subparsers) -> None:
    epilog = "rl-zoo3 receives all other flags, such as --env, -f, -n and --seed. See: python -m rl_zoo3.train --help"
    parser = _add_command(subparsers, "train", commands.handle_train, "Train an agent with rl-zoo3.", epilog)
    config_group = parser.add_mutually_exclusive_group()
    config_group.add_argument("--method", help=_METHOD_HELP)
    config_group.add_argument("--conf-file", "-conf", help="a custom rl-zoo3 config or overlay, instead of --method")
    parser.add_argument("--algo", help="ppo (default), trpo, a2c, sac, td3 or pdvf")
    _add_perturbations_argument(parser, "train under it")
    _add_integrator_argument(parser)
    parser.add_argument(
        "--no-resume", dest="resume", action="store_false", help="start a new run even if the same one is unfinished"
    )
    _add_checkpoint_argument(parser)
    parser.add_argument(
        "--policies", nargs="+", default=[], metavar="PATH", help="for pdvf: runs, archives or directories of them"
    )
    _add_loading_arguments(parser)
    _add_scheduler_argument(parser)


def _add_enjoy_command(subparsers: _Subparsers) -> None:
    summary = "Replay a run with rl-zoo3. Perturbations are disabled unless you add --env-kwargs perturb:True."
    epilog = "rl-zoo3 receives all other flags, such as --env, -f and --no-render. See: python -m rl_zoo3.enjoy --help"
    _add_loading_arguments(_add_command(subparsers, "enjoy", commands.handle_enjoy, summary, epilog))


def _add_export_command(subparsers: _Subparsers) -> None:
    parser = _add_command(
        subparsers, "export", commands.handle_export, "Save an agent as a file that runs without sb3-robust."
    )
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="NAME.onnx, NAME.pt2 for torch.export, or NAME.zip for SB3"
    )
    parser.add_argument("--env", help="the env in which the graph is checked (default: the run's)")
    _add_env_arguments(parser, "env kwargs that override the run's")
    _add_loading_arguments(parser)


def _add_evaluate_command(subparsers: _Subparsers) -> None:
    parser = _add_command(
        subparsers, "evaluate", commands.handle_evaluate, "Evaluate saved agents under perturbations."
    )
    _add_run_arguments(parser)
    _add_env_arguments(parser, "env kwargs that override the run's")
    _add_perturbations_argument(parser, "its ranges are the budgets of the suites")
    parser.add_argument("--video", action="store_true", help="show each agent's worst episode beside the clean one")
    _add_evaluation_arguments(parser)
    _add_job_arguments(parser)


def _add_replay_command(subparsers: _Subparsers) -> None:
    summary = "Replay an episode of an evaluation exactly, as a video or in MuJoCo's viewer."
    parser = _add_command(subparsers, "replay", commands.handle_replay, summary)
    parser.add_argument("report", type=Path, metavar="REPORT_DIR", help="the output directory of evaluate or compare")
    parser.add_argument(
        "--episode",
        type=lambda text: int(text) if text.removeprefix("-").isdecimal() else text,
        default="worst",
        help="the index of a row of episodes.csv, from 0, or worst (default): the lowest return of the selected rows",
    )
    for column, value_type in {"agent": str, "suite": str, "condition": str, "seed": int}.items():
        parser.add_argument(f"--{column}", type=value_type, help=f"select the rows with this {column}")
    output_group = parser.add_mutually_exclusive_group()
    output_group.add_argument(
        "--out", type=Path, metavar="FILE", help="NAME.gif or NAME.mp4 (default: REPORT_DIR/videos/replay.gif)"
    )
    output_group.add_argument("--viewer", action="store_true", help="show the episode in MuJoCo's viewer")
    output_group.add_argument("--no-render", action="store_true", help="only compare the return with the table's")
    parser.add_argument("--run", metavar="RUN", help="the agent's run directory or archive, if it has moved")
    _add_packages_argument(parser)
    _add_trust_argument(parser)


def _add_harden_command(subparsers: _Subparsers) -> None:
    summary = "Fine-tune a saved agent under perturbations, keeping its clean return. Repeat the command to resume."
    parser = _add_command(subparsers, "harden", commands.handle_harden, summary)
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the run directory to create")
    _add_perturbations_argument(parser, "by default, the run's or the env's")
    parser.add_argument("-n", "--n-timesteps", type=int, help="env steps, including validation (default: 1500000)")
    parser.add_argument("--seed", type=int, help="the seed of the training (default: 0)")
    parser.add_argument(
        "--min-clean-ratio", type=float, metavar="RATIO", help="the fraction of the clean return to keep (default: 0.9)"
    )
    parser.add_argument(
        "--history", type=int, metavar="STEPS", help="give the actor this many previous observations and actions"
    )
    _add_integrator_argument(parser)
    _add_hyperparams_argument(parser, "overrides for the PPO config of the fine-tuning")
    _add_checkpoint_argument(parser)
    parser.add_argument("--env", help="the env id (default: the run's)")
    _add_env_arguments(parser, "env kwargs that override the run's")
    _add_loading_arguments(parser)
    _add_suite_arguments(parser)
    _add_job_arguments(parser)


def _add_variance_command(subparsers: _Subparsers) -> None:
    summary = "Measure how much each input-dependent baseline reduces the variance of the policy gradient."
    parser = _add_command(subparsers, "variance", commands.handle_variance, summary)
    _add_run_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, help="the directory for variance.csv and variance.svg")
    parser.add_argument(
        "--baselines", nargs="+", help="any of lookahead, lstm, multi, meta, replay (default: all but lstm)"
    )
    parser.add_argument(
        "--episodes", type=int, help="episodes for fitting each critic, and for the estimate (default: 400)"
    )
    parser.add_argument("--gamma", type=float, help="the discount factor (default: the run's)")
    parser.add_argument("--seed", type=int, help="the random seed (default: 0)")
    _add_job_arguments(parser)


def _add_compare_command(subparsers: _Subparsers) -> None:
    summary = "Train methods with several seeds, and evaluate all runs. Repeat the command to resume."
    parser = _add_command(subparsers, "compare", commands.handle_compare, summary)
    parser.add_argument("--env", required=True, help="the env id")
    parser.add_argument(
        "--methods", nargs="+", required=True, metavar="METHOD", help=f"{_METHOD_HELP}; or a YAML config"
    )
    parser.add_argument("--algo", default="ppo", help="ppo (default), trpo, a2c, sac or td3")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds per method (default: 3)")
    parser.add_argument("--first-seed", type=int, default=0, help="the first training seed (default: 0)")
    parser.add_argument("-n", "--n-timesteps", type=int, help="steps per run (default: the config's)")
    _add_hyperparams_argument(parser, "hyperparameter overrides for all methods")
    parser.add_argument(
        "--reuse-stale", action="store_true", help="evaluate runs that were trained with other code, files or versions"
    )
    _add_checkpoint_argument(parser)
    _add_env_arguments(parser, "env kwargs for training and evaluation")
    _add_perturbations_argument(parser, "robust, domain-randomization and the evaluation use it")
    _add_trust_argument(parser)
    _add_evaluation_arguments(parser)
    _add_job_arguments(parser)


def _add_report_command(subparsers: _Subparsers) -> None:
    summary = "Combine the results of several tasks in one report, with the IQM and the probability of improvement."
    parser = _add_command(subparsers, "report", commands.handle_report, summary)
    parser.add_argument(
        "results", nargs="+", type=Path, metavar="RESULTS", help="an episodes.csv, or a directory that contains one"
    )
    parser.add_argument("--out", type=Path, required=True, help="the directory for episodes.csv and report.html")


def _add_integrator_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fast-integrator", action="store_true", help="replace RK4 with Euler for the first 80%% of the training"
    )


def _add_hyperparams_argument(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("-params", "--hyperparams", nargs="+", default=[], metavar="NAME:VALUE", help=description)


def _add_checkpoint_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint-interval", type=float, metavar="SECONDS", help="the time between two checkpoints (default: 30)"
    )


def _add_env_arguments(parser: argparse.ArgumentParser, env_kwargs_help: str) -> None:
    parser.add_argument("--env-kwargs", nargs="+", default=[], metavar="NAME:VALUE", help=env_kwargs_help)
    _add_packages_argument(parser)


def _add_packages_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules that register envs or suites"
    )


def _add_perturbations_argument(parser: argparse.ArgumentParser, effect: str) -> None:
    parser.add_argument("--perturbations", metavar="FILE", help=f"a perturbation config from init; {effect}")


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--env", help="the env id (default: the run's)")
    _add_loading_arguments(parser)


def _add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--statistics",
        type=Path,
        metavar="FILE",
        help="a VecNormalize pickle to use, even if it does not match the agent",
    )
    _add_trust_argument(parser)


def _add_trust_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="load objects outside the allow-list, which can run arbitrary code"
    )


def _add_suite_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite",
        nargs="+",
        action="extend",
        help="the suites to run, such as nominal and dynamics; an unknown name prints the list "
        "(default: all that apply to the env and require no training, without their curves and grids)",
    )
    parser.add_argument("--episodes", type=int, help="episodes per condition (default: 10)")


def _add_evaluation_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the directory for episodes.csv and report.html")
    _add_suite_arguments(parser)
    parser.add_argument("--seed", type=int, help="the seed of the first evaluation episode (default: 0)")
    parser.add_argument("--epsilon", type=float, help="the budget of the attacks, in standard deviations")
    parser.add_argument(
        "--epsilon-units",
        choices=("shared", "agent"),
        help="shared (default): all agents get the same perturbation; agent: each agent's own standard deviations",
    )
    parser.add_argument("--adversary-steps", type=int, help="env steps for a learned attack (default: 1000000)")
    parser.add_argument(
        "--fail-below",
        type=_parse_threshold,
        metavar="RETURN",
        help=f"exit with status {commands.EXIT_BELOW_THRESHOLD} if a worst-case return is below this value, or below a "
        "percentage of the unperturbed return, such as 50%%",
    )


def _add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="the number of processes (default: one per core)")
    _add_scheduler_argument(parser)


def _add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the jobs on this Dask cluster")
