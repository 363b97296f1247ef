/* The poolings. */
#include <math.h>

#include "common/graph/window.h"
#include "worker/engine/ops/walk.h"

/* One window along one axis. */
typedef struct {
    int64_t first, count; /* of its taps inside the input */
    int64_t padded;       /* its taps inside the input and the declared padding */
} reach;

typedef struct {
    bf_window window;
    size_t planes, in_pixels, out_pixels;
    reach *reaches[BF_MAX_SPATIAL]; /* for each output position along the axis */
    int64_t step[BF_MAX_SPATIAL];   /* between taps, in elements */
} pooling;

/* One window: the offset of its first tap in a plane, and its reach along each axis. */
typedef struct {
    int64_t start;
    const reach *z, *y, *x;
} patch;

static void take_sides(const bf_window *window, bf_shape *shape)
{
    for (int i = 2; i < shape->rank; i++)
        shape->dims[i] = window->out[BF_MAX_SPATIAL - shape->rank + i];
}

static bf_status pool_shape(const bf_apply *c)
{
    bf_shape shape = c->in[0].shape;
    bf_window window;
    BF_TRY(bf_window_resolve(c->node, &shape, NULL, &window, c->err));
    take_sides(&window, &shape);
    return bf_apply_gives(c, &shape);
}

/* How many taps of a window that starts at `start` lie before `limit`. */
static int64_t taps_before(const bf_window *w, int axis, int64_t start, int64_t limit)
{
    return BF_MIN(BF_CEIL_DIV(BF_MAX(limit - start, 0), w->dilation[axis]), w->kernel[axis]);
}

static bf_status start_pooling(const bf_apply *c, pooling *p)
{
    const bf_tensor *x = &c->in[0];
    const bf_window *w = &p->window;
    BF_TRY(bf_window_resolve(c->node, &x->shape, NULL, &p->window, c->err));
    p->planes = bf_extent_of(x, 0, 2);
    p->in_pixels = bf_extent_of(x, 2, x->shape.rank);
    p->out_pixels = bf_extent_of(&c->out[0], 2, x->shape.rank);
    int64_t stride = 1;
    for (int axis = BF_MAX_SPATIAL - 1; axis >= 0; stride *= w->in[axis--]) {
        p->step[axis] = stride * w->dilation[axis];
        BF_ALLOC(c->scratch, p->reaches[axis], w->out[axis], c->err);
        for (int64_t i = 0; i < w->out[axis]; i++) {
            int64_t start = i * w->stride[axis] - w->before[axis];
            int64_t skipped = taps_before(w, axis, start, 0);
            int64_t count = taps_before(w, axis, start, w->in[axis]) - skipped;
            p->reaches[axis][i] =
                (reach){count ? (start + skipped * w->dilation[axis]) * stride : 0, count,
                        taps_before(w, axis, start, w->in[axis] + w->after[axis])};
        }
    }
    return BF_OK;
}

/* Runs the statement for every window of a plane, in the order of the output. */
#define FOR_PATCHES(p, w, statement)                                                               \
    for (int64_t d_ = 0; d_ < (p).window.out[0]; d_++)                                             \
        for (int64_t h_ = 0; h_ < (p).window.out[1]; h_++)                                         \
            for (int64_t w_ = 0; w_ < (p).window.out[2]; w_++) {                                   \
                patch w = {0, (p).reaches[0] + d_, (p).reaches[1] + h_, (p).reaches[2] + w_};      \
                (w).start = (w).z->first + (w).y->first + (w).x->first;                            \
                statement;                                                                         \
            }

static inline float patch_sum(const pooling *p, const patch *w, const float *plane)
{
    float sum = 0;
    for (int64_t i = 0; i < w->z->count; i++)
        for (int64_t j = 0; j < w->y->count; j++)
            for (int64_t k = 0; k < w->x->count; k++)
                sum += plane[w->start + i * p->step[0] + j * p->step[1] + k * p->step[2]];
    return sum;
}

static inline float patch_size(const patch *w, bool padded)
{
    return (float)(padded ? w->z->padded * w->y->padded * w->x->padded
                          : BF_MAX(w->z->count * w->y->count * w->x->count, 1));
}

/* Whether the one window is the whole plane, with no padding. */
static bool is_global(const pooling *p)
{
    patch w = {0, p->reaches[0], p->reaches[1], p->reaches[2]};
    return p->out_pixels == 1 && (size_t)(w.z->count * w.y->count * w.x->count) == p->in_pixels &&
           (size_t)(w.z->padded * w.y->padded * w.x->padded) == p->in_pixels;
}

