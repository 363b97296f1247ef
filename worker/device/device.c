#include "worker/device/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/device/opencl.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

static const unsigned char source[] = {
#include "device_kernels.inc"
};

/* Kernels count in ints. */
static const int64_t largest_buffer = INT32_MAX;

typedef struct {
    const bf_opencl *cl;
    int count;
    cl_device_id ids[MOST_DEVICES];
} device_list;

static device_list find_devices(void)
{
    device_list all = {.cl = bf_opencl_load()};
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0, count;
    if (!all.cl || all.cl->GetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS)
        return all;
    for (cl_uint i = 0; i < BF_MIN(platform_count, MOST_PLATFORMS); i++) {
        cl_uint room = (cl_uint)(MOST_DEVICES - all.count);
        if (all.cl->GetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room, all.ids + all.count,
                                 &count) == CL_SUCCESS)
            all.count += (int)BF_MIN(count, room);
    }
    return all;
}

/* For the properties that are 64 bits wide; 0 if the driver does not say. */
static cl_ulong property(const device_list *all, int index, cl_device_info which)
{
    cl_ulong value = 0;
    all->cl->GetDeviceInfo(all->ids[index], which, sizeof value, &value, NULL);
    return value;
}

static bf_device_info describe(const device_list *all, int index)
{
    cl_ulong type = property(all, index, CL_DEVICE_TYPE);
    bf_device_info info = {.type = type & CL_DEVICE_TYPE_CPU   ? "cpu"
                                   : type & CL_DEVICE_TYPE_GPU ? "gpu"
                                                               : "accelerator",
                           .memory = (int64_t)property(all, index, CL_DEVICE_GLOBAL_MEM_SIZE)};
    cl_platform_id platform = NULL;
    char name[1024] = "", platform_name[1024] = "";
    all->cl->GetDeviceInfo(all->ids[index], CL_DEVICE_NAME, sizeof name, name, NULL);
    all->cl->GetDeviceInfo(all->ids[index], CL_DEVICE_PLATFORM, sizeof(cl_platform_id),
                           (void *)&platform, NULL);
    all->cl->GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
    snprintf(info.id, sizeof info.id, "opencl:%d", index);
    snprintf(info.name, sizeof info.name, "%.*s", (int)sizeof info.name - 1, name);
    snprintf(info.platform, sizeof info.platform, "%.*s", (int)sizeof info.platform - 1,
             platform_name);
    return info;
}

bf_status bf_device_list(bf_arena *arena, bf_device_info **out, int *count, bf_error *err)
{
    device_list all = find_devices();
    BF_ALLOC(arena, *out, all.count, err);
    for (*count = 0; *count < all.count; ++*count)
        (*out)[*count] = describe(&all, *count);
    return BF_OK;
}

static bf_status check_arithmetic(const device_list *all, int index, bf_error *err)
{
    static const struct {
        cl_device_fp_config flag;
        const char *name;
    } needs[] = {{CL_FP_ROUND_TO_NEAREST, "rounding to nearest"},
                 {CL_FP_INF_NAN, "infinities"},
                 {CL_FP_DENORM, "subnormal floats"},
                 {CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, "correctly rounded division"}};
    cl_ulong has = property(all, index, CL_DEVICE_SINGLE_FP_CONFIG);
    for (size_t i = 0; i < BF_COUNT(needs); i++)
        if (!(has & needs[i].flag))
            return BF_FAIL(err, BF_BAD_INPUT, "it lacks %s", needs[i].name);
    return BF_OK;
}

static bf_status check_driver(cl_int code, bf_error *err)
{
    return code == CL_SUCCESS ? BF_OK
                              : BF_FAIL(err, BF_BAD_INPUT, "its driver gave OpenCL error %d", code);
}

static bf_status build(bf_device *device, const char *dialect, bf_error *err)
{
    const bf_opencl *cl = device->cl;
    const char *text = (const char *)source;
    cl_int code;
    if (device->program)
        cl->ReleaseProgram(device->program);
    device->program =
        cl->CreateProgramWithSource(device->context, 1, &text, &(size_t){sizeof source}, &code);
    BF_TRY(check_driver(code, err));
    char options[128];
    snprintf(options, sizeof options, "-w -cl-fp32-correctly-rounded-divide-sqrt -cl-std=%s%s",
             dialect, strcmp(device->info.type, "cpu") == 0 ? " -DBF_ON_CPU" : "");
    code = cl->BuildProgram(device->program, 1, &device->id, options, NULL, NULL);
    if (code == CL_SUCCESS)
        return BF_OK;
    char said[1 << 16] = "";
    cl->GetProgramBuildInfo(device->program, device->id, CL_PROGRAM_BUILD_LOG, sizeof said, said,
                            NULL);
    return BF_FAIL(err, BF_BAD_INPUT, "it cannot build the kernels (OpenCL error %d) %.1000s", code,
                   said);
}

/* The kernels need only 1.2. Packed dot products are a feature of 3.0, or on NVIDIA's GPUs an
 * instruction that the older ones lack. A device that fails with them is tried without. */
