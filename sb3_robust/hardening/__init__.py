"""The ``harden`` command: fine-tunes a saved agent under perturbations, and compares the result with it."""

from sb3_robust.hardening.runner import REPORT_DIRECTORY_NAME, HardeningError, HardeningResult, harden_agent

__all__ = ["REPORT_DIRECTORY_NAME", "HardeningError", "HardeningResult", "harden_agent"]
