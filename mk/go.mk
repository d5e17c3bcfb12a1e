# The Go binding: its tests, linters, self-contained module and benchmarks.
.PHONY: test-go test-go-dist lint-go dist-go bench-go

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
GO := $(GO_PLAIN) PKG_CONFIG_PATH=$(dir $(GO_READY)) LD_LIBRARY_PATH=$(GO_PREFIX)/lib go

GO_SOURCES := $(filter-out %_test.go %/link.go,$(wildcard bindings/go/*.go bindings/go/*.h))
GO_MODULE := dist/resilience-go
GO_PROXY := dist/goproxy
$(GO_MODULE)/go.mod: bindings/go/go.mod $(GO_SOURCES) $(wildcard bindings/go/package/*) \
		$(LIB_STATIC) include/resilience.h | $(GO_TOOL)
	rm -rf $(GO_MODULE) $(GO_PROXY)
	mkdir -p $(GO_MODULE)
	cp $< $(GO_SOURCES) include/resilience.h LICENSE-* $(GO_MODULE)
	platform=$$($(GO) env GOHOSTOS)_$$($(GO) env GOHOSTARCH) && \
	cp $(LIB_STATIC) $(GO_MODULE)/libresilience_$$platform.a && \
	sed "s/@PLATFORM@/$$platform/" bindings/go/package/link.go.in > $(GO_MODULE)/link_$$platform.go
	$(PYTHON) bindings/go/package/publish.py $(GO_MODULE) v$(VERSION) $(GO_PROXY)

dist: dist-go
dist-go: $(GO_MODULE)/go.mod

test: test-go test-go-dist
test-go: $(GO_READY) conformance
	$(GO) test -C bindings/go -race -vet=off -count=1 ./...
test-go-dist: dist-go
	$(GO_PLAIN) bindings/go/package/test-consumer $(CURDIR)/$(GO_PROXY)

GO_FOLDERS := bindings/go benches/go tests/mixed/go
lint: lint-go
lint-go: $(GO_READY) dist-go
	unformatted=$$($(GO_ROOT)/bin/gofmt -l $(GO_FOLDERS)) && test -z "$$unformatted" || \
		{ echo "Run gofmt on: $$unformatted"; exit 1; }
	for folder in $(GO_FOLDERS); do $(GO) vet -C $$folder ./... || exit 1; done
	$(CC) -Wall -Wextra -Werror -fsyntax-only -Iinclude -x c bindings/go/crossing.h

bench: bench-go
bench-go: dist-go
	@mkdir -p target/bench && rm -f target/go/bench
	$(GO) build -C benches/go -o $(CURDIR)/target/go/bench
	target/go/bench target/bench/go.json
