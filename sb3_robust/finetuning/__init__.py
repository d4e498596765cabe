"""Fine-tuning under perturbations, with validated checkpoints."""

from sb3_robust.finetuning.callback import RobustCallback
from sb3_robust.finetuning.record import HardeningRecord

__all__ = ["HardeningRecord", "RobustCallback"]
