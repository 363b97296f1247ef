#include "worker/fit/objective.h"

#include <assert.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/device/kernels/arguments.h"

/* Products take BLOCK rows by CACHED_STEPS at a time, which stay in the cache. */
enum {
    BLOCK = BF_SWEEP_BLOCK,
    SMALL_BLOCK = BF_SWEEP_SMALL_BLOCK,
    CACHED_STEPS = 256,
    ATTEMPTS = 8
};

enum { SHARED_COLUMNS = 64, SHARED_ROWS = 32, SWEPT_ROWS = 24 }; /* in a piece of a loop */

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

static void accumulate(const bf_objective *o, const bf_patches *a, const float *b, size_t b_pitch,
                       size_t columns, float *c, size_t c_pitch)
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

typedef struct {
    const bf_objective *objective;
    bf_patches weighted;
    const float *finished;
    float *rows;
} elimination;

static void eliminate_columns(void *user, size_t first, size_t end)
{
    const elimination *e = user;
    const size_t pitch = e->objective->pitch;
    accumulate(e->objective, &e->weighted, e->finished + first, pitch, end - first, e->rows + first,
               pitch);
}

/* Takes what the finished rows [from, first) account for off `rows` rows from `first`. */
static void eliminate(const bf_objective *o, size_t first, size_t rows, size_t from,
                      float *weighted, const int32_t *weighted_steps)
{
    for (size_t k = from; k < first; k++)
        for (size_t i = 0; i < rows; i++)
            weighted[(k - from) * BLOCK + i] =
                -o->pivots[k] * o->feedback[k * o->pitch + first + i];
    elimination e = {o,
                     {weighted, rows, first - from, o->along, weighted_steps},
                     o->feedback + from * o->pitch + first,
                     o->feedback + first * o->pitch + first};
    size_t columns = o->depth - first;
    double cost = (double)(rows * (first - from) * columns);
    bf_parallel_for(o->parallel, &(bf_loop){columns, SHARED_COLUMNS, cost, eliminate_columns, &e});
}

/* No exact pivot is below the damping. */
static bool is_sound(const bf_objective *o, size_t row)
{
    return o->pivots[row] > o->damping / 2;
}

/* Turns the upper triangle of `feedback` from H into F, a block of rows at a time. `weighted` has
 * room for [depth][BLOCK]. False if a pivot has lost too much to rounding. */
