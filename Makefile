# Each target makes the environment that it needs. Override these as in `make test VENV=/tmp/env JOBS=8`.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2

BIN := $(VENV)/bin
INSTALL := "$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable
# NVIDIA publishes no wheels for macOS.
TEST_EXTRAS := test$(shell test "$$(uname)" = Linux && echo ,cuda)

.PHONY: demo test lint environment

demo: environment
	$(INSTALL) ".[examples]"
	"$(BIN)/python" examples/demo.py

test: environment
	$(INSTALL) ".[$(TEST_EXTRAS)]"
	"$(BIN)/python" tests/build_pycuda.py
	"$(BIN)/python" -m pytest --numprocesses=$(JOBS) $(PYTEST_ARGS)

lint: environment
	$(INSTALL) ".[examples,lint]"
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

environment:
	test -x "$(BIN)/pip" || "$(PYTHON)" -m venv "$(VENV)"
