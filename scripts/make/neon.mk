# `make test-neon` checks the Arm kernels under emulation, against the scalar ones and against this
# machine's. It needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user.
ARM_CC ?= aarch64-linux-gnu-gcc
ARM_RUN ?= qemu-aarch64 -cpu max
ARM_BUILD = $(BUILD)/aarch64

DIGEST_SOURCES = tests/neon/digests.c $(wildcard tests/unit/worker/kernels/*trials.c) common/base/error.c
ARM_SOURCES = $(DIGEST_SOURCES) $(filter-out $(FOREIGN_aarch64),$(wildcard worker/kernels/*.c))
ARM_OBJECTS = $(ARM_SOURCES:%.c=$(ARM_BUILD)/%.o)

.PHONY: test-neon
test-neon: $(ARM_BUILD)/kernel-digests $(BUILD)/kernel-digests
	$(ARM_RUN) $(ARM_BUILD)/kernel-digests neon >$(ARM_BUILD)/arm.txt
	$(BUILD)/kernel-digests >$(ARM_BUILD)/host.txt
	diff $(ARM_BUILD)/host.txt $(ARM_BUILD)/arm.txt
	@echo 'The NEON kernels give the same bits as the scalar ones, and as those of this machine.'

$(BUILD)/kernel-digests: $(DIGEST_SOURCES:%.c=$(BUILD)/%.o) $(call objects,worker/kernels)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lm

$(ARM_BUILD)/kernel-digests: $(ARM_OBJECTS)
	$(ARM_CC) -static -o $@ $^ -lm

$(ARM_OBJECTS): $(ARM_BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@echo ARM_CC $<
	@$(ARM_CC) $(BF_CFLAGS) -Werror $(KERNEL_FLAGS) $(FILE_FLAGS) -MMD -MP -c -o $@ $<

-include $(ARM_OBJECTS:.o=.d)