static bf_status build_and_probe(bf_device *device, bf_error *err)
{
    static const char *const dialects[] = {"CL3.0 -DBF_TRY_PTX", "CL1.2 -DBF_TRY_PTX", "CL1.2"};
    cl_int code;
    device->context = device->cl->CreateContext(NULL, 1, &device->id, NULL, NULL, &code);
    BF_TRY(check_driver(code, err));
    bf_status status = BF_FAILED;
    for (size_t i = 0; status != BF_OK && i < BF_COUNT(dialects); i++) {
        device->broken = false;
        device->handed_back = 0;
        if ((status = build(device, dialects[i], err)) == BF_OK)
            status = bf_device_probe(device, err);
    }
    return status;
}

static void destroy(bf_device *device)
{
    if (device->program)
        device->cl->ReleaseProgram(device->program);
    if (device->context)
        device->cl->ReleaseContext(device->context);
    free(device);
}

static bf_status open_at(const device_list *all, int index, int64_t memory, const bf_log *log,
                         bf_device **out, bf_error *err)
{
    bf_device *device = malloc(sizeof *device);
    if (!device)
        return BF_NO_MEMORY(err);
    int64_t largest = (int64_t)property(all, index, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    cl_uint units = 1;
    all->cl->GetDeviceInfo(all->ids[index], CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units,
                           NULL);
    *device = (bf_device){.cl = all->cl,
                          .units = (int)units,
                          .info = describe(all, index),
                          .id = all->ids[index],
                          .log = log,
                          .memory_limit = INT64_MAX,
                          .largest_buffer = BF_MIN(largest, largest_buffer),
                          .mutex = PTHREAD_MUTEX_INITIALIZER};
    bf_status status = check_arithmetic(all, index, err);
    if (status == BF_OK)
        status = build_and_probe(device, err);
    if (status != BF_OK) {
        bf_error_prefix(err, "%s (%s) cannot give the CPU's results", device->info.id,
                        device->info.name);
        destroy(device);
        return status;
    }
    device->memory_limit = memory > 0 ? memory : device->info.memory;
    device->launches = device->memory.peak = 0;
    bf_log_say(log, BF_LOG_NOTE, "using %s (%s)", device->info.id, device->info.name);
    *out = device;
    return BF_OK;
}

static void open_any_gpu(int64_t memory, const bf_log *log, bf_device **out)
{
    device_list all = find_devices();
    bf_error why;
    for (int i = 0; i < all.count && !*out; i++)
        if (strcmp(describe(&all, i).type, "gpu") == 0 &&
            open_at(&all, i, memory, log, out, &why) != BF_OK)
            bf_log_say(log, BF_LOG_WARNING, "%s", why.message);
    if (!*out)
        bf_log_say(log, BF_LOG_NOTE, "--device auto found no GPU to use, so the CPU does the work");
}

bf_status bf_device_open(const bf_device_request *request, const bf_log *log, bf_device **out,
                         bf_error *err)
{
    static const char prefix[] = "opencl:";
    const char *name = request->name ? request->name : "cpu";
    *out = NULL;
    if (strcmp(name, "cpu") == 0) {
        if (request->memory > 0)
            bf_log_say(log, BF_LOG_NOTE, "--device-memory has no effect without a --device");
        return BF_OK;
    }
    if (strcmp(name, "auto") == 0) {
        open_any_gpu(request->memory, log, out);
        return BF_OK;
    }
    const char *digits = strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : "";
    if (!*digits || digits[strspn(digits, "0123456789")])
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--device takes cpu, auto or opencl:N, not '%s'; 'bitfront devices' lists "
                       "this machine's",
                       name);
    device_list all = find_devices();
    long index = strtol(digits, NULL, 10);
    if (all.count == 0)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--device %s: " BF_NO_DEVICE_REMEDY ", or use --device cpu", name);
    if (index >= all.count)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--device %s: the last device here is opencl:%d; choose one that 'bitfront "
                       "devices' lists, or use --device cpu",
                       name, all.count - 1);
    bf_error why;
    bf_status status = open_at(&all, (int)index, request->memory, log, out, &why);
    return status == BF_OK
               ? BF_OK
               : BF_FAIL(err, status, "%s; update its driver, or use --device cpu", why.message);
}

void bf_device_close(bf_device *device)
{
    if (!device)
        return;
    bf_log_say(device->log, BF_LOG_NOTE,
               "%s ran %" PRId64 " kernels in at most %.3f MB; float weights took at most %.3f MB, "
               "and %.3f MB between jobs",
               device->info.id, device->launches, 1e-6 * (double)device->memory.peak,
               1e-6 * (double)device->float_weights.peak, 1e-6 * (double)device->kept_floats);
    if (device->handed_back > 1)
        bf_log_say(device->log, BF_LOG_WARNING, "%s handed %" PRId64 " jobs to the CPU in all",
                   device->info.id, device->handed_back);
    destroy(device);
}

const bf_device_info *bf_device_describe(const bf_device *device)
{
    return &device->info;
}
