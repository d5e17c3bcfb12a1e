# Each part of the project adds its own targets in mk/, and hangs them on the ones named here.
.DEFAULT_GOAL := build
.PHONY: build test lint lint-builds demo bench dist install clean
.DELETE_ON_ERROR:

CARGO ?= cargo
PYTHON ?= python3
# Installs system packages when a command is missing: $(NEED) COMMAND PACKAGE...
NEED := $(CURDIR)/scripts/need
# Goes before each test program whose framework has no time limit of its own.
LIMIT := $(CURDIR)/scripts/time-limit
VENV := $(CURDIR)/target/venv

# `$(VENV)/installed/DIR/requirements.txt` stands for that file's packages being in the environment.
$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV) && $(NEED) - python3-venv && $(PYTHON) -m venv $(VENV); }
$(VENV)/installed/%: % | $(VENV)/pyvenv.cfg
	$(VENV)/bin/pip install --quiet --requirement $<
	@mkdir -p $(@D) && touch $@

# `lint-builds` is the slow part of `lint` that may run beside `test`: they make no file in common.
include $(sort $(wildcard mk/*.mk))

clean:
	rm -rf target dist build
