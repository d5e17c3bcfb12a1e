# `make fuzz` runs each target for FUZZ_SECONDS, and `make fuzz-NAME` runs one. An input that fails
# is saved in target/fuzz/findings.
FUZZ_TARGETS := $(addprefix fuzz-,toml sentinel hystrix yaml patterns headers routes dashboard calls sequences)
.PHONY: fuzz $(FUZZ_TARGETS) lint-fuzz clippy-fuzz

FUZZ_SECONDS ?= 120
# AddressSanitizer makes a target several times slower, and only the C ABI's is about memory.
fuzz_sanitizer = $(if $(filter sequences,$*),address,none)
CARGO_FUZZ_VERSION := 0.13.2
CARGO_FUZZ := target/fuzz-tools/cargo-fuzz-$(CARGO_FUZZ_VERSION)/bin/cargo-fuzz
$(CARGO_FUZZ):
	$(CARGO) install --quiet --locked --debug --root $(@D)/.. cargo-fuzz@$(CARGO_FUZZ_VERSION)

# The manual names every key, field and column.
target/fuzz/words: docs/rules.md docs/sentinel.md docs/hystrix.md docs/simulate.md
	@mkdir -p $(@D)
	grep -oh '`[A-Za-z_.]\+`' $^ | tr '`' '"' | sort -u > $@

# RUSTC_BOOTSTRAP lets a stable compiler use AddressSanitizer.
fuzz: clippy-fuzz $(FUZZ_TARGETS)
$(FUZZ_TARGETS): fuzz-%: $(CARGO_FUZZ) target/fuzz/words
	$(NEED) c++ g++
	mkdir -p target/fuzz/corpus/$* target/fuzz/findings
	RUSTC_BOOTSTRAP=1 $(CARGO_FUZZ) run --sanitizer $(fuzz_sanitizer) --features runtime --codegen-units 4 \
		--target-dir target/fuzz/$(fuzz_sanitizer) $* target/fuzz/corpus/$* $(wildcard fuzz/seeds/$*) -- \
		-max_total_time=$(FUZZ_SECONDS) -timeout=30 -max_len=2048 -entropic=0 -print_funcs=0 \
		-dict=target/fuzz/words -artifact_prefix=target/fuzz/findings/$*- -close_fd_mask=2 -print_final_stats=1

lint: lint-fuzz
lint-fuzz:
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) update --quiet --locked --workspace --manifest-path fuzz/Cargo.toml

# It checks every dependency again, so it runs with the fuzzers and not with `make lint`.
clippy-fuzz:
	$(CARGO) clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
