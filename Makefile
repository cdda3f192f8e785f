PYTHON ?= python3
PYTEST_FLAGS ?= --numprocesses 2 --dist loadfile
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
FIND_POSTGRES := $(BIN)/python -m pgmoor.server.binaries

.PHONY: demo test lint postgres

demo: postgres
	$(BIN)/pgmoor demo

test: $(VENV)/.dev postgres
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

# The machine's own PostgreSQL, else conda-forge's, else a message with the command that installs one.
postgres: $(VENV)/.base
	@$(FIND_POSTGRES) >/dev/null 2>&1 || { $(INSTALL) '.[postgres]' && $(FIND_POSTGRES); }

$(VENV)/.base: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("pgmoor needs Python 3.11+: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) '.[dev]'
	@touch $@
