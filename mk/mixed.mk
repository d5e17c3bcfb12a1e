# A C, a Go, a Java and a Python process on one segment: the test, and the soak.
.PHONY: mixed-workers test-mixed soak

SOAK_SECONDS ?= 600
MIXED_OUT := $(CURDIR)/target/mixed
MIXED_PYTHON = $(PYTHON_ENV) \
	MIXED_WORKERS=$(MIXED_OUT) JAVA_JAR=$(JAVA_JAR) LD_LIBRARY_PATH=$(LIB_DIR) $(LIMIT) $(PYTHON)

mixed-workers: $(LIB_SHARED) $(GO_READY) $(JAVA_JAR)
	@mkdir -p $(MIXED_OUT)
	$(CC) -std=c99 -O2 -Wall -Wextra -Werror -Iinclude -o $(MIXED_OUT)/worker-c tests/mixed/worker.c \
		-L$(LIB_DIR) -lresilience
	$(GO) build -C tests/mixed/go -o $(MIXED_OUT)/worker-go
	$(JAVAC) -cp $(JAVA_JAR) -d $(MIXED_OUT) tests/mixed/Worker.java

test: test-mixed
test-mixed: mixed-workers
	$(MIXED_PYTHON) tests/mixed/test_mixed.py

soak: mixed-workers
	TEST_SECONDS=$$(($(SOAK_SECONDS) + 600)) $(MIXED_PYTHON) tests/mixed/soak.py $(SOAK_SECONDS)
