"""The tables of the ``transfer`` suite."""

from typing import NamedTuple

import pandas as pd

from sb3_robust.evaluation.reporting.parameter_grid import GridCell, create_grid_cells
from sb3_robust.evaluation.reporting.summary import SummaryTable
from sb3_robust.evaluation.reporting.table_cells import TableCell, format_return
from sb3_robust.evaluation.transfer import TransferSummary, summarize_transfer


class TransferReport(NamedTuple):
    gap_table: SummaryTable
    #: The cells of the heat map, by agent and then by member.
    cells: dict[str, dict[int, GridCell]]


def build_transfer_report(episodes: pd.DataFrame) -> TransferReport | None:
    """Return the tables for ``episodes``, the rows of one task, or ``None`` if the suite did not run."""
    if (summary := summarize_transfer(episodes)) is None:
        return None
    cells: dict[str, dict[int, GridCell]] = {}
    mean_returns = pd.Series(summary.matrix.stack())
    for (agent, member), cell in zip(mean_returns.index, create_grid_cells(mean_returns), strict=True):
        cells.setdefault(agent, {})[member] = cell
    return TransferReport(_build_gap_table(summary), cells)


def _build_gap_table(summary: TransferSummary) -> SummaryTable:
    ratio = f"ratio {summary.best_per_env / summary.best_single:.2f}" if summary.best_single > 0 else ""
    rows = {
        "the best policy per training env": [TableCell(format_return(summary.best_per_env))],
        "the best single policy": [TableCell(format_return(summary.best_single))],
        "gap": [TableCell(format_return(summary.gap), ratio)],
    }
    sentences = ["The gap is the return that selecting one of these policies per env can gain."]
    if len(summary.matrix) == 1:
        sentences.append("It is 0 for a single policy. Evaluate one specialist per training env.")
    elif summary.is_cross_validated:
        sentences.append("The best policies are selected on half of the episodes, and measured on the other half.")
    else:
        sentences.append("With one episode per env, noise inflates it.")
    return SummaryTable("Can adaptation pay?", ["mean return"], rows, " ".join(sentences))
