/* MatMul, Gemm and the convolutions, all through the float matrix kernel. */
#include <math.h>
#include <string.h>

#include "common/graph/window.h"
#include "worker/engine/ops/matrix.h"
#include "worker/engine/ops/walk.h"

/* A convolution unfolds about this many floats at a time. */
enum { UNFOLDED = 1 << 16, MOST_PIXELS = 1024 };

/* Describes a matrix whose element (i, k) is at i * row_stride + k * step_stride. */
static bf_status describe_left(const bf_apply *c, size_t rows, size_t row_stride, size_t steps,
                               size_t step_stride, bf_patches *a)
{
    int32_t *offsets;
    BF_ALLOC(c->scratch, offsets, rows + steps, c->err);
    for (size_t i = 0; i < rows; i++)
        offsets[i] = (int32_t)(i * row_stride);
    for (size_t k = 0; k < steps; k++)
        offsets[rows + k] = (int32_t)(k * step_stride);
    *a = (bf_patches){NULL, rows, steps, offsets, offsets + rows};
    return BF_OK;
}

/* The rows of `b` must be readable up to a whole panel. */
static void multiply(const bf_apply *c, bf_patches a, const float *left, const float *b,
                     size_t columns, size_t b_stride, float *y, size_t y_stride, bool accumulate)
{
    a.a = left;
    bf_panels panels = {b, columns, BF_PANEL, b_stride, 0};
    bf_float_output out = {y, y_stride, NULL, accumulate, -INFINITY, INFINITY};
    c->kernels->gemm_f32(&a, &panels, &out);
}

static void copy_matrix(size_t rows, size_t columns, const float *from, size_t from_stride,
                        float *to, size_t to_stride)
{
    bf_copy_runs(rows, columns * sizeof *from, from, (ptrdiff_t)(from_stride * sizeof *from), to,
                 (ptrdiff_t)(to_stride * sizeof *to));
}

bf_status bf_multiplier_create(const bf_apply *c, size_t rows, size_t row_stride, size_t depth,
                               size_t columns, bf_multiplier *out)
{
    BF_REQUIRE(c, rows && depth && columns, "it has nothing to multiply");
    out->columns = columns;
    out->stride = BF_ROUND_UP(columns, BF_PANEL);
    BF_ALLOC(c->scratch, out->right, depth * out->stride, c->err);
    return describe_left(c, rows, row_stride, depth, 1, &out->left);
}

void bf_multiplier_load(const bf_apply *c, const bf_multiplier *m, const float *right,
                        bool transposed)
{
    size_t depth = m->left.step_count;
    if (transposed)
        c->kernels->transpose(m->columns, depth, right, depth, m->right, m->stride);
    else
        copy_matrix(depth, m->columns, right, m->columns, m->right, m->stride);
}

void bf_multiplier_run(const bf_apply *c, const bf_multiplier *m, const float *left, float *y,
                       size_t y_stride, bool accumulate)
{
    multiply(c, m->left, left, m->right, m->columns, m->stride, y, y_stride, accumulate);
}

/* A stack of [m, k] matrices times a stack of [k, n] ones. */
typedef struct {
    int64_t m, k, n;
    bf_shape a_stack, b_stack, stack;
} product;

static bf_status read_matmul(const bf_apply *c, product *p)
{
    const bf_shape *a = &c->in[0].shape, *b = &c->in[1].shape;
    BF_REQUIRE(c, a->rank && b->rank && a->dims[a->rank - 1] == b->dims[BF_MAX(b->rank - 2, 0)],
               "shapes %s and %s cannot be multiplied", BF_SHAPE_TEXT(c->in[0]),
               BF_SHAPE_TEXT(c->in[1]));
    *p = (product){.m = a->rank > 1 ? a->dims[a->rank - 2] : 1,
                   .k = a->dims[a->rank - 1],
                   .n = b->rank > 1 ? b->dims[b->rank - 1] : 1,
                   .a_stack = *a,
                   .b_stack = *b};
    p->a_stack.rank = BF_MAX(a->rank - 2, 0);
    p->b_stack.rank = BF_MAX(b->rank - 2, 0);
    p->stack = p->a_stack;
    return bf_apply_broadcast(c, &p->b_stack, &p->stack);
}

