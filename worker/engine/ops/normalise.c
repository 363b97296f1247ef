/* Softmax and the normalisations. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "worker/engine/ops/walk.h"

/* Short rows share one call of the exponential, of about this many elements. */
enum { BLOCK = 2048 };

static bf_status read_axis(const bf_apply *c, int *axis)
{
    return bf_apply_axis(c, bf_node_int(c->node, "axis", -1), c->in[0].shape.rank, axis);
}

static bf_status along_axis_shape(const bf_apply *c)
{
    int axis;
    BF_TRY(read_axis(c, &axis));
    return bf_apply_same_shape(c);
}

/* Maps `count` rows of `n` elements, perhaps in place. */
typedef struct {
    bf_status (*map)(const bf_apply *c, size_t count, size_t n, const float *x, float *y);
} row_map;

static bf_status run_along_axis(const bf_apply *c)
{
    const row_map *how = c->detail;
    int axis;
    bf_rows rows;
    BF_TRY(read_axis(c, &axis));
    BF_TRY(bf_rows_gather(c, &c->in[0], 1U << axis, &rows));
    BF_TRY(how->map(c, rows.count, rows.length, rows.data, bf_rows_target(c, &rows)));
    bf_rows_finish(c, &rows);
    return BF_OK;
}

static bf_status softmax(const bf_apply *c, size_t count, size_t n, const float *x, float *y)
{
    const bf_kernels *k = c->kernels;
    size_t total = count * n, block = BF_MAX(BLOCK / n, 1) * n;
    for (size_t first = 0; first < total; first += block) {
        size_t end = BF_MIN(first + block, total);
        for (size_t i = first; i < end; i += n)
            bf_with_scalar(k, BF_SUB, n, x + i, k->largest(n, x + i), y + i);
        k->unary[BF_EXP](end - first, y + first, y + first);
        for (size_t i = first; i < end; i += n)
            bf_with_scalar(k, BF_MUL, n, y + i, 1 / k->sum(n, y + i), y + i);
    }
    return BF_OK;
}

static bf_status log_softmax(const bf_apply *c, size_t count, size_t n, const float *x, float *y)
{
    const bf_kernels *k = c->kernels;
    float *powers;
    BF_ALLOC(c->scratch, powers, n, c->err);
    for (size_t row = 0; row < count; row++, x += n, y += n) {
        bf_with_scalar(k, BF_SUB, n, x, k->largest(n, x), y);
        k->unary[BF_EXP](n, y, powers);
        float total = k->sum(n, powers);
        k->unary[BF_LOG](1, &total, &total);
        bf_with_scalar(k, BF_SUB, n, y, total, y);
    }
    return BF_OK;
}

static bf_status hardmax(const bf_apply *c, size_t count, size_t n, const float *x, float *y)
{
    (void)c;
    for (size_t row = 0; row < count; row++, x += n, y += n) {
        size_t best = 0;
        for (size_t i = 1; i < n; i++)
            best = x[i] > x[best] ? i : best;
        memset(y, 0, n * sizeof *y);
        y[best] = 1;
    }
    return BF_OK;
}

static bf_status lp_shape(const bf_apply *c)
{
    int64_t p = bf_node_int(c->node, "p", 2);
    BF_REQUIRE(c, p == 1 || p == 2, "p must be 1 or 2");
    return along_axis_shape(c);
}

static bf_status unit_norm(const bf_apply *c, size_t count, size_t n, const float *x, float *y)
{
    bool euclidean = bf_node_int(c->node, "p", 2) == 2;
    for (size_t row = 0; row < count; row++, x += n, y += n) {
        float norm = euclidean ? sqrtf(c->kernels->dot(n, x, x)) : 0;
        for (size_t i = 0; i < n && !euclidean; i++)
            norm += fabsf(x[i]);
        bf_with_scalar(c->kernels, BF_DIV, n, x, norm == 0 ? 1 : norm, y);
    }
    return BF_OK;
}

static float read_epsilon(const bf_apply *c)
{
    return bf_node_float(c->node, "epsilon", 1e-5F);
}

