# The other systems, as far as they can be checked from Linux on every change. See also windows.mk.
.PHONY: test-posix test-musl lint-platforms lint-cpp-platforms lint-seam

HOST_SUITE := $(addprefix --test ,$(notdir $(basename $(wildcard host/tests/*.rs))) engine rules shared)
MUSL_TARGET := $(shell uname -m)-unknown-linux-musl

test: test-posix test-musl

# macOS's back end, on Linux. As part of the workspace, it reuses what `test-rust` has built.
test-posix:
	$(CARGO_TEST) --locked --workspace --features resilience/test-posix $(HOST_SUITE)

# The stress tests need the libraries optimised, as the `dev` profile has them.
test-musl:
	$(RUST_TARGET) $(MUSL_TARGET)
	$(CARGO_TEST) --locked --package resilience --profile links --target $(MUSL_TARGET) $(HOST_SUITE) \
		$(foreach crate,resilience resilience-core,--config profile.links.package.$(crate).opt-level=2)

# Each target's library is linted as it is compiled, and is then linked. So are the command and the
# tests for Windows, whose code `lint-rust` does not see. arm64.mk links glibc on arm64.
LINKED_WHOLE := x86_64-pc-windows-gnu
LINKED := $(LINKED_WHOLE) aarch64-apple-darwin x86_64-apple-darwin x86_64-unknown-linux-gnu \
	x86_64-unknown-linux-musl aarch64-unknown-linux-musl
WHOLE := --package resilience-cli --package resilience --bins --test engine --test shared --test command

lint: lint-platforms lint-seam
lint-builds: lint-platforms
lint-platforms: $(LINKED:%=link-%) lint-cpp-platforms
link-%: tools-cross
	$(RUST_TARGET) $*
	RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings scripts/cross-cargo $* build --locked \
		--profile links --package resilience-ffi --lib $(if $(filter $*,$(LINKED_WHOLE)),$(WHOLE))
	PYTHONPATH=scripts/dist $(PYTHON) tests/platforms/check_library.py $* target/$*/links

# Microsoft's windows.h, unlike MinGW's, gives C++ the macros `min` and `max`.
CXX_CROSS = $(ZIG) c++ -std=c++17 $(C_WARNINGS) -Iinclude -c examples/cpp/quotes.cpp -o target/quotes.o
lint-cpp-platforms: | $(ZIG)
	$(CXX_CROSS) -target aarch64-macos.11.0
	$(CXX_CROSS) -target x86_64-windows-gnu -include windows.h '-Dmin(a,b)=@' '-Dmax(a,b)=@'

# Code that names a system belongs in a module called `os`.
NAMES_A_SYSTEM := \b(libc|nix|rustix|windows_sys)::|std::os\b|cfg.*\b(unix|windows|target_(os|env|family))\b|"/(proc|sys|dev|tmp)\b
lint-seam:
	grep -rnE '$(NAMES_A_SYSTEM)' --exclude-dir=os --exclude=os.rs host/src ffi/src cli/src; test $$? = 1
