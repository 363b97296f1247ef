# `make lint` is every static check. C files that passed are not checked again until they change.
.PHONY: lint run-lint lint-format lint-c lint-layout lint-scripts

C_FILES := $(sort $(shell find common worker coordinator tests scripts -name '*.[ch]'))
SHELL_FILES = .ci/run $(sort $(shell find scripts -name '*.sh'))
NATIVE_C = $(filter-out $(FOREIGN),$(filter %.c,$(C_FILES)))
FOREIGN_NEON_C = $(filter %_neon.c,$(filter $(FOREIGN),$(C_FILES)))

lint:
	@$(SETUP) build lint $(if $(FOREIGN_NEON_C),neon)
	@$(MAKE) $(AFTER_SETUP) --keep-going run-lint

run-lint: lint-format lint-layout lint-scripts lint-c

lint-format:
	@clang-format --dry-run --Werror $(C_FILES) $(wildcard worker/device/kernels/*.cl scripts/bench/*.cu)

lint-layout: $(VENV)
	$(PYTHON) scripts/check_layout.py

lint-scripts: $(VENV)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy scripts python setup.py
	shellcheck $(SHELL_FILES)

lint-c: $(patsubst %.c,$(BUILD)/lint/%.passed,$(NATIVE_C)) \
	$(patsubst %.c,$(BUILD)/lint/%.cross,$(FOREIGN_NEON_C))

# The object stands for all that the file includes, generated files too.
$(BUILD)/lint/%_avx2.passed: LINT_FLAGS = $(AVX2_FLAGS)
$(BUILD)/lint/%_avx512.passed: LINT_FLAGS = $(AVX512_FLAGS)
$(BUILD)/lint/%_neon.passed: LINT_FLAGS = $(NEON_FLAGS)
$(patsubst %.c,$(BUILD)/lint/%.passed,$(NATIVE_C)): $(BUILD)/lint/%.passed: $(BUILD)/%.o .clang-tidy
	@echo LINT $*.c
	@$(CC) $(BF_CFLAGS) $(CPPFLAGS) $(LINT_FLAGS) -Werror -fsyntax-only $*.c
	@$(call tidy,$*.c,$(LINT_FLAGS))

$(BUILD)/lint/%.cross: %.c .clang-tidy $(wildcard worker/kernels/*.h)
	@echo LINT $<
	@aarch64-linux-gnu-gcc $(BF_CFLAGS) $(NEON_FLAGS) -Werror -fsyntax-only $<
	@$(call tidy,$<,--target=aarch64-linux-gnu $(NEON_FLAGS))

# Even when quiet, clang-tidy counts the warnings that it hides in system headers.
tidy = mkdir -p $(@D) && clang-tidy --quiet $(1) -- $(BF_CFLAGS) $(CPPFLAGS) $(2) >$@ 2>&1 || \
	{ cat $@; exit 1; }
