# `make bench-memory` measures memory, disk and reuse; its largest row needs 12 GB of disk.
# ROWS='a b' picks some rows; docs/benchmarks.md lists them.
.PHONY: bench-memory test-threads run-threads

MEMORY_MODEL = $(MODELS)/distilbert.onnx
MEMORY_FETCH = $(and $(call rows_want,inspect disk),$(if $(wildcard $(MEMORY_MODEL)),,models))
THREADS_MODEL = $(MODELS)/resnet18_torchscript.onnx
THREADS_FETCH = $(and $(call rows_want,threads),$(if $(wildcard $(THREADS_MODEL)),,models))
bench-memory: all $(VENV)
	@$(SETUP) bench
	@$(if $(MEMORY_FETCH),$(MAKE) --no-print-directory $(MEMORY_FETCH) PREFIXES=distilbert)
	@$(if $(THREADS_FETCH),$(MAKE) --no-print-directory $(THREADS_FETCH) PREFIXES=resnet18)
	$(PYTHON) scripts/bench/memory.py $(BENCH_ARGUMENTS)

# A search under ThreadSanitizer, with local threads and a remote worker's sharing their weights.
test-threads: $(VENV)
	@$(SETUP) build test
	@$(MAKE) $(AFTER_SETUP) BUILD=$(BUILD)/threads CFLAGS='-O1 -g -fsanitize=thread' \
		KERNEL_FLAGS= VENV= PYTHON=$(PYTHON) run-threads

run-threads: all
	BUILD=$(BUILD) $(PYTHON) -m pytest tests/threads $(PYTEST_OPTIONS)
