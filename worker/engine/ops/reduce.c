/* The Reduce operators, ArgMax, ArgMin and CumSum. */
#include <math.h>
#include <string.h>

#include "worker/engine/ops/walk.h"

typedef enum {
    SUM,
    MEAN,
    PRODUCT,
    LEAST,
    GREATEST,
    L1,
    L2,
    SUM_SQUARE,
    LOG_SUM,
    LOG_SUM_EXP,
} reduction;

static bf_shape reduced_shape(const bf_apply *c, unsigned axes)
{
    const bf_shape *from = &c->in[0].shape;
    bool keep = bf_node_int(c->node, "keepdims", 1) != 0;
    bf_shape shape = {0};
    for (int i = 0; i < from->rank; i++)
        if (keep || !(axes >> i & 1))
            shape.dims[shape.rank++] = axes >> i & 1 ? 1 : from->dims[i];
    return shape;
}

static bf_status read_axes(const bf_apply *c, unsigned *mask)
{
    bf_list axes;
    BF_TRY(bf_apply_list(c, 1, &axes));
    if (axes.count == 0 && !bf_node_int(c->node, "noop_with_empty_axes", 0))
        axes = bf_list_first(c->in[0].shape.rank);
    return bf_apply_axes(c, &axes, c->in[0].shape.rank, mask);
}

static bf_status reduce_shape(const bf_apply *c)
{
    unsigned axes;
    BF_TRY(read_axes(c, &axes));
    bf_shape shape = reduced_shape(c, axes);
    return bf_apply_gives(c, &shape);
}

/* Passes over NaN, like the kernel for the largest. */
static float smallest(size_t n, const float *x)
{
    float least = INFINITY;
    for (size_t i = 0; i < n; i++)
        least = x[i] < least ? x[i] : least;
    return least;
}

static float log_sum_exp(const bf_kernels *k, size_t n, const float *x, float *spare)
{
    float shift = k->largest(n, x);
    shift = isfinite(shift) ? shift : 0;
    bf_with_scalar(k, BF_SUB, n, x, shift, spare);
    k->unary[BF_EXP](n, spare, spare);
    float total = k->sum(n, spare);
    k->unary[BF_LOG](1, &total, &total);
    return total + shift;
}

/* Stops short of the last step, which finish_floats takes for all rows together. */
static float reduce_floats(const bf_kernels *k, reduction how, size_t n, const float *x,
                           float *spare)
{
    float product = 1;
    switch (how) {
    case PRODUCT:
        for (size_t i = 0; i < n; i++)
            product *= x[i];
        return product;
    case LEAST:
        return smallest(n, x);
    case GREATEST:
        return k->largest(n, x);
    case L1:
        for (size_t i = 0; i < n; i++)
            spare[i] = fabsf(x[i]);
        return k->sum(n, spare);
    case L2:
    case SUM_SQUARE:
        return k->dot(n, x, x);
    case LOG_SUM_EXP:
        return log_sum_exp(k, n, x, spare);
    default:
        return k->sum(n, x);
    }
}

static void finish_floats(const bf_kernels *k, reduction how, const bf_rows *rows, float *y)
{
    if (how == MEAN)
        bf_with_scalar(k, BF_DIV, rows->count, y, (float)rows->length, y);
    else if (how == L2 || how == LOG_SUM)
        k->unary[how == L2 ? BF_SQRT : BF_LOG](rows->count, y, y);
}

static int64_t reduce_integers(reduction how, size_t n, const int64_t *x, int64_t of_none)
{
    if (how == LEAST || how == GREATEST) {
        int64_t best = n ? x[0] : of_none;
        for (size_t i = 1; i < n; i++)
            best = how == LEAST ? BF_MIN(best, x[i]) : BF_MAX(best, x[i]);
        return best;
    }
    uint64_t total = how == PRODUCT;
    for (size_t i = 0; i < n; i++) {
        uint64_t value = how == L1 && x[i] < 0 ? 0 - (uint64_t)x[i] : (uint64_t)x[i];
        total =
            how == PRODUCT ? total * value : total + (how == SUM_SQUARE ? value * value : value);
    }
    return how == MEAN && n ? (int64_t)total / (int64_t)n : (int64_t)total;
}

/* The least or greatest of no elements: the other end of the output's own type. */
static int64_t extreme_of_none(const bf_apply *c, reduction how)
{
    if (c->declared == BF_BOOL)
        return how == LEAST;
    int64_t bytes, extreme;
    bf_dtype_convert(1, BF_FLOAT, &(float){how == LEAST ? INFINITY : -INFINITY}, c->declared,
                     &bytes);
    bf_dtype_convert(1, c->declared, &bytes, BF_INT64, &extreme);
    return extreme;
}

static bf_status run_reduce(const bf_apply *c)
{
    reduction how = *(const reduction *)c->detail;
    unsigned axes;
    bf_tensor input;
    bf_rows rows;
    BF_TRY(read_axes(c, &axes));
    BF_TRY(
        bf_apply_convert(c, &c->in[0], c->in[0].dtype == BF_FLOAT ? BF_FLOAT : BF_INT64, &input));
    BF_TRY(bf_rows_gather(c, &input, axes, &rows));
    size_t n = rows.length;
    if (input.dtype == BF_INT64) {
        int64_t *y, of_none = extreme_of_none(c, how);
        BF_ALLOC(c->scratch, y, rows.count, c->err);
        for (size_t i = 0; i < rows.count; i++)
            y[i] = reduce_integers(how, n, (const int64_t *)rows.data + i * n, of_none);
        bf_dtype_convert(rows.count, BF_INT64, y, c->out[0].dtype, c->out[0].data);
        return BF_OK;
    }
    float *y = c->out[0].data, *spare;
    BF_ALLOC(c->scratch, spare, how == L1 || how == LOG_SUM_EXP ? n : 0, c->err);
    for (size_t i = 0; i < rows.count; i++)
        y[i] = reduce_floats(c->kernels, how, n, (const float *)rows.data + i * n, spare);
    finish_floats(c->kernels, how, &rows, y);
    return BF_OK;
}

