"""A failed ``save`` of an algorithm of this package leaves the previous archive intact."""

import pytest
import torch as th

from sb3_robust import PDVF, PPO, MetaA2C
from tests.support.paths import STORED_DIRECTORY

MODEL_FACTORIES = {
    "ppo": lambda: PPO("MlpPolicy", "CartPole-v1"),
    "meta-policy": lambda: MetaA2C("MlpPolicy", "sb3_robust/GridWorld-v0"),
    "pdvf": lambda: PDVF.load(STORED_DIRECTORY / "pdvf.zip"),
}


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_interrupted_save_keeps_previous_archive(name, tmp_path, monkeypatch):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    model = MODEL_FACTORIES[name]()
    model.save(tmp_path / "model")
    expected = (tmp_path / "model.zip").read_bytes()
    monkeypatch.setattr(th, "save", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.save(tmp_path / "model")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model.zip": expected}
