import pytest

from tests.support.commands import run_cli, run_failing_cli

pytestmark = pytest.mark.slow

ENTRY = "  policy: MlpPolicy\n  n_timesteps: 4\n  n_steps: 4\n"
NOISE = "- sb3_robust.ProcessNoise: {epsilon: 0.02}\n"
OVERLAY = "extends: nominal/ppo\noverrides:\n"


def create_command(config, directory):
    (directory / "config.yml").write_text(config)
    return [
        "train",
        "-conf",
        directory / "config.yml",
        "--env",
        "Hopper-v5",
        "-f",
        directory,
        "-n",
        4,
        "--eval-freq",
        -1,
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (f"Hopper-v5:\n{ENTRY}env_wrapper:\n  {NOISE}", "must be indented below an env id"),
        (f"Hopper-v5:\n{ENTRY}env_wrapper: &noise\n  {NOISE}", "must be indented below an env id"),
        (f"default:\n{ENTRY}hopper-v5:\n{ENTRY}", "Did you mean 'Hopper-v5'"),
        (f"default:\n{ENTRY}Hopper-V5:\n{ENTRY}", "Did you mean 'Hopper-v5'"),
        (f"Default:\n{ENTRY}", "Did you mean 'default'"),
        (f"{OVERLAY}  Hoper-v5: {{n_steps: 4}}", "Did you mean 'Hopper-v5'"),
        (f"default:\n{ENTRY}Ant-v5:\n{ENTRY}  Hopper-v5: {{n_steps: 4}}", "same indentation as 'Ant-v5'"),
        (f"default:\n{ENTRY}  env_kwargs:\n    env_wrapper:\n    {NOISE}", "inside 'env_kwargs'"),
        (f"default:\n{ENTRY}  env_wrapper:\n  - sb3_robust.ProcessNoise:\n    epsilon: 0.1", "indented below the path"),
        (f"default:\n{ENTRY}  Env_Wrapper:\n  {NOISE}", "Did you mean 'env_wrapper'"),
    ],
)
def test_misplaced_or_miscased_key_is_rejected(config, message, tmp_path):
    assert message in run_failing_cli(*create_command(config, tmp_path))
    assert not list(tmp_path.glob("ppo/*"))


def test_anchors_and_entries_of_other_envs_are_accepted(tmp_path):
    config = f"noise: &noise\n  {NOISE}shared: &shared\n{ENTRY}Hopper-v1: *shared\nHopperBulletEnv-v0: *shared\n"
    config += "default:\n  <<: *shared\n  env_wrapper: *noise\n"
    run_cli(*create_command(config, tmp_path))
    assert "ProcessNoise" in (tmp_path / "ppo/Hopper-v5_1/Hopper-v5/config.yml").read_text()
