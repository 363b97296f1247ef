/* The OpenCL library, loaded at run time, and what the files of this folder share. */
#ifndef BF_OPENCL_H
#define BF_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "worker/device/device.h"

/* clang-format off */
#define BF_OPENCL_CALLS(X) \
    X(GetPlatformIDs) X(GetPlatformInfo) X(GetDeviceIDs) X(GetDeviceInfo) X(CreateContext) \
    X(ReleaseContext) X(CreateProgramWithSource) X(BuildProgram) X(GetProgramBuildInfo) \
    X(ReleaseProgram) X(CreateKernel) X(SetKernelArg) X(ReleaseKernel) X(CreateCommandQueue) \
    X(ReleaseCommandQueue) X(CreateBuffer) X(ReleaseMemObject) X(EnqueueWriteBuffer) \
    X(EnqueueReadBuffer) X(EnqueueFillBuffer) X(EnqueueNDRangeKernel) X(Finish)
/* clang-format on */

typedef struct {
#define BF_OPENCL_MEMBER(name) __typeof__(cl##name) *(name);
    BF_OPENCL_CALLS(BF_OPENCL_MEMBER)
} bf_opencl;

/* NULL where the library is not installed. */
const bf_opencl *bf_opencl_load(void);

/* Bytes in use, and the most so far. */
typedef struct {
    _Atomic int64_t now, peak;
} bf_device_gauge;

struct bf_device {
    const bf_opencl *cl;
    bf_device_info info;
    cl_device_id id;
    cl_context context;
    cl_program program;
    const bf_log *log;
    int units;
    int64_t memory_limit, largest_buffer;
    pthread_mutex_t mutex; /* guards every bf_device_constant */
    bf_device_gauge memory, float_weights;
    _Atomic int64_t kept_floats; /* the most that a job left there */
    _Atomic int64_t launches, handed_back;
    atomic_bool broken;
};

/* Compares the device's kernels with the CPU's on seeded inputs. */
bf_status bf_device_probe(bf_device *device, bf_error *err);

#endif