/* Subtracts the mean, which it returns. */
static float centre(const bf_kernels *k, size_t n, const float *x, float *y)
{
    float mean = k->sum(n, x) / (float)n;
    bf_with_scalar(k, BF_SUB, n, x, mean, y);
    return mean;
}

static float inverse_rms(const bf_kernels *k, size_t n, const float *x, float epsilon)
{
    return 1 / sqrtf(k->dot(n, x, x) / (float)n + epsilon);
}

static bf_status variance_axes(const bf_apply *c, unsigned *mask)
{
    bf_list axes;
    BF_TRY(bf_apply_attr_list(c, "axes", &axes));
    if (axes.count == 0)
        axes = (bf_list){3, {0, 2, 3}};
    return bf_apply_axes(c, &axes, c->in[0].shape.rank, mask);
}

static bf_status variance_shape(const bf_apply *c)
{
    BF_TRY(variance_axes(c, NULL));
    return bf_apply_same_shape(c);
}

static bf_status run_variance(const bf_apply *c)
{
    unsigned axes;
    bf_rows rows;
    BF_TRY(variance_axes(c, &axes));
    BF_TRY(bf_rows_gather(c, &c->in[0], axes, &rows));
    const float *x = rows.data;
    float *y = bf_rows_target(c, &rows);
    for (size_t row = 0, n = rows.length; row < rows.count; row++, x += n, y += n) {
        centre(c->kernels, n, x, y);
        float deviation = sqrtf(c->kernels->dot(n, y, y) / (float)n);
        bf_with_scalar(c->kernels, BF_DIV, n, y, deviation + 1e-9F, y);
    }
    bf_rows_finish(c, &rows);
    return BF_OK;
}

static bf_status layer_shape(const bf_apply *c)
{
    const bf_shape *x = &c->in[0].shape;
    int axis;
    BF_TRY(read_axis(c, &axis));
    BF_TRY(bf_apply_fits(c, &c->in[1].shape, x));
    BF_TRY(bf_apply_fits(c, &c->in[2].shape, x));
    BF_REQUIRE(c, bf_shape_span(x, axis, x->rank) > 0, "it normalises over no elements");
    if (bf_node_is(c->node, "LayerNormalization")) {
        c->out[1] = (bf_tensor){BF_FLOAT, *x, NULL};
        for (int i = axis; i < x->rank; i++)
            c->out[1].shape.dims[i] = 1;
        c->out[2] = c->out[1];
    }
    return bf_apply_same_shape(c);
}

/* A scale or bias with an element for each of a row's: one row for all, or one for each. */
typedef struct {
    const float *data;
    size_t stride;
} row_operand;

static bf_status spread(const bf_apply *c, int input, int axis, row_operand *out)
{
    const bf_tensor *given = &c->in[input];
    bf_tensor whole = {BF_FLOAT, c->in[0].shape, given->data};
    *out = (row_operand){0};
    if (!bf_present(given))
        return BF_OK;
    if (bf_extent_of(given, 0, BF_MAX(given->shape.rank - whole.shape.rank + axis, 0)) == 1) {
        for (int i = 0; i < axis; i++)
            whole.shape.dims[i] = 1;
    } else {
        out->stride = bf_extent_of(&whole, axis, whole.shape.rank);
    }
    if (bf_length(given) != bf_length(&whole)) {
        BF_TRY(bf_apply_allocate(c, &whole));
        bf_copy_broadcast(c->kernels, given, &whole);
    }
    out->data = whole.data;
    return BF_OK;
}

