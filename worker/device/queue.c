#include "worker/device/queue.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/graph/tensor.h"
#include "worker/device/kernels/arguments.h"
#include "worker/device/opencl.h"
#include "worker/kernels/kernels.h"

/* Making a buffer is slow on a GPU, so a job reuses those that it has released. */
enum { SPARE_BUFFERS = 64, SPARE_BYTES = 64 << 20 };

static const struct {
    const char *name;
    size_t lanes, args_size;
    cl_uint buffers;
} kernels[BF_DEVICE_KERNEL_COUNT] = {
    [BF_KERNEL_MULTIPLY_REALS] = {"multiply_reals_2", BF_PRODUCT_LANES, sizeof(bf_product_args), 8},
    {"multiply_reals_4", BF_PRODUCT_LANES, sizeof(bf_product_args), 8},
    {"multiply_reals_8", BF_PRODUCT_LANES, sizeof(bf_product_args), 8},
    [BF_KERNEL_MULTIPLY_CODES] = {"multiply_codes_2", BF_PRODUCT_LANES, sizeof(bf_product_args), 8},
    {"multiply_codes_4", BF_PRODUCT_LANES, sizeof(bf_product_args), 8},
    {"multiply_codes_8", BF_PRODUCT_LANES, sizeof(bf_product_args), 8},
    [BF_KERNEL_MULTIPLY_GROUPS] = {"multiply_groups", BF_PRODUCT_LANES, sizeof(bf_groups_args), 9},
    [BF_KERNEL_SLIDE_WINDOW] = {"slide_window", BF_LANES, sizeof(bf_window_args), 7},
    [BF_KERNEL_MAP_ELEMENTS] = {"map_elements", BF_LANES, sizeof(bf_map_args), 3},
    [BF_KERNEL_FACTOR_ROWS] = {"factor_rows", BF_LANES, sizeof(bf_factor_args), 4},
    [BF_KERNEL_SWEEP_BLOCK] = {"sweep_block", BF_SWEEP_LANES, sizeof(bf_sweep_args), 8},
    [BF_KERNEL_RESTATE_ERRORS] = {"restate_errors", BF_LANES, sizeof(bf_sweep_args), 4},
};

struct bf_device_buffer {
    bf_device *device;
    bf_device_queue *queue; /* NULL for a constant's */
    cl_mem memory;
    size_t bytes;
    bool float_weights;
};

struct bf_device_queue {
    bf_device *device;
    const bf_opencl *cl;
    cl_command_queue commands;
    cl_kernel kernels[BF_DEVICE_KERNEL_COUNT]; /* its own, since their arguments are state */
    cl_int failure;
    int spare_count, held_count;
    size_t spare_bytes;
    bf_device_buffer *spare[SPARE_BUFFERS];
    bf_device_constant **held;
    bf_arena holdings;
};

static bool check(bf_device_queue *queue, cl_int code)
{
    if (queue->failure == CL_SUCCESS)
        queue->failure = code;
    return queue->failure == CL_SUCCESS;
}

bf_status bf_device_queue_create(bf_device *device, bf_device_queue **out, bf_error *err)
{
    bf_device_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return BF_NO_MEMORY(err);
    queue->device = device;
    queue->cl = device->cl;
    queue->commands =
        queue->cl->CreateCommandQueue(device->context, device->id, 0, &queue->failure);
    for (int i = 0; i < BF_DEVICE_KERNEL_COUNT && queue->failure == CL_SUCCESS; i++)
        queue->kernels[i] =
            queue->cl->CreateKernel(device->program, kernels[i].name, &queue->failure);
    *out = queue;
    return BF_OK;
}

void bf_device_queue_free(bf_device_queue *queue)
{
    if (!queue)
        return;
    for (int i = 0; i < BF_DEVICE_KERNEL_COUNT && queue->kernels[i]; i++)
        queue->cl->ReleaseKernel(queue->kernels[i]);
    if (queue->commands)
        queue->cl->ReleaseCommandQueue(queue->commands);
    free(queue);
}

