"""The report: one self-contained HTML file."""

from collections.abc import Mapping
from typing import NamedTuple

import jinja2
import pandas as pd

from sb3_robust.evaluation.episode_table import GRID_KIND, is_transfer_episode, select_agent_episodes
from sb3_robust.evaluation.reporting import wording
from sb3_robust.evaluation.reporting.curve_charts import LineStyle, assign_line_styles, render_curve_charts
from sb3_robust.evaluation.reporting.family_charts import EmbeddingSamples, render_member_chart, render_pdvf_charts
from sb3_robust.evaluation.reporting.findings import Findings, MethodFindings, compute_bar_position
from sb3_robust.evaluation.reporting.parameter_grid import ParameterGrid, build_parameter_grid
from sb3_robust.evaluation.reporting.summary import (
    SummaryTable,
    build_budget_table,
    build_difference_table,
    build_metric_table,
    build_reference_table,
    build_risk_table,
    build_summary_table,
    build_task_tables,
    describe_intervals,
    split_table_by_env,
)
from sb3_robust.evaluation.reporting.table_cells import format_return
from sb3_robust.evaluation.reporting.tolerance_charts import render_tolerance_charts
from sb3_robust.evaluation.reporting.transfer_matrix import TransferReport, build_transfer_report
from sb3_robust.evaluation.tolerance import MAX_TOLERATED_LOSS

_TEMPLATE_FILTERS = (
    compute_bar_position,
    format_return,
    wording.describe_axis,
    wording.describe_change,
    wording.describe_interaction,
    wording.describe_range,
    wording.describe_subject,
    wording.describe_weakness,
    wording.format_margin,
    wording.format_percentage,
    wording.format_tolerance,
)


class _SuiteSection(NamedTuple):
    """The charts of one suite. Each chart is an SVG string."""

    name: str
    curve_charts: dict[str, str]
    member_chart: str | None
    pdvf_charts: dict[str, str]
    grid: ParameterGrid | None
    transfer: TransferReport | None


class _EnvSection(NamedTuple):
    title: str
    findings: Findings
    tolerance_charts: dict[str, str]
    metric_tables: list[SummaryTable]
    summary_table: SummaryTable
    reference_table: SummaryTable
    detail_tables: list[SummaryTable]
    line_styles: dict[str, LineStyle]
    interval_caption: str
    suites: list[_SuiteSection]


def render_html(
    table: pd.DataFrame, descriptions: Mapping[str, str], embeddings: Mapping[str, EmbeddingSamples]
) -> str:
    """
    Return the report of an episode table. The columns of ``table`` determine which tables and charts each suite has.

    :param table: The episode table.
    :param descriptions: The text under the heading of each suite, keyed by suite name. A missing key omits the text.
    :param embeddings: For each PD-VF method, the embedding samples to plot.
    """
    loader = jinja2.PackageLoader("sb3_robust.evaluation.reporting", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {function.__name__: function for function in _TEMPLATE_FILTERS}
    environment.globals["max_tolerated_loss"] = MAX_TOLERATED_LOSS
    sections = [
        _build_env_section(title, episodes, embeddings) for title, episodes in split_table_by_env(table).items()
    ]
    return environment.get_template("report.html").render(
        sections=sections,
        task_tables=build_task_tables(table),
        descriptions=descriptions,
        notes=table.attrs.get("notes", ()),
        next_step=table.attrs.get("next_step"),
        videos=table.attrs.get("videos", ()),
    )


def _build_env_section(title: str, episodes: pd.DataFrame, embeddings: Mapping[str, EmbeddingSamples]) -> _EnvSection:
    agent_episodes = select_agent_episodes(episodes)
    line_styles = assign_line_styles(agent_episodes)
    detail_builders = (build_difference_table, build_budget_table, build_risk_table) if len(agent_episodes) else ()
    findings = Findings(episodes)
    return _EnvSection(
        title,
        findings,
        render_tolerance_charts(episodes, findings.ranking, line_styles),
        [_build_metric_table(findings, method) for method in findings.methods],
        build_summary_table(episodes),
        build_reference_table(episodes),
        [build_table(episodes) for build_table in detail_builders],
        line_styles,
        describe_intervals(agent_episodes),
        [
            _build_suite_section(str(name), suite_episodes, line_styles, embeddings)
            for name, suite_episodes in episodes.groupby("suite", sort=False)
        ],
    )


def _build_metric_table(findings: Findings, method: MethodFindings) -> SummaryTable:
    weakness_episodes = {
        f"{axis.name} at {wording.format_value(axis, axis.limit)}": by_method[method.name].episodes
        for axis, by_method in findings.top_ranking.items()
        if method.name in by_method
    }
    return build_metric_table(findings.episodes[findings.episodes["agent"].isin(method.agents)], weakness_episodes)


def _build_suite_section(
    name: str, episodes: pd.DataFrame, line_styles: Mapping[str, LineStyle], embeddings: Mapping[str, EmbeddingSamples]
) -> _SuiteSection:
    agent_episodes = select_agent_episodes(episodes)
    member_episodes = episodes[episodes["member"].notna() & ~is_transfer_episode(episodes)]
    grid_episodes = agent_episodes[agent_episodes["kind"] == GRID_KIND]
    return _SuiteSection(
        name,
        render_curve_charts(agent_episodes, line_styles),
        render_member_chart(member_episodes) if len(member_episodes) else None,
        render_pdvf_charts(member_episodes, embeddings),
        build_parameter_grid(grid_episodes) if len(grid_episodes) else None,
        build_transfer_report(episodes),
    )
