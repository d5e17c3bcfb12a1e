# The archive of the C library and the command, and the test of it and of `cargo install`.
.PHONY: dist-c test-dist-c

C_ARCHIVE := libresilience-$(VERSION)-linux-$(shell uname -m)

# $(call pack_c,COMMAND,DIR,GZIP_LEVEL) writes the archive to DIR.
define pack_c
	rm -rf $2/$(C_ARCHIVE)
	$(call install_c,$2/$(C_ARCHIVE))
	install -D $1 $2/$(C_ARCHIVE)/bin/resilience
	install -m 644 LICENSE-* $2/$(C_ARCHIVE)
	cd $2 && tar --create --owner=0 --group=0 $(C_ARCHIVE) --file $(C_ARCHIVE).tar.gz --use-compress-program 'gzip $3'
	rm -r $2/$(C_ARCHIVE)
endef

dist: dist-c
dist-c: lib build-cli $(C_PACKAGE_FILES)
	$(call pack_c,target/release/resilience,dist,-9)

# The command comes from the last commit. Unoptimised, and over the dependencies that the other
# tests build, it takes seconds where a release build takes minutes.
test: test-dist-c
test-dist-c: lib $(C_PACKAGE_FILES) | tools-c
	CARGO_BUILD_BUILD_DIR="$(CURDIR)/target" $(CARGO) install --git "file://$(CURDIR)" resilience-cli \
		--locked --debug --force --root target/dist-c --target-dir target/dist-c \
		$(foreach crate,resilience resilience-core,--config profile.dev.package.$(crate).opt-level=0)
	$(call pack_c,target/dist-c/bin/resilience,target/dist-c,-1)
	$(LIMIT) $(PYTHON) tests/c/check_archive.py target/dist-c/$(C_ARCHIVE).tar.gz $(VERSION)
