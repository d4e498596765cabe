"""Evaluation of agents under perturbations: the suites, the episode table and the report."""

from sb3_robust.evaluation.across_tasks import merge_tables, summarize_tasks
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.evaluation.callback import RobustnessCallback
from sb3_robust.evaluation.conditions import Condition
from sb3_robust.evaluation.config import EvaluationConfig
from sb3_robust.evaluation.entries import EvaluationEntry
from sb3_robust.evaluation.episode_table import format_csv, read_episodes
from sb3_robust.evaluation.reporting import print_summary
from sb3_robust.evaluation.results import render_report, save_report
from sb3_robust.evaluation.runner import evaluate, run_suites
from sb3_robust.evaluation.statistics import find_threshold_failures, worst_cases
from sb3_robust.evaluation.suites import Suite, SuiteContext, create_curve, get_suite_names, register_suite
from sb3_robust.evaluation.variance import measure_variance

__all__ = [
    "AgentSpec",
    "Condition",
    "EvaluationConfig",
    "EvaluationEntry",
    "RobustnessCallback",
    "Suite",
    "SuiteContext",
    "create_curve",
    "evaluate",
    "find_threshold_failures",
    "format_csv",
    "get_suite_names",
    "measure_variance",
    "merge_tables",
    "print_summary",
    "read_episodes",
    "register_suite",
    "render_report",
    "run_suites",
    "save_report",
    "summarize_tasks",
    "worst_cases",
]
