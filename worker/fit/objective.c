#include "worker/fit/objective.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/device/kernels/arguments.h"

/* Products take BLOCK rows by CACHED_STEPS at a time, which stay in the cache. */
enum { BLOCK = BF_SWEEP_BLOCK, CACHED_STEPS = 256, ATTEMPTS = 8 };

enum { SHARED_COLUMNS = 64, SHARED_ROWS = 32, SOLVED_COLUMNS = 256 }; /* in a piece of a loop */

typedef struct {
    size_t block;
    float group_variance;
    size_t group;
    float variance;
    int32_t input;
} ranked;

static int by_variance(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->block != b->block)
        return BF_COMPARE(a->block, b->block);
    if (a->group_variance != b->group_variance)
        return BF_COMPARE(a->group_variance, b->group_variance);
    if (a->group != b->group)
        return BF_COMPARE(a->group, b->group);
    return a->variance != b->variance ? BF_COMPARE(a->variance, b->variance)
                                      : BF_COMPARE(a->input, b->input);
}

void bf_objective_accumulate(const bf_objective *o, const bf_patches *a, const float *b,
                             size_t b_pitch, size_t columns, float *c, size_t c_pitch)
{
    for (size_t first = 0; first < a->step_count; first += CACHED_STEPS) {
        bf_patches part = *a;
        part.steps += first;
        part.step_count = BF_MIN(a->step_count - first, (size_t)CACHED_STEPS);
        o->kernels->gemm_f32(&part,
                             &(bf_panels){b + first * b_pitch, columns, BF_PANEL, b_pitch, 0},
                             &(bf_float_output){c, c_pitch, NULL, true, -INFINITY, INFINITY});
    }
}

/* Rows [first, first + rows) of the factor, which are being made. */
typedef struct {
    const bf_objective *objective;
    size_t first, rows;
    float *weighted; /* [depth][BLOCK]: how much of each finished row these lose */
    const int32_t *weighted_steps;
} elimination;

static void weigh_rows(void *user, size_t from, size_t end)
{
    const elimination *e = user;
    const bf_objective *o = e->objective;
    for (size_t k = from; k < end; k++)
        o->kernels->binary[BF_MUL](e->rows, o->feedback + k * o->pitch + e->first, 1,
                                   &(float){-o->pivots[k]}, 0, e->weighted + k * BLOCK);
}

/* Takes what rows [from, first) account for off rows [first, end), in some of their columns. */
static void eliminate(const elimination *e, size_t from, size_t first, size_t end, size_t column,
                      size_t columns)
{
    const bf_objective *o = e->objective;
    const bf_patches weighted = {e->weighted + from * BLOCK + (first - e->first), end - first,
                                 first - from, o->along, e->weighted_steps};
    bf_objective_accumulate(o, &weighted, o->feedback + from * o->pitch + column, o->pitch, columns,
                            o->feedback + first * o->pitch + column, o->pitch);
}

static void eliminate_earlier_blocks(void *user, size_t from, size_t end)
{
    const elimination *e = user;
    eliminate(e, 0, e->first, e->first + e->rows, e->first + from, end - from);
}

/* Takes the block's earlier rows off row i: other panels' when its own begins, then one by one. */
static void eliminate_within_block(const elimination *e, size_t i, size_t column, size_t end)
{
    const bf_objective *o = e->objective;
    const size_t panel = i - i % BF_PANEL;
    if (i == panel)
        eliminate(e, e->first, i, BF_MIN(i + BF_PANEL, e->first + e->rows), column, end - column);
    for (size_t k = panel; k < i; k++)
        o->kernels->add_scaled(end - column, o->feedback + k * o->pitch + column,
                               e->weighted[k * BLOCK + i - e->first],
                               o->feedback + i * o->pitch + column);
}

static void divide_by_pivot(const bf_objective *o, size_t i, size_t column, size_t end)
{
    float *values = o->feedback + i * o->pitch + column;
    o->kernels->binary[BF_DIV](end - column, values, 1, &o->pivots[i], 0, values);
}

