# `make test-cluster` needs root and takes minutes, so CI leaves it out. It runs in a network
# namespace of its own, with a private Slurm.
.PHONY: test-cluster run-test-cluster bench-cluster
CLUSTER_ROUNDS ?= 50

test-cluster:
	@$(SETUP) build cluster
	@$(MAKE) $(AFTER_SETUP) run-test-cluster

run-test-cluster: all $(VENV)
	BUILD=$(BUILD) CLUSTER_ROUNDS=$(CLUSTER_ROUNDS) unshare --net \
		$(PYTHON) -m pytest tests/cluster $(PYTEST_OPTIONS)

# BENCH_SEARCH is timed on threads and over TCP. BENCH_PROJECT is searched and then replayed on more
# cores; `make bench-cluster RUN=folder` replays a finished run instead.
BENCH_SEARCH ?= ../shared/corpus/models/resnet20.onnx --data ../shared/corpus/cifar10/calib.npy \
	--scale 1/255 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
BENCH_PROJECT ?= $(MODELS)/resnet18_torchscript.onnx --data ../shared/corpus/photos --points 64 \
	--scale 1/255 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225

bench-cluster: all $(BUILD)/bench-dispatch $(VENV) $(if $(RUN),,models)
	$(PYTHON) scripts/bench/cluster.py --build $(BUILD) --compare '$(BENCH_SEARCH)' --workers 256 \
		$(if $(RUN),--replay '$(RUN)',--project '$(BENCH_PROJECT)') $(BENCH_OPTIONS)

$(BUILD)/bench-dispatch: $(BUILD)/scripts/bench/dispatch.o $(LIBRARIES)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COORDINATOR_LIBS)
