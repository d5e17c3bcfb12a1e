# The library for microcontrollers, and firmware that runs it under QEMU.
.PHONY: firmware firmware-lib firmware-figures tools-firmware lint-firmware

FW := target/firmware
# Parallel jobs take turns, since rustup has no lock of its own.
RUST_TARGET := flock Makefile rustup --quiet target add

# $(FW)/lib/TARGET+FEATURE+FEATURE/libresilience.a
fw_target = $(firstword $(subst +, ,$*))
fw_is_riscv = $(filter riscv%,$*)
fw_binutils = $(if $(fw_is_riscv),riscv64-unknown-elf,arm-none-eabi)
$(FW)/build/%/libresilience.a: FORCE
	$(RUST_TARGET) $(fw_target)
	$(CARGO) rustc --quiet --locked --package resilience-ffi --crate-type staticlib \
		--profile firmware --target $(fw_target) --target-dir $(@D) --no-default-features \
		--features '$(filter-out $(fw_target),$(subst +, ,$*))'
	cp --update $(@D)/$(fw_target)/firmware/$(@F) $@

$(FW)/lib/%/libresilience.a: $(FW)/build/%/libresilience.a ffi/package/localize
	$(NEED) $(fw_binutils)-ld binutils-$(fw_binutils)
	@mkdir -p $(@D)
	$(if $(fw_is_riscv),LDEMULATION=elf32lriscv) CROSS=$(fw_binutils)- ffi/package/localize $< $@
	$(fw_binutils)-objcopy --remove-section=.eh_frame --remove-section='.ARM.ex*' $@
.PRECIOUS: $(FW)/build/%/libresilience.a $(FW)/lib/%/libresilience.a

firmware-lib: $(if $(TARGET),$(FW)/lib/$(subst $() ,+,$(strip $(TARGET) $(FEATURES)))/libresilience.a)
	$(if $(TARGET),@echo $<,$(error Name a Rust target, as in: make $@ TARGET=thumbv6m-none-eabi))

tools-firmware:
	$(NEED) arm-none-eabi-gcc gcc-arm-none-eabi
	$(NEED) qemu-system-arm qemu-system-arm

FW_BOARD := examples/firmware/c
FW_RUST := examples/firmware/rust/Cargo.toml
FW_SUPPORT := $(FW_BOARD)/board.c tests/firmware/memory.c \
	$(FW_BOARD)/board.h $(FW_BOARD)/board.ld tests/firmware/check.h include/resilience.h
FW_COMPILE = mkdir -p $(@D) && arm-none-eabi-gcc -std=c11 -Os -mthumb -ffreestanding -nostdlib \
	-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -Iinclude -I$(FW_BOARD) -I$(FW) \
	-ffunction-sections -fdata-sections -Wl,--gc-sections,-z,noexecstack -T $(FW_BOARD)/board.ld \
	-o $@ $(filter %.c,$^) $(filter %.a,$^) -lgcc
FW_PROGRAMS := empty small engine engine-full measure fixed hazards replay replay-full \
	interrupts control/interrupts uplink uplink-rust

# $(call fw_chip,NAME,RUST TARGET,C FLAGS)
define fw_chip
$(FW)/%-$1.elf: tests/firmware/%.c $(FW_SUPPORT) $(FW)/lib/$2/libresilience.a | tools-firmware
	$$(FW_COMPILE) $3
$(FW)/%-$1.elf: $(FW_BOARD)/%.c $(FW_SUPPORT) $(FW)/lib/$2/libresilience.a | tools-firmware
	$$(FW_COMPILE) $3
$(FW)/%-full-$1.elf: tests/firmware/%.c $(FW_SUPPORT) $(FW)/lib/$2+keys+warm-up/libresilience.a \
		| tools-firmware
	$$(FW_COMPILE) $3 -DALL_FEATURES
$(FW)/control/%-$1.elf: tests/firmware/%.c $(FW_SUPPORT) $(FW)/lib/$2/libresilience.a | tools-firmware
	$$(FW_COMPILE) $3 -DUNGUARDED -Wl,--wrap=rsl_critical_enter,--wrap=rsl_critical_exit
$(FW)/replay-$1.elf $(FW)/replay-full-$1.elf: $(FW)/trace.inc
$(FW)/uplink-rust-$1.elf: FORCE
	$(RUST_TARGET) $2
	$(CARGO) build --quiet --locked --release --manifest-path $(FW_RUST) --target $2 \
		--target-dir $(FW)/build/rust
	cp $(FW)/build/rust/$2/release/uplink $$@
firmware: $(FW_PROGRAMS:%=$(FW)/%-$1.elf)
firmware-figures: $(patsubst %,$(FW)/%-$1.elf,empty small engine engine-full measure)
endef
$(eval $(call fw_chip,m0,thumbv6m-none-eabi,-mcpu=cortex-m0 -DBOARD_HZ=16000000))
$(eval $(call fw_chip,m4,thumbv7em-none-eabi,-mcpu=cortex-m4 -DBOARD_HZ=25000000))

$(FW)/single-core/interrupts-m4.elf: tests/firmware/interrupts.c $(FW_SUPPORT) \
		$(FW)/lib/thumbv7em-none-eabi+unsafe-assume-single-core/libresilience.a | tools-firmware
	$(FW_COMPILE) -mcpu=cortex-m4 -DBOARD_HZ=25000000
firmware: $(FW)/single-core/interrupts-m4.elf

# `conformance` builds the simulator.
$(FW)/trace.inc: conformance
	@mkdir -p $(@D)
	$(LIMIT) $(PYTHON) tests/firmware/write_trace.py target/debug/resilience > $@

# The whole library, so that every relocation in it is resolved.
$(FW)/library-rv32.elf: tests/firmware/rv32.s $(FW)/lib/riscv32imc-unknown-none-elf/libresilience.a
	riscv64-unknown-elf-as -march=rv32imc_zicsr -mabi=ilp32 -o $(@:.elf=.o) $<
	riscv64-unknown-elf-ld -m elf32lriscv -e rsl_fixed_init -o $@ $(@:.elf=.o) \
		--whole-archive $(filter %.a,$^)

test: firmware
firmware: $(FW)/library-rv32.elf
	$(LIMIT) $(PYTHON) tests/firmware/check_firmware.py

firmware-figures:
	@$(PYTHON) tests/firmware/figures.py

lint: lint-firmware
lint-firmware:
	$(RUST_TARGET) thumbv6m-none-eabi
	$(CARGO) fmt --check --manifest-path $(FW_RUST)
	$(CARGO) clippy --locked --package resilience-ffi --no-default-features \
		--target thumbv6m-none-eabi --target-dir $(FW)/build/lint -- -D warnings
	$(CARGO) clippy --locked --release --manifest-path $(FW_RUST) --target thumbv6m-none-eabi \
		--target-dir $(FW)/build/rust -- -D warnings
