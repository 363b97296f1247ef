# `make bench-kernels` times each kernel against the core's peak. ONLY=text picks some lines.
.PHONY: bench-kernels
bench-kernels: $(BUILD)/bench-kernels
	@$< '$(ONLY)'

$(BUILD)/bench-kernels: $(BUILD)/scripts/bench/kernels.o $(BUILD)/scripts/bench/peak.o \
		$(call objects,worker/kernels) $(BUILD)/common/base/error.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lm