/* No exact pivot is below the damping. */
static bool is_sound(const bf_objective *o, size_t row)
{
    return o->pivots[row] > o->damping / 2;
}

/* The block's square on the diagonal, which gives its pivots. */
static bool solve_corner(elimination *e)
{
    const bf_objective *o = e->objective;
    const size_t end = e->first + e->rows;
    for (size_t i = e->first; i < end; i++) {
        eliminate_within_block(e, i, i, end);
        o->pivots[i] = o->feedback[i * o->pitch + i];
        if (!is_sound(o, i))
            return false;
        divide_by_pivot(o, i, i, end);
        weigh_rows(e, i, i + 1);
    }
    return true;
}

/* Those beyond the corner do not depend on each other. */
static void solve_columns(void *user, size_t from, size_t to)
{
    const elimination *e = user;
    const size_t end = e->first + e->rows;
    for (size_t i = e->first; i < end; i++) {
        eliminate_within_block(e, i, end + from, end + to);
        divide_by_pivot(e->objective, i, end + from, end + to);
    }
}

/* Turns the upper triangle of `feedback` from H into F, a block of rows at a time. False if a pivot
 * has lost too much to rounding. */
static bool factor(const bf_objective *o, float *weighted, const int32_t *weighted_steps)
{
    for (size_t first = 0; first < o->depth; first += BLOCK) {
        const size_t columns = o->depth - first, rows = BF_MIN((size_t)BLOCK, columns);
        const double above = (double)(rows * first), beside = (double)(rows * (columns - rows));
        elimination e = {o, first, rows, weighted, weighted_steps};
        bf_parallel_for(o->parallel,
                        &(bf_loop){first, CACHED_STEPS, BF_ELEMENT_COST * above, weigh_rows, &e});
        bf_parallel_for(o->parallel, &(bf_loop){columns, SHARED_COLUMNS, above * (double)columns,
                                                eliminate_earlier_blocks, &e});
        if (!solve_corner(&e))
            return false;
        bf_parallel_for(o->parallel, &(bf_loop){columns - rows, SOLVED_COLUMNS, beside * BLOCK,
                                                solve_columns, &e});
    }
    return true;
}

/* H comes from one of the two matrices. */
typedef struct {
    const bf_objective *objective;
    const float *covariance, *known;
} loading;

/* Columns [from, to) of H's row i, within its block and without the damping. */
static void gather_row(const loading *l, size_t i, size_t from, size_t to, float *row)
{
    const bf_objective *o = l->objective;
    const size_t base = i - i % o->span;
    const float *own = l->covariance + (size_t)o->order[i] * o->span - base;
    const float shrink = (float)(1 / o->unit);
    for (size_t j = from; j < to; j++)
        row[j] = own[o->order[base + j]] * shrink;
}

static void recall_rows(const loading *l, size_t first, size_t end)
{
    const bf_objective *o = l->objective;
    const size_t pitch = o->pitch, corner = first * pitch + first;
    o->kernels->transpose(o->depth - first, end - first, l->known + corner, pitch,
                          o->off_diagonal + corner, pitch);
    for (size_t i = first; i < end; i++) {
        memcpy(o->off_diagonal + i * pitch, l->known + i * pitch, i * sizeof(float));
        o->pivots[i] = l->known[i * pitch + i];
    }
}

static void load_rows(void *user, size_t first, size_t end)
{
    const loading *l = user;
    const bf_objective *o = l->objective;
    const float shrink = (float)(1 / o->unit);
    if (l->known)
        recall_rows(l, first, end);
    for (size_t i = first; i < end; i++) {
        const size_t own = i % o->span, width = BF_MIN(o->span, o->depth - (i - own));
        float *upper = o->feedback + i * o->pitch + own;
        float *row = o->off_diagonal ? o->off_diagonal + i * o->pitch : upper - own;
        if (!l->known)
            gather_row(l, i, o->off_diagonal ? 0 : own, width, row);
        o->diagonal[i] = row[own] = BF_MAX(o->variances[o->order[i]] * shrink, 0) + o->damping;
        if (!o->off_diagonal)
            continue;
        if (o->feedback != l->known)
            memcpy(upper, row + own, (width - own) * sizeof *row);
        o->kernels->binary[BF_DIV](width, row, 1, &o->diagonal[i], 0, row);
        row[own] = 0;
    }
}

