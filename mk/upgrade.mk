# Releases under gunicorn, and the upgrade from the library's last released version.
.PHONY: test-upgrade

RELEASED := $(CURDIR)/target/released
RELEASED_LIB := $(RELEASED)/target/debug/libresilience.so

# The archive leaves out the workspace's other members. Its lock file still pins every dependency.
$(RELEASED_LIB): tests/upgrade/libresilience-0.1.0.tar.gz
	rm -rf $(RELEASED) && mkdir -p $(RELEASED)
	tar --extract --file $< --directory $(RELEASED)
	sed -i -e 's/^members = .*/members = ["core", "host", "ffi"]/' -e '/^\[profile/,$$d' $(RELEASED)/Cargo.toml
	cd $(RELEASED) && CARGO_PROFILE_DEV_DEBUG=false $(CARGO) build --package resilience-ffi --target-dir target

test: test-upgrade
test-upgrade: $(PYTHON_TOOLS) $(LIB_SHARED) $(RELEASED_LIB)
	RELEASED=$(RELEASED) $(PYTEST) tests/upgrade
