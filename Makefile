# Each target installs what it needs, at pinned versions, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
SOURCE := core data pipeline flows

.PHONY: reproduce test test-system lint docs bench pins

reproduce: $(VENV)/requirements.done  ## both papers; pass options as ARGS="--trials 1"
	$(BIN)/regsweep reproduce $(ARGS)

test: $(VENV)/requirements-dev.done
	$(BIN)/pytest -m "not system" --numprocesses 2 --dist loadfile $(ARGS)

test-system: $(VENV)/requirements-dev.done  ## real servers, clusters and browsers; skips what is not installed
	$(BIN)/pytest -m system --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/requirements-dev.done
	$(BIN)/ruff check $(SOURCE) tests
	$(BIN)/ruff format --check $(SOURCE) tests
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/requirements-dev.done  ## regenerates docs/api.md
	$(BIN)/python -m tests.docs.api_reference

bench: $(VENV)/requirements-bench.done  ## on an idle machine; choose parts as ARGS="kernels latency"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m tests.benchmarks $(ARGS)

PIN := uv pip compile --quiet --universal --python-version 3.15 --upgrade --no-header --no-annotate
pins:  ## needs uv
	$(PIN) pyproject.toml --extra s3 --output-file requirements.txt
	$(PIN) pyproject.toml --all-extras --group test --group lint -c requirements.txt --output-file requirements-dev.txt
	$(PIN) --group bench -c requirements-dev.txt --output-file requirements-bench.txt

# Also checks an existing environment, which an older Python may have created.
CHECK_VERSION := -c 'import sys; sys.version_info >= (3, 15) or sys.exit("regsweep needs Python 3.15, but %s is Python %s. Set PYTHON, and delete $(VENV) if it exists." % (sys.executable, sys.version.split()[0]))'

$(BIN)/python:
	@$(PYTHON) $(CHECK_VERSION)
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.done: %.txt pyproject.toml | $(BIN)/python
	@$(BIN)/python $(CHECK_VERSION)
	$(PIP) --no-deps --requirement $<
	$(PIP) --no-deps --editable .
	@touch $@

$(VENV)/requirements-bench.done: $(VENV)/requirements-dev.done
