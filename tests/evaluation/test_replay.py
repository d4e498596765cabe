import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import gymnasium as gym
import imageio.v3 as iio
import numpy as np
import pytest
from PIL import Image
from stable_baselines3 import A2C

from sb3_robust import Suite, evaluate, load_agent, read_episodes, replay_episode
from sb3_robust.cli import main
from sb3_robust.evaluation import format_csv
from tests.evaluation.helpers import make_short_hopper
from tests.support.paths import STORED_DIRECTORY
from tests.support.processes import run_python

RENDER_EMPTY_SCENE = "import mujoco; mujoco.Renderer(mujoco.MjModel.from_xml_string('<mujoco/>')).render()"


def has_headless_renderer():
    """Return whether MuJoCo can render with OSMesa or EGL. The check does not import ``sb3_robust``."""
    command = [sys.executable, "-c", RENDER_EMPTY_SCENE]
    environments = (os.environ | {"MUJOCO_GL": backend} for backend in ("osmesa", "egl"))
    return any(subprocess.run(command, env=env, capture_output=True).returncode == 0 for env in environments)


@pytest.fixture
def report(tmp_path):
    """The output directory of a small evaluation of ``tmp_path / "run"``."""
    run = shutil.copytree(STORED_DIRECTORY / "robust", tmp_path / "run")
    env_kwargs = {"max_episode_steps": 6, "default_camera_config": {"lookat": (0.0, 0.0, 0.0)}}
    evaluate(run, tmp_path / "report", suites=["nominal", "force"], episodes=2, env_kwargs=env_kwargs)
    return tmp_path / "report"


def check_replays(table, directory, **kwargs):
    for index, row in table.iterrows():
        replay = replay_episode(directory, index, **kwargs)
        assert (replay.episode_return, replay.length) == (row["return"], row["length"]), dict(row)
        assert replay.is_exact


@pytest.mark.slow
def test_each_kind_of_episode_replays_bit_identically(hopper_table, hopper_output_directory):
    kinds = {"worst case", "tolerance", "search", "sampled ranges", "randomized"}
    rows = hopper_table.query("kind in @kinds").groupby(["kind", "suite"]).tail(1)
    assert set(rows["kind"]) == kinds
    check_replays(rows, hopper_output_directory, env_id=make_short_hopper)


@pytest.mark.slow
def test_learned_attack_replays_without_training(hopper_archives, tmp_path, monkeypatch):
    options = {"env_id": "Hopper-v5", "env_kwargs": {"max_episode_steps": 8}, "adversary_steps": 1, "episodes": 2}
    table = evaluate(hopper_archives[0], tmp_path, suites=["learned"], **options)
    monkeypatch.setattr("sb3_robust.evaluation.suites.learned.train_adversary", None)
    assert (table["return"] != table["clean_return"]).all()
    check_replays(table, tmp_path)


def test_pdvf_agent_and_reference_policies_replay(tmp_path):
    options = {"env_id": "sb3_robust/Spaceship-v0", "suites": ["unseen"], "episodes": 1}
    rows = evaluate(STORED_DIRECTORY / "pdvf.zip", tmp_path, **options).groupby("agent").tail(1)
    assert len(rows.query("role == 'reference'")) > 4
    check_replays(rows, tmp_path)


def test_agent_in_memory_and_custom_suite_replay_when_passed(hopper_archives, tmp_path):
    agent = load_agent(hopper_archives[0])
    suites = [Suite("weak", {"half": lambda env: gym.wrappers.TransformAction(env, lambda action: action / 2, None)})]
    table = evaluate(agent, tmp_path, env_id=make_short_hopper, suites=["nominal", *suites], episodes=2)
    assert replay_episode(tmp_path, suite="nominal", run=agent, env_id=make_short_hopper).is_exact
    with pytest.raises(ValueError, match="Pass it as env_id"):
        replay_episode(tmp_path)
    with pytest.raises(ValueError, match="Pass it as run"):
        replay_episode(tmp_path, env_id=make_short_hopper)
    with pytest.raises(ValueError, match="Import its module with --gym-packages"):
        replay_episode(tmp_path, suite="weak", run=agent, env_id=make_short_hopper)
    check_replays(table.query("suite == 'weak'"), tmp_path, run=agent, env_id=make_short_hopper, suites=suites)


