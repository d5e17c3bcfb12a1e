# The tower layer, in a real server. Its other tests and its linters run with the workspace's.
.PHONY: test-tower lint-tower

# Asking for the whole workspace gives the dependencies the features that `test-rust` built them with.
test: test-tower
test-tower:
	$(CARGO) build --locked --workspace --example table_server
	$(PYTHON) tests/http/check.py target/debug/examples/table_server

lint: lint-tower
lint-tower:
	$(CARGO) clippy --locked --package resilience-tower --no-default-features -- -D warnings
