# The C and C++ tests, examples and benchmark. All are built against an installed copy of the package.
.PHONY: test-c test-c-unload test-c-package test-c-examples tools-c bench-c

C_OUT := target/c
C_PREFIX := $(CURDIR)/$(C_OUT)/prefix
C_WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
C_PACKAGE = $$(PKG_CONFIG_PATH=$(C_PREFIX)/lib/pkgconfig pkg-config $1 resilience)
C_LINK = $(call C_PACKAGE,--cflags --libs) -Wl,-rpath,$(C_PREFIX)/lib -pthread
C_COMPILE = $(CC) -std=c11 -D_GNU_SOURCE -g $(C_WARNINGS) -o $@ $<
CXX_COMPILE = $(CXX) -std=c++17 -g $(C_WARNINGS) -o $@ $<

tools-c:
	$(NEED) pkg-config pkg-config
	$(NEED) c++ g++
	$(NEED) cmake cmake
	$(NEED) valgrind valgrind

# It is installed in one place and used in another, which shows that it can be moved.
$(C_OUT)/installed: $(LIB_SHARED) $(LIB_STATIC) $(C_PACKAGE_FILES) $(wildcard include/*) | tools-c
	rm -rf $(C_PREFIX) $(C_PREFIX).first
	$(call install_c,$(C_PREFIX).first)
	mv $(C_PREFIX).first $(C_PREFIX)
	touch $@

$(C_OUT)/%: tests/c/%.c tests/c/check.h $(C_OUT)/installed
	$(C_COMPILE) $(C_LINK)
$(C_OUT)/unload: tests/c/unload.c tests/c/check.h $(C_OUT)/installed
	$(C_COMPILE) $(call C_PACKAGE,--cflags) -rdynamic -pthread -ldl
# Its header is that of version 0.1.0, and never changes.
$(C_OUT)/released: tests/c/released/program.c tests/c/released/resilience.h tests/c/check.h \
		$(C_OUT)/installed
	$(C_COMPILE) -Itests/c/released $(call C_PACKAGE,--libs) -Wl,-rpath,$(C_PREFIX)/lib
$(C_OUT)/server: examples/c/server.c $(C_OUT)/installed
	$(C_COMPILE) $(C_LINK)
$(C_OUT)/wrapper: tests/cpp/wrapper.cpp tests/c/check.h $(C_OUT)/installed
	$(CXX_COMPILE) $(C_LINK)
$(C_OUT)/wrapper-bare: tests/cpp/wrapper.cpp tests/c/check.h $(C_OUT)/installed
	$(CXX_COMPILE) -fno-exceptions -fno-rtti $(C_LINK)
$(C_OUT)/quotes: examples/cpp/quotes.cpp $(C_OUT)/installed
	$(CXX_COMPILE) $(C_LINK)
$(C_OUT)/bench: benches/c/bench.cpp $(C_OUT)/installed
	$(CXX_COMPILE) -O2 $(C_LINK)

# Each runs alone, where its threads really race, and then under valgrind.
C_TESTS := $(addprefix test-c-,primitives calls engine misuse sizes released races random \
	wrapper wrapper-bare)
.PHONY: $(C_TESTS) test-c-allocation test-c-cancel
$(C_TESTS): test-c-%: $(C_OUT)/%
	$(LIMIT) $<
	$(LIMIT) valgrind --quiet --error-exitcode=1 --leak-check=full --fair-sched=yes $<

test-c-allocation test-c-cancel: test-c-%: $(C_OUT)/%
	$(LIMIT) $<
test-c-unload: $(C_OUT)/unload
	$(LIMIT) $< $(C_PREFIX)/lib/$(SONAME)
test-c-package: $(C_OUT)/misuse
	$(LIMIT) $(PYTHON) tests/c/check_package.py $(C_PREFIX) $(C_OUT)
test-c-examples: $(C_OUT)/server $(C_OUT)/quotes
	$(LIMIT) $(PYTHON) tests/c/check_examples.py $(C_OUT)

test: test-c
test-c: $(C_TESTS) test-c-allocation test-c-cancel test-c-unload test-c-package test-c-examples

bench: bench-c
bench-c: $(C_OUT)/bench
	@mkdir -p target/bench
	$< > target/bench/c.json