bf_device_queue *bf_device_if_usable(bf_device_queue *queue)
{
    return queue && !queue->device->broken ? queue : NULL;
}

int bf_device_units(const bf_device_queue *queue)
{
    return queue->device->units;
}

bool bf_device_failed(const bf_device_queue *queue)
{
    return queue && queue->failure != CL_SUCCESS;
}

/* Buffers */

static void raise_to(_Atomic int64_t *peak, int64_t value)
{
    for (int64_t seen = *peak; seen < value && !atomic_compare_exchange_weak(peak, &seen, value);)
        continue;
}

static void destroy(bf_device_buffer *buffer)
{
    bf_device *device = buffer->device;
    if (buffer->memory)
        device->cl->ReleaseMemObject(buffer->memory);
    device->memory.now -= (int64_t)buffer->bytes;
    if (buffer->float_weights)
        device->float_weights.now -= (int64_t)buffer->bytes;
    free(buffer);
}

static bf_device_buffer *remove_spare(bf_device_queue *queue, int index)
{
    bf_device_buffer *buffer = queue->spare[index];
    queue->spare_count--;
    queue->spare_bytes -= buffer->bytes;
    for (int i = index; i < queue->spare_count; i++)
        queue->spare[i] = queue->spare[i + 1];
    return buffer;
}

static void drop_spares(bf_device_queue *queue)
{
    while (queue->spare_count > 0)
        destroy(remove_spare(queue, queue->spare_count - 1));
}

static bf_device_buffer *create(bf_device_queue *queue, size_t bytes)
{
    bf_device *device = queue->device;
    if (device->memory.now + (int64_t)bytes > device->memory_limit)
        drop_spares(queue);
    bf_device_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) {
        check(queue, CL_OUT_OF_HOST_MEMORY);
        return NULL;
    }
    *buffer = (bf_device_buffer){.device = device, .queue = queue, .bytes = bytes};
    int64_t used = atomic_fetch_add(&device->memory.now, (int64_t)bytes) + (int64_t)bytes;
    cl_int code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (used <= device->memory_limit && (int64_t)bytes + BF_SLACK <= device->largest_buffer)
        buffer->memory = queue->cl->CreateBuffer(device->context, CL_MEM_READ_WRITE,
                                                 bytes + BF_SLACK, NULL, &code);
    if (!check(queue, code)) {
        destroy(buffer);
        return NULL;
    }
    raise_to(&device->memory.peak, used);
    return buffer;
}

bf_device_buffer *bf_device_take(bf_device_queue *queue, size_t bytes)
{
    if (bf_device_failed(queue))
        return NULL;
    for (int i = queue->spare_count - 1; i >= 0; i--)
        if (queue->spare[i]->bytes == bytes)
            return remove_spare(queue, i);
    return create(queue, bytes);
}

void bf_device_release(bf_device_buffer *buffer)
{
    if (!buffer)
        return;
    bf_device_queue *queue = buffer->queue;
    if (queue->spare_count == SPARE_BUFFERS)
        destroy(remove_spare(queue, 0));
    queue->spare[queue->spare_count++] = buffer;
    for (queue->spare_bytes += buffer->bytes; queue->spare_bytes > SPARE_BYTES;)
        destroy(remove_spare(queue, 0));
}

static bf_device_buffer *send(bf_device_queue *queue, bf_device_buffer *to, const void *data,
                              size_t bytes, cl_bool wait)
{
    if (to && !bf_device_failed(queue) && bytes > 0)
        check(queue, queue->cl->EnqueueWriteBuffer(queue->commands, to->memory, wait, 0, bytes,
                                                   data, 0, NULL, NULL));
    return to;
}

void bf_device_write(bf_device_queue *queue, bf_device_buffer *to, const void *data, size_t bytes)
{
    send(queue, to, data, bytes, CL_TRUE);
}

