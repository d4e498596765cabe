"""PPO with its own rollout loop and update for MLP policies on the CPU."""

from sb3_robust.ppo.actor_loss import ActorLoss, compute_actor_outputs
from sb3_robust.ppo.algorithm import PPO, add_actor_loss

__all__ = ["PPO", "ActorLoss", "add_actor_loss", "compute_actor_outputs"]