static bf_status run_average(const bf_apply *c)
{
    pooling p;
    BF_TRY(start_pooling(c, &p));
    bool padded = bf_node_int(c->node, "count_include_pad", 0) != 0, global = is_global(&p);
    const float *x = c->in[0].data;
    float *y = c->out[0].data;
    for (size_t plane = 0; plane < p.planes; plane++, x += p.in_pixels) {
        if (global)
            *y++ = c->kernels->sum(p.in_pixels, x) / (float)p.in_pixels;
        else
            FOR_PATCHES(p, w, *y++ = patch_sum(&p, &w, x) / patch_size(&w, padded))
    }
    return BF_OK;
}

static bf_status lp_shape(const bf_apply *c)
{
    BF_REQUIRE(c, bf_node_int(c->node, "p", 2) > 0, "p must be positive");
    return pool_shape(c);
}

static bf_status run_lp(const bf_apply *c)
{
    pooling p;
    float *powers;
    BF_TRY(start_pooling(c, &p));
    BF_ALLOC(c->scratch, powers, p.in_pixels, c->err);
    float exponent = (float)bf_node_int(c->node, "p", 2), root = 1 / exponent;
    const float *x = c->in[0].data;
    float *y = c->out[0].data;
    for (size_t plane = 0; plane < p.planes; plane++, x += p.in_pixels) {
        for (size_t i = 0; i < p.in_pixels; i++)
            powers[i] = fabsf(x[i]);
        bf_power_row(c->kernels, p.in_pixels, powers, 1, &exponent, 0, powers);
        FOR_PATCHES(p, w, *y++ = patch_sum(&p, &w, powers))
    }
    bf_power_row(c->kernels, bf_length(&c->out[0]), c->out[0].data, 1, &root, 0, c->out[0].data);
    return BF_OK;
}

static bf_status max_shape(const bf_apply *c)
{
    bf_dtype dtype = c->in[0].dtype;
    BF_REQUIRE(c, bf_dtype_is_float(dtype) || dtype == BF_INT8 || dtype == BF_UINT8,
               "input 1 cannot be of type %s", bf_dtype_name(dtype));
    BF_TRY(pool_shape(c));
    c->out[1] = (bf_tensor){BF_INT64, c->out[0].shape, NULL};
    return BF_OK;
}

/* Passes over NaN. *where is the first place that holds the result. */
static inline float patch_largest(const pooling *p, const patch *w, const float *plane,
                                  int64_t *where)
{
    float largest = -INFINITY;
    *where = w->start;
    for (int64_t i = 0; i < w->z->count; i++) {
        for (int64_t j = 0; j < w->y->count; j++) {
            for (int64_t k = 0; k < w->x->count; k++) {
                int64_t at = w->start + i * p->step[0] + j * p->step[1] + k * p->step[2];
                *where = plane[at] > largest ? at : *where;
                largest = plane[at] > largest ? plane[at] : largest;
            }
        }
    }
    return largest;
}

static int64_t column_major(const bf_window *w, int64_t at)
{
    int64_t x = at % w->in[2], y = at / w->in[2] % w->in[1], z = at / w->in[2] / w->in[1];
    return (x * w->in[1] + y) * w->in[0] + z;
}

static void find_largest(const bf_apply *c, const pooling *p, const float *x)
{
    bool by_column = bf_node_int(c->node, "storage_order", 0) != 0;
    int64_t *indices = c->out[1].data, at;
    for (size_t plane = 0; plane < p->planes; plane++, x += p->in_pixels) {
        int64_t start = (int64_t)(plane * p->in_pixels);
        FOR_PATCHES(*p, w, {
            patch_largest(p, &w, x, &at);
            *indices++ = start + (by_column ? column_major(&p->window, at) : at);
        })
    }
}

static bf_status run_max(const bf_apply *c)
{
    pooling p;
    bf_tensor input, result = {BF_FLOAT, c->out[0].shape, c->out[0].data};
    BF_TRY(start_pooling(c, &p));
    BF_TRY(bf_apply_convert(c, &c->in[0], BF_FLOAT, &input));
    if (c->out[0].dtype != BF_FLOAT)
        BF_TRY(bf_apply_allocate(c, &result));
    const float *x = input.data;
    float *y = result.data;
    bool global = is_global(&p);
    for (size_t plane = 0; plane < p.planes; plane++, x += p.in_pixels) {
        if (global)
            *y++ = c->kernels->largest(p.in_pixels, x);
        else
            FOR_PATCHES(p, w, *y++ = patch_largest(&p, &w, x, &(int64_t){0}))
    }
    if (c->out[0].dtype != BF_FLOAT)
        bf_dtype_convert(bf_length(&result), BF_FLOAT, result.data, c->out[0].dtype,
                         c->out[0].data);
    if (c->out[1].data)
        find_largest(c, &p, input.data);
    return BF_OK;
}

