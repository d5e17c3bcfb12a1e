# The library for Linux on arm64, cross-compiled, and the C tests under qemu-user.
.PHONY: lib-arm64 test-arm64 tools-arm64

ARM64 := target/arm64
ARM64_TARGET := aarch64-unknown-linux-gnu
ARM64_CROSS := aarch64-linux-gnu-
ARM64_BUILT := target/$(ARM64_TARGET)/release
ARM64_COMPILE = $(ARM64_CROSS)gcc -std=c11 -D_GNU_SOURCE $(C_WARNINGS) -Iinclude -pthread -o $@ $<
ARM64_RUN := $(LIMIT) qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=$(ARM64)

tools-arm64:
	$(NEED) $(ARM64_CROSS)gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	$(RUST_TARGET) $(ARM64_TARGET)

lib-arm64: $(ARM64)/libresilience.so $(ARM64)/libresilience.a

$(ARM64_BUILT)/libresilience.so: FORCE | tools-arm64
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$(ARM64_CROSS)gcc \
		$(CARGO) build --locked --release --package resilience-ffi --target $(ARM64_TARGET)

$(ARM64)/libresilience.so: $(ARM64_BUILT)/libresilience.so
	install -D $< $(ARM64)/$(SONAME)
	ln -sf $(SONAME) $@

$(ARM64)/libresilience.a: $(ARM64_BUILT)/libresilience.so ffi/package/localize
	@mkdir -p $(@D)
	CROSS=$(ARM64_CROSS) ffi/package/localize $(ARM64_BUILT)/libresilience.a $@

$(ARM64)/tests/%: tests/c/%.c tests/c/check.h $(ARM64)/libresilience.so
	@mkdir -p $(@D)
	$(ARM64_COMPILE) -L$(ARM64) -lresilience
$(ARM64)/tests/calls-static: tests/c/calls.c tests/c/check.h $(ARM64)/libresilience.a
	@mkdir -p $(@D)
	$(ARM64_COMPILE) $(ARM64)/libresilience.a -lm

ARM64_TESTS := $(addprefix test-arm64-,\
	primitives calls calls-static engine misuse races random allocation)
.PHONY: $(ARM64_TESTS)
$(ARM64_TESTS): test-arm64-%: $(ARM64)/tests/%
	$(NEED) qemu-aarch64 qemu-user
	$(ARM64_RUN) $<

test: test-arm64
test-arm64: $(ARM64_TESTS)
