"""Reading saved agents."""

from sb3_robust.serialization.allow_list import UntrustedError, import_wrapper
from sb3_robust.serialization.archives import Archive, load_pickle_file
from sb3_robust.serialization.run_configs import WRAPPER_KEYS, ConfigEntry, iter_config_entries, read_run_yaml
from sb3_robust.serialization.runs import SavedRun, find_run, load_agent, register_zoo_envs

__all__ = [
    "WRAPPER_KEYS",
    "Archive",
    "ConfigEntry",
    "SavedRun",
    "UntrustedError",
    "find_run",
    "import_wrapper",
    "iter_config_entries",
    "load_agent",
    "load_pickle_file",
    "read_run_yaml",
    "register_zoo_envs",
]