def test_command_selects_rows_and_reports_a_different_return(report, capsys):
    table = read_episodes(report / "episodes.csv")[::-1].reset_index(drop=True)
    index = table.query("suite == 'force' and seed == 1 and strength <= 1").index[-1]
    table.loc[index, "return"] = -5.0
    (report / "episodes.csv").write_text(format_csv(table))
    assert main(["replay", str(report), "--no-render", "--suite", "force", "--seed", "0"]) == 0
    assert "as in the table" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="differs from the table"):
        assert main(["replay", str(report), "--no-render"]) == 1
    output = capsys.readouterr().out
    assert f"Episode {index}:" in output
    assert "but the table has -5" in output


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"episode": 10**6}, "episode must be"),
        ({"episode": "wrost"}, "Did you mean 'worst'"),
        ({"suite": "froce"}, "Did you mean 'force'"),
        ({"episode": 0, "seed": 1}, "seed cannot be specified"),
        ({"video": "episode.avi"}, "Unknown suffix of video"),
        ({"run": STORED_DIRECTORY / "atla"}, "is not the archive that was evaluated"),
    ],
)
def test_invalid_arguments_are_errors(kwargs, message, report):
    with pytest.raises(ValueError, match=message):
        replay_episode(report, **kwargs)


def test_report_and_run_can_move(report, tmp_path):
    (moved := tmp_path / "moved").mkdir()
    report, run = report.move_into(moved), (tmp_path / "run").move_into(moved)
    assert replay_episode(report).is_exact
    run = run.rename(moved / "renamed")
    with pytest.raises(FileNotFoundError, match="pass --run"):
        replay_episode(report)
    assert replay_episode(report, run=run).is_exact


def test_manifest_imports_no_module_without_trust(report, tmp_path, monkeypatch):
    (tmp_path / "replay_side_effect.py").write_text("raise SystemError")
    monkeypatch.syspath_prepend(tmp_path)
    content = json.loads((report / "replay.json").read_bytes())
    content["agents"][0]["gym_packages"] = ["replay_side_effect"]
    (report / "replay.json").write_text(json.dumps(content))
    assert replay_episode(report).is_exact
    with pytest.raises(SystemError):
        replay_episode(report, trust=True)
    content["agents"][0]["env_id"] = "replay_side_effect:InvertedPendulum-v5"
    (report / "replay.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match="names the module replay_side_effect"):
        replay_episode(report)


def test_viewer_shows_the_states_of_the_episode(report, tmp_path, monkeypatch):
    positions = []

    def launch_passive(model, data, **kwargs):
        viewer = SimpleNamespace(cam=SimpleNamespace(), lock=nullcontext, is_running=lambda: len(positions) < 5)
        viewer.sync = lambda: positions.append(data.qpos.copy())
        return nullcontext(viewer)

    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setattr("mujoco.viewer.launch_passive", launch_passive)
    replay_episode(report, suite="nominal", seed=1, viewer=True)
    env, agent = gym.make("InvertedPendulum-v5"), load_agent(tmp_path / "run")
    observation, _ = env.reset(seed=1)
    assert len(positions) == 5
    for position in positions:
        observation = env.step(agent.predict(observation, deterministic=True)[0])[0]
        np.testing.assert_allclose(position, observation[:2], atol=1e-6)


@pytest.mark.slow
def test_videos_have_length_of_their_episodes(tmp_path, monkeypatch):
    if not has_headless_renderer():
        pytest.skip("requires EGL or OSMesa")
    A2C("MlpPolicy", "InvertedPendulum-v5", seed=0).save(tmp_path / "model")
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    flags = ["--env", "InvertedPendulum-v5", "--episodes", 3, "--suite", "nominal", "action", "--video", "--workers", 1]
    run_python("-m", "sb3_robust", "evaluate", tmp_path / "model.zip", *flags, "--out", tmp_path, new_interpreter=True)
    (video_path,) = (tmp_path / "videos").iterdir()
    assert f'<img src="videos/{video_path.name}"' in (tmp_path / "report.html").read_text(encoding="utf-8")
    table = read_episodes(tmp_path / "episodes.csv")
    # The reward is 1 per step, so the shortest episode has the lowest return.
    with Image.open(video_path) as video:
        assert (video.n_frames, video.size) == (table.query("not strength > 1")["length"].min(), (800, 400))
    flags = ["--episode", 1, "--out", tmp_path / "episode.mp4"]
    run_python("-m", "sb3_robust", "replay", tmp_path, *flags, new_interpreter=True)
    assert len(iio.imread(tmp_path / "episode.mp4")) == table["length"][1]


@pytest.mark.parametrize(("name", "message"), [("report.html", "is a file"), ("missing", "does not exist")])
def test_report_path_must_be_directory(report, name, message):
    with pytest.raises(NotADirectoryError, match=message):
        replay_episode(report / name)
