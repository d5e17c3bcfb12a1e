# The Python package.

# Runs the package from the checkout, on the library that make has built.
PYTHON_ENV := PYTHONPATH=$(CURDIR)/bindings/python/src RESILIENCE_LIBRARY=$(LIB_SHARED)
