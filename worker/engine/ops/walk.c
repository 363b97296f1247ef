#include "worker/engine/ops/walk.h"

#include <string.h>

/* The least rows and columns for which the transposing kernel pays. */
enum { TRANSPOSE_SIDE = 4 };

/* Runs the statement with `width` set to `bytes`, as a constant where that is a common size, so
 * that a memcpy of it becomes a move. */
#define WITH_WIDTH(bytes, statement)                                                               \
    switch (bytes) {                                                                               \
        WIDTH_CASE(case 1, 1, statement)                                                           \
        WIDTH_CASE(case 4, 4, statement)                                                           \
        WIDTH_CASE(case 8, 8, statement)                                                           \
        WIDTH_CASE(case 16, 16, statement)                                                         \
        WIDTH_CASE(case 32, 32, statement)                                                         \
        WIDTH_CASE(default, bytes, statement)                                                      \
    }
#define WIDTH_CASE(label, bytes, statement)                                                        \
    label : {                                                                                      \
        const size_t width = (bytes);                                                              \
        statement;                                                                                 \
        break;                                                                                     \
    }

void bf_walk_add(bf_walk *walk, int64_t size, int64_t first, int64_t second, int64_t third)
{
    if (size == 1)
        return;
    struct bf_walk_axis axis = {.size = size, .stride = {first, second, third}};
    bool merges = walk->rank > 0;
    for (int k = 0; merges && k < BF_WALK_OPERANDS; k++)
        merges = walk->axes[walk->rank - 1].stride[k] == size * axis.stride[k];
    if (merges)
        axis.size *= walk->axes[--walk->rank].size;
    walk->axes[walk->rank++] = axis;
}

struct bf_walk_axis bf_walk_take(bf_walk *walk)
{
    return walk->rank ? walk->axes[--walk->rank] : (struct bf_walk_axis){.size = 1};
}

bf_strides bf_strides_of(const bf_shape *shape, int rank)
{
    bf_strides strides = {0};
    int64_t stride = 1;
    for (int back = 1; back <= shape->rank; back++) {
        int64_t size = shape->dims[shape->rank - back];
        strides.at[rank - back] = size == 1 ? 0 : stride;
        stride *= size;
    }
    return strides;
}

static inline void copy_plane(size_t width, const struct bf_walk_axis *outer,
                              const struct bf_walk_axis *inner, ptrdiff_t size, const char *from,
                              char *to)
{
    const struct bf_walk_axis rows = *outer, runs = *inner;
    for (int64_t i = 0; i < rows.size; i++) {
        const char *source = from + i * rows.stride[0] * size;
        char *target = to + i * rows.stride[1] * size;
        for (int64_t j = 0; j < runs.size; j++)
            memcpy(target + j * runs.stride[1] * size, source + j * runs.stride[0] * size, width);
    }
}

void bf_copy_runs(size_t count, size_t bytes, const void *from, ptrdiff_t from_stride, void *to,
                  ptrdiff_t to_stride)
{
    const struct bf_walk_axis once = {.size = 1};
    const struct bf_walk_axis runs = {.size = (int64_t)count, .stride = {from_stride, to_stride}};
    if (bytes)
        WITH_WIDTH(bytes, copy_plane(width, &once, &runs, 1, from, to))
}

/* Copies through the kernel if the source is dense along another axis than the target. */
static bool copy_transposed(const bf_kernels *kernels, bf_walk *walk, const uint32_t *from,
                            uint32_t *to)
{
    if (walk->rank < 2)
        return false;
    struct bf_walk_axis rows = walk->axes[walk->rank - 1];
    if (rows.size < TRANSPOSE_SIDE || rows.stride[0] <= 1 || rows.stride[1] != 1)
        return false;
    for (int i = 0; i < walk->rank - 1; i++) {
        struct bf_walk_axis columns = walk->axes[i];
        if (columns.stride[0] != 1 || columns.size < TRANSPOSE_SIDE)
            continue;
        walk->axes[i] = walk->axes[walk->rank - 2];
        walk->rank -= 2;
        do {
            kernels->transpose((size_t)rows.size, (size_t)columns.size, from + walk->offset[0],
                               (size_t)rows.stride[0], to + walk->offset[1],
                               (size_t)columns.stride[1]);
        } while (bf_walk_next(walk));
        return true;
    }
    return false;
}

void bf_copy_walk(const bf_kernels *kernels, bf_walk *walk, size_t size, const void *from, void *to)
{
    for (int i = 0; i < walk->rank; i++)
        if (walk->axes[i].size == 0)
            return;
    if (size == sizeof(uint32_t) && copy_transposed(kernels, walk, from, to))
        return;
    size_t bytes = size;
    struct bf_walk_axis inner = bf_walk_take(walk);
    if (inner.stride[0] == 1 && inner.stride[1] == 1) {
        bytes *= (size_t)inner.size;
        inner = bf_walk_take(walk);
    }
    struct bf_walk_axis outer = bf_walk_take(walk);
    do {
        const char *source = (const char *)from + walk->offset[0] * (ptrdiff_t)size;
        char *target = (char *)to + walk->offset[1] * (ptrdiff_t)size;
        WITH_WIDTH(bytes, copy_plane(width, &outer, &inner, (ptrdiff_t)size, source, target))
    } while (bf_walk_next(walk));
}

