"""Sphinx settings. `make docs` builds the manual, with warnings as errors."""

from importlib.metadata import version as installed_version

project = "sb3-robust"
release = installed_version("sb3-robust")
extensions = ["myst_parser", "sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
html_theme = "sphinx_rtd_theme"
html_show_copyright = False
myst_heading_anchors = 4
autodoc_typehints = "description"
autodoc_inherit_docstrings = False
