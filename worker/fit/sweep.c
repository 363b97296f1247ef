#include "worker/fit/sweep.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/device/kernels/arguments.h"

enum { BLOCK = BF_SWEEP_BLOCK, SMALL_BLOCK = BF_SWEEP_SMALL_BLOCK };
enum { SHARED_ROWS = 24 }; /* of a block, in a piece of a loop */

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
        bf_objective_accumulate(o, &a, s->values + low * s->pitch, s->pitch, s->columns,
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
                    &(bf_loop){rows, shared ? SHARED_ROWS : rows, cost, gather_outside, b});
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