/* RMSNormalization is the same without centring. */
static bf_status run_layer(const bf_apply *c)
{
    const bf_kernels *k = c->kernels;
    int axis;
    row_operand scale, bias;
    BF_TRY(read_axis(c, &axis));
    BF_TRY(spread(c, 1, axis, &scale));
    BF_TRY(spread(c, 2, axis, &bias));
    bool centres = bf_node_is(c->node, "LayerNormalization");
    size_t count = bf_extent_of(&c->in[0], 0, axis), n = bf_length(&c->in[0]) / count;
    const float *x = c->in[0].data, epsilon = read_epsilon(c);
    float *y = c->out[0].data, *means = c->out[1].data, *factors = c->out[2].data;
    for (size_t row = 0; row < count; row++, x += n, y += n) {
        float mean = centres ? centre(k, n, x, y) : 0;
        float factor = inverse_rms(k, n, centres ? y : x, epsilon);
        bf_with_scalar(k, BF_MUL, n, centres ? y : x, factor, y);
        k->binary[BF_MUL](n, y, 1, scale.data + row * scale.stride, 1, y);
        if (bias.data)
            k->binary[BF_ADD](n, y, 1, bias.data + row * bias.stride, 1, y);
        if (means)
            means[row] = mean;
        if (factors)
            factors[row] = factor;
    }
    return BF_OK;
}

/* For operators whose other inputs have an element for each channel. */
static bf_status channels_shape(const bf_apply *c)
{
    const bf_shape *x = &c->in[0].shape;
    BF_REQUIRE(c, x->rank >= 2, "shape %s has no axis of channels", BF_SHAPE_TEXT(c->in[0]));
    for (int i = 1; i < c->node->input_count; i++)
        BF_REQUIRE(c, !bf_present(&c->in[i]) || (int64_t)bf_length(&c->in[i]) == x->dims[1],
                   "input %d of shape %s does not fit %" PRId64 " channels", i + 1,
                   BF_SHAPE_TEXT(c->in[i]), x->dims[1]);
    return bf_apply_same_shape(c);
}

static bf_status batch_shape(const bf_apply *c)
{
    BF_REQUIRE(c, !bf_node_int(c->node, "training_mode", 0),
               "training mode is not supported; export the model for inference");
    return channels_shape(c);
}

static bf_status run_batch(const bf_apply *c)
{
    const bf_kernels *k = c->kernels;
    size_t channels = bf_length(&c->in[1]), n = bf_extent_of(&c->in[0], 2, c->in[0].shape.rank);
    const float *x = c->in[0].data, *scale = c->in[1].data, *bias = c->in[2].data;
    const float *mean = c->in[3].data, *variance = c->in[4].data, epsilon = read_epsilon(c);
    float *y = c->out[0].data, *factors, *offsets;
    BF_ALLOC(c->scratch, factors, channels, c->err);
    BF_ALLOC(c->scratch, offsets, channels, c->err);
    for (size_t i = 0; i < channels; i++) {
        factors[i] = scale[i] / sqrtf(variance[i] + epsilon);
        offsets[i] = bias[i] - mean[i] * factors[i];
    }
    for (int64_t sample = 0; sample < c->in[0].shape.dims[0]; sample++) {
        if (n == 1) {
            k->binary[BF_MUL](channels, x, 1, factors, 1, y);
            k->binary[BF_ADD](channels, y, 1, offsets, 1, y);
        }
        for (size_t i = 0; i < channels && n > 1; i++) {
            bf_with_scalar(k, BF_MUL, n, x + i * n, factors[i], y + i * n);
            bf_with_scalar(k, BF_ADD, n, y + i * n, offsets[i], y + i * n);
        }
        x += channels * n;
        y += channels * n;
    }
    return BF_OK;
}

static bf_status group_shape(const bf_apply *c)
{
    BF_TRY(channels_shape(c));
    int64_t groups = bf_node_int(c->node, "num_groups", 0), channels = c->in[0].shape.dims[1];
    BF_REQUIRE(c, groups > 0 && channels % groups == 0,
               "%" PRId64 " channels do not divide into %" PRId64 " groups", channels, groups);
    return BF_OK;
}

