PYTHON ?= python3
# SBX needs dm-tree, which has no wheel for Python 3.15.
PEERS_PYTHON ?= python3.14
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install test lint docs check-install demo benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

test: $(INSTALLED)
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

demo: $(INSTALLED)
	rm -rf demo
	$(BIN)/sb3-robust train --method nominal --env Hopper-v5 --seed 0 --fast-integrator --eval-freq -1 --verbose 0 -f demo
	$(BIN)/sb3-robust evaluate demo/ppo/Hopper-v5_1 --out demo/report
	$(BIN)/sb3-robust harden demo/ppo/Hopper-v5_1 --fast-integrator --out demo/hardened
	$(BIN)/sb3-robust export demo/hardened --out demo/policy.onnx

docs: $(INSTALLED)
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

check-install: $(INSTALLED)
	rm -rf dist
	$(BIN)/hatchling build
	.ci/check-install dist/*.whl

.peers/.installed: benchmarks/peers.txt
	$(PEERS_PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet --requirement $<
	touch $@

benchmark: $(INSTALLED) .peers/.installed
	$(BIN)/python benchmarks/speed.py --peers .peers/bin/python
	$(BIN)/python benchmarks/baselines_speed.py
	$(BIN)/python benchmarks/pdvf_speed.py
