"""A VecEnv that steps its MuJoCo simulations in parallel."""

from sb3_robust.vec_env.batch_vec_env import BatchVecEnv
from sb3_robust.vec_env.integrator import FastIntegratorCallback

__all__ = ["BatchVecEnv", "FastIntegratorCallback"]
