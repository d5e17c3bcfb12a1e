# The `resilience` command, and the conformance suite that its simulator helps to write.
.PHONY: build-cli build-debug install-cli conformance test-conformance-c bench-cli tools-cli

build: build-cli
build-cli:
	$(CARGO) build --locked --release --package resilience-cli

install: install-cli
install-cli: build-cli
	install -D target/release/resilience "$(DESTDIR)$(PREFIX)/bin/resilience"
	cd "$(DESTDIR)$(PREFIX)" && \
	install -d share/bash-completion/completions share/zsh/site-functions share/fish/vendor_completions.d && \
	bin/resilience completions bash >share/bash-completion/completions/resilience && \
	bin/resilience completions zsh >share/zsh/site-functions/_resilience && \
	bin/resilience completions fish >share/fish/vendor_completions.d/resilience.fish

test-rust: tools-cli
tools-cli:
	$(NEED) tmux tmux

# With the features that `test-rust` gives the dependencies, so that they are built only once.
build-debug:
	$(CARGO) build --locked --workspace --bin resilience --example table_server

conformance: build-debug
	rm -rf target/conformance
	$(LIMIT) $(PYTHON) tests/conformance/expand.py target/debug/resilience target/conformance

test: test-conformance-c
test-conformance-c: conformance lib
	$(CC) -std=c99 -Wall -Wextra -Werror -Iinclude -o target/conformance-c tests/conformance/runner.c \
		-L$(LIB_DIR) -lresilience -Wl,-rpath,$(LIB_DIR)
	cd target/conformance && $(LIMIT) ../conformance-c *.script
	$(CXX) -std=c++17 -Wall -Wextra -Werror -Iinclude -o target/conformance-cpp tests/conformance/calls.cpp \
		-L$(LIB_DIR) -lresilience -Wl,-rpath,$(LIB_DIR)
	cd target/conformance && $(LIMIT) ../conformance-cpp *.calls

bench: bench-cli
bench-cli: build-cli
	$(PYTHON) benches/cli/simulate.py target/release/resilience target/bench/cli.json
