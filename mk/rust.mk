# The Rust crates' tests and linters.
.PHONY: test-rust lint-rust test-loom lint-loom

LOOM_FLAGS := RUSTFLAGS="--cfg resilience_loom"
LOOM := --locked --package resilience-core --features hosted --profile loom --test loom --target-dir target/loom
CARGO_TEST := $(CARGO) --config 'target."cfg(all())".runner = ["$(LIMIT)", "$(CURDIR)/scripts/rust_test_limit.py"]' test

test: test-rust
# The host's unit tests compile all of it again, and are too few to repay optimising it.
test-rust:
	$(CARGO_TEST) --locked --workspace --bins --examples --test '*'
	$(CARGO_TEST) --locked --workspace --doc
	$(CARGO_TEST) --locked --workspace --exclude resilience-ffi --lib \
		--config profile.dev.package.resilience.opt-level=0

lint: lint-rust
lint-rust:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

test: test-loom
test-loom:
	$(LOOM_FLAGS) $(CARGO_TEST) $(LOOM)

lint: lint-loom
lint-loom:
	$(LOOM_FLAGS) $(CARGO) clippy $(LOOM) -- -D warnings

# It runs the models many times over, so it is no part of `make test`.
.PHONY: mutants
mutants:
	$(PYTHON) core/tests/mutants/run.py
