PYTHON ?= python3
PORT ?= 8000
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

# `make matrix` overrides these two for each corner.
VENV := .venv
PACKAGES := --editable '.[dev]'

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
INSTALLED_FOR_DEMO := $(VENV)/.installed-for-demo
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
REQUIRE_PYTHON = $(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
	echo "django-delayq needs Python 3.11 or later, but '$(PYTHON) --version' says:" \
		"$$($(PYTHON) --version 2>&1)" >&2; \
	echo "Name a newer one, as in: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; \
	exit 1; \
}
# A working environment is updated in place, since a demo or an editor may be using it.
CREATE_VENV = if ! { $(BIN)/python $(NEW_ENOUGH) && $(BIN)/python -m pip --version; } >/dev/null 2>&1; then \
	$(REQUIRE_PYTHON); \
	$(PYTHON) -m venv --clear $(VENV); \
fi

.PHONY: help venv demo test test-all lint matrix bench chaos messages script

help:
	@echo 'make demo    run the example shop, a worker and a private Redis'
	@echo '             (PORT=8000, ORDER_TIMEOUT=30 seconds, DEMO_DIR=.demo; more in its README)'
	@echo 'make test    run the quick tests, on SQLite and Redis'
	@echo '             (ARGS="-k replay" goes to pytest, and chooses among all the tests)'
	@echo 'make test-all  run all the tests, also on PostgreSQL, MySQL and Chromium'
	@echo '             (JOBS=$(JOBS) processes, one a core; JOBS=0 for -s or --pdb)'
	@echo '             (CHROMIUM=path names the browser, which is otherwise found or installed)'
	@echo '             (REDIS_BUILD=redis-7.0 or valkey-9 picks the server)'
	@echo 'make lint    run ruff, mypy and import-linter'
	@echo 'make matrix  run the tests on each supported Python, Django and Redis (ARGS=--help)'
	@echo 'make bench   compare it with ten other queues, and judge its speed targets (ARGS=--help)'
	@echo '             (ARGS="--only checkout,steady" measures those again; --quick is a small run)'
	@echo '             (ARGS=--scale, --own or --pages measures it alone)'
	@echo '             (ARGS="--schedules --groups" measures a million schedules and 10,000 groups)'
	@echo '             (ARGS=--workflows compares workflows with DBOS and django-absurd)'
	@echo '             (ARGS="--against COMMIT" compares it with an earlier commit)'
	@echo 'make chaos   check that jobs and workflows survive kills, outages and data loss (ARGS=--help)'
	@echo 'make messages  bring the translations up to date and compile them (needs GNU gettext)'
	@echo 'make script NAME=exchange  print a Lua script as Redis receives it'
	@echo 'make venv    only set up .venv, with the development tools'
	@echo
	@echo 'All but matrix set up .venv first. PYTHON=python3.13 picks the interpreter for a new one.'

venv: $(INSTALLED)
	@:

# make passes SIGTERM on to its own child only, so the demo must replace the shell.
demo: $(INSTALLED_FOR_DEMO)
	@redis="$$($(BIN)/python -m tests.support.programs redis)" && \
	exec $(BIN)/python example_project/demo.py --port '$(PORT)' --redis-server "$$redis"

test: SELECTION := --quick-by-default

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the package again.
test test-all: $(INSTALLED)
	@$(BIN)/python -m compileall -q django_delayq example_project tests/project tests/tools/chaos/project
	$(BIN)/python -m pytest --numprocesses=$(JOBS) $(SELECTION) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

matrix:
	@$(REQUIRE_PYTHON)
	exec $(PYTHON) -m tests.tools.matrix $(ARGS)

bench: $(INSTALLED)
	exec $(BIN)/python -m tests.tools.benchmarks $(ARGS)

chaos: $(INSTALLED)
	exec $(BIN)/python -m tests.tools.chaos $(ARGS)

messages: $(INSTALLED)
	cd django_delayq && ../$(BIN)/django-admin makemessages --all --no-location --no-obsolete --no-wrap
	cd django_delayq && ../$(BIN)/django-admin compilemessages

script: $(INSTALLED)
	@$(BIN)/python -c 'from django_delayq.broker.connection.scripts import script; print(script("$(NAME)").source.decode(), end="")'

$(INSTALLED_FOR_DEMO): pyproject.toml
	@$(CREATE_VENV)
	@echo 'Installing django-delayq into $(VENV)'
	@$(PIP_INSTALL) --editable .
	@touch $@

# Even an editable install copies the pytest plugin.
$(INSTALLED): pyproject.toml django_delayq/testing/_pytest_plugin.py
	@$(CREATE_VENV)
	@echo 'Installing django-delayq and its development tools into $(VENV)'
	@$(PIP_INSTALL) $(PACKAGES)
	@touch $@ $(INSTALLED_FOR_DEMO)
