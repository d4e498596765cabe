import gymnasium as gym
import pytest
from stable_baselines3 import A2C

from sb3_robust import evaluate
from sb3_robust.evaluation.jobs import EvaluationJob


def write_traces(directory, mbps):
    directory.mkdir(exist_ok=True)
    # The names determine the split, and some of these are in the test split.
    for index in range(20):
        (directory / str(index)).write_text(f"0 {mbps}\n50 {mbps}\n")


def save_agent(directory, seed):
    A2C("MlpPolicy", gym.make("sb3_robust/Bitrate-v0"), seed=seed).save(directory / "agent.zip")


def raise_interrupt(*args, **kwargs):
    raise KeyboardInterrupt


CHANGES = {
    "nothing": lambda directory, patch: None,
    "traces": lambda directory, patch: write_traces(directory / "traces", 5.0),
    "agent": lambda directory, patch: save_agent(directory, seed=1),
    "source": lambda directory, patch: patch.setattr("sb3_robust.common.source_code._hash_own_source", lambda: "0"),
    "library": lambda directory, patch: patch.setattr("sb3_robust.common.source_code._get_library_version", str),
}


@pytest.mark.parametrize("change", CHANGES)
def test_resumed_evaluation_reuses_episodes_only_if_nothing_changed(change, tmp_path, monkeypatch):
    write_traces(tmp_path / "traces", 0.1)
    save_agent(tmp_path, seed=0)
    options = {"runs": tmp_path / "agent.zip", "env_id": "sb3_robust/Bitrate-v0", "suites": ["nominal"], "episodes": 1}
    options["env_kwargs"] = {"traces": str(tmp_path / "traces"), "n_chunks": 10}
    monkeypatch.setattr("sb3_robust.evaluation.results.render_report", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(out=tmp_path / "report", **options)
    monkeypatch.setattr("sb3_robust.evaluation.results.render_report", lambda *args: "")
    CHANGES[change](tmp_path, monkeypatch)
    expected = evaluate(**options)["return"].tolist()

    variants, run_episodes = [], EvaluationJob.run_episodes

    def record_variant(job, *args):
        variants.append(job.variant)
        return run_episodes(job, *args)

    monkeypatch.setattr(EvaluationJob, "run_episodes", record_variant)
    assert evaluate(out=tmp_path / "report", **options)["return"].tolist() == expected
    # The agent's job has no variant. The jobs of the heuristics are never cached.
    assert (None in variants) == (change != "nothing")
