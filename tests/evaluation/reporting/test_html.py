import html
import json
import re
import shutil
import subprocess

import pandas as pd
import pytest

from sb3_robust import read_episodes
from sb3_robust.evaluation import render_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
METHOD_NAME = "<script>document.title='run'</script> é & a_very_long_name_without_any_spaces_" + "x" * 20
COMMAND = "sb3-robust harden logs/ppo/Hopper-v5_1 --perturbations report/harden-perturbations.yml --out hardened"
VIEWPORT_WIDTHS = (1280, 375)
# Chromium's minimum window width exceeds 375 px, so the report is loaded in one iframe per viewport width.
FRAME_TEMPLATE = '<iframe style="width: {width}px; height: 800px; border: 0" srcdoc="{report}"></iframe>'
MEASUREMENT_SCRIPT = """<pre></pre><script>
function measureFrame(frame) {
  const page = frame.document, selectAll = query => [...page.querySelectorAll(query)];
  const getBoundingBoxes = query => selectAll(query).map(element => element.getBoundingClientRect());
  const isVisible = element => element.checkVisibility() && element.getBoundingClientRect().bottom < 800;
  return {
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    visible_headings: selectAll("h2").filter(isVisible).map(heading => heading.textContent),
    visible_weakness_count: selectAll(".top .row:not(.head)").filter(isVisible).length,
    is_command_visible: selectAll("pre").every(isVisible),
    column_headings: selectAll("thead th").map(cell => cell.textContent),
    chart_widths: getBoundingBoxes("svg").map(box => box.width),
    min_text_height: Math.min(...getBoundingBoxes("svg text, td").map(box => box.height).filter(height => height)),
    n_scripts_and_resources: selectAll("script").length + frame.performance.getEntriesByType("resource").length,
  };
}
onload = () => document.querySelector("pre").textContent = JSON.stringify(Array.from(frames, measureFrame));
</script>"""


@pytest.fixture
def hopper_report(hopper_table, hopper_output_directory):
    return (hopper_output_directory / "report.html").read_text(encoding="utf-8")


def test_report_embeds_all_charts(hopper_report):
    assert hopper_report.count("<svg") == 25 + 24
    assert not re.findall(r'<script|<link|src=|href="[^#]|url\([^#]', hopper_report)


def test_parameter_grid_shows_mean_returns(hopper_report, hopper_table):
    cells = re.findall(r'<td class="[^"]*" style="background: #\w+">([^<]*)', hopper_report)
    assert len(cells) == 2 * 121
    corner_episodes = hopper_table.query("agent.str.endswith('first.zip') and factor_x == 0.5 and factor_y == 1.5")
    assert cells[0] == f"{corner_episodes['return'].mean():.3g}"


def test_report_shows_notes(hopper_table):
    table = hopper_table.query("suite == 'nominal'")
    table.attrs = {"notes": ["The force suite was skipped."]}
    assert '<p class="note">The force suite was skipped.</p>' in render_report(table)


def test_loaded_table_with_unregistered_suites_renders_charts(hopper_table, hopper_output_directory):
    table = read_episodes(hopper_output_directory / "episodes.csv").query("kind in ('map', 'noise')")
    report = render_report(table.assign(suite="unregistered " + table["suite"]))
    assert re.findall("<h2>Suite: (.*)</h2>", report) == ["unregistered dynamics", "unregistered action"]
    assert (report.count("<svg"), report.count('<table class="grid">')) == (1, 2)


def create_fragile_table(hopper_table, method_names, seed_count):
    """Return copies of one agent's episodes, in which each tolerance is half of the range or less."""
    episodes = hopper_table.query("agent.str.endswith('first.zip') and suite in ('nominal', 'randomized', 'tolerance')")
    episodes = episodes.assign(**{"return": episodes["return"].mask(episodes["strength"] > 0.5, 0.0)})
    copies = [
        episodes.assign(method=method, agent=f"{method}/{seed}")
        for method in method_names
        for seed in range(seed_count)
    ]
    table = pd.concat(copies, ignore_index=True)
    next_step = {"agent": "a", "command": COMMAND, "extensions": [], "harden_error": None}
    table.attrs = hopper_table.attrs | {"next_step": next_step}
    return table


def measure_layouts(table, directory):
    """Return the layout that Chromium measures at each viewport width."""
    if CHROMIUM is None:
        pytest.skip("requires Chromium")
    report = html.escape(render_report(table))
    frames = "".join(FRAME_TEMPLATE.format(width=width, report=report) for width in VIEWPORT_WIDTHS)
    (directory / "frames.html").write_text(frames + MEASUREMENT_SCRIPT, encoding="utf-8")
    command = [CHROMIUM, "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", *OFFLINE_FLAGS, "--dump-dom"]
    command += [f"--user-data-dir={directory / 'profile'}", (directory / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    layouts = json.loads(html.unescape(re.search(r"<pre>(.+)</pre>", dom)[1]))
    return dict(zip(VIEWPORT_WIDTHS, layouts, strict=True))


@pytest.fixture(scope="module")
def layouts_by_width(hopper_table, tmp_path_factory):
    """The report has two methods, and the first method has two training seeds."""
    other_method_episodes = hopper_table.query("agent.str.endswith('first.zip')").assign(agent="third", method="other")
    table = pd.concat([hopper_table.assign(method=METHOD_NAME), other_method_episodes], ignore_index=True)
    return measure_layouts(table, tmp_path_factory.mktemp("chromium"))


@pytest.mark.slow
@pytest.mark.parametrize("width", VIEWPORT_WIDTHS)
def test_report_is_legible_in_chromium(layouts_by_width, width):
    layout = layouts_by_width[width]
    assert layout["overflow"] == 0
    assert len(layout["chart_widths"]) > 20
    assert min(layout["chart_widths"]) > 230
    assert layout["min_text_height"] >= 8


@pytest.mark.slow
def test_script_in_method_name_is_not_executed_in_chromium(layouts_by_width):
    for layout in layouts_by_width.values():
        assert layout["n_scripts_and_resources"] == 0
        assert METHOD_NAME in layout["column_headings"]


@pytest.mark.slow
@pytest.mark.parametrize(("method_count", "seed_count"), [(1, 1), (2, 1), (5, 5)])
def test_first_screen_answers_three_questions(hopper_table, method_count, seed_count, tmp_path):
    method_names = ["nominal", "domain-randomization", "arpl", "smooth", "robust"][:method_count]
    for layout in measure_layouts(create_fragile_table(hopper_table, method_names, seed_count), tmp_path).values():
        assert layout["visible_headings"][:3] == ["What breaks it?", "How sure is that?", "What next?"]
        assert layout["visible_weakness_count"] >= 2
        assert layout["is_command_visible"]
        assert layout["overflow"] == 0