static bf_status arg_axis(const bf_apply *c, int *axis)
{
    return bf_apply_axis(c, bf_node_int(c->node, "axis", 0), c->in[0].shape.rank, axis);
}

static bf_status arg_shape(const bf_apply *c)
{
    int axis;
    BF_TRY(arg_axis(c, &axis));
    BF_REQUIRE(c, c->in[0].shape.dims[axis] > 0, "axis %d is empty", axis);
    c->out[0] = (bf_tensor){BF_INT64, reduced_shape(c, 1U << axis), NULL};
    return BF_OK;
}

#define BEST_PLACE(name, type)                                                                     \
    static int64_t name(size_t n, const type *x, bool greatest, bool last)                         \
    {                                                                                              \
        size_t best = 0;                                                                           \
        for (size_t i = 1; i < n; i++)                                                             \
            if ((greatest ? x[i] > x[best] : x[i] < x[best]) || (last && x[i] == x[best]))         \
                best = i;                                                                          \
        return (int64_t)best;                                                                      \
    }
BEST_PLACE(best_float, float)
BEST_PLACE(best_integer, int64_t)

static bf_status run_arg(const bf_apply *c)
{
    int axis;
    bf_rows rows;
    BF_TRY(arg_axis(c, &axis));
    BF_TRY(bf_rows_gather(c, &c->in[0], 1U << axis, &rows));
    bool greatest = bf_node_is(c->node, "ArgMax");
    bool last = bf_node_int(c->node, "select_last_index", 0) != 0;
    int64_t *y = c->out[0].data;
    for (size_t i = 0, n = rows.length; i < rows.count; i++)
        y[i] = c->in[0].dtype == BF_FLOAT
                   ? best_float(n, (const float *)rows.data + i * n, greatest, last)
                   : best_integer(n, (const int64_t *)rows.data + i * n, greatest, last);
    return BF_OK;
}

static bf_status cumsum_axis(const bf_apply *c, int *axis)
{
    BF_TRY(bf_apply_scalar(c, 1));
    return bf_apply_axis(c, bf_tensor_int(&c->in[1], 0), c->in[0].shape.rank, axis);
}

static bf_status cumsum_shape(const bf_apply *c)
{
    int axis;
    BF_TRY(cumsum_axis(c, &axis));
    return bf_apply_same_shape(c);
}

#define RUNNING_SUM(name, type)                                                                    \
    static void name(size_t n, const void *x, void *y, bool exclusive, bool reverse)               \
    {                                                                                              \
        type total = 0;                                                                            \
        for (size_t step = 0; step < n; step++) {                                                  \
            size_t i = reverse ? n - 1 - step : step;                                              \
            type before = total;                                                                   \
            total += ((const type *)x)[i];                                                         \
            ((type *)y)[i] = exclusive ? before : total;                                           \
        }                                                                                          \
    }
RUNNING_SUM(sum_floats, float)
RUNNING_SUM(sum_integers, uint64_t)

static bf_status run_cumsum(const bf_apply *c)
{
    int axis;
    bf_rows rows;
    BF_TRY(cumsum_axis(c, &axis));
    BF_TRY(bf_rows_gather(c, &c->in[0], 1U << axis, &rows));
    bool exclusive = bf_node_int(c->node, "exclusive", 0) != 0;
    bool reverse = bf_node_int(c->node, "reverse", 0) != 0;
    size_t bytes = rows.length * bf_dtype_size(c->in[0].dtype);
    char *x = rows.data, *y = bf_rows_target(c, &rows);
    for (size_t i = 0; i < rows.count; i++, x += bytes, y += bytes)
        (c->in[0].dtype == BF_FLOAT ? sum_floats : sum_integers)(rows.length, x, y, exclusive,
                                                                 reverse);
    bf_rows_finish(c, &rows);
    return BF_OK;
}

#define REDUCE(name, inputs, how)                                                                  \
    BF_OP(name, BF_OP_REDUCE, inputs, reduce_shape, run_reduce, .detail = &(const reduction){how})

const bf_op bf_ops_reduce[] = {
    REDUCE("ReduceSum", "Nc", SUM),
    REDUCE("ReduceMean", "Nc", MEAN),
    REDUCE("ReduceProd", "Nc", PRODUCT),
    REDUCE("ReduceMin", "Vc", LEAST),
    REDUCE("ReduceMax", "Vc", GREATEST),
    REDUCE("ReduceL1", "Nc", L1),
    REDUCE("ReduceL2", "Fc", L2),
    REDUCE("ReduceSumSquare", "Nc", SUM_SQUARE),
    REDUCE("ReduceLogSum", "Fc", LOG_SUM),
    REDUCE("ReduceLogSumExp", "Fc", LOG_SUM_EXP),
    BF_OP("ArgMax", BF_OP_REDUCE, "N", arg_shape, run_arg),
    BF_OP("ArgMin", BF_OP_REDUCE, "N", arg_shape, run_arg),
    BF_OP("CumSum", BF_OP_OTHER, "NC", cumsum_shape, run_cumsum),
    {0},
};