bf_device_buffer *bf_device_upload(bf_device_queue *queue, const void *data, size_t bytes)
{
    return send(queue, bf_device_take(queue, bytes), data, bytes, CL_TRUE);
}

bf_device_buffer *bf_device_upload_later(bf_device_queue *queue, const void *data, size_t bytes)
{
    return send(queue, bf_device_take(queue, bytes), data, bytes, CL_FALSE);
}

void bf_device_refill_later(bf_device_queue *queue, bf_device_buffer **buffer, bf_span data)
{
    if (!*buffer || (*buffer)->bytes < data.size) {
        if (*buffer)
            destroy(*buffer);
        *buffer = bf_device_take(queue, data.size);
    }
    send(queue, *buffer, data.data, data.size, CL_FALSE);
}

void bf_device_read(bf_device_queue *queue, const bf_device_buffer *from, void *data, size_t bytes)
{
    if (!bf_device_failed(queue) && bytes > 0)
        check(queue, queue->cl->EnqueueReadBuffer(queue->commands, from->memory, CL_TRUE, 0, bytes,
                                                  data, 0, NULL, NULL));
    if (bf_device_failed(queue))
        memset(data, 0, bytes);
}

void bf_device_zero(bf_device_queue *queue, bf_device_buffer *buffer, size_t bytes)
{
    const cl_uint zero = 0;
    if (!bf_device_failed(queue) && bytes > 0)
        check(queue,
              queue->cl->EnqueueFillBuffer(queue->commands, buffer->memory, &zero, sizeof zero, 0,
                                           BF_ROUND_UP(bytes, sizeof zero), 0, NULL, NULL));
}

/* Even after a failure, since earlier commands may still read the host's memory. */
void bf_device_finish(bf_device_queue *queue)
{
    if (queue->commands)
        check(queue, queue->cl->Finish(queue->commands));
}

void bf_device_run(bf_device_queue *queue, const bf_device_launch *launch)
{
    if (bf_device_failed(queue))
        return;
    const bf_opencl *cl = queue->cl;
    cl_kernel kernel = queue->kernels[launch->kernel];
    size_t group[3] = {kernels[launch->kernel].lanes, 1, 1}, grid[3];
    for (int i = 0; i < 3; i++)
        grid[i] = BF_MAX(launch->groups[i], 1) * group[i];
    check(queue, cl->SetKernelArg(kernel, 0, kernels[launch->kernel].args_size, launch->args));
    for (cl_uint i = 0; i < kernels[launch->kernel].buffers; i++) {
        cl_mem memory = launch->buffers[i] ? launch->buffers[i]->memory : NULL;
        check(queue, cl->SetKernelArg(kernel, i + 1, sizeof(cl_mem), (const void *)&memory));
    }
    if (!bf_device_failed(queue))
        check(queue, cl->EnqueueNDRangeKernel(queue->commands, kernel, 3, NULL, grid, group, 0,
                                              NULL, NULL));
    queue->device->launches++;
}

/* Constants */

static bf_device_buffer *make_constant(bf_device_queue *queue, bf_constant_kind kind, bf_span data)
{
    uint16_t *halves = NULL;
    if (kind == BF_FLOATS_AS_HALVES) {
        if (!(halves = malloc(data.size / 2))) {
            check(queue, CL_OUT_OF_HOST_MEMORY);
            return NULL;
        }
        bf_dtype_convert(data.size / sizeof(float), BF_FLOAT, data.data, BF_FLOAT16, halves);
        data = (bf_span){(const uint8_t *)halves, data.size / 2};
    }
    bf_device_buffer *buffer = send(queue, create(queue, data.size), data.data, data.size, CL_TRUE);
    bf_device_finish(queue); /* before other queues read it */
    free(halves);
    if (!buffer)
        return NULL;
    if (bf_device_failed(queue)) {
        destroy(buffer);
        return NULL;
    }
    buffer->queue = NULL;
    buffer->float_weights = kind != BF_QUANTIZED_WEIGHTS;
    bf_device_gauge *gauge = &queue->device->float_weights;
    if (buffer->float_weights)
        raise_to(&gauge->peak,
                 atomic_fetch_add(&gauge->now, (int64_t)data.size) + (int64_t)data.size);
    return buffer;
}

