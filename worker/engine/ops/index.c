/* Operators that read or write at indices which may come from the samples. */
#include <string.h>

#include "worker/engine/ops/walk.h"

/* Counts a negative index from the end. */
static inline bf_status resolve(const bf_apply *c, int64_t index, int64_t size, int64_t *out)
{
    BF_REQUIRE(c, index >= -size && index < size,
               "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
    *out = index < 0 ? index + size : index;
    return BF_OK;
}

static bf_status read_axis(const bf_apply *c, int *axis)
{
    return bf_apply_axis(c, bf_node_int(c->node, "axis", 0), c->in[0].shape.rank, axis);
}

/* Appends dimensions [first, end) of another shape. */
static bf_status append(const bf_apply *c, bf_shape *shape, const bf_shape *from, int first,
                        int end)
{
    BF_REQUIRE(c, shape->rank + end - first <= BF_MAX_RANK,
               "its output would have more than %d axes", BF_MAX_RANK);
    for (int i = first; i < end; i++)
        shape->dims[shape->rank++] = from->dims[i];
    return BF_OK;
}

static bf_status gather_shape(const bf_apply *c)
{
    const bf_shape *data = &c->in[0].shape, *indices = &c->in[1].shape;
    int axis;
    BF_TRY(read_axis(c, &axis));
    bf_shape shape = {0};
    BF_TRY(append(c, &shape, data, 0, axis));
    BF_TRY(append(c, &shape, indices, 0, indices->rank));
    BF_TRY(append(c, &shape, data, axis + 1, data->rank));
    return bf_apply_gives(c, &shape);
}

static bf_status run_gather(const bf_apply *c)
{
    int axis;
    BF_TRY(read_axis(c, &axis));
    size_t count = bf_length(&c->in[1]);
    const int64_t *given = c->in[1].data;
    int64_t *indices;
    BF_ALLOC(c->scratch, indices, count, c->err);
    for (size_t i = 0; i < count; i++)
        BF_TRY(resolve(c, given[i], c->in[0].shape.dims[axis], &indices[i]));
    bf_copy_picked(&c->in[0], axis, count, indices, c->out[0].data);
    return BF_OK;
}

/* The slices of the first input that the indices name: `count` of them, of `length` elements. */
typedef struct {
    size_t count, length;
    int64_t *at; /* counted in slices */
} places;

static bf_status check_element_indices(const bf_apply *c)
{
    const bf_shape *data = &c->in[0].shape, *indices = &c->in[1].shape;
    int axis;
    BF_TRY(read_axis(c, &axis));
    bool fits = indices->rank == data->rank;
    for (int i = 0; fits && i < data->rank; i++)
        fits = i == axis || indices->dims[i] <= data->dims[i];
    BF_REQUIRE(c, fits, "indices of shape %s do not fit data of shape %s", BF_SHAPE_TEXT(c->in[1]),
               BF_SHAPE_TEXT(c->in[0]));
    return BF_OK;
}

static bf_status find_elements(const bf_apply *c, places *p)
{
    const bf_shape *data = &c->in[0].shape;
    int axis;
    BF_TRY(read_axis(c, &axis));
    *p = (places){.count = bf_length(&c->in[1]), .length = 1};
    BF_ALLOC(c->scratch, p->at, p->count, c->err);
    bf_strides strides = bf_strides_of(data, data->rank);
    bf_walk walk = {0};
    for (int i = 0; i < data->rank; i++)
        bf_walk_add(&walk, c->in[1].shape.dims[i], i == axis ? 0 : strides.at[i], 0, 0);
    struct bf_walk_axis row = bf_walk_take(&walk);
    const int64_t *given = c->in[1].data;
    for (size_t i = 0; i < p->count; bf_walk_next(&walk)) {
        for (int64_t j = 0; j < row.size; j++, i++) {
            int64_t index;
            BF_TRY(resolve(c, given[i], data->dims[axis], &index));
            p->at[i] = walk.offset[0] + j * row.stride[0] + index * strides.at[axis];
        }
    }
    return BF_OK;
}

/* The shape of all the slices that tuples of indices name. */
static bf_status tuples_shape(const bf_apply *c, bf_shape *shape)
{
    const bf_shape *data = &c->in[0].shape, *indices = &c->in[1].shape;
    int64_t batch = bf_node_int(c->node, "batch_dims", 0);
    int64_t depth = indices->rank ? indices->dims[indices->rank - 1] : 0;
    bool fits = batch >= 0 && batch < indices->rank && depth >= 1 && batch + depth <= data->rank;
    for (int i = 0; fits && i < batch; i++)
        fits = indices->dims[i] == data->dims[i];
    BF_REQUIRE(c, fits, "indices of shape %s do not fit data of shape %s", BF_SHAPE_TEXT(c->in[1]),
               BF_SHAPE_TEXT(c->in[0]));
    *shape = (bf_shape){0};
    BF_TRY(append(c, shape, indices, 0, indices->rank - 1));
    return append(c, shape, data, (int)(batch + depth), data->rank);
}

static bf_status find_tuples(const bf_apply *c, places *p)
{
    const bf_tensor *data = &c->in[0], *indices = &c->in[1];
    int batch = (int)bf_node_int(c->node, "batch_dims", 0), last = indices->shape.rank - 1;
    int end = batch + (int)indices->shape.dims[last];
    *p = (places){.count = bf_extent_of(indices, 0, last),
                  .length = bf_extent_of(data, end, data->shape.rank)};
    BF_ALLOC(c->scratch, p->at, p->count, c->err);
    size_t per_batch = bf_extent_of(indices, batch, last);
    const int64_t *given = indices->data;
    for (size_t i = 0; i < p->count; i++) {
        p->at[i] = (int64_t)(i / per_batch);
        for (int axis = batch; axis < end; axis++) {
            int64_t index;
            BF_TRY(resolve(c, *given++, data->shape.dims[axis], &index));
            p->at[i] = p->at[i] * data->shape.dims[axis] + index;
        }
    }
    return BF_OK;
}

static bf_status gather(const bf_apply *c, const places *p)
{
    int64_t length = (int64_t)p->length, slices = (int64_t)bf_length(&c->in[0]) / length;
    bf_tensor table = {c->in[0].dtype, {2, {slices, length}}, c->in[0].data};
    bf_copy_picked(&table, 0, p->count, p->at, c->out[0].data);
    return BF_OK;
}

static bf_status gather_elements_shape(const bf_apply *c)
{
    BF_TRY(check_element_indices(c));
    return bf_apply_gives(c, &c->in[1].shape);
}

static bf_status run_gather_elements(const bf_apply *c)
{
    places p;
    BF_TRY(find_elements(c, &p));
    return gather(c, &p);
}

static bf_status gather_nd_shape(const bf_apply *c)
{
    c->out[0].dtype = c->in[0].dtype;
    return tuples_shape(c, &c->out[0].shape);
}

static bf_status run_gather_nd(const bf_apply *c)
{
    places p;
    BF_TRY(find_tuples(c, &p));
    return gather(c, &p);
}

enum { REPLACE, ADD, MULTIPLY, LEAST, GREATEST };
static const char *const reductions[] = {"none", "add", "mul", "min", "max", NULL};

static bf_status check_updates(const bf_apply *c, const bf_shape *wanted)
{
    int reduction;
    BF_TRY(bf_apply_choice(c, "reduction", reductions, &reduction));
    BF_REQUIRE(c, reduction == REPLACE || c->in[0].dtype != BF_BOOL,
               "a reduction of booleans is not supported");
    BF_REQUIRE(c, bf_shape_equal(&c->in[2].shape, wanted), "the updates have shape %s, not %s",
               BF_SHAPE_TEXT(c->in[2]), bf_shape_format(wanted).text);
    return bf_apply_same_shape(c);
}

static void update_integers(int reduction, size_t n, const int64_t *x, int64_t *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = reduction == ADD        ? (int64_t)((uint64_t)y[i] + (uint64_t)x[i])
               : reduction == MULTIPLY ? (int64_t)((uint64_t)y[i] * (uint64_t)x[i])
               : reduction == LEAST    ? BF_MIN(y[i], x[i])
                                       : BF_MAX(y[i], x[i]);
}

static bf_status scatter(const bf_apply *c, const places *p)
{
    static const bf_binary operations[] = {
        [ADD] = BF_ADD, [MULTIPLY] = BF_MUL, [LEAST] = BF_LEAST, [GREATEST] = BF_GREATEST};
    int reduction;
    BF_TRY(bf_apply_choice(c, "reduction", reductions, &reduction));
    size_t bytes = p->length * bf_dtype_size(c->in[0].dtype);
    char *data = memmove(c->out[0].data, c->in[0].data, bf_tensor_bytes(&c->out[0]));
    for (size_t i = 0; i < p->count; i++) {
        const void *x = (const char *)c->in[2].data + i * bytes;
        void *y = data + (size_t)p->at[i] * bytes;
        if (reduction == REPLACE)
            memcpy(y, x, bytes);
        else if (c->in[0].dtype == BF_FLOAT)
            c->kernels->binary[operations[reduction]](p->length, y, 1, x, 1, y);
        else
            update_integers(reduction, p->length, x, y);
    }
    return BF_OK;
}

static bf_status scatter_elements_shape(const bf_apply *c)
{
    BF_TRY(check_element_indices(c));
    return check_updates(c, &c->in[1].shape);
}

static bf_status run_scatter_elements(const bf_apply *c)
{
    places p;
    BF_TRY(find_elements(c, &p));
    return scatter(c, &p);
}

static bf_status scatter_nd_shape(const bf_apply *c)
{
    bf_shape wanted;
    BF_TRY(tuples_shape(c, &wanted));
    return check_updates(c, &wanted);
}

static bf_status run_scatter_nd(const bf_apply *c)
{
    places p;
    BF_TRY(find_tuples(c, &p));
    return scatter(c, &p);
}

static bf_status one_hot_axis(const bf_apply *c, int *axis)
{
    return bf_apply_axis(c, bf_node_int(c->node, "axis", -1), c->in[0].shape.rank + 1, axis);
}

static bf_status one_hot_shape(const bf_apply *c)
{
    const bf_shape *indices = &c->in[0].shape;
    int axis;
    BF_TRY(one_hot_axis(c, &axis));
    BF_TRY(bf_apply_scalar(c, 1));
    BF_REQUIRE(c, bf_length(&c->in[2]) == 2, "it needs two values, for off and on");
    bf_shape *shape = &c->out[0].shape;
    c->out[0].dtype = c->in[2].dtype;
    BF_TRY(append(c, shape, indices, 0, axis));
    BF_TRY(append(c, shape, &(bf_shape){1, {bf_tensor_int(&c->in[1], 0)}}, 0, 1));
    return append(c, shape, indices, axis, indices->rank);
}

/* An index out of range leaves its values off, as ONNX says. */
static bf_status run_one_hot(const bf_apply *c)
{
    const bf_tensor *y = &c->out[0];
    int axis;
    bf_tensor indices;
    BF_TRY(one_hot_axis(c, &axis));
    BF_TRY(bf_apply_convert(c, &c->in[0], BF_INT64, &indices));
    size_t size = bf_dtype_size(y->dtype), inner = bf_extent_of(y, axis + 1, y->shape.rank);
    int64_t depth = y->shape.dims[axis];
    bf_fill(y, c->in[2].data);
    for (size_t i = 0, n = bf_length(&indices); i < n; i++) {
        int64_t index = ((const int64_t *)indices.data)[i];
        if (index < -depth || index >= depth)
            continue;
        size_t row = i / inner * (size_t)depth + (size_t)(index < 0 ? index + depth : index);
        memcpy((char *)y->data + (row * inner + i % inner) * size, (char *)c->in[2].data + size,
               size);
    }
    return BF_OK;
}

const bf_op bf_ops_index[] = {
    BF_OP("Gather", BF_OP_MOVE, "AI", gather_shape, run_gather),
    BF_OP("GatherElements", BF_OP_MOVE, "AI", gather_elements_shape, run_gather_elements),
    BF_OP("GatherND", BF_OP_MOVE, "AI", gather_nd_shape, run_gather_nd),
    BF_OP("ScatterElements", BF_OP_OTHER, "VIV", scatter_elements_shape, run_scatter_elements),
    BF_OP("ScatterND", BF_OP_OTHER, "VIV", scatter_nd_shape, run_scatter_nd),
    BF_OP("OneHot", BF_OP_OTHER, "MRA", one_hot_shape, run_one_hot),
    {0},
};
