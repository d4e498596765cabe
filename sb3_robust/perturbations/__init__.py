"""The noise wrappers, their base class, and the attacks that choose the direction of the noise."""

from sb3_robust.common.validation import check_bool, check_fraction, check_integer, check_number
from sb3_robust.perturbations.actions import ActionNoise, ActionTakeover
from sb3_robust.perturbations.attacks import ATTACKS, Attack, Constant, FullGradient, MaximalActionDifference, Target
from sb3_robust.perturbations.base import NoiseBatch, NoiseWrapper
from sb3_robust.perturbations.config.defaults import create_default_perturbations
from sb3_robust.perturbations.config.parsing import load_perturbations
from sb3_robust.perturbations.config.schema import Latency, PerturbationConfig, PerturbationSource, Pushes, SensorGroup
from sb3_robust.perturbations.config.wrapping import apply_perturbations
from sb3_robust.perturbations.config.writing import write_default_perturbations
from sb3_robust.perturbations.control import call_on_envs, configure_noise, connect, get_noise_requirements
from sb3_robust.perturbations.dynamics import DynamicsNoise
from sb3_robust.perturbations.episode_sampler import (
    PRIVILEGED_INPUTS_KEY,
    SAMPLED_EPISODE_KEY,
    EpisodeDistribution,
    EpisodeSampler,
    SampledEpisode,
)
from sb3_robust.perturbations.every_noise import every_noise, get_config_argument, is_noise_factory
from sb3_robust.perturbations.forces import AdversarialPush, Push, Wind
from sb3_robust.perturbations.instability import TerminateOnInstability, add_instability_check
from sb3_robust.perturbations.latency import ActionDelay, SensorDelay
from sb3_robust.perturbations.observation import ObservationNoise, create_standalone_noise
from sb3_robust.perturbations.parameter_range import ParameterRange, parse_parameter_range
from sb3_robust.perturbations.process import ProcessNoise
from sb3_robust.perturbations.requirements import NoiseRequirements, Stage
from sb3_robust.perturbations.sensors import SensorBias, SensorDropout, SensorStuck
from sb3_robust.perturbations.settings import declare_setting

__all__ = [
    "ATTACKS",
    "PRIVILEGED_INPUTS_KEY",
    "SAMPLED_EPISODE_KEY",
    "ActionDelay",
    "ActionNoise",
    "ActionTakeover",
    "AdversarialPush",
    "Attack",
    "Constant",
    "DynamicsNoise",
    "EpisodeDistribution",
    "EpisodeSampler",
    "FullGradient",
    "Latency",
    "MaximalActionDifference",
    "NoiseBatch",
    "NoiseRequirements",
    "NoiseWrapper",
    "ObservationNoise",
    "ParameterRange",
    "PerturbationConfig",
    "PerturbationSource",
    "ProcessNoise",
    "Push",
    "Pushes",
    "SampledEpisode",
    "SensorBias",
    "SensorDelay",
    "SensorDropout",
    "SensorGroup",
    "SensorStuck",
    "Stage",
    "Target",
    "TerminateOnInstability",
    "Wind",
    "add_instability_check",
    "apply_perturbations",
    "call_on_envs",
    "check_bool",
    "check_fraction",
    "check_integer",
    "check_number",
    "configure_noise",
    "connect",
    "create_default_perturbations",
    "create_standalone_noise",
    "declare_setting",
    "every_noise",
    "get_config_argument",
    "get_noise_requirements",
    "is_noise_factory",
    "load_perturbations",
    "parse_parameter_range",
    "write_default_perturbations",
]