const bf_device_buffer *bf_device_hold(bf_device_queue *queue, bf_device_constant *constant,
                                       bf_constant_kind kind, bf_span data)
{
    for (int i = 0; i < queue->held_count; i++)
        if (queue->held[i] == constant)
            return constant->buffer;
    bf_device_constant **held = (bf_device_constant **)bf_arena_grow(
        &queue->holdings, (void *)queue->held, (size_t)queue->held_count, sizeof(void *));
    if (!check(queue, held ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY) || !held)
        return NULL;
    queue->held = held;
    pthread_mutex_lock(&queue->device->mutex);
    if (!constant->buffer)
        constant->buffer = make_constant(queue, kind, data);
    const bf_device_buffer *buffer = constant->buffer;
    if (buffer) {
        constant->holders++;
        held[queue->held_count++] = constant;
    }
    pthread_mutex_unlock(&queue->device->mutex);
    return buffer;
}

void bf_device_constant_clear(bf_device_constant *constant)
{
    if (constant->buffer)
        destroy(constant->buffer);
    constant->buffer = NULL;
}

void bf_device_evict(bf_device_queue *queue, bf_device_constant *constant)
{
    pthread_mutex_lock(&queue->device->mutex);
    if (constant->holders == 0)
        bf_device_constant_clear(constant);
    pthread_mutex_unlock(&queue->device->mutex);
}

static void release_constants(bf_device_queue *queue, bf_device_keeping keeping)
{
    int64_t kept_floats = 0;
    pthread_mutex_lock(&queue->device->mutex);
    for (int i = 0; i < queue->held_count; i++) {
        bf_device_constant *constant = queue->held[i];
        bool floats = constant->buffer->float_weights;
        bool kept = keeping >= (floats ? BF_DEVICE_KEEPS_FLOATS : BF_DEVICE_KEEPS_ALL);
        kept_floats += kept && floats ? (int64_t)constant->buffer->bytes : 0;
        if (--constant->holders == 0 && !kept)
            bf_device_constant_clear(constant);
    }
    pthread_mutex_unlock(&queue->device->mutex);
    raise_to(&queue->device->kept_floats, kept_floats);
    bf_arena_clear(&queue->holdings);
    queue->held = NULL;
    queue->held_count = 0;
}

/* A job that did not fit says nothing about the next. Any other failure may have left the device in
 * any state. */
static void hand_back(bf_device *device, cl_int failure)
{
    bool first = device->handed_back++ == 0;
    if (failure == CL_MEM_OBJECT_ALLOCATION_FAILURE || failure == CL_OUT_OF_HOST_MEMORY) {
        if (first)
            bf_log_say(device->log, BF_LOG_WARNING,
                       "%s ran out of memory, so jobs that do not fit run on the CPU, with the "
                       "same results; fewer --threads need less",
                       device->info.id);
    } else if (!atomic_exchange(&device->broken, true)) {
        bf_log_say(device->log, BF_LOG_WARNING,
                   "%s failed with OpenCL error %d, so the CPU takes over, with the same results",
                   device->info.id, failure);
    }
}

bool bf_device_settle(bf_device_queue *queue, bf_device_keeping keeping)
{
    bf_device_finish(queue);
    const cl_int failure = queue->failure;
    release_constants(queue, failure == CL_SUCCESS ? keeping : BF_DEVICE_KEEPS_NONE);
    drop_spares(queue);
    if (failure == CL_SUCCESS)
        return true;
    hand_back(queue->device, failure);
    if (queue->kernels[BF_DEVICE_KERNEL_COUNT - 1])
        queue->failure = CL_SUCCESS;
    return false;
}
