# Each target does its own set-up. It needs Rust, Python 3.11 or later, and a C compiler.
# Use nothing newer than GNU Make 3.81, which is what macOS has.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
DEVELOP := VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop
# The other agent frameworks, whose dependencies clash with those of LangGraph's server.
FRAMEWORKS := $(VENV)/frameworks
CONSOLE := crates/anabranch-console/web
RUST_TESTS := cargo test --locked --workspace --exclude anabranch-py

# For where these come from conda-forge.
export PATH := $(PATH):$(abspath $(VENV))/node/bin:$(abspath $(VENV))/sqlite/bin

.PHONY: demo test lint lint-workflows check-macos install-cost bench format wheel develop \
	develop-debug programs node rust-linters clean

# Without the server and Delta Lake, which would make the build several times as long. What is
# left is mostly one crate, which only several units spread over the cores.
demo: $(VENV)/demo.installed
	CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 $(DEVELOP) --release --no-default-features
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

ifeq ($(shell uname),Linux)
test: check-macos
endif

test: lint programs
	$(BIN)/python -m support.storage $(RUST_TESTS)
	$(BIN)/pytest --numprocesses 3 --dist worksteal --ignore tests/frameworks
	$(FRAMEWORKS)/bin/pytest --numprocesses 2 --dist worksteal tests/frameworks

lint: lint-workflows rust-linters node develop-debug $(VENV)/test.installed $(FRAMEWORKS)/installed \
	$(CONSOLE)/node_modules
	cd $(CONSOLE) && npm run --silent lint
	cargo fmt --all --check
	$(RUST_TESTS) --no-run
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(FRAMEWORKS)/bin/mypy
	$(FRAMEWORKS)/bin/python -m mypy.stubtest --mypy-config-file pyproject.toml anabranch._native

lint-workflows: $(BIN)/python
	$(BIN)/python -m support.workflows

# Type-checks our crates for macOS, from Linux.
check-macos: $(BIN)/python
	$(BIN)/python -m support.macos

# Installs the last commit from cold, and fails if that takes too long or gives too large a module.
install-cost: node
	$(BIN)/python -m support.install_cost

# For Linux only: the benchmarks read /proc, and pin processes to cores.
bench: node develop $(VENV)/bench.installed $(FRAMEWORKS)/peers.installed programs
	$(BIN)/python -m support.programs sqlite
	$(BIN)/python -m bench $(ARGS)

format: $(VENV)/test.installed rust-linters $(CONSOLE)/node_modules
	cd $(CONSOLE) && npm run --silent format
	cargo fmt --all
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

wheel: node $(VENV)/demo.installed
	$(BIN)/maturin build --release --interpreter $(BIN)/python --out dist

# Builds the native module and installs the package into the virtual environment, editable.
develop: $(VENV)/demo.installed
	$(DEVELOP) --release

# The same, built in a third of the time, and with overflow checks.
develop-debug: $(VENV)/demo.installed
	$(DEVELOP)

# The tests of what cannot be installed are skipped. Azurite is mostly a download, so it runs alongside.
programs: node
	$(BIN)/python -m support.azure & \
		$(BIN)/python -m support.programs postgres pgbouncer minio chromium java jdbc && wait $$!

# The console's linters. Its build installs what it needs by itself.
$(CONSOLE)/node_modules: $(CONSOLE)/package-lock.json | node
	cd $(CONSOLE) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

# Node.js, which bundles the console, and its Postgres clients for the server's tests.
node: $(BIN)/python
	$(BIN)/python -m support.programs node
	$(BIN)/python -m support.clients

rust-linters:
	@(cargo fmt --version && cargo clippy --version) >/dev/null 2>&1 || rustup component add rustfmt clippy

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: requirements/%.txt $(wildcard requirements/*.txt) | $(BIN)/python
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

# It finds the package, with the native module that was built last, in the source tree.
$(FRAMEWORKS)/installed: requirements/frameworks.txt requirements/demo.txt | $(BIN)/python
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --requirement $<
	for folder in $(FRAMEWORKS)/lib/python*/site-packages; do \
		echo "$(abspath python)" > $$folder/anabranch.pth; done
	@touch $@

# Each of its releases asks for one release of Pydantic AI, and this one works with ours too.
$(FRAMEWORKS)/peers.installed: $(FRAMEWORKS)/installed
	$(FRAMEWORKS)/bin/pip install --quiet --no-deps pydantic-ai-harness==0.81.0
	@touch $@

clean:
	rm -rf target $(VENV) dist demo-output python/anabranch/*.so $(CONSOLE)/node_modules
