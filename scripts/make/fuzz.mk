# `make fuzz` runs each libFuzzer target in tests/fuzz/ for FUZZ_SECONDS; FUZZ_TARGETS picks some.
# What they learn stays in $(BUILD)/fuzz/corpus/, and an input that fails goes beside it.
.PHONY: fuzz run-fuzzers
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))

fuzz:
	@$(SETUP) build fuzz
	@$(MAKE) $(AFTER_SETUP) CC=clang BUILD=$(BUILD)/fuzz KERNEL_FLAGS= \
		VECTOR_FLAGS=-fno-sanitize=all CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' run-fuzzers

# Instrumenting the unrolled vector kernels takes clang many minutes; test-sanitize covers them.
$(BUILD)/worker/kernels/set_%.o: FILE_FLAGS += $(VECTOR_FLAGS)

run-fuzzers: $(addprefix run-fuzzer-,$(FUZZ_TARGETS))

run-fuzzer-%: $(BUILD)/fuzzer-% $(BUILD)/corpus/seeded
	@mkdir -p $(BUILD)/corpus/$*
	ASAN_OPTIONS=allocator_may_return_null=1 $< $(BUILD)/corpus/$* -max_total_time=$(FUZZ_SECONDS) \
		-timeout=60 -rss_limit_mb=4096 -verbosity=0 -print_final_stats=1 -artifact_prefix=$(BUILD)/$*-

$(BUILD)/corpus/seeded: scripts/fuzz_seeds.py tests/e2e/model_cases.py $(VENV)
	$(PYTHON) $< $(@D)
	$(PYTHON) tests/e2e/model_cases.py $(@D)/model
	@touch $@

$(addprefix $(BUILD)/fuzzer-,$(FUZZ_TARGETS)): $(BUILD)/fuzzer-%: $(BUILD)/tests/fuzz/%.o $(LIBRARIES)
	@$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(COORDINATOR_LIBS)
