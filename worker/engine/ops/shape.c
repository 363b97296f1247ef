/* Operators that read a shape, give the same elements another, or make a tensor from one. */
#include <math.h>
#include <string.h>

#include "worker/engine/ops/walk.h"

static bf_status run_copy(const bf_apply *c)
{
    if (c->out[0].data != c->in[0].data)
        memcpy(c->out[0].data, c->in[0].data, bf_tensor_bytes(&c->out[0]));
    return BF_OK;
}

static bf_status read_shape(const bf_apply *c, int input, int64_t least, bf_shape *shape)
{
    bf_list list;
    BF_TRY(bf_apply_list(c, input, &list));
    BF_REQUIRE(c, list.count <= BF_MAX_RANK, "its output would have %d axes; the limit is %d",
               list.count, BF_MAX_RANK);
    *shape = (bf_shape){.rank = list.count};
    for (int i = 0; i < list.count; i++) {
        BF_REQUIRE(c, list.at[i] >= least, "a dimension cannot be %" PRId64, list.at[i]);
        shape->dims[i] = list.at[i];
    }
    return BF_OK;
}

static bf_status reshape_shape(const bf_apply *c)
{
    const bf_shape *from = &c->in[0].shape;
    bf_shape asked;
    BF_TRY(read_shape(c, 1, -1, &asked));
    bf_shape shape = asked;
    int open = BF_NONE;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == 0 && !bf_node_int(c->node, "allowzero", 0)) {
            shape.dims[i] = i < from->rank ? from->dims[i] : -1;
        } else if (shape.dims[i] == -1 && open == BF_NONE) {
            open = i;
            shape.dims[i] = 1;
        }
    }
    bool valid = bf_shape_valid(&shape);
    if (valid && open != BF_NONE) {
        valid = bf_shape_elements(&shape) > 0;
        shape.dims[open] = valid ? bf_shape_elements(from) / bf_shape_elements(&shape) : 0;
    }
    BF_REQUIRE(c, valid && bf_shape_elements(&shape) == bf_shape_elements(from),
               "shape %s cannot be reshaped to %s", bf_shape_format(from).text,
               bf_shape_format(&asked).text);
    return bf_apply_gives(c, &shape);
}

static bf_status flatten_shape(const bf_apply *c)
{
    const bf_shape *from = &c->in[0].shape;
    int64_t given = bf_node_int(c->node, "axis", 1);
    int axis = from->rank;
    if (given != from->rank)
        BF_TRY(bf_apply_axis(c, given, from->rank, &axis));
    return bf_apply_gives(
        c, &(bf_shape){2, {bf_shape_span(from, 0, axis), bf_shape_span(from, axis, from->rank)}});
}

static bf_status squeeze_shape(const bf_apply *c)
{
    const bf_shape *from = &c->in[0].shape;
    bf_list axes;
    unsigned mask;
    BF_TRY(bf_apply_list(c, 1, &axes));
    BF_TRY(bf_apply_axes(c, &axes, from->rank, &mask));
    bf_shape shape = {0};
    for (int i = 0; i < from->rank; i++) {
        if (axes.count ? mask >> i & 1 : from->dims[i] == 1)
            BF_REQUIRE(c, from->dims[i] == 1, "axis %d of shape %s is not of size 1", i,
                       bf_shape_format(from).text);
        else
            shape.dims[shape.rank++] = from->dims[i];
    }
    return bf_apply_gives(c, &shape);
}

static bf_status unsqueeze_shape(const bf_apply *c)
{
    bf_list axes;
    unsigned mask;
    BF_TRY(bf_apply_list(c, 1, &axes));
    bf_shape shape = {.rank = c->in[0].shape.rank + axes.count};
    BF_REQUIRE(c, shape.rank <= BF_MAX_RANK, "its output would have %d axes; the limit is %d",
               shape.rank, BF_MAX_RANK);
    BF_TRY(bf_apply_axes(c, &axes, shape.rank, &mask));
    for (int i = 0, next = 0; i < shape.rank; i++)
        shape.dims[i] = mask >> i & 1 ? 1 : c->in[0].shape.dims[next++];
    return bf_apply_gives(c, &shape);
}

