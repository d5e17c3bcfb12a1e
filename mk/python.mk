# The Python package, and the linters of every Python file.
.PHONY: test-python test-python-packages lint-python bench-python

# Runs the package from the checkout, on the library that make has built.
PYTHON_ENV := PYTHONPATH=$(CURDIR)/bindings/python/src RESILIENCE_LIBRARY=$(LIB_SHARED)
PYTHON_TOOLS := $(VENV)/installed/bindings/python/requirements.txt
PYTEST := $(PYTHON_ENV) $(LIMIT) $(VENV)/bin/pytest --quiet
PYTHON_PACKAGE_TESTS := bindings/python/tests/test_packages.py

test: test-python test-python-packages
test-python: $(PYTHON_TOOLS) $(LIB_SHARED) $(DEMO_CLIENT) conformance
	$(NEED) redis-server redis-server
	$(PYTEST) --ignore $(PYTHON_PACKAGE_TESTS)
test-python-packages: $(PYTHON_TOOLS) test-packages-python
	$(NEED) git git
	$(PYTEST) $(PYTHON_PACKAGE_TESTS)

lint: lint-python
lint-python: $(PYTHON_TOOLS)
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

bench: bench-python
bench-python: $(PYTHON_TOOLS) $(LIB_SHARED)
	$(NEED) redis-server redis-server
	$(PYTHON_ENV) $(VENV)/bin/python benches/python/run.py target/bench/python.json
