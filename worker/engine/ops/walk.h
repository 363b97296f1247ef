/* Strided views of tensors: walking several in step, and copying between them. */
#ifndef BF_WALK_H
#define BF_WALK_H

#include "worker/engine/ops/family.h"

enum { BF_WALK_AXES = 2 * BF_MAX_RANK, BF_WALK_OPERANDS = 3 };

/* Starts as {0}. Strides and offsets count elements. */
typedef struct {
    int rank;
    struct bf_walk_axis {
        int64_t size, position, stride[BF_WALK_OPERANDS];
    } axes[BF_WALK_AXES];
    int64_t offset[BF_WALK_OPERANDS];
} bf_walk;

/* Adds an innermost axis, merged with the one before it where all the strides allow. */
void bf_walk_add(bf_walk *walk, int64_t size, int64_t first, int64_t second, int64_t third);

/* Takes off the innermost axis, for the caller to loop over; of size 1 if none is left. */
struct bf_walk_axis bf_walk_take(bf_walk *walk);

/* Moves the offsets on; false after the last place. Requires that no axis is empty. */
static inline bool bf_walk_next(bf_walk *walk)
{
    for (int i = walk->rank - 1; i >= 0; i--) {
        struct bf_walk_axis *axis = &walk->axes[i];
        bool within = ++axis->position < axis->size;
        for (int k = 0; k < BF_WALK_OPERANDS; k++)
            walk->offset[k] += within ? axis->stride[k] : axis->stride[k] * (1 - axis->size);
        if (within)
            return true;
        axis->position = 0;
    }
    return false;
}

typedef struct {
    int64_t at[BF_MAX_RANK];
} bf_strides;

/* Of a dense tensor seen with `rank` axes: 0 where it lacks the axis or has size 1 there. */
bf_strides bf_strides_of(const bf_shape *shape, int rank);

/* Copies elements of `size` bytes from the walk's first operand to its second. */
void bf_copy_walk(const bf_kernels *kernels, bf_walk *walk, size_t size, const void *from,
                  void *to);

/* Fills `to` from a view of the same shape that starts at element `start` of `from`. */
void bf_copy_view(const bf_kernels *kernels, const void *from, int64_t start,
                  const bf_strides *strides, const bf_tensor *to);

void bf_copy_broadcast(const bf_kernels *kernels, const bf_tensor *from, const bf_tensor *to);

/* Axis i of the result is axis order->at[i] of `from`. */
void bf_copy_permuted(const bf_kernels *kernels, const bf_tensor *from, const bf_list *order,
                      void *to);

/* Copies `count` runs of `bytes`; the strides are in bytes. */
void bf_copy_runs(size_t count, size_t bytes, const void *from, ptrdiff_t from_stride, void *to,
                  ptrdiff_t to_stride);

/* Picks `count` slices of `from` along an axis. Requires indices within it. */
void bf_copy_picked(const bf_tensor *from, int axis, size_t count, const int64_t *indices,
                    void *to);

/* Sets every element to the one at `value`, or to 0 if that is NULL. */
void bf_fill(const bf_tensor *tensor, const void *value);

/* A tensor as `count` dense rows, each of which runs over some of its axes. */
typedef struct {
    size_t count, length;
    void *data; /* the tensor's own if those axes come last, else a copy in scratch */
    bf_list order;
} bf_rows;

bf_status bf_rows_gather(const bf_apply *c, const bf_tensor *tensor, unsigned axes, bf_rows *rows);

/* For an operator that maps the rows of its first input to those of its first output: where to
 * write the result (perhaps over the rows), and the call that then puts it in place. */
void *bf_rows_target(const bf_apply *c, const bf_rows *rows);
void bf_rows_finish(const bf_apply *c, const bf_rows *rows);

#endif