static bf_status matmul_shape(const bf_apply *c)
{
    product p;
    BF_TRY(read_matmul(c, &p));
    if (c->in[0].shape.rank > 1)
        p.stack.dims[p.stack.rank++] = p.m;
    if (c->in[1].shape.rank > 1)
        p.stack.dims[p.stack.rank++] = p.n;
    return bf_apply_gives(c, &p.stack);
}

static bf_status run_matmul(const bf_apply *c)
{
    product p;
    BF_TRY(read_matmul(c, &p));
    if (p.k == 0) {
        bf_fill(&c->out[0], NULL);
        return BF_OK;
    }
    bf_strides left = bf_strides_of(&p.a_stack, p.stack.rank);
    bf_strides right = bf_strides_of(&p.b_stack, p.stack.rank);
    bf_walk walk = {0};
    for (int i = 0; i < p.stack.rank; i++)
        bf_walk_add(&walk, p.stack.dims[i], left.at[i] * p.m * p.k, right.at[i] * p.k * p.n, 0);
    /* Neighbouring matrices that share their right operand are one taller matrix. */
    if (walk.rank && walk.axes[walk.rank - 1].stride[1] == 0)
        p.m *= bf_walk_take(&walk).size;

    size_t m = (size_t)p.m, k = (size_t)p.k, n = (size_t)p.n, stride = BF_ROUND_UP(n, BF_PANEL);
    bf_patches a;
    float *padded = NULL, *y = c->out[0].data;
    BF_TRY(describe_left(c, m, k, k, 1, &a));
    if (stride != n)
        BF_ALLOC(c->scratch, padded, k * stride, c->err);
    do {
        const float *b = (const float *)c->in[1].data + walk.offset[1];
        if (padded)
            copy_matrix(k, n, b, n, padded, stride);
        multiply(c, a, (const float *)c->in[0].data + walk.offset[0], padded ? padded : b, n,
                 stride, y, n, false);
        y += m * n;
    } while (bf_walk_next(&walk));
    return BF_OK;
}

static bf_status gemm_shape(const bf_apply *c)
{
    const bf_shape *a = &c->in[0].shape, *b = &c->in[1].shape;
    bool turn_a = bf_node_int(c->node, "transA", 0), turn_b = bf_node_int(c->node, "transB", 0);
    BF_REQUIRE(c, a->rank == 2 && b->rank == 2 && a->dims[!turn_a] == b->dims[turn_b],
               "shapes %s and %s cannot be multiplied", BF_SHAPE_TEXT(c->in[0]),
               BF_SHAPE_TEXT(c->in[1]));
    bf_shape shape = {2, {a->dims[turn_a], b->dims[!turn_b]}};
    BF_TRY(bf_apply_fits(c, &c->in[2].shape, &shape));
    return bf_apply_gives(c, &shape);
}

static bf_status multiply_gemm(const bf_apply *c)
{
    bool turn_a = bf_node_int(c->node, "transA", 0);
    size_t m = (size_t)c->out[0].shape.dims[0], n = (size_t)c->out[0].shape.dims[1];
    size_t k = (size_t)c->in[0].shape.dims[!turn_a], stride = BF_ROUND_UP(n, BF_PANEL);
    if (k == 0) {
        bf_fill(&c->out[0], NULL);
        return BF_OK;
    }
    bf_patches a;
    float *b;
    BF_TRY(describe_left(c, m, turn_a ? 1 : k, k, turn_a ? m : 1, &a));
    BF_ALLOC(c->scratch, b, k * stride, c->err);
    if (bf_node_int(c->node, "transB", 0))
        c->kernels->transpose(n, k, c->in[1].data, k, b, stride);
    else
        copy_matrix(k, n, c->in[1].data, n, b, stride);
    multiply(c, a, c->in[0].data, b, n, stride, c->out[0].data, n, false);
    return BF_OK;
}

static bf_status run_gemm(const bf_apply *c)
{
    BF_TRY(multiply_gemm(c));
    size_t count = bf_length(&c->out[0]);
    float *y = c->out[0].data, beta = bf_node_float(c->node, "beta", 1);
    bf_with_scalar(c->kernels, BF_MUL, count, y, bf_node_float(c->node, "alpha", 1), y);
    if (bf_present(&c->in[2]) && beta != 0) {
        bf_tensor bias = c->out[0];
        BF_TRY(bf_apply_allocate(c, &bias));
        bf_copy_broadcast(c->kernels, &c->in[2], &bias);
        c->kernels->add_scaled(count, bias.data, beta, y);
    }
    return BF_OK;
}

