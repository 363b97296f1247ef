# `make bench` compares speed, and `make bench-quality` accuracy, with ONNX Runtime and Sony's MCT.
# ROWS='a b' picks some rows; docs/benchmarks.md lists them.
.PHONY: bench bench-quality bench-inputs
CORPUS ?= ../shared/corpus
REPEATS ?= 3

# `make bench MCT_PYTHON=/path/to/python` uses an interpreter that has the requirements already.
MCT_VENV = $(BUILD)/mct-venv
ifndef MCT_PYTHON
MCT_PYTHON = $(MCT_VENV)/bin/python
MCT_INSTALLED = $(MCT_VENV)/installed
endif

# The large downloads are left out where no chosen row needs them.
rows_want = $(if $(ROWS),$(filter $(1),$(ROWS)),all)
# $(call fetch_for,ROWS,FILES) makes those of the files that `MODELS` lacks.
missing_models = $(filter-out $(notdir $(wildcard $(MODELS)/*)),$(1))
fetch_for = $(if $(and $(call rows_want,$(1)),$(call missing_models,$(2))), \
	$(MAKE) --no-print-directory models PREFIXES='$(basename $(call missing_models,$(2)))')
RESNET18 = resnet18_torchscript.onnx
BENCH_MCT = $(if $(call rows_want,one-point default %bit bops% gradient plot),$(MCT_INSTALLED))
BENCH_ARGUMENTS = --build $(BUILD) --corpus $(CORPUS) --models $(MODELS) \
	--mct-python $(MCT_PYTHON) --rows '$(ROWS)' $(BENCH_OPTIONS)

bench-inputs: all $(VENV) $(BENCH_MCT)
	@$(SETUP) bench
	+@$(call fetch_for,resnet18% minilm memory,$(RESNET18) minilm.onnx minilm_calib.npz)

bench: bench-inputs $(BUILD)/bench-engine
	$(PYTHON) scripts/bench/speed.py $(BENCH_ARGUMENTS) --repeats $(REPEATS)

bench-quality: bench-inputs
	$(PYTHON) scripts/bench/quality.py $(BENCH_ARGUMENTS) --plot docs/frontiers.svg

$(BUILD)/bench-engine: $(BUILD)/scripts/bench/engine.o $(BUILD)/scripts/bench/peak.o $(LIBRARIES)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COORDINATOR_LIBS)
