# What scripts/cross-cargo needs: zig, and an SDK for macOS made from zig's list of its functions.
ZIG_BIN := $(CURDIR)/target/tools/zig/bin
ZIG := $(ZIG_BIN)/zig
MACOS_SDK := $(CURDIR)/target/tools/macos-sdk

$(ZIG): scripts/requirements.txt | $(VENV)/pyvenv.cfg
	$(PYTHON) -m venv $(dir $(ZIG_BIN))
	$(ZIG_BIN)/pip install --quiet --requirement $<
	ln -sf $(ZIG_BIN)/../lib/python*/site-packages/ziglang/zig $@ && touch $@

$(MACOS_SDK): $(wildcard scripts/macos/*.tbd) | $(ZIG)
	install -D -m 644 -t $@/usr/lib $$(dirname $$(realpath $(ZIG)))/lib/libc/darwin/libSystem.tbd
	for name in c m iconv; do ln -sf libSystem.tbd $@/usr/lib/lib$$name.tbd; done
	for name in $(basename $(^F)); do \
		install -D -m 644 -t $@/System/Library/Frameworks/$$name.framework scripts/macos/$$name.tbd; done
	touch $@
