# The Rust benchmarks, and the table of all of them. Run `make bench` with nothing else running.
.PHONY: bench-rust lint-bench-rust

BENCH_RUST := --locked --manifest-path benches/rust/Cargo.toml --target-dir target/bench-rust

bench: bench-rust
	@$(PYTHON) benches/report.py target/bench target/bench.json
bench-rust:
	$(CARGO) bench $(BENCH_RUST) -- --quiet

lint lint-builds: lint-bench-rust
lint-bench-rust:
	$(CARGO) fmt --manifest-path benches/rust/Cargo.toml --check
	$(CARGO) clippy $(BENCH_RUST) --all-targets -- -D warnings
