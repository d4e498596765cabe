"""The test of M2TD3 (Tanabe et al., 2022) as a suite: ten values of each parameter of the config, with both bounds."""

from dataclasses import replace
from itertools import product

import numpy as np

from sb3_robust import DynamicsNoise
from sb3_robust.evaluation import Condition, Suite, register_suite

SUITE_NAME = "m2td3"
N_VALUES = 10


def create_conditions(context):
    ranges = context.resolve_perturbations().parameters
    axes = [np.linspace(bounds.low, bounds.high, N_VALUES).tolist() for bounds in ranges.values()]
    for point in product(*axes):
        values = dict(zip(ranges, point, strict=True))
        parameters = {name: replace(ranges[name], low=value, high=value) for name, value in values.items()}
        label = ", ".join(f"{name} {value:.3g}" for name, value in values.items())
        yield Condition(label, DynamicsNoise, {"parameters": parameters})


register_suite(Suite(SUITE_NAME, create_conditions=create_conditions, description=__doc__))