static bf_status dropout_shape(const bf_apply *c)
{
    const bf_tensor *training = &c->in[2];
    BF_TRY(bf_apply_scalar(c, 2));
    BF_REQUIRE(c, !bf_present(training) || (training->data && !bf_tensor_int(training, 0)),
               "training mode is not supported; export the model for inference");
    c->out[1] = (bf_tensor){BF_BOOL, c->in[0].shape, NULL};
    return bf_apply_same_shape(c);
}

static bf_status run_dropout(const bf_apply *c)
{
    if (c->out[1].data)
        bf_fill(&c->out[1], &(uint8_t){1});
    return run_copy(c);
}

static bool has_no_mask(const bf_graph *graph, const bf_node *node)
{
    (void)graph;
    return node->output_count < 2 || node->outputs[1] == BF_NONE;
}

static int clamped_axis(const bf_apply *c, const char *name, int fallback)
{
    int64_t rank = c->in[0].shape.rank, axis = bf_node_int(c->node, name, fallback);
    return (int)BF_CLAMP(axis < 0 ? axis + rank : axis, 0, rank);
}

static bf_status shape_shape(const bf_apply *c)
{
    int count = clamped_axis(c, "end", BF_MAX_RANK) - clamped_axis(c, "start", 0);
    c->out[0] = (bf_tensor){BF_INT64, {1, {BF_MAX(count, 0)}}, NULL};
    return BF_OK;
}

static bf_status run_shape(const bf_apply *c)
{
    memcpy(c->out[0].data, c->in[0].shape.dims + clamped_axis(c, "start", 0),
           bf_tensor_bytes(&c->out[0]));
    return BF_OK;
}

static bf_status size_shape(const bf_apply *c)
{
    c->out[0] = (bf_tensor){.dtype = BF_INT64};
    return BF_OK;
}

static bf_status run_size(const bf_apply *c)
{
    *(int64_t *)c->out[0].data = bf_shape_elements(&c->in[0].shape);
    return BF_OK;
}

static bf_status expand_shape(const bf_apply *c)
{
    bf_shape shape;
    BF_TRY(read_shape(c, 1, 0, &shape));
    BF_TRY(bf_apply_broadcast(c, &c->in[0].shape, &shape));
    return bf_apply_gives(c, &shape);
}

static bf_status run_expand(const bf_apply *c)
{
    bf_copy_broadcast(c->kernels, &c->in[0], &c->out[0]);
    return BF_OK;
}

static bf_status constant_of_shape_shape(const bf_apply *c)
{
    const bf_attr *value = bf_node_attr(c->node, "value", BF_ATTR_TENSOR);
    BF_REQUIRE(c, value || !bf_node_attr(c->node, "value", BF_ATTR_OPAQUE),
               "the type of its value is not supported");
    BF_REQUIRE(c, !value || (value->tensor.data && bf_length(&value->tensor) == 1),
               "its value must be one element");
    c->out[0].dtype = value ? value->tensor.dtype : BF_FLOAT;
    return read_shape(c, 0, 0, &c->out[0].shape);
}

static bf_status run_constant_of_shape(const bf_apply *c)
{
    const bf_attr *value = bf_node_attr(c->node, "value", BF_ATTR_TENSOR);
    bf_fill(&c->out[0], value ? value->tensor.data : NULL);
    return BF_OK;
}

static bf_status range_shape(const bf_apply *c)
{
    for (int i = 0; i < 3; i++) {
        BF_TRY(bf_apply_scalar(c, i));
        BF_REQUIRE(c, c->in[i].dtype == c->in[0].dtype, "its inputs differ in type");
    }
    double distance = bf_tensor_real(&c->in[1], 0) - bf_tensor_real(&c->in[0], 0);
    if (c->in[0].dtype == BF_FLOAT)
        distance = (float)distance;
    double count = ceil(distance / bf_tensor_real(&c->in[2], 0));
    BF_REQUIRE(c, isfinite(count) && count <= (double)BF_MAX_ELEMENTS,
               "the range has more than %" PRId64 " elements", BF_MAX_ELEMENTS);
    return bf_apply_gives(c, &(bf_shape){1, {(int64_t)BF_MAX(count, 0)}});
}

