"""Robust reinforcement learning for Stable-Baselines3."""

from sb3_robust import envs as envs
from sb3_robust.common.rendering import isolate_triton_from_osmesa

# Lazy, so that the command line starts without loading torch.
lazy from sb3_robust.adversarial import (
    AdversaryCallback,
    AtlaCallback,
    CurriculumCallback,
    RarlCallback,
    SmoothnessCallback,
    train_adversary,
)
lazy from sb3_robust.agents import Agent
lazy from sb3_robust.baselines import InputBaselineCallback, MetaA2C, MetaPPO, MetaTRPO, gradient_variance
lazy from sb3_robust.evaluation import RobustnessCallback, Suite, evaluate, read_episodes, summarize_tasks, worst_cases
lazy from sb3_robust.evaluation.replay import replay_episode
lazy from sb3_robust.export import export_agent
lazy from sb3_robust.families import ActuatorFaultFamily, KwargsFamily, ParameterFamily
lazy from sb3_robust.finetuning import RobustCallback
lazy from sb3_robust.hardening import HardeningError, harden_agent
lazy from sb3_robust.inputs import Traces
lazy from sb3_robust.jobs import use_cluster
lazy from sb3_robust.pdvf import PDVF
lazy from sb3_robust.perturbations import (
    ActionDelay,
    ActionNoise,
    ActionTakeover,
    AdversarialPush,
    DynamicsNoise,
    EpisodeSampler,
    ObservationNoise,
    ProcessNoise,
    Push,
    SensorBias,
    SensorDelay,
    SensorDropout,
    SensorStuck,
    Wind,
    apply_perturbations,
    connect,
    create_default_perturbations,
    every_noise,
    load_perturbations,
    write_default_perturbations,
)
lazy from sb3_robust.policies import MlpPolicy, PrivilegedPolicy
lazy from sb3_robust.ppo import PPO
lazy from sb3_robust.serialization import load_agent
lazy from sb3_robust.vec_env import BatchVecEnv, FastIntegratorCallback
lazy from sb3_robust.wrappers import InputDriven, ObservationActionHistory, ObserveLastStep

__all__ = [
    "PDVF",
    "PPO",
    "ActionDelay",
    "ActionNoise",
    "ActionTakeover",
    "ActuatorFaultFamily",
    "AdversarialPush",
    "AdversaryCallback",
    "Agent",
    "AtlaCallback",
    "BatchVecEnv",
    "CurriculumCallback",
    "DynamicsNoise",
    "EpisodeSampler",
    "FastIntegratorCallback",
    "HardeningError",
    "InputBaselineCallback",
    "InputDriven",
    "KwargsFamily",
    "MetaA2C",
    "MetaPPO",
    "MetaTRPO",
    "MlpPolicy",
    "ObservationActionHistory",
    "ObservationNoise",
    "ObserveLastStep",
    "ParameterFamily",
    "PrivilegedPolicy",
    "ProcessNoise",
    "Push",
    "RarlCallback",
    "RobustCallback",
    "RobustnessCallback",
    "SensorBias",
    "SensorDelay",
    "SensorDropout",
    "SensorStuck",
    "SmoothnessCallback",
    "Suite",
    "Traces",
    "Wind",
    "apply_perturbations",
    "connect",
    "create_default_perturbations",
    "evaluate",
    "every_noise",
    "export_agent",
    "gradient_variance",
    "harden_agent",
    "load_agent",
    "load_perturbations",
    "read_episodes",
    "replay_episode",
    "summarize_tasks",
    "train_adversary",
    "use_cluster",
    "worst_cases",
    "write_default_perturbations",
]

isolate_triton_from_osmesa()
