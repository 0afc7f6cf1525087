# Every target sets up what it needs. Only Python 3.11 or later and make must be installed.

PYTHON ?= python3
VENV ?= .venv
# Each worker that runs end-to-end tests starts a control plane of its own.
WORKERS ?= 2

# The tests start hundreds of processes, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --custom-compile-command "make lock"

.PHONY: demo test test-browser test-image lint generate lock clean

demo: $(VENV)/.demo
	@$(BIN)/provisor demo $(ARGS)

# The kernels are compiled once, before the workers start, while the control plane downloads.
test: $(VENV)/.dev
	$(BIN)/python -m tests.prepare
	$(BIN)/python -m pytest -m "not browser and not image" -n $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

test-browser: $(VENV)/.dev
	$(BIN)/python -m pytest -m browser $(ARGS)

# Needs Linux, and Docker, Podman or buildah. ENGINE chooses among them, and BASE names another base image.
test-image: $(VENV)/.dev
	$(BIN)/python -m pytest -m image tests/e2e/test_image.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Rewrites the files that are made from the source.
generate: $(VENV)/.dev
	$(BIN)/python -m provisor.api.crds
	$(BIN)/provisor fake-cloud --crds > charts/provisor/files/fake-crds.yaml

# Needs uv. Versions already locked stay; ARGS=--upgrade moves them.
lock:
	$(LOCK) --all-extras --group dev -o requirements/dev.txt $(ARGS)
	$(LOCK) --extra dra --extra ec2 --constraint requirements/dev.txt --generate-hashes --no-annotate -o requirements/runtime.txt

clean:
	rm -rf $(VENV) .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"provisor needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml requirements/dev.txt | $(BIN)/pip
	@echo "Installing provisor into $(VENV), once. It takes a minute or two."
	@$(INSTALL) --constraint requirements/dev.txt --editable '.[sandbox]'
	@touch $@

$(VENV)/.dev: pyproject.toml requirements/dev.txt | $(BIN)/pip
	$(INSTALL) --no-compile --no-deps --requirement requirements/dev.txt --editable .
	@touch $@ $(VENV)/.demo
