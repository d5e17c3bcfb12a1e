# The C library: building it, its header, and installing both.
.PHONY: lib header install-c lint-c FORCE

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
LOCAL_PLATFORM := linux-$(if $(findstring musl,$(shell $(CC) -dumpmachine)),musl-)$(shell uname -m)
SONAME := libresilience.so.$(shell sed -n 's/^.define RSL_ABI_VERSION //p' include/resilience.h)

# Depend on $(LIB_SHARED), $(LIB_STATIC), or `lib` for both.
LIB_DIR := $(CURDIR)/target/lib
LIB_SHARED := $(LIB_DIR)/libresilience.so
LIB_STATIC := $(LIB_DIR)/libresilience.a

build: lib
lib: $(LIB_SHARED) $(LIB_STATIC)

# Cargo knows what is out of date, and leaves the files' times alone if nothing is.
target/release/libresilience.so: FORCE
	$(CARGO) build --locked --release --package resilience-ffi

$(LIB_SHARED): target/release/libresilience.so
	install -D $< $(LIB_DIR)/$(SONAME)
	ln -sf $(SONAME) $@

$(LIB_STATIC): target/release/libresilience.so ffi/package/localize
	@mkdir -p $(@D)
	ffi/package/localize target/release/libresilience.a $@

# $(call install_c,DIR) puts the libraries, the headers and the package files under DIR.
define install_c
	install -d "$1/include" "$1/lib/pkgconfig" "$1/lib/cmake/resilience"
	install -m 644 include/* "$1/include"
	install -m 755 $(LIB_DIR)/$(SONAME) "$1/lib"
	ln -sf $(SONAME) "$1/lib/libresilience.so"
	install -m 644 $(LIB_STATIC) "$1/lib"
	install -m 644 target/package-c/resilience.pc "$1/lib/pkgconfig"
	install -m 644 target/package-c/*.cmake "$1/lib/cmake/resilience"
endef

C_PACKAGE_FILES := $(addprefix target/package-c/,\
	resilience.pc resilience-config.cmake resilience-config-version.cmake)
target/package-c/%: ffi/package/% Cargo.toml include/resilience.h
	@mkdir -p $(@D)
	sed -e 's/@VERSION@/$(VERSION)/; s/@SONAME@/$(SONAME)/; s|@SHARED@|lib/$(SONAME)|' \
		-e 's/@LIBRARIES@/-lpthread -ldl -lm/' $< > $@

install: install-c
install-c: $(LIB_SHARED) $(LIB_STATIC) $(C_PACKAGE_FILES)
	$(call install_c,$(DESTDIR)$(PREFIX))

CBINDGEN_VERSION := 0.29.0
CBINDGEN := target/tools/cbindgen-$(CBINDGEN_VERSION)/bin/cbindgen
$(CBINDGEN):
	$(CARGO) install --quiet --locked --debug --root $(@D)/.. cbindgen@$(CBINDGEN_VERSION)

target/resilience.h: $(CBINDGEN) FORCE
	$(CBINDGEN) --quiet --config ffi/cbindgen.toml ffi/src/lib.rs > $@.plain
	$(PYTHON) ffi/order_header.py ffi/src/lib.rs < $@.plain > $@

header: target/resilience.h
	cp $< include/resilience.h

lint: lint-c
lint-builds: $(CBINDGEN)
lint-c: target/resilience.h
	diff -u include/resilience.h $< || { echo 'The header is stale: run `make header`.'; exit 1; }
	$(CC) -std=c99 -Wall -Wextra -Wpedantic -Werror -ffreestanding -fsyntax-only -x c $<
	$(CARGO) clippy --locked --package resilience-ffi --no-default-features \
		-- -C panic=abort -D warnings
