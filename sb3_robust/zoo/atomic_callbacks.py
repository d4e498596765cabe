"""Versions of the callbacks that rl-zoo3 creates, which write their files atomically."""

import pickle
from pathlib import Path

from rl_zoo3.callbacks import SaveVecNormalizeCallback
from stable_baselines3.common.callbacks import EvalCallback

from sb3_robust.common.file_io import open_atomically, write_file_atomically

STATISTICS_FILE_NAME = "vecnormalize.pkl"


class AtomicEvalCallback(EvalCallback):
    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq:
            return True
        log_path = self.log_path
        try:
            # `EvalCallback` passes `log_path` to `np.savez`, which also accepts a file.
            with open_atomically(Path(f"{log_path}.npz")) as self.log_path:  # type: ignore[assignment]
                return super()._on_step()
        finally:
            self.log_path = log_path


class AtomicStatisticsCallback(SaveVecNormalizeCallback):
    def _on_step(self) -> bool:
        if (vec_normalize := self.model.get_vec_normalize_env()) is not None:
            write_file_atomically(Path(self.save_path, STATISTICS_FILE_NAME), pickle.dumps(vec_normalize))
        return True
