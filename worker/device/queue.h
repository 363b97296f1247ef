/* One thread's buffers and commands on a device. Commands run in order.
 *
 * Failure is sticky, so that callers need not check each call. After the first, nothing more runs,
 * buffers are NULL and reads give zeros. Whoever owns the job learns of it from bf_device_settle,
 * throws the result away, and does the job again on the CPU. */
#ifndef BF_DEVICE_QUEUE_H
#define BF_DEVICE_QUEUE_H

#include "common/base/buffer.h"
#include "worker/device/device.h"

typedef struct bf_device_queue bf_device_queue;
typedef struct bf_device_buffer bf_device_buffer;

/* The caller owns *out, and settles it before freeing it. */
bf_status bf_device_queue_create(bf_device *device, bf_device_queue **out, bf_error *err);
void bf_device_queue_free(bf_device_queue *queue);

/* The queue, or NULL if that is NULL or its device is beyond use. */
bf_device_queue *bf_device_if_usable(bf_device_queue *queue);

/* The groups of work-items that its device runs side by side. */
int bf_device_units(const bf_device_queue *queue);

/* False for NULL. */
bool bf_device_failed(const bf_device_queue *queue);

/* Buffers have BF_SLACK spare bytes. One may be released while commands still wait to use it. */
bf_device_buffer *bf_device_take(bf_device_queue *queue, size_t bytes);
bf_device_buffer *bf_device_upload(bf_device_queue *queue, const void *data, size_t bytes);
void bf_device_release(bf_device_buffer *buffer);

/* These do not wait for earlier commands, so `data` must last until the next read or finish. */
bf_device_buffer *bf_device_upload_later(bf_device_queue *queue, const void *data, size_t bytes);

/* Reuses *buffer, which starts as NULL, or replaces it by a larger one. */
void bf_device_refill_later(bf_device_queue *queue, bf_device_buffer **buffer, bf_span data);

/* These start at the buffer's first byte. */
void bf_device_write(bf_device_queue *queue, bf_device_buffer *to, const void *data, size_t bytes);
void bf_device_read(bf_device_queue *queue, const bf_device_buffer *from, void *data, size_t bytes);
void bf_device_zero(bf_device_queue *queue, bf_device_buffer *buffer, size_t bytes);
void bf_device_finish(bf_device_queue *queue);

enum { BF_TILE_SIZES = 3 };

typedef enum {
    BF_KERNEL_MULTIPLY_REALS, /* these two have one for each size of tile */
    BF_KERNEL_MULTIPLY_CODES = BF_KERNEL_MULTIPLY_REALS + BF_TILE_SIZES,
    BF_KERNEL_MULTIPLY_GROUPS = BF_KERNEL_MULTIPLY_CODES + BF_TILE_SIZES,
    BF_KERNEL_SLIDE_WINDOW,
    BF_KERNEL_MAP_ELEMENTS,
    BF_KERNEL_FACTOR_ROWS,
    BF_KERNEL_SWEEP_BLOCK,
    BF_KERNEL_RESTATE_ERRORS,
    BF_DEVICE_KERNEL_COUNT
} bf_device_kernel;

enum { BF_KERNEL_BUFFERS = 9 };

typedef struct {
    bf_device_kernel kernel;
    size_t groups[3]; /* of work-items; 0 counts as 1 */
    const void *args; /* the kernel's own, from kernels/arguments.h */
    const bf_device_buffer *buffers[BF_KERNEL_BUFFERS]; /* in its order; NULL where it allows */
} bf_device_launch;

void bf_device_run(bf_device_queue *queue, const bf_device_launch *launch);

/* Weights that all the queues of a device share. Starts as {0}. */
typedef struct {
    bf_device_buffer *buffer;
    int holders;
} bf_device_constant;

typedef enum { BF_QUANTIZED_WEIGHTS, BF_FLOAT_WEIGHTS, BF_FLOATS_AS_HALVES } bf_constant_kind;

/* Uploads `data` unless it is there already. The queue holds it until it is settled. */
const bf_device_buffer *bf_device_hold(bf_device_queue *queue, bf_device_constant *constant,
                                       bf_constant_kind kind, bf_span data);

/* Takes it off the device, unless a queue holds it. */
void bf_device_evict(bf_device_queue *queue, bf_device_constant *constant);

/* For its owner, once no queue holds it. */
void bf_device_constant_clear(bf_device_constant *constant);

typedef enum {
    BF_DEVICE_KEEPS_NONE,
    BF_DEVICE_KEEPS_FLOATS,
    BF_DEVICE_KEEPS_ALL
} bf_device_keeping;

/* Ends a job, whose buffers have been released. Constants that no other queue holds leave the
 * device, unless they are kept. False, with a warning in the log, if the job must be done again;
 * the queue is then ready for the next. */
bool bf_device_settle(bf_device_queue *queue, bf_device_keeping keeping);

#endif
