# The OpenCL kernels are compiled in as text, and a device's driver builds them at run time.
DEVICE_KERNELS = $(addprefix worker/device/kernels/,arguments.h common.cl products.cl steps.cl fit.cl)

$(BUILD)/generated/device_kernels.inc: $(DEVICE_KERNELS)
	@mkdir -p $(@D)
	@od -An -v -tu1 $^ | sed 's/[0-9][0-9]*/&,/g' > $@

$(BUILD)/worker/device/device.o: $(BUILD)/generated/device_kernels.inc

# `make bench-device` holds a GPU to the CPU's frontiers, and compares time and memory. DEVICE is as
# for --device, and ROWS='a b' picks some rows; docs/benchmarks.md lists them.
.PHONY: bench-device
DEVICE ?= auto
CUBLAS = $(if $(shell command -v nvcc),$(BUILD)/bench-cublas)
bench-device: all $(BUILD)/bench-device $(CUBLAS) $(VENV)
	@$(SETUP) bench
	+@$(call fetch_for,resnet18 memory,$(RESNET18))
	$(PYTHON) scripts/bench/device.py $(BENCH_ARGUMENTS) --device $(DEVICE) --search='$(SEARCH)'

$(BUILD)/bench-device: $(BUILD)/scripts/bench/device.o $(BUILD)/libworker.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(WORKER_LIBS)

$(BUILD)/bench-cublas: scripts/bench/cublas.cu
	nvcc -O2 -o $@ $< -lcublas