static bf_status run_range(const bf_apply *c)
{
    bf_tensor range = {c->in[0].dtype, c->out[0].shape, NULL};
    BF_TRY(bf_apply_allocate(c, &range));
    size_t n = bf_length(&range);
    if (range.dtype == BF_FLOAT) {
        float start = *(const float *)c->in[0].data, delta = *(const float *)c->in[2].data;
        for (size_t i = 0; i < n; i++)
            ((float *)range.data)[i] = start + (float)i * delta;
    } else {
        uint64_t start = *(const uint64_t *)c->in[0].data, delta = *(const uint64_t *)c->in[2].data;
        for (size_t i = 0; i < n; i++)
            ((uint64_t *)range.data)[i] = start + i * delta;
    }
    bf_dtype_convert(n, range.dtype, range.data, c->out[0].dtype, c->out[0].data);
    return BF_OK;
}

static bf_status eye_like_shape(const bf_apply *c)
{
    int64_t dtype = bf_node_int(c->node, "dtype", c->in[0].dtype);
    BF_REQUIRE(c, dtype > 0 && dtype <= BF_INT4 && bf_dtype_size((bf_dtype)dtype) > 0,
               "ONNX's element type %" PRId64 " is not supported", dtype);
    BF_REQUIRE(c, c->in[0].shape.rank == 2, "shape %s is not a matrix", BF_SHAPE_TEXT(c->in[0]));
    c->out[0] = (bf_tensor){(bf_dtype)dtype, c->in[0].shape, NULL};
    return BF_OK;
}

static bf_status run_eye_like(const bf_apply *c)
{
    const bf_tensor *y = &c->out[0];
    int64_t rows = y->shape.dims[0], columns = y->shape.dims[1];
    int64_t k = BF_CLAMP(bf_node_int(c->node, "k", 0), -rows, columns);
    bf_fill(y, NULL);
    for (int64_t i = BF_MAX(-k, 0); i < BF_MIN(rows, columns - k); i++)
        bf_dtype_convert(1, BF_INT64, &(int64_t){1}, y->dtype,
                         (char *)y->data + (size_t)(i * columns + i + k) * bf_dtype_size(y->dtype));
    return BF_OK;
}

const bf_op bf_ops_shape[] = {
    BF_OP("Identity", BF_OP_MOVE, "A", bf_apply_same_shape, run_copy),
    BF_OP("Dropout", BF_OP_MOVE, "Amb", dropout_shape, run_dropout, .rearranges = has_no_mask,
          .note = "Not in training mode"),
    BF_OP("Reshape", BF_OP_MOVE, "AC", reshape_shape, run_copy),
    BF_OP("Flatten", BF_OP_MOVE, "A", flatten_shape, run_copy),
    BF_OP("Squeeze", BF_OP_MOVE, "Ac", squeeze_shape, run_copy),
    BF_OP("Unsqueeze", BF_OP_MOVE, "AC", unsqueeze_shape, run_copy),
    BF_OP("Expand", BF_OP_MOVE, "AC", expand_shape, run_expand),
    BF_OP("Shape", BF_OP_SHAPE, "X", shape_shape, run_shape),
    BF_OP("Size", BF_OP_SHAPE, "X", size_shape, run_size),
    BF_OP("EyeLike", BF_OP_SHAPE, "X", eye_like_shape, run_eye_like),
    BF_OP("ConstantOfShape", BF_OP_OTHER, "C", constant_of_shape_shape, run_constant_of_shape),
    BF_OP("Range", BF_OP_OTHER, "RRR", range_shape, run_range),
    {0},
};
