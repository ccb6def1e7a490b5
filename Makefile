PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
LOWEST := .venv-lowest$(KEEP:%=-%)
PYTEST := pytest --numprocesses 2 --dist loadfile --ignore tests/browsers
EXTRAS := lab,ui,dev,docs
ifeq ($(shell uname -s),Linux)
EXTRAS := $(EXTRAS),gpu
endif

.PHONY: lab demo test test-slow test-lowest test-browsers test-slurm lint docs bench install

lab: $(READY)
	$(BIN)/jupyter lab $(ARGS) notebooks/01_envelope.ipynb

demo: $(READY)
	$(BIN)/livefit demo $(ARGS)

test: $(READY)
	$(BIN)/$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(READY)
	$(BIN)/$(PYTEST) -m slow $(ARGS)

# uv compiles nothing, so Python must be allowed to keep what it compiles.
test-lowest: export PYTHONDONTWRITEBYTECODE =
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/$(PYTEST) $(ARGS)

# WebKit has no headless mode.
SCREEN = xvfb-run --auto-servernum --server-args='-screen 0 1400x1300x24' dbus-run-session
test-browsers: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt "selenium>=4.30,<5"
	$(SCREEN) $(BIN)/pytest tests/browsers $(ARGS)

test-slurm: $(READY)
	LIVEFIT_SLURM=1 $(BIN)/pytest tests/slurm $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry package
	npx --yes @biomejs/biome@2.6.11 check --error-on-warnings

docs: $(READY)
	$(BIN)/python -m zensical build --clean --strict

bench: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[peers]"
	$(BIN)/python benchmarks/everything.py $(ARGS)

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("livefit needs Python 3.11 or newer. Name one, as in: make lab PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$(EXTRAS)]"
	$(BIN)/python -m compileall -q package  # pip leaves that out for an editable install
	touch $@

# uv pins the floors, and keeps all else as in constraints.txt where they allow it. KEEP names one
# package to leave above its floor. The gpu extra is left out, because dask-cuda pins its own Dask.
RESOLVE = $(LOWEST)/bin/uv pip compile --quiet pyproject.toml --extra lab --extra ui --extra tensorboard
$(LOWEST)/.installed: export UV_PYTHON = $(LOWEST)/bin/python
$(LOWEST)/.installed: export UV_SYSTEM_CERTS = true
$(LOWEST)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --constraint constraints.txt uv $(KEEP)
	$(RESOLVE) --resolution lowest-direct --no-deps $(KEEP:%=--no-emit-package %) -o $(@D)/floors.txt
	echo 'jupyterlab-widgets<2' >> $(@D)/floors.txt  # later ones cannot show ipywidgets 7
	cp constraints.txt $(@D)/pins.txt
	$(RESOLVE) --extra dev --constraint $(@D)/floors.txt -o $(@D)/pins.txt
	$(@D)/bin/uv pip install --constraint $(@D)/pins.txt --editable ".[lab,ui,dev]"
	$(@D)/bin/python -m compileall -q package
	touch $@
