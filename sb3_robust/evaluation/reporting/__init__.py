"""The terminal summary and the HTML report. They are computed from the columns of the episode table."""

from sb3_robust.evaluation.reporting.family_charts import EmbeddingSamples
from sb3_robust.evaluation.reporting.html import render_html
from sb3_robust.evaluation.reporting.summary_json import format_summary_json
from sb3_robust.evaluation.reporting.terminal import print_summary
from sb3_robust.evaluation.reporting.variance_chart import render_variance_chart

__all__ = ["EmbeddingSamples", "format_summary_json", "print_summary", "render_html", "render_variance_chart"]
