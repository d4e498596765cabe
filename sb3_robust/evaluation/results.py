"""The output files of an evaluation."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pandas as pd
from filelock import FileLock

from sb3_robust.common.file_io import stage_atomic_write
from sb3_robust.evaluation.episode_table import format_csv
from sb3_robust.evaluation.reporting import EmbeddingSamples, format_summary_json, render_html
from sb3_robust.evaluation.suites import Suite, get_registered_suites


def render_report(
    table: pd.DataFrame, embeddings: Mapping[str, EmbeddingSamples] | None = None, suites: Sequence[Suite] = ()
) -> str:
    """
    Render the self-contained HTML report of an episode table.

    :param table: The result of ``evaluate`` or of ``read_episodes``.
    :param embeddings: For each PD-VF method, the embedding samples to plot.
    :param suites: Unregistered suites that provide descriptions for the report. An unknown suite is shown without a
        description.
    :return: The content of ``report.html``.
    """
    config_suite_names = set(table["suite"][table["budget_source"].notna()]) if "budget_source" in table else set()
    descriptions = {
        suite.name: ((suite.name in config_suite_names and suite.config_variant) or suite).description
        for suite in (*get_registered_suites(), *suites)
    }
    return render_html(table, descriptions, embeddings or {})


def save_report(table: pd.DataFrame, output_directory: Path) -> None:
    """Write ``table``, its report and its summary to ``output_directory``."""
    save_files(output_directory, format_result_files(table))


def format_result_files(
    table: pd.DataFrame, embeddings: Mapping[str, EmbeddingSamples] | None = None, suites: Sequence[Suite] = ()
) -> dict[str, str]:
    """Return the content of the files that derive from ``table``. The arguments are those of :func:`render_report`."""
    return {
        "episodes.csv": format_csv(table),
        "report.html": render_report(table, embeddings, suites),
        "summary.json": format_summary_json(table),
    }


def save_files(output_directory: Path, contents: Mapping[str, str], obsolete_names: Collection[str] = ()) -> None:
    """
    Write each file in ``contents`` atomically to ``output_directory``.

    If the first file in ``contents`` differs from the file on disk, move the existing files to ``earlier/<n>``.

    :param output_directory: The directory, which is created if necessary.
    :param contents: The content for each file name. The first item is the CSV table, from which the other files are
        derived.
    :param obsolete_names: Files that belong to earlier results only. They are moved together with those results.
    """
    table_name, table_content = next(iter(contents.items()))
    table_path = output_directory / table_name
    output_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(output_directory / ".results.lock"), ExitStack() as staged_writes:
        for name, content in contents.items():
            staged_writes.enter_context(stage_atomic_write(output_directory / name, content))
        existing_paths = [path for name in (*contents, *obsolete_names) if (path := output_directory / name).exists()]
        is_unchanged = table_path in existing_paths and table_path.read_bytes() == table_content.encode()
        if existing_paths and not is_unchanged:
            _move_to_backup(existing_paths, output_directory / "earlier")


def _move_to_backup(paths: Sequence[Path], parent_directory: Path) -> None:
    """Move the files at ``paths`` into the first unused numbered subdirectory of ``parent_directory``."""
    backup_directory = next(path for index in count(1) if not (path := parent_directory / str(index)).exists())
    backup_directory.mkdir(parents=True)
    for path in paths:
        path.rename(backup_directory / path.name)
