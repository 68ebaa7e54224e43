# Each target builds the environment that it needs. Only Python 3.11 or later and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest

.PHONY: demo test test-lowest faults lint bench

demo: $(VENV)/.base
	$(BIN)/threadlog demo

test: $(VENV)/.test
	$(BIN)/python -m pytest -n 3 $(ARGS)

# What leans hardest on the dependencies. The simulation and the slowest process tests are left out.
test-lowest: $(LOWEST)/.test
	$(LOWEST)/bin/python -m pytest -n 3 --ignore tests/simulation --ignore tests/worker/test_crashes.py \
		-k "not kafka or conformance or test_contract" $(ARGS)

faults: $(VENV)/.test
	$(BIN)/python -m pytest tests/faults $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DeerFlow's stores can only be timed from inside its own environment.
ifdef DEERFLOW_BACKEND
bench:
	$(DEERFLOW_BACKEND)/.venv/bin/python -m benchmarks $(ARGS)
else
bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)
endif

$(BIN)/python $(LOWEST)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "threadlog needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(dir $(@D))

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(LOWEST)/.test: pyproject.toml | $(LOWEST)/bin/python
	$(LOWEST)/bin/python tests/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[test]' \
		--constraint $(LOWEST)/constraints.txt
	@touch $@
