"""Add a MuJoCo parameter kind, and randomize it. Usage: python examples/custom_parameter.py"""

import gymnasium as gym

from sb3_robust import DynamicsNoise
from sb3_robust.simulators import ParameterSpec, register_parameter

register_parameter("inertia", ParameterSpec("body", ("body_inertia",), allows_zero=False, needs_set_const=True))

env = DynamicsNoise(gym.make("Hopper-v5"), {"inertia:thigh": (0.5, 1.5)})
thigh = env.unwrapped.model.body("thigh")
nominal_inertia = thigh.inertia[0]
for seed in range(3):
    env.reset(seed=seed)
    print(f"factor {env.factors['inertia:thigh']:.3f}: inertia ratio {thigh.inertia[0] / nominal_inertia:.3f}")
