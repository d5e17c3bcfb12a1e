# The Rust benchmarks, and the table of all of them. Run `make bench` with nothing else running.
.PHONY: bench-rust lint-bench-rust

BENCH_RUST := --locked --manifest-path benches/rust/Cargo.toml

bench: bench-rust
	@$(PYTHON) benches/report.py target/bench target/bench.json
bench-rust:
	$(CARGO) bench $(BENCH_RUST) --target-dir target/bench-rust -- --quiet

# In the workspace's folder, where most of its dependencies have been checked.
lint: lint-bench-rust
lint-bench-rust:
	$(CARGO) fmt --manifest-path benches/rust/Cargo.toml --check
	$(CARGO) clippy $(BENCH_RUST) --target-dir target --all-targets -- -D warnings