static bool factor(bf_objective *o, float *weighted, const int32_t *weighted_steps)
{
    for (size_t first = 0; first < o->depth; first += BF_PANEL) {
        size_t rows = BF_MIN((size_t)BF_PANEL, o->depth - first);
        if (first % BLOCK == 0)
            eliminate(o, first, BF_MIN((size_t)BLOCK, o->depth - first), 0, weighted,
                      weighted_steps);
        else
            eliminate(o, first, rows, first - first % BLOCK, weighted, weighted_steps);
        for (size_t i = first; i < first + rows; i++) {
            float *row = o->feedback + i * o->pitch;
            for (size_t k = first; k < i; k++) {
                const float *above = o->feedback + k * o->pitch;
                o->kernels->add_scaled(o->depth - i, above + i, -o->pivots[k] * above[i], row + i);
            }
            o->pivots[i] = row[i];
            if (!is_sound(o, i))
                return false;
            o->kernels->binary[BF_DIV](o->depth - i, row + i, 1, &o->pivots[i], 0, row + i);
        }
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

typedef struct {
    const bf_objective *objective;
    bf_sweep sweep;
    const float *values;
    size_t columns, pitch;
    void (*visit)(void *user, size_t i, const float *carry);
    void *user;
} sweeping;

/* Adds what values [from, end) give to the carries of `rows` rows from `first`. */
static void gather(const sweeping *s, size_t first, size_t rows, size_t from, size_t end,
                   float *carry)
{
    const bf_objective *o = s->objective;
    if (!o->feedback || from >= end)
        return;
    const float *matrix = s->sweep == BF_SWEEP_DESCENT ? o->off_diagonal : o->feedback;
    for (size_t row = first, count; row < first + rows; row += count) {
        const size_t base = row < o->span ? 0 : row - row % o->span, limit = base + o->span;
        const size_t low = BF_MAX(from, base), high = BF_MIN(end, limit);
        count = BF_MIN(first + rows, limit) - row;
        if (low >= high)
            continue;
        bf_patches a = {matrix + row * o->pitch + low - base, count, high - low, o->down, o->along};
        if (s->sweep == BF_SWEEP_FORWARD)
            a = (bf_patches){matrix + low * o->pitch + row - base, count, high - low, o->along,
                             o->down};
        accumulate(o, &a, s->values + low * s->pitch, s->pitch, s->columns,
                   carry + (row - first) * s->pitch, s->pitch);
    }
}

/* Rows [first, end) of a sweep over rows [from, to). */
typedef struct {
    const sweeping *s;
    size_t from, first, end, to;
    float *carries;
} block;

static void gather_outside(void *user, size_t low, size_t high)
{
    const block *b = user;
    const sweeping *s = b->s;
    float *carries = b->carries + low * s->pitch;
    if (s->sweep != BF_SWEEP_FEEDBACK)
        gather(s, b->first + low, high - low, b->from, b->first, carries);
    if (s->sweep != BF_SWEEP_FORWARD)
        gather(s, b->first + low, high - low, b->end, b->to, carries);
}

/* So that more cores can help than there are tiles, without narrower ones. */
static void share_gathering(block *b)
{
    const sweeping *s = b->s;
    const size_t steps = (s->sweep != BF_SWEEP_FEEDBACK ? b->first - b->from : 0) +
                         (s->sweep != BF_SWEEP_FORWARD ? b->to - b->end : 0);
    const size_t rows = b->end - b->first;
    const double cost = (double)(rows * BF_MIN(steps, s->objective->span) * s->columns);
    const bool shared = s->objective->feedback && bf_parallel_shares(s->objective->parallel, cost);
    bf_parallel_for(s->objective->parallel,
                    &(bf_loop){rows, shared ? SWEPT_ROWS : rows, cost, gather_outside, b});
}

/* Visits rows [from, to) in blocks of `size`. What the rows outside give them is in `carries`
 * already, unless they are all the rows. */
static void sweep_blocks(const sweeping *s, size_t from, size_t to, size_t size, float *carries)
{
    const bool backward = s->sweep != BF_SWEEP_FORWARD;
    const size_t blocks = BF_CEIL_DIV(to - from, size);
    for (size_t b = 0; b < blocks; b++) {
        size_t first = from + (backward ? blocks - 1 - b : b) * size,
               end = BF_MIN(first + size, to);
        float *own = size == BLOCK ? carries : carries + (first - from) * s->pitch;
        block rows = {s, from, first, end, to, own};
        if (size == BLOCK) {
            memset(own, 0, (end - first) * s->pitch * sizeof *own);
            share_gathering(&rows);
        } else {
            gather_outside(&rows, 0, end - first);
        }
        if (size > 1)
            sweep_blocks(s, first, end, size == BLOCK ? SMALL_BLOCK : 1, own);
        else
            s->visit(s->user, first, own);
    }
}

size_t bf_objective_tile(size_t channels)
{
    const size_t wanted = 8, unit = 32;
    return BF_CLAMP(BF_ROUND_UP(BF_CEIL_DIV(channels, wanted), unit), unit,
                    (size_t)BF_MOST_COLUMNS);
}

size_t bf_objective_pitch(size_t columns)
{
    return (BF_CEIL_DIV(columns, BF_PANEL) | 1) * BF_PANEL;
}

void bf_objective_sweep(const bf_objective *objective, bf_sweep sweep, const float *values,
                        size_t columns, size_t pitch,
                        void (*visit)(void *user, size_t i, const float *carry), void *user)
{
    const sweeping s = {objective, sweep, values, columns, pitch, visit, user};
    _Alignas(64) float carries[BLOCK * (BF_MOST_COLUMNS + BF_PANEL)];
    sweep_blocks(&s, 0, objective->depth, BLOCK, carries);
}

void bf_objective_carry(const bf_objective *objective, const bf_sweep_part *part)
{
    const sweeping s = {
        objective, BF_SWEEP_FEEDBACK, part->values, part->columns, part->pitch, NULL, NULL};
    const size_t rows = part->end - part->first;
    memset(part->carries, 0, rows * part->pitch * sizeof *part->carries);
    gather(&s, part->first, rows, part->end, objective->depth, part->carries);
}

void bf_objective_sweep_part(const bf_objective *objective, const bf_sweep_part *part,
                             void (*visit)(void *user, size_t i, const float *carry), void *user)
{
    const sweeping s = {
        objective, BF_SWEEP_FEEDBACK, part->values, part->columns, part->pitch, visit, user};
    sweep_blocks(&s, part->first, part->end, SMALL_BLOCK, part->carries);
}

typedef struct {
    const bf_objective *objective;
    float *values;
    size_t columns, pitch;
    bool backward;
} substitution;

static void substitute(void *user, size_t i, const float *carry)
{
    const substitution *s = user;
    const bf_kernels *kernels = s->objective->kernels;
    float *row = s->values + i * s->pitch;
    if (s->backward)
        kernels->binary[BF_DIV](s->columns, row, 1, &s->objective->pivots[i], 0, row);
    kernels->binary[BF_SUB](s->columns, row, 1, carry, 1, row);
}

typedef struct {
    const bf_objective *objective;
    const float *cross;
    float *rows;
    atomic_bool out_of_memory;
} regression;

static void regress_rows(void *user, size_t first, size_t end)
{
    regression *r = user;
    const bf_objective *o = r->objective;
    const size_t pitch = bf_objective_pitch(end - first);
    float *values = calloc(o->depth * pitch, sizeof *values);
    if (!values) {
        r->out_of_memory = true;
        return;
    }
    substitution s = {o, values, end - first, pitch, false};
    for (size_t c = 0; c < s.columns; c++) {
        for (size_t i = 0; i < o->depth; i++) {
            size_t at = (first + c) * o->depth + (size_t)o->order[i];
            values[i * pitch + c] = (float)(r->cross[at] / o->unit) + o->damping * r->rows[at];
        }
    }
    if (o->device.queue) {
        bf_device_solve(&o->device, values, s.columns, pitch);
    } else {
        bf_objective_sweep(o, BF_SWEEP_FORWARD, values, s.columns, pitch, substitute, &s);
        s.backward = true;
        bf_objective_sweep(o, BF_SWEEP_FEEDBACK, values, s.columns, pitch, substitute, &s);
    }
    for (size_t c = 0; c < s.columns; c++)
        for (size_t i = 0; i < o->depth; i++)
            r->rows[(first + c) * o->depth + (size_t)o->order[i]] = values[i * pitch + c];
    free(values);
}

bf_status bf_objective_regress(const bf_objective *o, const float *cross, size_t count, float *rows,
                               bf_error *err)
{
    if (!o->feedback)
        return BF_OK;
    regression r = {o, cross, rows, false};
    double cost = (double)(count * o->depth * o->depth);
    size_t step = o->device.queue ? bf_device_columns(o->depth) : bf_objective_tile(count);
    bf_parallel_for(o->device.queue ? NULL : o->parallel,
                    &(bf_loop){count, step, cost, regress_rows, &r});
    return r.out_of_memory ? BF_NO_MEMORY(err) : BF_OK;
}
