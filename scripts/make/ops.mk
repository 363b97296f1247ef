# The operators' own loops are worth vectorising too.
$(BUILD)/worker/engine/ops/%.o: FILE_FLAGS += $(KERNEL_FLAGS)
