"""Runs the python and bash blocks of a Markdown page in the working directory, with minimal training and evaluation."""

import itertools
import os
import re
import runpy
import shlex
import sys
from functools import wraps
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_robust import PDVF
from sb3_robust.cli import main
from sb3_robust.evaluation import EvaluationConfig
from sb3_robust.finetuning import callback as finetuning
from sb3_robust.finetuning.validation import ValidationResult

REPOSITORY_ROOT = Path(__file__).parents[2]
SHORT_RUN_FLAGS = {
    "train": ["-n", "1", "--eval-freq", "-1"],
    "enjoy": ["-n", "20"],
    "compare": ["-n", "1", "--seeds", "1"],
    "variance": ["--episodes", "128", "--baselines", "lookahead"],
}
SB3_DEFAULT_N_STEPS = 2048
#: Pages other than the README assume that the reader has already trained this run.
EXISTING_RUN = "logs/ppo/Hopper-v5_1"


def limit_training_and_evaluation():
    setup_on_policy = OnPolicyAlgorithm._setup_model
    learn_on_policy, learn_pdvf = OnPolicyAlgorithm.learn, PDVF.learn
    validate_config = EvaluationConfig.__post_init__

    def setup_short_rollouts(model):
        # Only SB3's default `n_steps` is reduced. A config that sets a smaller `n_steps` may need complete episodes in
        # each rollout.
        if model.n_steps == SB3_DEFAULT_N_STEPS:
            model.n_steps = 64
        setup_on_policy(model)

    @wraps(learn_on_policy)
    def learn_single_rollout(model, total_timesteps, *args, **kwargs):
        if isinstance(model, PPO):
            model.n_epochs = 1
        return learn_on_policy(model, 1, *args, **kwargs)

    @wraps(learn_pdvf)
    def learn_minimal_pdvf(model, total_timesteps, *args, **kwargs):
        model.embedding_updates = model.value_updates = model.n_stages = model.n_probes = 2
        return learn_pdvf(model, 1, *args, **kwargs)

    def validate_and_limit_config(config):
        validate_config(config)
        # The dataclass is frozen.
        object.__setattr__(config, "episodes", 1)
        object.__setattr__(config, "budget_only", True)

    OnPolicyAlgorithm._setup_model = setup_short_rollouts
    OnPolicyAlgorithm.learn = learn_single_rollout
    PDVF.learn = learn_minimal_pdvf
    EvaluationConfig.__post_init__ = validate_and_limit_config
    # One rollout need not improve an agent, and `harden` would then write none.
    perturbed_returns = itertools.count()
    finetuning.validate_agent = lambda *_: ValidationResult(1.0, next(perturbed_returns), 1, 1)
    # Jobs must run in this process, since worker processes would not have these patches.
    os.process_cpu_count = lambda: 1


def run_shell_line(line):
    program, *arguments = (
        str(REPOSITORY_ROOT / token) if token.startswith(("zoo_hyperparams/", "examples/")) else token
        for token in shlex.split(line, comments=True)
    )
    if program == "sb3-robust":
        assert main(arguments + SHORT_RUN_FLAGS.get(arguments[0], [])) == 0, line
    elif program == "export":
        sys.path.append(str(REPOSITORY_ROOT / arguments[0].removeprefix("PYTHONPATH=")))
    else:
        _, module_name, *flags = arguments
        sys.argv = [module_name, *flags, *SHORT_RUN_FLAGS[module_name.removeprefix("rl_zoo3.")]]
        runpy.run_module(module_name, run_name="__main__")


def run_page(page_path):
    markdown = page_path.read_text(encoding="utf-8")
    namespace = {}
    if EXISTING_RUN in markdown and page_path.name != "README.md":
        run_shell_line("sb3-robust train --method nominal --env Hopper-v5")
    for language, code_block in re.findall(r"^```(python|bash)\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE):
        if language == "bash":
            for line in code_block.replace("\\\n", " ").splitlines():
                run_shell_line(line)
        else:
            # One code block calls rl-zoo3's `train`, which reads `sys.argv`.
            sys.argv = ["my_zoo.py", "--env", "CartPole-v1", *SHORT_RUN_FLAGS["train"]]
            exec(compile(code_block, page_path, "exec"), namespace)
        print("\nCompleted block:", language)


if __name__ == "__main__":
    limit_training_and_evaluation()
    run_page(Path(sys.argv[1]))
