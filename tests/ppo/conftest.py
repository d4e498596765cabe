import pytest
import stable_baselines3 as sb3

from sb3_robust import PPO


@pytest.fixture(scope="module")
def forbid_fallback():
    """Fail if ``sb3_robust.PPO`` runs SB3's loops, since a comparison with SB3 would then pass trivially."""

    def wrap_method(method):
        def call_method(model, *args, **kwargs):
            assert not isinstance(model, PPO)
            return method(model, *args, **kwargs)

        return call_method

    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("collect_rollouts", "train"):
            monkeypatch.setattr(sb3.PPO, name, wrap_method(getattr(sb3.PPO, name)))
        yield
