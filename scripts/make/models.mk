# `make test-models` checks large real models. It downloads them and takes long, so CI leaves it out.
# PYTEST_OPTIONS='-k float' runs only the quick part, which needs no search.
.PHONY: models test-models

MODELS ?= $(BUILD)/models
MODELS_VENV = $(BUILD)/models-venv

# `make models MODELS_PYTHON=/path/to/python` uses an interpreter that has the requirements already.
ifndef MODELS_PYTHON
MODELS_PYTHON = $(MODELS_VENV)/bin/python
MODELS_INSTALLED = $(MODELS_VENV)/installed
endif

# PREFIXES picks files by name, including those that only a benchmark needs.
models: $(MODELS_INSTALLED)
	$(MODELS_PYTHON) scripts/fetch_models.py $(MODELS) $(PREFIXES)

test-models: all models
	@$(if $(VENV),$(MAKE) --no-print-directory $(VENV))
	BUILD=$(BUILD) MODELS=$(MODELS) $(PYTHON) -m pytest tests/models $(PYTEST_OPTIONS)
