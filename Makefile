PYTHON ?= python3
PYTEST_FLAGS ?= --numprocesses 2 --dist loadfile
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
NPM_INSTALL := npm install --silent --no-audit --no-fund --prefix
FIND_POSTGRES := $(BIN)/python -m pgmoor.server.binaries

.PHONY: demo test lint tools postgres

demo: postgres
	$(BIN)/pgmoor demo

test: $(VENV)/.dev postgres
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src

# Other people's programs. The tests find them here, and skip what they lack.
tools: $(VENV)/tools/bin/dbt $(VENV)/node/node_modules/pg-cursor $(VENV)/azurite/node_modules/.bin/azurite-blob

# Apart, since dbt pins its dependencies. Later versions of dbt-core download a parser from GitHub as they install.
$(VENV)/tools/bin/dbt: | $(VENV)/.base
	$(PYTHON) -m venv $(VENV)/tools
	$(VENV)/tools/bin/pip install --quiet --disable-pip-version-check \
		'dbt-core==1.11.*' dbt-postgres==1.11.0 pgcli==4.7.1 'psycopg[binary]'

$(VENV)/node/node_modules/pg-cursor: | $(VENV)/.base
	$(NPM_INSTALL) $(VENV)/node pg@8.23.1 pg-cursor@2.22.1

$(VENV)/azurite/node_modules/.bin/azurite-blob: | $(VENV)/.base
	$(NPM_INSTALL) $(VENV)/azurite azurite@3.35.0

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
