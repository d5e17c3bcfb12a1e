# The Go binding: its tests, linters and benchmarks.
.PHONY: test-go test-go-adapters test-go-dist lint-go bench-go

GO_ROOT := $(CURDIR)/target/tools/go
GO_TOOL := $(GO_ROOT)/bin/go
$(GO_TOOL):
	scripts/get-go $(GO_ROOT)

# In the repository the binding links as it does for anyone who has run `make install`.
GO_PREFIX := $(CURDIR)/target/go/prefix
GO_READY := $(GO_PREFIX)/lib/pkgconfig/resilience.pc
$(GO_READY): $(LIB_SHARED) $(LIB_STATIC) $(C_PACKAGE_FILES) | $(GO_TOOL)
	$(NEED) pkg-config pkg-config
	$(call install_c,$(GO_PREFIX))
GO_PLAIN := env -u GOROOT PATH="$(GO_ROOT)/bin:$$PATH" CGO_ENABLED=1
# gin builds in half the time without a codec that no test uses.
GO_TAGS := -tags nomsgpack
GO := $(GO_PLAIN) PKG_CONFIG_PATH=$(dir $(GO_READY)) LD_LIBRARY_PATH=$(GO_PREFIX)/lib go

# Each suite takes seconds, so its limit serves as each test's. Go names the test that passes it.
GO_TEST := -vet=off -count=1 -timeout=3m ./...
GO_ADAPTERS := bindings/go/resiliencegin bindings/go/resiliencegrpc

test: test-go test-go-adapters test-go-dist
test-go: $(GO_READY) conformance
	$(GO) test -C bindings/go -race $(GO_TEST)
test-go-adapters: $(GO_READY)
	for folder in $(GO_ADAPTERS) tests/http/go; do \
		$(GO) test -C $$folder $(GO_TAGS) $(GO_TEST) || exit 1; \
	done
	$(GO) build -C tests/http/go $(GO_TAGS) -o $(CURDIR)/target/go/http-server
	for framework in mux chi gin; do \
		LD_LIBRARY_PATH=$(GO_PREFIX)/lib $(LIMIT) $(PYTHON) tests/http/check.py target/go/http-server $$framework || exit 1; \
	done
test-go-dist: test-packages-go | $(GO_TOOL)
	$(GO_PLAIN) $(LIMIT) bindings/go/package/test-consumer $(CURDIR)/$(TEST_PACKAGES)/goproxy

GO_FOLDERS := bindings/go $(GO_ADAPTERS) benches/go tests/http/go tests/mixed/go
lint: lint-go
lint-go: $(GO_READY) test-packages-go
	unformatted=$$($(GO_ROOT)/bin/gofmt -l $(GO_FOLDERS)) && test -z "$$unformatted" || \
		{ echo "Run gofmt on: $$unformatted"; exit 1; }
	for folder in $(GO_FOLDERS); do $(GO) vet -C $$folder $(GO_TAGS) ./... || exit 1; done
	$(CC) -Wall -Wextra -Werror -fsyntax-only -Iinclude -x c bindings/go/crossing.h

bench: bench-go
bench-go: test-packages-go | $(GO_TOOL)
	@mkdir -p target/bench && rm -f target/go/bench
	$(GO) build -C benches/go -o $(CURDIR)/target/go/bench
	target/go/bench target/bench/go.json
