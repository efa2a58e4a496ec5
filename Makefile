# Every target sets up what it needs, in $(VENV). Only Python 3.14+ and make are required.
# The tests need .python-version's, since CVXPY's solver OSQP has no build for a later one.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
# For the benchmarks' peers that have no build for either.
OLDER_PYTHON ?= python3.12
VENV ?= .venv
# CI names a built wheel here.
PACKAGE ?= --editable .
BIN = $(VENV)/bin
NEURODR ?= $(BIN)/neurodr
INSTALLED = $(if $(filter $(BIN)/neurodr,$(NEURODR)),$(VENV)/.installed)
# A safe path keeps the checkout from shadowing the installed package.
PYTEST = PYTHONSAFEPATH=1 $(BIN)/pytest

.PHONY: demo test lint test-end-to-end test-slow test-slurm bench docs sample_data

demo: $(INSTALLED)
	$(NEURODR) demo -o runs/demo --overwrite

test: lint
	$(PYTEST) --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: $(VENV)/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

test-end-to-end: $(VENV)/.installed-test
	$(PYTEST) --numprocesses=auto --maxprocesses=4 -m end_to_end

test-slow: $(VENV)/.installed-test
	$(PYTEST) --numprocesses=auto -m slow -rP

test-slurm: $(VENV)/.installed-test
	$(PYTEST) -m slurm

bench: $(VENV)/.installed-bench .venv-peers/.installed .venv-pcntoolkit/.installed
	$(BIN)/python -m benchmarks $(BENCH)

docs: $(VENV)/.installed-test
	$(BIN)/python docs/api.py > docs/api.md

sample_data: $(INSTALLED)
	$(NEURODR) simulate sample -o sample_data --overwrite

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet $(PACKAGE)
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet $(PACKAGE)'[$*]'
	touch $@

.venv-peers/.installed: benchmarks/older_peers.txt
	$(OLDER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# Its requirements conflict with the other peers'.
.venv-pcntoolkit/.installed:
	$(OLDER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet pcntoolkit==1.3.0
	touch $@

include studies/adni.mk
