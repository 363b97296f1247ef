# `make bench-memory` measures memory, disk and reuse; its largest row needs 12 GB of disk.
# ROWS='a b' picks some rows; docs/benchmarks.md lists them.
.PHONY: bench-memory test-threads run-threads

bench-memory: all $(VENV)
	@$(SETUP) bench
	+@$(call fetch_for,inspect disk,distilbert.onnx)
	+@$(call fetch_for,threads,$(RESNET18))
	$(PYTHON) scripts/bench/memory.py $(BENCH_ARGUMENTS)

# A search under ThreadSanitizer, with local threads and a remote worker's sharing their weights.
test-threads: $(VENV)
	@$(SETUP) build test
	@$(MAKE) $(AFTER_SETUP) BUILD=$(BUILD)/threads CFLAGS='-O1 -g -fsanitize=thread' \
		KERNEL_FLAGS= VENV= PYTHON=$(PYTHON) run-threads

run-threads: all
	BUILD=$(BUILD) $(PYTHON) -m pytest tests/threads $(PYTEST_OPTIONS)
