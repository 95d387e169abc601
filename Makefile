# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint generate bench

demo: .venv/.has-base
	$(BIN)/python scripts/generate.py
	$(BIN)/python scripts/demo.py

test: .venv/.has-test
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m 'not (exhaustive or huge or toolchains)'

# Needs what .ci/run installs, and 6 GB of memory.
test-slow: .venv/.has-test
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal --durations 20 -m 'exhaustive or toolchains'
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal tests/frontend/ops/test_fuzz.py --fuzz-cases 3000
	$(BIN)/pytest -q -m huge

lint: .venv/.has-test .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Refreshes the generated files that are in git.
generate: .venv/.has-base
	$(BIN)/python scripts/write_ops_module.py
	$(BIN)/python scripts/write_op_list.py
	$(BIN)/python scripts/generate.py

bench: .venv/.has-bench
	$(BIN)/python scripts/bench.py

.venv/.has-base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.has-pycuda: .venv/.has-base
	$(BIN)/python scripts/build_pycuda.py .venv/wheels
	$(BIN)/pip install -q .venv/wheels/pycuda-*.whl
	touch $@

.venv/.has-%: .venv/.has-base
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
