# The Rust crates' tests and linters.
.PHONY: test-rust lint-rust test-loom lint-loom

LOOM_FLAGS := RUSTFLAGS="--cfg resilience_loom"
LOOM := --locked --package resilience-core --features hosted --profile loom --test loom --target-dir target/loom
TIME_LIMITS := --config 'target."cfg(all())".runner = ["$(LIMIT)", "$(CURDIR)/scripts/rust_test_limit.py"]'
CARGO_TEST := $(CARGO) $(TIME_LIMITS) --config 'build.rustc-wrapper = "$(CURDIR)/scripts/unoptimised-tests"' test

test: test-rust
test-rust:
	$(CARGO_TEST) --locked --workspace

lint: lint-rust
lint-rust:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

test: test-loom
test-loom:
	$(LOOM_FLAGS) $(CARGO) $(TIME_LIMITS) test $(LOOM)

lint: lint-loom
lint-loom:
	$(LOOM_FLAGS) $(CARGO) clippy $(LOOM) -- -D warnings

# It runs the models many times over, so it is no part of `make test`.
.PHONY: mutants
mutants:
	$(PYTHON) core/tests/mutants/run.py