/* Makes `feedback` a bf_factor's matrix. */
static void complete_rows(void *user, size_t first, size_t end)
{
    const loading *l = user;
    for (size_t i = first; i < end; i++) {
        float *row = l->objective->feedback + i * l->objective->pitch;
        gather_row(l, i, 0, i, row);
        row[i] = l->objective->pivots[i];
    }
}

static void each_row(loading *l, void (*piece)(void *user, size_t first, size_t end))
{
    const bf_objective *o = l->objective;
    const double cost = BF_ELEMENT_COST * (double)(o->depth * o->span);
    bf_parallel_for(o->parallel, &(bf_loop){o->depth, SHARED_ROWS, cost, piece, l});
}

static bool factor_blocks(const bf_objective *o, float *weighted, const int32_t *weighted_steps)
{
    for (size_t base = 0; base < o->depth; base += o->span) {
        bf_objective block = *o;
        block.depth = BF_MIN(o->span, o->depth - base);
        block.feedback += base * o->pitch;
        block.pivots += base;
        if (!factor(&block, weighted, weighted_steps))
            return false;
    }
    return true;
}

static bool factor_on_device(bf_objective *o)
{
    bf_device_factor_make(&o->device, o->feedback, o->pivots);
    for (size_t i = 0; i < o->depth; i++)
        if (!is_sound(o, i))
            return false;
    if (o->off_diagonal)
        bf_device_factor_complete(&o->device, o->off_diagonal, o->diagonal);
    return true;
}

/* A group goes by its largest variance. Where groups can straddle blocks, they keep their order. */
static void choose_order(bf_objective *o, size_t group, ranked *ranks)
{
    assert(o->span > 0 && group > 0);
    const bool movable = o->span == o->depth || o->span % group == 0;
    for (size_t first = 0; first < o->depth; first += group) {
        const size_t end = BF_MIN(first + group, o->depth);
        float largest = 0;
        for (size_t i = first; i < end; i++) {
            ranks[i] = (ranked){i / o->span, 0, first, o->variances[i], (int32_t)i};
            largest = BF_MAX(largest, o->variances[i]);
        }
        for (size_t i = first; movable && i < end; i++)
            ranks[i].group_variance = largest;
    }
    qsort(ranks, o->depth, sizeof *ranks, by_variance);
    for (size_t i = 0; i < o->depth; i++)
        o->order[i] = ranks[i].input;
}

/* Unless it is `whole`, it serves only for its factor. */
static bf_status decompose(bf_objective *o, const bf_factor *known, const float *covariance,
                           size_t group, bool whole, bf_arena *arena, bf_error *err)
{
    /* A device is quicker to make the factor again than to be sent it. */
    const bool factored = known && !o->device.queue;
    ranked *ranks;
    float *weighted;
    int32_t *weighted_steps;
    BF_ALLOC(arena, ranks, o->depth, err);
    BF_ALLOC(arena, weighted, o->span * BLOCK, err);
    BF_ALLOC(arena, weighted_steps, o->span, err);
    BF_ALLOC(arena, o->down, o->span, err);
    if (factored)
        o->feedback = known->matrix;
    else
        BF_ALLOC(arena, o->feedback, o->depth * o->pitch, err);
    if (whole)
        BF_ALLOC(arena, o->off_diagonal, o->depth * o->pitch, err);
    for (size_t i = 0; i < o->span; i++) {
        weighted_steps[i] = (int32_t)(i * BLOCK);
        o->down[i] = (int32_t)(i * o->pitch);
    }
    choose_order(o, group, ranks);
    for (int attempt = 0; attempt < ATTEMPTS && !bf_device_failed(o->device.queue); attempt++) {
        each_row(&(loading){o, covariance, known ? known->matrix : NULL}, load_rows);
        if (factored ||
            (o->device.queue ? factor_on_device(o) : factor_blocks(o, weighted, weighted_steps)))
            return BF_OK;
        o->damping *= 4;
    }
    o->feedback = NULL;
    return BF_OK;
}

