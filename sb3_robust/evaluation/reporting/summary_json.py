"""``summary.json``: the findings in a form that a script can check."""

import json
import math
from typing import Any

import pandas as pd

from sb3_robust.evaluation.intervals import Estimate, estimate_mean
from sb3_robust.evaluation.reporting.findings import Findings, MethodFindings
from sb3_robust.evaluation.reporting.summary import split_table_by_env
from sb3_robust.evaluation.reporting.wording import describe_change, describe_weakness
from sb3_robust.evaluation.statistics import select_summary_episodes
from sb3_robust.evaluation.tolerance import MAX_TOLERATED_LOSS
from sb3_robust.evaluation.transfer import summarize_transfer
from sb3_robust.evaluation.weaknesses import Change, Weakness

_FORMAT_VERSION = 1
_TRANSFER_KEYS = ("best_per_env", "best_single", "gap")


def format_summary_json(table: pd.DataFrame) -> str:
    """Return the content of ``summary.json``. A number that is not finite becomes ``null``."""
    summary = {
        "version": _FORMAT_VERSION,
        "max_tolerated_loss": MAX_TOLERATED_LOSS,
        "tasks": [_format_task(title, episodes) for title, episodes in split_table_by_env(table).items()],
        "next_step": table.attrs.get("next_step"),
        "notes": list(table.attrs.get("notes", ())),
    }
    return json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _format_task(title: str, episodes: pd.DataFrame) -> dict[str, Any]:
    findings, transfer = Findings(episodes), summarize_transfer(episodes)
    return {
        "task": title,
        "methods": [_format_method(method, findings.episodes) for method in findings.methods],
        "regressions": [_format_change(change, findings) for change in findings.comparison.regressions],
        "improvements": [_format_change(change, findings) for change in findings.comparison.improvements],
        "transfer": transfer and {name: _format_number(getattr(transfer, name)) for name in _TRANSFER_KEYS},
    }


def _format_method(method: MethodFindings, episodes: pd.DataFrame) -> dict[str, Any]:
    suites = select_summary_episodes(episodes[episodes["agent"].isin(method.agents)]).groupby("suite", sort=False)
    return {
        "method": method.name,
        "agents": method.agents,
        "clean_return": _format_estimate(method.clean_return),
        "clean_success": _format_number(method.clean_success),
        "randomized_success": _format_number(method.randomized_success),
        "suites": {suite: _format_estimate(estimate_mean(rows)) for suite, rows in suites},
        "weaknesses": list(map(_format_weakness, method.weaknesses)),
        "interactions": [interaction._asdict() for interaction in method.interactions],
    }


def _format_weakness(weakness: Weakness) -> dict[str, Any]:
    axis = weakness.axis
    return {
        "description": describe_weakness(weakness),
        "name": axis.name,
        "config_entry": axis.config_entry,
        "element": weakness.element,
        "direction": axis.direction,
        "operation": axis.operation,
        "unit": axis.unit,
        "tolerance": weakness.tolerance,
        "agent_tolerances": weakness.agent_tolerances,
        "failing_value": weakness.failing_value,
        "range_limit": axis.limit,
        "is_range_assumed": axis.is_assumed,
        "is_within_range": weakness.is_within_range,
        "loss": _format_estimate(weakness.loss),
    }


def _format_change(change: Change, findings: Findings) -> dict[str, Any]:
    subject, size = change
    return {
        "description": describe_change(change, findings.ranking),
        "suite": subject if isinstance(subject, str) else "tolerance",
        "config_entry": None if isinstance(subject, str) else subject.config_entry,
        "change": _format_estimate(size),
    }


def _format_estimate(estimate: Estimate | None) -> dict[str, float | None] | None:
    return estimate and dict(zip(("mean", "low", "high"), map(_format_number, estimate[:3]), strict=True))


def _format_number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
