# The Windows build's tests, under Wine. They are no part of `make test`.
.PHONY: test-windows tools-windows

WINDOWS_TARGET := x86_64-pc-windows-gnu
WINDOWS_CC := x86_64-w64-mingw32-gcc
WINE_PREFIX := $(CURDIR)/target/wine
WINE_ENV := env WINEPREFIX=$(WINE_PREFIX) WINEDEBUG=-all LC_ALL=C.UTF-8 \
	WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe,winedbg.exe=
WINE := $(WINE_ENV) wine
WINE_READY := $(WINE_PREFIX)/drive_c/windows/system32/bcryptprimitives.dll

$(WINE_READY): tests/windows/bcryptprimitives.c
	$(NEED) $(WINDOWS_CC) gcc-mingw-w64-x86-64-win32
	$(NEED) wine wine wine64
	$(WINE) wineboot --init
	$(WINE_ENV) wineserver --wait
	$(WINDOWS_CC) -shared -Wall -Wextra -Werror -o $@ $< -ladvapi32

tools-windows: $(WINE_READY)
	$(NEED) $(WINDOWS_CC) gcc-mingw-w64-x86-64-win32
	$(RUST_TARGET) $(WINDOWS_TARGET)
