# Each target does its own set-up. It needs Rust, Python 3.11 or later, and a C compiler.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEVELOP := VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop
CONSOLE := crates/anabranch-console/web
RUST_TESTS := cargo test --locked --workspace --exclude anabranch-py

.PHONY: demo test lint bench format wheel develop develop-debug postgres node s3 browser rust-linters clean

# Without the server and Delta Lake, which would make the build several times as long.
demo: $(VENV)/demo.installed
	$(DEVELOP) --release --no-default-features
	@$(BIN)/python examples/mortgage/demo.py demo-output

# Clippy runs as the compiler of our own crates. `cargo clippy` would go through every dependency a
# second time.
test lint: export RUSTC_WORKSPACE_WRAPPER := clippy-driver
test lint: export CLIPPY_ARGS := -Dwarnings

# CI builds once and starts Python thousands of times.
ifdef CI
export CARGO_INCREMENTAL := 0
export CARGO_PROFILE_DEV_DEBUG := false
unexport PYTHONDONTWRITEBYTECODE
endif

test: lint postgres s3 browser
	$(BIN)/python -m support.storage $(RUST_TESTS)
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: rust-linters node develop-debug $(VENV)/test.installed $(CONSOLE)/node_modules
	cd $(CONSOLE) && npm run --silent lint
	cargo fmt --all --check
	$(RUST_TESTS) --no-run
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml anabranch._native

bench: node develop $(VENV)/bench.installed postgres s3 browser
	$(BIN)/python -m support.clients sqlite
	$(BIN)/python -m bench $(ARGS)

format: $(VENV)/test.installed rust-linters $(CONSOLE)/node_modules
	cd $(CONSOLE) && npm run --silent format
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

s3: $(BIN)/python
	$(BIN)/python -m support.s3 install

browser: $(BIN)/python
	$(BIN)/python -m support.browser install

# The console's linters. Its build installs what it needs by itself.
$(CONSOLE)/node_modules: $(CONSOLE)/package-lock.json | node
	cd $(CONSOLE) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

# Node.js, which bundles the console, and its Postgres client for the server's tests.
node: $(BIN)/python
	$(BIN)/python -m support.clients node

rust-linters:
	@(cargo fmt --version && cargo clippy --version) >/dev/null 2>&1 || rustup component add rustfmt clippy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt $(wildcard requirements/*.txt) | $(BIN)/python
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

clean:
	rm -rf target $(VENV) dist demo-output python/anabranch/*.so $(CONSOLE)/node_modules
