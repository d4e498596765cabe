import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_robust import evaluate
from tests.evaluation.helpers import HOPPER_OPTIONS, make_short_hopper


@pytest.fixture(scope="session")
def hopper_archives(tmp_path_factory):
    directory = tmp_path_factory.mktemp("agents")
    for seed, name in enumerate(["first", "second"]):
        env = VecNormalize(make_vec_env("Hopper-v5", seed=seed))
        A2C("MlpPolicy", env, seed=seed).learn(100).save(directory / name)
        env.save(directory / f"{name}_vecnormalize.pkl")
    return [directory / "first.zip", directory / "second.zip"]


@pytest.fixture(scope="session")
def hopper_output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="session")
def hopper_table(hopper_archives, hopper_output_directory):
    """
    Return the episode table of all conditions of the default suites for both ``hopper_archives``.

    The evaluation also writes its files to ``hopper_output_directory``.
    """
    return evaluate(hopper_archives, hopper_output_directory, env_id=make_short_hopper, **HOPPER_OPTIONS)