static bf_status conv_shape(const bf_apply *c)
{
    const bf_shape *x = &c->in[0].shape, *w = &c->in[1].shape;
    bf_window window;
    BF_TRY(bf_window_resolve(c->node, x, w, &window, c->err));
    bool transposed = bf_node_is(c->node, "ConvTranspose");
    int64_t groups = bf_node_int(c->node, "group", 1);
    BF_REQUIRE(c,
               groups >= 1 && groups <= x->dims[1] && w->dims[0] % groups == 0 &&
                   x->dims[1] == (transposed ? w->dims[0] : w->dims[1] * groups),
               "weights of shape %s in %" PRId64 " group(s) do not fit an input of shape %s",
               BF_SHAPE_TEXT(c->in[1]), groups, BF_SHAPE_TEXT(c->in[0]));
    bf_shape shape = *x;
    shape.dims[1] = transposed ? w->dims[1] * groups : w->dims[0];
    for (int i = 2; i < shape.rank; i++)
        shape.dims[i] = window.out[BF_MAX_SPATIAL - shape.rank + i];
    BF_REQUIRE(c, !bf_present(&c->in[2]) || (int64_t)bf_length(&c->in[2]) == shape.dims[1],
               "a bias of shape %s does not fit %" PRId64 " channels", BF_SHAPE_TEXT(c->in[2]),
               shape.dims[1]);
    return bf_apply_gives(c, &shape);
}

/* A convolution, taken a block of window positions at a time. Conv has a position for each output
 * pixel and its taps lie in the input; ConvTranspose is the other way round. */
typedef struct {
    bf_window window;
    size_t groups, inputs, outputs; /* the last two are the channels of a group */
    size_t taps, in_pixels, out_pixels, block;
    int32_t *places; /* [taps][block]: the pixel under each tap, or -1 in the padding */
    float *unfolded; /* [channels][taps][block] */
} convolution;

static bf_status start_convolution(const bf_apply *c, bool transposed, convolution *v)
{
    const bf_tensor *x = &c->in[0], *y = &c->out[0];
    int rank = x->shape.rank;
    BF_TRY(bf_window_resolve(c->node, &x->shape, &c->in[1].shape, &v->window, c->err));
    v->groups = (size_t)bf_node_int(c->node, "group", 1);
    v->inputs = (size_t)x->shape.dims[1] / v->groups;
    v->outputs = (size_t)y->shape.dims[1] / v->groups;
    v->taps = bf_extent_of(&c->in[1], 2, rank);
    v->in_pixels = bf_extent_of(x, 2, rank);
    v->out_pixels = bf_extent_of(y, 2, rank);
    size_t rows = (transposed ? v->outputs : v->inputs) * v->taps;
    size_t block = BF_MIN(transposed ? v->in_pixels : v->out_pixels, MOST_PIXELS);
    v->block = BF_ROUND_UP(BF_CLAMP(UNFOLDED / rows, 1, block), BF_PANEL);
    BF_ALLOC(c->scratch, v->places, v->taps * v->block, c->err);
    BF_ALLOC(c->scratch, v->unfolded, rows * v->block, c->err);

    if (bf_present(&c->in[2]))
        bf_copy_view(c->kernels, c->in[2].data, 0, &(bf_strides){{0, 1}}, y);
    else
        bf_fill(y, NULL);
    return BF_OK;
}

/* For positions [first, first + count) of the grid `positions`, over a grid of `pixels`. */
static void place_taps(const convolution *v, const int64_t *positions, const int64_t *pixels,
                       size_t first, size_t count)
{
    const bf_window *w = &v->window;
    for (size_t j = 0; j < count; j++) {
        int64_t corner[BF_MAX_SPATIAL], rest = (int64_t)(first + j);
        for (int axis = BF_MAX_SPATIAL - 1; axis >= 0; rest /= positions[axis--])
            corner[axis] = rest % positions[axis] * w->stride[axis] - w->before[axis];
        size_t at = j;
        for (int64_t d = 0, z = corner[0]; d < w->kernel[0]; d++, z += w->dilation[0]) {
            for (int64_t h = 0, y = corner[1]; h < w->kernel[1]; h++, y += w->dilation[1]) {
                bool inside = z >= 0 && z < pixels[0] && y >= 0 && y < pixels[1];
                int64_t line = inside ? (z * pixels[1] + y) * pixels[2] : 0;
                for (int64_t i = 0, x = corner[2]; i < w->kernel[2]; i++, x += w->dilation[2]) {
                    v->places[at] = inside && x >= 0 && x < pixels[2] ? (int32_t)(line + x) : -1;
                    at += v->block;
                }
            }
        }
    }
}

