"""The ``sb3-robust`` command. Its imports are lazy, so that ``--help`` does not load torch."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from sb3_robust.cli.arguments import parse_arguments
from sb3_robust.cli.commands import EXIT_ERROR, EXIT_INTERRUPTED, EXIT_TERMINATED
from sb3_robust.common.signals import interrupt_on_sigterm
lazy from sb3_robust.jobs import use_cluster

__all__ = ["main", "parse_arguments"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in ``argv``, and return its exit status."""
    args = parse_arguments(argv)
    with interrupt_on_sigterm() as received_sigterm:
        try:
            return _run_command(args)
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return EXIT_TERMINATED if received_sigterm.is_set() else EXIT_INTERRUPTED


def _run_command(args: argparse.Namespace) -> int:
    try:
        with nullcontext() if args.scheduler is None else use_cluster(args.scheduler):
            return args.handler(args)
    except Exception as error:
        if os.environ.get("SB3_ROBUST_TRACEBACK"):
            raise
        has_descriptive_message = isinstance(error, ValueError | OSError | RuntimeError)
        message = str(error) if has_descriptive_message else f"{type(error).__name__}: {error}"
        print(f"sb3-robust {args.command}: error: {message}", file=sys.stderr)
        return EXIT_ERROR
