# The tower layer, in a real server. Its other tests and its linters run with the workspace's.
.PHONY: test-tower lint-tower

test: test-tower
test-tower: build-debug
	$(LIMIT) $(PYTHON) tests/http/check.py target/debug/examples/table_server

lint: lint-tower
lint-tower:
	$(CARGO) clippy --locked --package resilience-tower --no-default-features -- -D warnings