static void unfold(const convolution *v, size_t count, const float *x)
{
    float *row = v->unfolded;
    for (size_t channel = 0; channel < v->inputs; channel++, x += v->in_pixels) {
        const int32_t *places = v->places;
        for (size_t tap = 0; tap < v->taps; tap++, places += v->block, row += v->block)
            for (size_t j = 0; j < count; j++)
                row[j] = places[j] < 0 ? 0 : x[places[j]];
    }
}

static void fold(const convolution *v, size_t count, float *y)
{
    const float *row = v->unfolded;
    for (size_t channel = 0; channel < v->outputs; channel++, y += v->out_pixels) {
        const int32_t *places = v->places;
        for (size_t tap = 0; tap < v->taps; tap++, places += v->block, row += v->block)
            for (size_t j = 0; j < count; j++)
                if (places[j] >= 0)
                    y[places[j]] += row[j];
    }
}

static bf_status run_conv(const bf_apply *c)
{
    convolution v;
    bf_patches a;
    BF_TRY(start_convolution(c, false, &v));
    size_t depth = v.inputs * v.taps, parts = (size_t)c->in[0].shape.dims[0] * v.groups;
    BF_TRY(describe_left(c, v.outputs, depth, depth, 1, &a));
    const float *x = c->in[0].data, *weights = c->in[1].data;
    float *y = c->out[0].data;
    for (size_t first = 0; first < v.out_pixels; first += v.block) {
        size_t count = BF_MIN(v.block, v.out_pixels - first);
        place_taps(&v, v.window.out, v.window.in, first, count);
        for (size_t part = 0; part < parts; part++) {
            unfold(&v, count, x + part * v.inputs * v.in_pixels);
            multiply(c, a, weights + part % v.groups * v.outputs * depth, v.unfolded, count,
                     v.block, y + part * v.outputs * v.out_pixels + first, v.out_pixels, true);
        }
    }
    return BF_OK;
}

static bf_status run_conv_transpose(const bf_apply *c)
{
    convolution v;
    bf_patches a;
    float *block;
    BF_TRY(start_convolution(c, true, &v));
    size_t rows = v.outputs * v.taps, parts = (size_t)c->in[0].shape.dims[0] * v.groups;
    BF_TRY(describe_left(c, rows, 1, v.inputs, rows, &a));
    BF_ALLOC(c->scratch, block, v.inputs * v.block, c->err);
    const float *x = c->in[0].data, *weights = c->in[1].data;
    float *y = c->out[0].data;
    for (size_t first = 0; first < v.in_pixels; first += v.block) {
        size_t count = BF_MIN(v.block, v.in_pixels - first);
        place_taps(&v, v.window.in, v.window.out, first, count);
        for (size_t part = 0; part < parts; part++) {
            copy_matrix(v.inputs, count, x + part * v.inputs * v.in_pixels + first, v.in_pixels,
                        block, v.block);
            multiply(c, a, weights + part % v.groups * v.inputs * rows, block, count, v.block,
                     v.unfolded, v.block, false);
            fold(&v, count, y + part * v.outputs * v.out_pixels);
        }
    }
    return BF_OK;
}

const bf_op bf_ops_product[] = {
    BF_OP("MatMul", BF_OP_PRODUCT, "FF", matmul_shape, run_matmul),
    BF_OP("Gemm", BF_OP_PRODUCT, "FFf", gemm_shape, run_gemm),
    BF_OP("Conv", BF_OP_PRODUCT, "FFf", conv_shape, run_conv, .note = "1-D to 3-D"),
    BF_OP("ConvTranspose", BF_OP_PRODUCT, "FFf", conv_shape, run_conv_transpose,
          .note = "1-D to 3-D"),
    {0},
};
