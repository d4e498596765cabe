from unittest.mock import Mock

import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_robust import PDVF
from sb3_robust.common import source_code
from sb3_robust.pdvf import model as model_module
from tests.pdvf.helpers import FAST_TRAINING_KWARGS, DriftEnv, flatten_state_dict, make_constant_agent, make_population


class InterruptCallback(BaseCallback):
    def __init__(self, stage_count=1):
        super().__init__()
        self.stage_count = stage_count

    def _on_step(self):
        if self.n_calls == self.stage_count:
            raise KeyboardInterrupt
        return True


def train_model(population, cache_directory=None, callback=None):
    return PDVF(population, DriftEnv, work_folder=cache_directory, **FAST_TRAINING_KWARGS).learn(2000, callback)


def test_resumed_run_skips_finished_phases_and_matches_uninterrupted_run(tmp_path, monkeypatch):
    expected = train_model(make_population())
    with pytest.raises(KeyboardInterrupt):
        train_model(make_population(), tmp_path, InterruptCallback())
    # In the first iteration, only the embeddings are cached. In the second, the value functions are cached too.
    for phase_entry_point in ("learn_embeddings", "ValueTrainer"):
        error = AssertionError(f"{phase_entry_point} was called although its result is cached")
        monkeypatch.setattr(model_module, phase_entry_point, Mock(side_effect=error))
        actual = train_model(make_population(), tmp_path)
        assert th.equal(flatten_state_dict(actual), flatten_state_dict(expected))
        assert (actual.num_timesteps, actual.policy.form) == (expected.num_timesteps, expected.policy.form)


def test_changed_population_invalidates_cache(tmp_path):
    train_model(make_population(), tmp_path)
    train_model([*make_population()[1:], make_constant_agent(0.1)], tmp_path)
    assert len(list(tmp_path.glob("embeddings-*.pt"))) == len(list(tmp_path.glob("values-*.pt"))) == 2


@pytest.mark.parametrize("stage_count", [2, 3])
def test_resumed_run_skips_finished_stages(stage_count, tmp_path):
    def train_four_stages(cache_directory, callback):
        kwargs = FAST_TRAINING_KWARGS | {"n_stages": 4}
        return PDVF(make_population(), DriftEnv, work_folder=cache_directory, **kwargs).learn(2000, callback)

    with pytest.raises(KeyboardInterrupt):
        train_four_stages(tmp_path, InterruptCallback(stage_count))
    actual, expected = train_four_stages(tmp_path, counter := InterruptCallback(0)), train_four_stages(None, None)
    assert counter.n_calls == 4 - stage_count
    assert th.equal(flatten_state_dict(actual), flatten_state_dict(expected))
    assert not list(tmp_path.glob("*.stage"))


def test_changed_code_invalidates_cache_and_keeps_its_files(tmp_path, monkeypatch, caplog):
    train_model(make_population(), tmp_path)
    monkeypatch.setattr(source_code, "_hash_own_source", lambda: "edited")
    train_model(make_population(), tmp_path)
    assert len(list(tmp_path.glob("embeddings-*.pt"))) == len(list(tmp_path.glob("values-*.pt"))) == 2
    assert caplog.text.count("the source of sb3-robust changed") == 2
