# The Rust crates' tests and linters.
.PHONY: test-rust lint-rust

test: test-rust
test-rust:
	$(CARGO) test --locked --workspace

lint: lint-rust
lint-rust:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