static bf_status normalise_groups(const bf_apply *c, size_t members)
{
    const bf_kernels *k = c->kernels;
    size_t channels = bf_length(&c->in[1]), n = bf_extent_of(&c->in[0], 2, c->in[0].shape.rank);
    const float *x = c->in[0].data, *scale = c->in[1].data, *bias = c->in[2].data;
    float *y = c->out[0].data, epsilon = read_epsilon(c);
    assert(channels > 0);
    for (size_t plane = 0, planes = bf_extent_of(&c->in[0], 0, 2); plane < planes;) {
        centre(k, members * n, x + plane * n, y);
        float factor = inverse_rms(k, members * n, y, epsilon);
        for (size_t i = 0; i < members; i++, plane++, y += n) {
            bf_with_scalar(k, BF_MUL, n, y, factor * scale[plane % channels], y);
            bf_with_scalar(k, BF_ADD, n, y, bias[plane % channels], y);
        }
    }
    return BF_OK;
}

static bf_status run_group(const bf_apply *c)
{
    return normalise_groups(c,
                            bf_length(&c->in[1]) / (size_t)bf_node_int(c->node, "num_groups", 1));
}

static bf_status run_instance(const bf_apply *c)
{
    return normalise_groups(c, 1);
}

static bf_status lrn_shape(const bf_apply *c)
{
    BF_REQUIRE(c, bf_node_int(c->node, "size", 0) > 0, "size must be positive");
    return channels_shape(c);
}

static bf_status run_lrn(const bf_apply *c)
{
    const bf_kernels *k = c->kernels;
    int64_t size = bf_node_int(c->node, "size", 1), channels = c->in[0].shape.dims[1];
    float alpha = bf_node_float(c->node, "alpha", 1e-4F) / (float)size;
    float exponent = -bf_node_float(c->node, "beta", 0.75F);
    float bias = bf_node_float(c->node, "bias", 1), *squares, *sums, *y = c->out[0].data;
    size_t n = bf_extent_of(&c->in[0], 2, c->in[0].shape.rank);
    const float *x = c->in[0].data;
    BF_ALLOC(c->scratch, squares, (size_t)channels * n, c->err);
    BF_ALLOC(c->scratch, sums, n, c->err);
    for (int64_t sample = 0; sample < c->in[0].shape.dims[0]; sample++) {
        k->binary[BF_MUL]((size_t)channels * n, x, 1, x, 1, squares);
        for (int64_t i = 0; i < channels; i++, x += n, y += n) {
            bf_fill(&(bf_tensor){BF_FLOAT, {1, {(int64_t)n}}, sums}, &bias);
            int64_t last = BF_MIN(i + size / 2, channels - 1);
            for (int64_t j = BF_MAX(i - (size - 1) / 2, 0); j <= last; j++)
                k->add_scaled(n, squares + (size_t)j * n, alpha, sums);
            bf_power_row(k, n, sums, 1, &exponent, 0, sums);
            k->binary[BF_MUL](n, x, 1, sums, 1, y);
        }
    }
    return BF_OK;
}

#define ALONG_AXIS(name, shape, how)                                                               \
    BF_OP(name, BF_OP_NORMALISE, "F", shape, run_along_axis, .detail = &(const row_map){how})

const bf_op bf_ops_normalise[] = {
    ALONG_AXIS("Softmax", along_axis_shape, softmax),
    ALONG_AXIS("LogSoftmax", along_axis_shape, log_softmax),
    ALONG_AXIS("Hardmax", along_axis_shape, hardmax),
    ALONG_AXIS("LpNormalization", lp_shape, unit_norm),
    BF_OP("LayerNormalization", BF_OP_NORMALISE, "FFf", layer_shape, run_layer),
    BF_OP("RMSNormalization", BF_OP_NORMALISE, "FF", layer_shape, run_layer),
    BF_OP("BatchNormalization", BF_OP_NORMALISE, "FFFFF", batch_shape, run_batch,
          .note = "Not in training mode"),
    BF_OP("GroupNormalization", BF_OP_NORMALISE, "FFF", group_shape, run_group),
    BF_OP("InstanceNormalization", BF_OP_NORMALISE, "FFF", channels_shape, run_instance),
    BF_OP("MeanVarianceNormalization", BF_OP_NORMALISE, "F", variance_shape, run_variance),
    BF_OP("LRN", BF_OP_NORMALISE, "F", lrn_shape, run_lrn),
    {0},
};
