# `make` builds both programs and their man pages into $(BUILD). Other targets are in scripts/make/.
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
ONNX_PROTO ?= /usr/include/onnx/onnx.proto

MSGPACK = $(shell $(PKG_CONFIG) --exists msgpack-c 2>/dev/null && echo msgpack-c || echo msgpack)
WORKER_PACKAGES = libzmq $(MSGPACK) libcrypto libprotobuf-c
COORDINATOR_PACKAGES = $(WORKER_PACKAGES) sqlite3 jansson libzip libjpeg spng libwebpdemux libwebp stb
WORKER_LIBS = $(shell $(PKG_CONFIG) --libs $(WORKER_PACKAGES)) -lm -pthread
COORDINATOR_LIBS = $(shell $(PKG_CONFIG) --libs $(COORDINATOR_PACKAGES)) -lm -pthread

WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2
# Contraction would make results depend on the processor; every fused multiply-add is written out.
BF_CFLAGS = -std=c11 -D_GNU_SOURCE -I. -isystem $(BUILD)/generated -pthread $(WARNINGS) \
	-ffp-contract=off -fno-math-errno -fno-trapping-math

ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))
FOREIGN_x86_64 = %_neon.c
FOREIGN_aarch64 = %_avx2.c %_avx512.c
FOREIGN = $(or $(FOREIGN_$(ARCH)),%_neon.c %_avx2.c %_avx512.c)
AVX2_FLAGS = -mavx2 -mfma
AVX512_FLAGS = -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mbmi \
	-mprefer-vector-width=512
NEON_FLAGS = -march=armv8.2-a+dotprod
KERNEL_FLAGS ?= -O3

sources = $(filter-out $(FOREIGN) %/main.c,$(sort $(shell find $(1) -name '*.c')))
objects = $(patsubst %.c,$(BUILD)/%.o,$(call sources,$(1)))
GENERATED = $(BUILD)/generated/onnx.pb-c
COMMON := $(call objects,common) $(GENERATED).o
WORKER := $(call objects,worker)
COORDINATOR := $(call objects,coordinator)
UNIT := $(call objects,tests/unit) $(BUILD)/tests/unit/main.o
LIBRARIES = $(BUILD)/libcoordinator.a $(BUILD)/libworker.a $(BUILD)/libcommon.a

.PHONY: all unit clean
.DELETE_ON_ERROR:
all: $(BUILD)/bitfront $(BUILD)/bitfront-worker

include scripts/make/setup.mk
include $(filter-out %/setup.mk,$(sort $(wildcard scripts/make/*.mk)))

$(BUILD)/bitfront: $(BUILD)/coordinator/main.o $(LIBRARIES)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COORDINATOR_LIBS)

$(BUILD)/bitfront-worker: $(BUILD)/worker/main.o $(BUILD)/libworker.a $(BUILD)/libcommon.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(WORKER_LIBS)

$(BUILD)/unit-tests: $(UNIT) $(LIBRARIES)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(COORDINATOR_LIBS) $(shell $(PKG_CONFIG) --libs check)

unit: $(BUILD)/unit-tests
	$<

$(BUILD)/libcommon.a: $(COMMON)
$(BUILD)/libworker.a: $(WORKER)
$(BUILD)/libcoordinator.a: $(COORDINATOR)
$(BUILD)/%.a:
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/worker/kernels/%.o: FILE_FLAGS += $(KERNEL_FLAGS)
$(BUILD)/worker/fit/%.o: FILE_FLAGS += $(KERNEL_FLAGS)
$(BUILD)/worker/engine/packing.o $(BUILD)/common/quant/qweight.o: FILE_FLAGS += $(KERNEL_FLAGS)
$(BUILD)/coordinator/data/resize.o: FILE_FLAGS += $(KERNEL_FLAGS)
$(BUILD)/coordinator/solver/%.o: FILE_FLAGS += $(KERNEL_FLAGS)
$(BUILD)/%_avx2.o: FILE_FLAGS += $(AVX2_FLAGS)
$(BUILD)/%_avx512.o: FILE_FLAGS += $(AVX512_FLAGS)
$(BUILD)/%_neon.o: FILE_FLAGS += $(NEON_FLAGS)
$(BUILD)/%.o: %.c | $(GENERATED).h
	@mkdir -p $(@D)
	@echo CC $<
	@$(CC) $(BF_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(FILE_FLAGS) -MMD -MP -c -o $@ $<

$(GENERATED).c $(GENERATED).h &: $(ONNX_PROTO)
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<

$(GENERATED).o: $(GENERATED).c
	@$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/common $(BUILD)/worker $(BUILD)/coordinator $(BUILD)/tests $(BUILD)/scripts -name '*.d' 2>/dev/null)
