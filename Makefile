# Each target does its own set-up. It needs Rust, Python 3.11 or later, and a C compiler.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEVELOP := VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop

.PHONY: demo test lint bench format wheel develop develop-debug postgres node rust-linters clean

# Without the server, which would more than double the time of the build.
demo: $(VENV)/demo.installed
	$(DEVELOP) --release --no-default-features
	@$(BIN)/python examples/mortgage/demo.py demo-output

test: lint postgres node
	cargo test --locked --workspace --exclude anabranch-py
	$(BIN)/pytest

lint: develop-debug $(VENV)/test.installed rust-linters
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml anabranch._native

bench: develop $(VENV)/bench.installed postgres
	$(BIN)/python -m bench $(ARGS)

format: $(VENV)/test.installed rust-linters
	cargo fmt --all
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

wheel: $(VENV)/demo.installed
	$(BIN)/maturin build --release --interpreter $(BIN)/python --out dist

# Builds the native module and installs the package into the virtual environment, editable.
develop: $(VENV)/demo.installed
	$(DEVELOP) --release

# The same, built in a third of the time, and with overflow checks.
develop-debug: $(VENV)/demo.installed
	$(DEVELOP)

postgres: $(BIN)/python
	$(BIN)/python -m support.postgres install

# The Node client for the server's tests, which say so if it is missing.
node: $(BIN)/python
	$(BIN)/python -m support.postgres install-node

rust-linters:
	@(cargo fmt --version && cargo clippy --version) >/dev/null 2>&1 || rustup component add rustfmt clippy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt $(wildcard requirements/*.txt) | $(BIN)/python
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

clean:
	rm -rf target $(VENV) dist demo-output python/anabranch/*.so
