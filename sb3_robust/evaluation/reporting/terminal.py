"""The summary that ``evaluate`` and ``compare`` print."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sb3_robust.evaluation.reporting.findings import Findings
from sb3_robust.evaluation.reporting.summary import (
    SummaryTable,
    build_budget_table,
    build_reference_table,
    build_summary_table,
    build_task_tables,
    split_table_by_env,
)
from sb3_robust.evaluation.reporting.table_cells import TableCell
from sb3_robust.evaluation.reporting.transfer_matrix import build_transfer_report
from sb3_robust.evaluation.reporting.wording import (
    describe_axis,
    describe_change,
    describe_range,
    describe_weakness,
    format_margin,
    format_percentage,
    format_tolerance,
)
from sb3_robust.evaluation.tolerance import MAX_TOLERATED_LOSS
from sb3_robust.evaluation.weaknesses import TOP_COUNT, Weakness

#: The console width in characters if the output is a file or a pipe. It is large, so that no line wraps.
_REDIRECTED_OUTPUT_WIDTH = 1000


def print_summary(table: pd.DataFrame) -> None:
    """Print ``table.attrs["notes"]``, the tables and the leading weaknesses of each env, and the next command."""
    console = Console()
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    for note in table.attrs.get("notes", ()):
        console.print(Text(note))
    for env_title, episodes in split_table_by_env(table).items():
        main_table = build_summary_table(episodes)._replace(title=env_title)
        findings = Findings(episodes)
        summary_tables = [main_table, build_reference_table(episodes), _build_weakness_table(findings)]
        if transfer := build_transfer_report(episodes):
            summary_tables.append(transfer.gap_table)
        for summary_table in summary_tables if findings.ranking else [build_budget_table(episodes), *summary_tables]:
            if summary_table.rows:
                console.print(_create_rich_table(summary_table), Text(summary_table.caption))
        for label, changes in zip(("Worse", "Better"), findings.comparison, strict=True):
            if changes:
                console.print(Text(f"\n{label} in {findings.methods[1].name} ({len(changes)}):"))
                for change in changes[:TOP_COUNT]:
                    console.print(Text(f"  {describe_change(change, findings.ranking)}"))
    for summary_table in build_task_tables(table):
        console.print(_create_rich_table(summary_table), Text(summary_table.caption))
    if next_step := table.attrs.get("next_step"):
        sentences = ["\nWhat next?"]
        if harden_error := next_step["harden_error"]:
            sentences.append(f"{harden_error}. Train a new agent.")
        if extensions := next_step["extensions"]:
            sentences.append(f"The config extends {', '.join(extensions)}.")
        console.print(Text(" ".join(sentences)))
        # A wrapped line could not be pasted into a shell.
        console.print(Text(f"  {next_step['command']}"), soft_wrap=True)


def _build_weakness_table(findings: Findings) -> SummaryTable:
    caption = (
        f"The tolerance is the value at which the return has dropped by {MAX_TOLERATED_LOSS:.0%}. The loss is that at "
        "the end of the range, paired with clean episodes, ± its 95% interval."
    )
    if not any(method.failure_count for method in findings.methods):
        caption = f"No single quantity fails within its range. {caption}"
    methods = [method.name for method in findings.methods]
    rows: dict[str, list[TableCell]] = {}
    for rank, (axis, by_method) in enumerate(findings.top_ranking.items(), 1):
        range_cell = TableCell("", describe_range(axis))
        if len(methods) == 1:
            loss = (weakness := by_method[methods[0]]).loss
            loss_cell = TableCell(format_percentage(loss.value), format_margin(loss))
            rows[f"{rank}. {describe_weakness(weakness)}"] = [range_cell, loss_cell]
        else:
            cells = (_build_weakness_cell(by_method.get(method)) for method in methods)
            rows[f"{rank}. {describe_axis(axis)}"] = [range_cell, *cells]
    if findings.ranking and not rows:
        rows["No value that was tested"] = []
    columns = ["range", *(["return lost"] if len(methods) == 1 else (f"{name}: tolerance, loss" for name in methods))]
    return SummaryTable("What breaks it?", columns, rows, caption)


def _build_weakness_cell(weakness: Weakness | None) -> TableCell:
    if weakness is None:
        return TableCell("-")
    return TableCell(
        format_tolerance(weakness), f"{format_percentage(weakness.loss.value)} {format_margin(weakness.loss)}"
    )


def _create_rich_table(summary_table: SummaryTable) -> Table:
    # All strings are wrapped in `Text`, so that rich does not parse agent names as markup.
    rich_table = Table(box=box.SIMPLE_HEAD)
    for heading in (summary_table.title, *summary_table.columns):
        rich_table.add_column(Text(heading), overflow="fold")
    for label, cells in summary_table.rows.items():
        rich_table.add_row(Text(label), *map(_format_cell, cells))
    return rich_table


def _format_cell(cell: TableCell) -> Text:
    return Text.assemble(cell.value and f"{cell.value:>5}  ", (cell.detail, "dim"))