static bf_status create(bf_device_queue *device, const bf_factor *known, const float *covariance,
                        size_t depth, size_t group, bool whole, double damping,
                        const bf_kernels *kernels, bf_parallel *parallel, bf_arena *arena,
                        bf_objective *out, bf_error *err)
{
    const size_t span = bf_covariance_span(depth);
    *out = (bf_objective){.kernels = kernels,
                          .parallel = parallel,
                          .depth = depth,
                          .span = span,
                          .pitch = bf_objective_pitch(span),
                          .unit = covariance || known ? 0 : 1,
                          .damping = known ? known->damping : (float)damping};
    if (span == depth && depth >= BF_LEAST_DEVICE_DEPTH)
        out->device = (bf_device_factor){.queue = device, .depth = depth, .pitch = out->pitch};
    BF_ALLOC(arena, out->order, depth, err);
    BF_ALLOC(arena, out->along, depth, err);
    BF_ALLOC(arena, out->diagonal, depth, err);
    BF_ALLOC(arena, out->pivots, depth, err);
    BF_ALLOC(arena, out->variances, depth, err);
    for (size_t i = 0; i < depth; i++) {
        out->order[i] = out->along[i] = (int32_t)i;
        if (known || covariance)
            out->variances[i] = known ? known->variances[i] : covariance[i * span + i % span];
        out->unit += out->variances[i] / (double)depth;
    }
    /* Inputs that never vary, or that overflow, say nothing about which errors matter. */
    if (!(out->unit > 1e-30 && out->unit < 1e30))
        out->unit = 0;
    else if (covariance || known)
        BF_TRY(decompose(out, known, covariance, group, whole, arena, err));
    if (out->feedback)
        return BF_OK;
    out->device.queue = NULL;
    for (size_t i = 0; i < depth; i++)
        out->diagonal[i] = out->pivots[i] = 1;
    return BF_OK;
}

bf_status bf_objective_create(const float *covariance, size_t depth, size_t group, double damping,
                              const bf_kernels *kernels, bf_parallel *parallel, bf_arena *arena,
                              bf_objective *out, bf_error *err)
{
    return bf_objective_create_on(NULL, NULL, covariance, depth, group, damping, kernels, parallel,
                                  arena, out, err);
}

bf_status bf_objective_create_on(bf_device_queue *device, const bf_factor *known,
                                 const float *covariance, size_t depth, size_t group,
                                 double damping, const bf_kernels *kernels, bf_parallel *parallel,
                                 bf_arena *arena, bf_objective *out, bf_error *err)
{
    return create(device, known, covariance, depth, group, true, damping, kernels, parallel, arena,
                  out, err);
}

bf_status bf_objective_factor(bf_device_queue *device, const float *covariance, size_t depth,
                              double damping, const bf_kernels *kernels, bf_parallel *parallel,
                              bf_arena *arena, bf_factor *out, bf_error *err)
{
    bf_objective o;
    const bf_status status = create(device, NULL, covariance, depth, depth, false, damping, kernels,
                                    parallel, arena, &o, err);
    bf_device_factor_clear(&o.device);
    if (status != BF_OK || !o.feedback || o.span < depth)
        return status;
    each_row(&(loading){&o, covariance, NULL}, complete_rows);
    *out = (bf_factor){o.damping, o.variances, o.feedback};
    return BF_OK;
}

size_t bf_objective_pitch(size_t columns)
{
    return (BF_CEIL_DIV(columns, BF_PANEL) | 1) * BF_PANEL;
}