void bf_copy_view(const bf_kernels *kernels, const void *from, int64_t start,
                  const bf_strides *strides, const bf_tensor *to)
{
    bf_strides dense = bf_strides_of(&to->shape, to->shape.rank);
    bf_walk walk = {.offset = {start}};
    for (int i = 0; i < to->shape.rank; i++)
        bf_walk_add(&walk, to->shape.dims[i], strides->at[i], dense.at[i], 0);
    bf_copy_walk(kernels, &walk, bf_dtype_size(to->dtype), from, to->data);
}

void bf_copy_broadcast(const bf_kernels *kernels, const bf_tensor *from, const bf_tensor *to)
{
    bf_strides strides = bf_strides_of(&from->shape, to->shape.rank);
    bf_copy_view(kernels, from->data, 0, &strides, to);
}

void bf_copy_permuted(const bf_kernels *kernels, const bf_tensor *from, const bf_list *order,
                      void *to)
{
    bf_tensor result = {from->dtype, from->shape, to};
    bf_strides dense = bf_strides_of(&from->shape, from->shape.rank), strides = {0};
    for (int i = 0; i < from->shape.rank; i++) {
        result.shape.dims[i] = from->shape.dims[order->at[i]];
        strides.at[i] = dense.at[order->at[i]];
    }
    bf_copy_view(kernels, from->data, 0, &strides, &result);
}

static inline void pick(size_t width, size_t outer, size_t available, size_t count,
                        const int64_t *indices, const char *from, char *to)
{
    for (size_t i = 0; i < outer; i++, from += available * width)
        for (size_t j = 0; j < count; j++, to += width)
            memcpy(to, from + (size_t)indices[j] * width, width);
}

void bf_copy_picked(const bf_tensor *from, int axis, size_t count, const int64_t *indices, void *to)
{
    size_t outer = bf_extent_of(from, 0, axis), available = (size_t)from->shape.dims[axis];
    size_t bytes = bf_extent_of(from, axis + 1, from->shape.rank) * bf_dtype_size(from->dtype);
    if (bytes)
        WITH_WIDTH(bytes, pick(width, outer, available, count, indices, from->data, to))
}

void bf_fill(const bf_tensor *tensor, const void *value)
{
    size_t size = bf_dtype_size(tensor->dtype), bytes = bf_tensor_bytes(tensor);
    char *data = tensor->data;
    if (!bytes)
        return;
    if (!value) {
        memset(data, 0, bytes);
        return;
    }
    memcpy(data, value, size);
    for (size_t done = size; done < bytes; done *= 2)
        memcpy(data + done, data, BF_MIN(done, bytes - done));
}

bf_status bf_rows_gather(const bf_apply *c, const bf_tensor *tensor, unsigned axes, bf_rows *rows)
{
    *rows = (bf_rows){.count = 1, .length = 1, .data = tensor->data};
    bool in_order = true;
    int latest = -1;
    for (unsigned chosen = 0; chosen < 2; chosen++) {
        for (int axis = 0; axis < tensor->shape.rank; axis++) {
            if ((axes >> axis & 1) != chosen)
                continue;
            size_t size = (size_t)tensor->shape.dims[axis];
            rows->order.at[rows->order.count++] = axis;
            *(chosen ? &rows->length : &rows->count) *= size;
            if (size > 1) {
                in_order = in_order && axis > latest;
                latest = axis;
            }
        }
    }
    if (in_order && tensor->data)
        return BF_OK;
    bf_tensor copy = *tensor;
    BF_TRY(bf_apply_allocate(c, &copy));
    bf_copy_permuted(c->kernels, tensor, &rows->order, copy.data);
    rows->data = copy.data;
    return BF_OK;
}

void *bf_rows_target(const bf_apply *c, const bf_rows *rows)
{
    return rows->data == c->in[0].data ? c->out[0].data : rows->data;
}

void bf_rows_finish(const bf_apply *c, const bf_rows *rows)
{
    if (rows->data == c->in[0].data)
        return;
    bf_tensor result = {c->out[0].dtype, c->out[0].shape, rows->data};
    bf_list back = {.count = rows->order.count};
    for (int i = 0; i < back.count; i++) {
        result.shape.dims[i] = c->out[0].shape.dims[rows->order.at[i]];
        back.at[rows->order.at[i]] = i;
    }
    bf_copy_permuted(c->kernels, &result, &back, c->out[0].data);
}
