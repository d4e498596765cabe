"""The example robot. Importing this module registers it, so it also serves as an argument of --gym-packages."""

import runpy

from tests.support.paths import REPOSITORY_ROOT

QUADRUPED_ID = "Quadruped-v0"
QUADRUPED_CONFIG = REPOSITORY_ROOT / "examples/quadruped/perturbations.yml"
QUADRUPED_FLAGS = ["--env", QUADRUPED_ID, "--gym-packages", __name__]
#: The number of sensor dimensions. The command and the previous action follow them.
N_SENSORS = 25

Quadruped = runpy.run_path(str(QUADRUPED_CONFIG.with_name("quadruped.py")))["Quadruped"]
