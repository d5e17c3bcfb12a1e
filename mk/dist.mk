# The packages. `make dist` builds all of them for every platform. `make dist-go` and its like build
# one kind for this machine, with no cross tools. Either takes PLATFORMS="linux-x86_64 macos-aarch64".
.PHONY: dist-c dist-python dist-go dist-java tools-cross test-dist test-dist-c

ALL_PLATFORMS = $(shell $(PYTHON) scripts/dist/platforms.py)
DIST_PLATFORMS := $(or $(PLATFORMS),local)

dist:
	$(MAKE) dist-c dist-python dist-go dist-java PLATFORMS="$(or $(PLATFORMS),$(ALL_PLATFORMS))"

# Packages are made from a prefix for each platform, which libraries-P, command-P and jni-P fill.
# `local` is this machine, and `test` is the same with a command that is quick to build.
PREFIXES := target/prefixes

tools-cross: | $(MACOS_SDK)
	$(NEED) x86_64-linux-gnu-ld binutils-x86-64-linux-gnu
	$(NEED) aarch64-linux-gnu-ld binutils-aarch64-linux-gnu
	$(NEED) x86_64-w64-mingw32-gcc gcc-mingw-w64-x86-64-win32
	flock Makefile rustup --quiet component add llvm-tools

libraries-%: tools-cross
	$(PYTHON) scripts/dist/build.py native $* $(PREFIXES)/$*
command-%: libraries-% ;
jni-%: libraries-% $(CURDIR)/target/java/include/resilience_Native.h
	$(PYTHON) scripts/dist/build.py jni $* $(PREFIXES)/$* \
		$(JAVA_OUT)/include $(JDK_INCLUDE) $(JDK_INCLUDE)/linux

libraries-local libraries-test: libraries-%: lib $(C_PACKAGE_FILES)
	$(call install_c,$(PREFIXES)/$*)
jni-local jni-test: jni-%: build-java
	install -D -t $(PREFIXES)/$*/jni $(JNI_LIBRARY)
command-local: build-cli
	install -D -t $(PREFIXES)/local/bin target/release/resilience
# This is also the test of `cargo install`. Unoptimised, and over the dependencies that the other
# tests build, it takes seconds where a release build takes minutes.
command-test: FORCE
	CARGO_BUILD_BUILD_DIR="$(CURDIR)/target" $(CARGO) install --path cli \
		--locked --debug --force --root target/dist-c --target-dir target/dist-c \
		$(foreach crate,resilience resilience-core,--config profile.dev.package.$(crate).opt-level=0)
	install -D --strip -t $(PREFIXES)/test/bin target/dist-c/bin/resilience

# $(call pack,KIND,OUT,PLATFORMS)
PACK_TOOLS := $(VENV)/installed/scripts/dist/requirements.txt
pack = $(if $(filter python,$1),$(VENV)/bin/python,$(PYTHON)) scripts/dist/pack.py $1 $2 \
	$(foreach name,$3,$(if $(filter local test,$(name)),$(LOCAL_PLATFORM),$(name))=$(PREFIXES)/$(name))

# $(call packages,TARGET-PREFIX,FOLDER,PLATFORMS) defines a target for each kind of package.
define packages
$1-c: $(3:%=libraries-%) $(3:%=command-%)
	$$(call pack,c,$2,$3)
$1-python: $(3:%=libraries-%) $(3:%=command-%) $(PACK_TOOLS)
	rm -f $2/libresilience-*.whl
	$(VENV)/bin/hatchling build --target sdist --directory $2
	$$(call pack,python,$2,$3)
$1-go: $(3:%=libraries-%)
	$$(call pack,go,$2,$3)
$1-java: $(3:%=jni-%) build-java
	install -D -m 644 $$(JAVA_JAR) $2/resilience-$(VERSION).jar
	$$(call pack,java,$2/resilience-$(VERSION).jar,$3)
	$$(call publish_jars,$2)
endef
$(eval $(call packages,dist,dist,$(DIST_PLATFORMS)))

# The tests pack elsewhere, so that they never replace a release with this machine's packages.
TEST_PACKAGES := target/packages/test
$(eval $(call packages,test-packages,$(TEST_PACKAGES),test))
WINDOWS_PACKAGES := target/packages/windows
$(eval $(call packages,windows-packages,$(WINDOWS_PACKAGES),windows-x86_64))

test: test-dist-c
test-dist-c: test-packages-c | tools-c
	$(LIMIT) $(PYTHON) tests/c/check_archive.py $(TEST_PACKAGES)/libresilience-$(VERSION)-$(LOCAL_PLATFORM).tar.gz $(VERSION)

# Other systems' runtimes. $(call conda,NAME,MICROMAMBA-ARGUMENTS) installs one in target/tools/NAME.
define conda
target/tools/$1/conda-meta/history:
	scripts/get-conda target/tools/$1 $2
endef
RUNTIMES := glibc-2.17 python-3.11 python-3.14t java-17 java-25
$(eval $(call conda,glibc-2.17,sysroot_linux-64=2.17 sysroot_linux-aarch64=2.17))
$(eval $(call conda,python-3.11,python=3.11))
$(eval $(call conda,python-3.14t,python=3.14 python-freethreading))
$(eval $(call conda,java-17,openjdk=17))
$(eval $(call conda,java-25,openjdk=25))

# Runs what `make dist` has built. It takes too long for `make test`.
test-dist: $(RUNTIMES:%=target/tools/%/conda-meta/history) dist \
		$(VENV)/installed/bindings/python/requirements.txt | $(CURDIR)/target/tools/go/bin/go
	$(NEED) musl-gcc musl-tools
	$(NEED) qemu-aarch64 qemu-user
	$(GO_PLAIN) $(VENV)/bin/pytest --quiet --timeout=900 -o pythonpath=scripts/dist tests/dist