/* The output that the attributes imply, whose elements the indices count. */
static bf_status unpooled_shape(const bf_apply *c, bf_shape *shape)
{
    bf_list kernel;
    BF_TRY(bf_apply_attr_list(c, "kernel_shape", &kernel));
    *shape = c->in[0].shape;
    BF_REQUIRE(c, kernel.count == shape->rank - 2, "kernel_shape does not fit an input of shape %s",
               BF_SHAPE_TEXT(c->in[0]));
    bf_shape weight = {shape->rank, {1, 1}};
    for (int i = 0; i < kernel.count; i++)
        weight.dims[2 + i] = kernel.at[i];
    bf_node transposed = *c->node;
    transposed.op = "ConvTranspose";
    bf_window window;
    BF_TRY(bf_window_resolve(&transposed, shape, &weight, &window, c->err));
    take_sides(&window, shape);
    BF_REQUIRE(c, bf_shape_valid(shape), "shape %s is too large", bf_shape_format(shape).text);
    return BF_OK;
}

static bf_status unpool_shape(const bf_apply *c)
{
    bf_shape shape;
    bf_list wanted;
    BF_TRY(unpooled_shape(c, &shape));
    BF_TRY(bf_apply_list(c, 2, &wanted));
    BF_REQUIRE(c, bf_shape_equal(&c->in[0].shape, &c->in[1].shape),
               "it needs an index for each element");
    for (int i = 0; i < wanted.count; i++) {
        BF_REQUIRE(c, wanted.count == shape.rank && wanted.at[i] >= shape.dims[i],
                   "output_shape must cover %s", bf_shape_format(&shape).text);
        shape.dims[i] = wanted.at[i];
    }
    return bf_apply_gives(c, &shape);
}

/* A larger output_shape adds zeros at the end of each axis. */
static bf_status run_unpool(const bf_apply *c)
{
    bf_tensor implied = {.dtype = BF_FLOAT};
    BF_TRY(unpooled_shape(c, &implied.shape));
    BF_TRY(bf_apply_allocate(c, &implied));
    const int64_t *indices = c->in[1].data, size = (int64_t)bf_length(&implied);
    for (size_t i = 0, n = bf_length(&c->in[0]); i < n; i++) {
        BF_REQUIRE(c, indices[i] >= 0 && indices[i] < size,
                   "index %" PRId64 " is out of range for %" PRId64 " elements", indices[i], size);
        ((float *)implied.data)[indices[i]] = ((const float *)c->in[0].data)[i];
    }
    int rank = implied.shape.rank;
    bf_strides from = bf_strides_of(&implied.shape, rank),
               to = bf_strides_of(&c->out[0].shape, rank);
    bf_walk walk = {0};
    for (int i = 0; i < rank; i++)
        bf_walk_add(&walk, implied.shape.dims[i], from.at[i], to.at[i], 0);
    bf_fill(&c->out[0], NULL);
    bf_copy_walk(c->kernels, &walk, sizeof(float), implied.data, c->out[0].data);
    return BF_OK;
}

const bf_op bf_ops_pool[] = {
    BF_OP("MaxUnpool", BF_OP_OTHER, "FIc", unpool_shape, run_unpool, .note = "1-D to 3-D"),
    BF_OP("AveragePool", BF_OP_POOL, "F", pool_shape, run_average, .note = "1-D to 3-D"),
    BF_OP("LpPool", BF_OP_POOL, "F", lp_shape, run_lp, .note = "1-D to 3-D"),
    BF_OP("MaxPool", BF_OP_POOL, "A", max_shape, run_max,
          .note = "1-D to 3-D; floats, int8 and uint8"),
    BF_OP("GlobalAveragePool", BF_OP_POOL, "F", pool_shape, run_average, .note = "1-D to 3-D"),
    BF_OP("GlobalLpPool", BF_OP_POOL, "F", lp_shape, run_lp, .note = "1-D to 3-D"),
    BF_OP("GlobalMaxPool", BF_OP_POOL, "F", pool_shape, run_max, .note = "1-D to 3-D"),
    {0},
};
