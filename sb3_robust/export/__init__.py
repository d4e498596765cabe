"""Writing a saved agent as a file that runs without this package."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sb3_robust.common.file_io import write_file_atomically
from sb3_robust.common.validation import check_choice
from sb3_robust.evaluation.agent_spec import AgentSpec
from sb3_robust.export.archive import check_absent, export_archive
from sb3_robust.export.formats import GRAPH_FORMATS
from sb3_robust.export.graph import create_checked_graph

__all__ = ["export_agent"]


def export_agent(
    run: str | os.PathLike,
    out: str | os.PathLike,
    *,
    env_id: str | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    gym_packages: Sequence[str] = (),
    statistics: str | os.PathLike | None = None,
    trust: bool = False,
) -> list[Path]:
    """
    Write an agent in the format that the suffix of ``out`` selects.

    ``.onnx`` and ``.pt2`` give one graph from the env's raw observation to the clipped deterministic action. The graph
    is checked against ``predict`` before it is written. ``.zip`` or no suffix gives an archive that SB3 loads without
    this package, and ``<name>_vecnormalize.pkl`` if the agent normalizes its observations.

    :param run: An rl-zoo3 run directory or an SB3 archive.
    :param out: The path of the file to write. No output file may exist yet.
    :param env_id: The env in which a graph is checked. By default, the env of the run.
    :param env_kwargs: Keyword arguments of that env, which take precedence over those of the run.
    :param gym_packages: Modules to import first, because they register the env or define classes of the agent.
    :param statistics: A ``VecNormalize`` pickle to use, as in :func:`load_agent`.
    :param trust: Whether to load objects outside the allow-list, which can run arbitrary code.
    :return: The paths of the written files.
    """
    if (path := Path(out)).is_dir() or os.fspath(out).endswith(os.sep):
        raise ValueError(f"out must be a file path, such as {path / 'policy.onnx'}, got the directory {path}")
    # `Path(".onnx").suffix` is empty, which would select an SB3 archive.
    if path.name.startswith(".") and not path.suffix:
        raise ValueError(f"out must have a name before its suffix, such as policy.onnx, got {out}")
    suffix = check_choice("suffix of out", path.suffix or ".zip", (*GRAPH_FORMATS, ".zip"))
    path = path.with_suffix(suffix)
    spec = AgentSpec.from_source(Path(run), env_id, env_kwargs, gym_packages, statistics, trust)
    assert spec.run is not None
    check_absent(path)
    if suffix == ".zip":
        return export_archive(spec.run, path)
    write_file_atomically(path, create_checked_graph(spec, spec.run, GRAPH_FORMATS[suffix]()))
    return [path]
