# The Windows build's tests, under Wine. They are no part of `make test`.
.PHONY: test-windows tools-windows

WINDOWS_TARGET := x86_64-pc-windows-gnu
WINDOWS_CC := x86_64-w64-mingw32-gcc
WINDOWS_CXX := x86_64-w64-mingw32-g++
WINE_PREFIX := $(CURDIR)/target/wine
WINE_ENV := env WINEPREFIX=$(WINE_PREFIX) WINEDEBUG=-all LC_ALL=C.UTF-8 \
	WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe,winedbg.exe=
WINE := $(WINE_ENV) wine
WINE_READY := $(WINE_PREFIX)/drive_c/windows/system32/bcryptprimitives.dll

$(WINE_PREFIX)/system.reg:
	$(NEED) wine wine wine64
	$(WINE) wineboot --init
	$(WINE_ENV) wineserver --wait

$(WINE_READY): tests/windows/bcryptprimitives.c | $(WINE_PREFIX)/system.reg
	$(NEED) $(WINDOWS_CC) gcc-mingw-w64-x86-64-win32
	$(WINDOWS_CC) -shared -Wall -Wextra -Werror -o $@ $< -ladvapi32

tools-windows: $(WINE_READY)
	$(NEED) $(WINDOWS_CC) gcc-mingw-w64-x86-64-win32
	$(RUST_TARGET) $(WINDOWS_TARGET)

test-windows: test-windows-rust test-windows-c
.PHONY: test-windows-rust test-windows-c

# The same packages for both builds, so that their dependencies are built once.
WINDOWS_OPTIONS := --locked --target $(WINDOWS_TARGET) \
	$(addprefix --package ,resilience resilience-ffi resilience-cli)
WINDOWS_BUILT := target/$(WINDOWS_TARGET)/debug

test-windows-rust: tools-windows
	$(WINE_ENV) CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER='$(LIMIT) wine' \
		$(CARGO) test --no-fail-fast $(WINDOWS_OPTIONS) $(HOST_SUITE) --test command

$(WINDOWS_BUILT)/resilience.dll: FORCE | tools-windows
	$(CARGO) build $(WINDOWS_OPTIONS) --lib --test command

# A program finds the DLL beside it.
WINDOWS_COMPILE = $(WINDOWS_CC) -std=gnu11 -Wall -Wextra -Werror -Iinclude -o $@ $< \
	$(WINDOWS_BUILT)/resilience.dll -static -pthread
$(WINDOWS_BUILT)/c-%.exe: tests/c/%.c tests/c/check.h $(WINDOWS_BUILT)/resilience.dll
	$(WINDOWS_COMPILE)
$(WINDOWS_BUILT)/conformance.exe: tests/conformance/runner.c $(WINDOWS_BUILT)/resilience.dll
	$(WINDOWS_COMPILE)
$(WINDOWS_BUILT)/conformance-cpp.exe: tests/conformance/calls.cpp $(WINDOWS_BUILT)/resilience.dll
	$(NEED) $(WINDOWS_CXX) g++-mingw-w64-x86-64-win32
	$(WINDOWS_CXX) -std=c++17 -Wall -Wextra -Werror -Iinclude -o $@ $^ -static

WINDOWS_C_TESTS := $(patsubst %,$(WINDOWS_BUILT)/c-%.exe,primitives calls engine misuse races random)
test-windows-c: $(WINDOWS_C_TESTS) $(WINDOWS_BUILT)/conformance.exe \
		$(WINDOWS_BUILT)/conformance-cpp.exe conformance
	for test in $(WINDOWS_C_TESTS); do $(LIMIT) $(WINE) $$test || exit; done
	cd target/conformance && $(LIMIT) $(WINE) $(CURDIR)/$(WINDOWS_BUILT)/conformance.exe *.script
	cd target/conformance && $(LIMIT) $(WINE) $(CURDIR)/$(WINDOWS_BUILT)/conformance-cpp.exe *.calls
