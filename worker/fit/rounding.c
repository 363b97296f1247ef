#include "worker/fit/rounding.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/fit/sweep.h"

/* Scales tried for a row, in each of the coarse and the fine search. Short rows are cheap, and gain
 * the most from a scale that happens to suit them. */
enum { TRIAL_BUDGET = 4608, LEAST_TRIALS = 4, MOST_TRIALS = 32, LONG_ROW = 2048 };

/* The same for a group, in each layout: this many up to 4 bits, and half as many above. */
enum { GROUP_TRIALS = 16 };

/* A long row's loss changes smoothly with its scale. So its fine search takes two trials, within
 * the first of these it needs none, and within the second two coarse ones are enough. */
static const float narrow_reach = 0.25F, tiny_reach = 0.2F;

/* Narrow tiles waste some of a kernel's lanes, which is better only than an idle core. Those of
 * long rows stay wide, since their sweeps can be shared. */
enum { LEAST_TILE = 8 };

/* A tile of work. Each column is one channel at one trial scale, so that the kernels run across
 * columns. Matrices are [depth][pitch] in the objective's order, and grids [groups][width].
 * A device makes the copies of the weights for itself, so there `pitch` spans only the channels. */
typedef struct {
    const bf_rounding_task *task;
    const bf_objective *objective;
    bf_qweight *out;
    size_t groups, pitch, width, trials;     /* `width` spans all the columns */
    size_t first, channels, copies, columns; /* columns = channels * copies */
    float *weights, *codes, *errors;
    float *scales, *low, *high;
    float *carries, *outer_carries; /* [group][pitch], of the group being searched */
    float *least, *most;            /* each channel's range, or that group's */
    const float *operand;           /* of the quadratic form being summed */
    float *losses, *factors, *centres, *best_losses, *best_factors, *along_codes, *along_errors;
    bf_code_layout *best_layouts;
    bf_device_tile *device; /* NULL on the CPU */
} tile;

static size_t row_bytes(const tile *t)
{
    return t->width * sizeof(float);
}

static void load(tile *t)
{
    size_t depth = t->objective->depth;
    for (size_t c = 0; c < t->channels; c++) {
        const float *row = t->task->rows + (t->first + c) * depth;
        for (size_t i = 0; i < depth; i++)
            t->weights[i * t->pitch + c] = row[t->objective->order[i]];
        bf_range range = bf_range_of(t->objective->kernels, depth, row);
        t->least[c] = range.low;
        t->most[c] = range.high;
    }
    if (t->device) {
        bf_device_tile_load(t->device, t->weights);
        return;
    }
    for (float *row = t->weights; row < t->weights + depth * t->pitch; row += t->pitch)
        for (size_t j = t->channels; j < t->channels * t->copies; j++)
            row[j] = row[j - t->channels];
}

/* `layout` is NULL for each channel's best. */
static void set_grids(tile *t, size_t group, const bf_code_layout *layout)
{
    const bf_rounding_task *task = t->task;
    const bf_grid *shared = task->shared;
    for (size_t j = 0, c = 0; j < t->columns; j++, c = c + 1 < t->channels ? c + 1 : 0) {
        bf_levels levels =
            shared ? (bf_levels){shared->scale, (float)(task->codes.low - shared->zero),
                                 (float)(task->codes.high - shared->zero)}
                   : bf_codes_levels(&task->codes, layout ? *layout : t->best_layouts[c],
                                     (bf_range){t->least[c], t->most[c]}, t->factors[j],
                                     task->least_scales[t->first + c]);
        t->scales[group * t->width + j] = levels.scale;
        t->low[group * t->width + j] = levels.low;
        t->high[group * t->width + j] = levels.high;
    }
}

static size_t group_at(const tile *t, size_t position)
{
    return t->groups == 1 ? 0 : (uint32_t)t->objective->order[position] / (uint32_t)t->out->group;
}

/* The first position of the group that ends at `end`. A row's last group may be short. */
static size_t group_start(const tile *t, size_t end)
{
    const size_t size = (size_t)t->out->group;
    return end - BF_MIN(size, t->objective->depth - group_at(t, end - 1) * size);
}

static void round_row(void *user, size_t i, const float *carry)
{
    tile *t = user;
    size_t at = i * t->pitch;
    size_t grid = group_at(t, i) * t->width;
    bf_round_row row = {t->weights + at, carry,          t->scales + grid,
                        t->low + grid,   t->high + grid, t->objective->pivots[i],
                        t->codes + at,   t->errors + at, t->losses};
    t->objective->kernels->round_row(t->columns, &row);
}

/* With feedback this rounds afresh and sums the loss. Otherwise it is a pass of coordinate
 * descent: each code in turn becomes the best for all the others as they stand. */
static void round_all(tile *t, bf_sweep sweep)
{
    memset(t->losses, 0, row_bytes(t));
    if (t->device)
        bf_device_tile_round(t->device, sweep == BF_SWEEP_DESCENT, t->columns, t->scales,
                             t->losses);
    else
        bf_objective_sweep(t->objective, sweep, t->errors, t->columns, t->pitch, round_row, t);
}

static void forget_best(tile *t, float factor)
{
    for (size_t c = 0; c < t->channels; c++) {
        t->best_losses[c] = INFINITY;
        t->best_factors[c] = factor;
        t->best_layouts[c] = t->task->codes.layouts[0];
    }
}

static void keep_best(tile *t, const bf_code_layout *layout)
{
    for (size_t j = 0, c = 0; j < t->columns; j++, c = c + 1 < t->channels ? c + 1 : 0) {
        if (t->losses[j] < t->best_losses[c]) {
            t->best_losses[c] = t->losses[j];
            t->best_factors[c] = t->factors[j];
            t->best_layouts[c] = layout ? *layout : t->best_layouts[c];
        }
    }
}

static void set_best_grids(tile *t, size_t group)
{
    t->columns = t->channels;
    memcpy(t->factors, t->best_factors, row_bytes(t));
    set_grids(t, group, NULL);
}

/* One scale a channel */

/* Tries factors spread evenly over `reach` either side of each channel's centre. */
static void search_factors(tile *t, const bf_code_layout *layout, const float *centres, float reach,
                           size_t trials)
{
    for (size_t trial = 0; trial < trials; trial += t->copies) {
        size_t copies = BF_MIN(t->copies, trials - trial);
        t->columns = t->channels * copies;
        for (size_t copy = 0; copy < copies; copy++) {
            float offset = reach * ((float)(2 * (trial + copy) + 1) / (float)trials - 1);
            for (size_t c = 0; c < t->channels; c++)
                t->factors[copy * t->channels + c] = centres[c] + offset;
        }
        set_grids(t, 0, layout);
        round_all(t, BF_SWEEP_FEEDBACK);
        keep_best(t, layout);
    }
}

static void round_by_channel(tile *t)
{
    const bf_codes *codes = &t->task->codes;
    float reach = (codes->most_factor - codes->least_factor) / 2, *centres = t->centres;
    const bool is_long = t->objective->depth > LONG_ROW;
    forget_best(t, codes->least_factor + reach);
    if (reach > 0 && !t->task->shared) {
        memcpy(centres, t->best_factors, row_bytes(t));
        for (int k = 0; k < codes->layout_count; k++)
            search_factors(t, &codes->layouts[k], centres, reach,
                           is_long && reach < tiny_reach ? 2 : t->trials);
        memcpy(centres, t->best_factors, row_bytes(t));
        if (!is_long)
            search_factors(t, NULL, centres, reach * BF_MAX(2 / (float)t->trials, (float)0.15),
                           t->trials);
        else if (reach > narrow_reach)
            search_factors(t, NULL, centres, reach * 4 / (3 * (float)t->trials), 2);
    }
    set_best_grids(t, 0);
    round_all(t, BF_SWEEP_FEEDBACK);
}

/* Groups. Each gets its grid only when the sweep reaches it, so the trials see the errors that it
 * must make up for, and a scale that happens to suit them still does in the end. */

/* Leaves the row unrounded, to find the range that the group would take if it could. */
static void widen_range(void *user, size_t i, const float *carry)
{
    tile *t = user;
    const bf_kernels *kernels = t->objective->kernels;
    const float *weights = t->weights + i * t->pitch;
    float *wanted = t->codes + i * t->pitch;
    kernels->binary[BF_ADD](t->columns, weights, 1, carry, 1, wanted);
    kernels->binary[BF_SUB](t->columns, weights, 1, wanted, 1, t->errors + i * t->pitch);
    kernels->binary[BF_LEAST](t->columns, t->least, 1, wanted, 1, t->least);
    kernels->binary[BF_GREATEST](t->columns, t->most, 1, wanted, 1, t->most);
}

static void sweep_group(tile *t, const bf_sweep_part *part,
                        void (*visit)(void *user, size_t i, const float *carry))
{
    if (t->objective->feedback)
        memcpy(t->carries, t->outer_carries, (part->end - part->first) * t->pitch * sizeof(float));
    memset(t->losses, 0, row_bytes(t));
    bf_objective_sweep_part(t->objective, part, visit, t);
}

static void round_group(tile *t, size_t first, size_t end)
{
    const bf_codes *codes = &t->task->codes;
    const size_t group = group_at(t, first);
    bf_sweep_part part = {first, end, t->errors, t->columns, t->pitch, t->outer_carries};
    bf_objective_carry(t->objective, &part);
    part.carries = t->carries;
    memset(t->least, 0, row_bytes(t));
    memset(t->most, 0, row_bytes(t));
    sweep_group(t, &part, widen_range);

    /* A group has shorter tails than a channel. */
    const float least = sqrtf(codes->least_factor), reach = codes->most_factor - least;
    forget_best(t, 1);
    for (int k = 0; k < codes->layout_count; k++) {
        for (size_t trial = 0; reach > 0 && trial < t->trials; trial++) {
            for (size_t c = 0; c < t->columns; c++)
                t->factors[c] = least + reach * ((float)trial + 0.5F) / (float)t->trials;
            set_grids(t, group, &codes->layouts[k]);
            sweep_group(t, &part, round_row);
            keep_best(t, &codes->layouts[k]);
        }
    }
    set_best_grids(t, group);
    sweep_group(t, &part, round_row);
}

static void round_by_group(tile *t)
{
    float totals[BF_MOST_COLUMNS] = {0};
    t->columns = t->channels;
    for (size_t end = t->objective->depth, first; end > 0; end = first) {
        first = group_start(t, end);
        round_group(t, first, end);
        t->objective->kernels->binary[BF_ADD](t->columns, totals, 1, t->losses, 1, totals);
    }
    memcpy(t->losses, totals, t->columns * sizeof *totals);
}

/* Finishing */

static bool lacks_zero(const tile *t, size_t grid)
{
    return t->low[grid] != floorf(t->low[grid]);
}

/* With v the operand, adds row i's share of v'Hq and v'He. */
static void project_row(void *user, size_t i, const float *carry)
{
    tile *t = user;
    size_t at = i * t->pitch;
    float *restrict along_codes = t->along_codes, *restrict along_errors = t->along_errors;
    for (size_t j = 0; j < t->columns; j++) {
        float product = t->objective->diagonal[i] * (t->operand[at + j] + carry[j]);
        along_codes[j] += product * t->codes[at + j];
        along_errors[j] += product * t->errors[at + j];
    }
}

/* For fixed codes q, the best scale is the present one plus q'He / q'Hq. */
static void solve_scales(tile *t)
{
    t->operand = t->codes;
    memset(t->along_codes, 0, row_bytes(t));
    memset(t->along_errors, 0, row_bytes(t));
    if (t->device)
        bf_device_tile_project(t->device, t->along_codes);
    else
        bf_objective_sweep(t->objective, BF_SWEEP_DESCENT, t->codes, t->columns, t->pitch,
                           project_row, t);
    for (size_t c = 0; c < t->columns; c++) {
        float scale = t->scales[c] + t->along_errors[c] / t->along_codes[c];
        float least = t->task->least_scales[t->first + c] * (lacks_zero(t, c) ? 2 : 1);
        if (isfinite(scale) && scale >= least)
            t->scales[c] = scale;
    }
    if (t->device)
        bf_device_tile_rescale(t->device, t->scales);
    for (size_t at = 0; !t->device && at < t->objective->depth * t->pitch; at += t->pitch)
        for (size_t c = 0; c < t->columns; c++)
            t->errors[at + c] = t->weights[at + c] - t->codes[at + c] * t->scales[c];
}

static void polish(tile *t)
{
    /* Long rows are dear. Solving for their scales gains under 0.5%, and a second pass little more,
     * as it does for groups. */
    const bool briefly = t->objective->depth > LONG_ROW || t->groups > 1;
    const bool free_scale = !t->task->shared && !t->task->codes.style->power_of_two &&
                            !t->task->codes.half_scales && !briefly;
    for (int pass = briefly; pass < 2; pass++) {
        if (t->objective->feedback)
            round_all(t, BF_SWEEP_DESCENT);
        if (free_scale)
            solve_scales(t);
    }
}

/* Halves are stored doubled, as odd codes with half the scale. */
static void store(const tile *t)
{
    const size_t depth = t->objective->depth;
    bf_qweight *out = t->out;
    for (size_t end = depth, first; end > 0; end = first) {
        const size_t g = group_at(t, end - 1);
        first = group_start(t, end);
        for (size_t c = 0; c < t->channels; c++) {
            const size_t grid = g * t->width + c, to = (t->first + c) * t->groups + g;
            const float steps = lacks_zero(t, grid) ? 2 : 1;
            const int zero = lacks_zero(t, grid) ? 0 : t->task->codes.low - (int)t->low[grid];
            int16_t *codes = out->codes + (t->first + c) * depth;
            out->scales[to] = t->scales[grid] / steps;
            out->zeros[to] = (int16_t)zero;
            for (size_t i = first; i < end; i++)
                codes[t->objective->order[i]] =
                    (int16_t)((int)(t->codes[i * t->pitch + c] * steps) + zero);
        }
    }
}

/* `losses` has an item for each of the tile's channels. */
static void round_tile(tile *t, float *losses)
{
    load(t);
    if (t->groups > 1)
        round_by_group(t);
    else
        round_by_channel(t);
    memcpy(losses, t->losses, t->channels * sizeof *losses);
    polish(t);
    if (t->device)
        bf_device_tile_read(t->device, t->codes);
    store(t);
}

static bf_status allocate(tile *t, bf_arena *arena)
{
    /* Apart, they are small enough for malloc to keep their pages for the next tile. */
    size_t size = t->objective->depth * t->pitch;
    BF_ALLOC(arena, t->weights, size, NULL);
    BF_ALLOC(arena, t->codes, size, NULL);
    BF_ALLOC(arena, t->errors, t->device ? 0 : size, NULL);
    BF_ALLOC(arena, t->scales, 3 * t->groups * t->width, NULL);
    if (t->groups > 1) {
        BF_ALLOC(arena, t->carries, (size_t)t->out->group * t->pitch, NULL);
        BF_ALLOC(arena, t->outer_carries, (size_t)t->out->group * t->pitch, NULL);
    }
    t->low = t->scales + t->groups * t->width;
    t->high = t->low + t->groups * t->width;
    float *all, **rows[] = {&t->least,        &t->most,        &t->losses,
                            &t->factors,      &t->centres,     &t->best_losses,
                            &t->best_factors, &t->along_codes, &t->along_errors};
    BF_ALLOC(arena, all, BF_COUNT(rows) * t->width, NULL);
    for (size_t i = 0; i < BF_COUNT(rows); i++)
        *rows[i] = all + i * t->width;
    BF_ALLOC(arena, t->best_layouts, t->width, NULL);
    return BF_OK;
}

typedef struct {
    const bf_rounding_task *task;
    bf_qweight *out;
    size_t trials, most_columns;
    bool on_device;
    float *losses; /* for each of the task's channels */
    atomic_bool out_of_memory;
} tiling;

static void round_channels(void *user, size_t first, size_t end)
{
    tiling *all = user;
    if (bf_parallel_is_cancelled(all->task->objective->parallel))
        return;
    tile t = {.task = all->task,
              .objective = all->task->objective,
              .out = all->out,
              .groups = (size_t)bf_qweight_groups(all->out),
              .trials = all->trials,
              .first = all->task->first + first,
              .channels = end - first,
              .copies = BF_MIN(all->most_columns / (end - first), all->trials)};
    if (t.groups > 1)
        t.copies = 1;
    t.width = bf_objective_pitch(t.channels * t.copies);
    t.pitch = all->on_device ? bf_objective_pitch(t.channels) : t.width;
    bf_device_tile device = {&t.objective->device, t.channels, t.pitch, .width = t.width};
    t.device = all->on_device ? &device : NULL;
    bf_arena arena = {0};
    if (allocate(&t, &arena) == BF_OK)
        round_tile(&t, all->losses + first);
    else
        all->out_of_memory = true;
    bf_device_tile_clear(&device);
    bf_arena_clear(&arena);
}

bf_status bf_rounding_run(const bf_rounding_task *task, bf_qweight *out, double *loss,
                          bf_error *err)
{
    const bf_objective *objective = task->objective;
    const size_t depth = objective->depth;
    tiling all = {.task = task,
                  .out = out,
                  .trials = BF_CLAMP(TRIAL_BUDGET / depth, LEAST_TRIALS, MOST_TRIALS),
                  .losses = calloc(task->count, sizeof *all.losses)};
    if (!all.losses)
        return BF_NO_MEMORY(err);
    if (bf_qweight_groups(out) > 1)
        all.trials = out->bits > 4 ? GROUP_TRIALS / 2 : GROUP_TRIALS;
    double cost = (double)(task->count * all.trials * depth) *
                  (BF_ELEMENT_COST + (objective->feedback ? (double)objective->span : 0));
    /* A group's trials are too short to repay a device's launches. */
    all.on_device = objective->device.queue && bf_qweight_groups(out) == 1;
    all.most_columns = all.on_device ? bf_device_columns(depth) : BF_MOST_COLUMNS;
    size_t channels = all.most_columns;
    if (!all.on_device && objective->feedback)
        channels = bf_objective_tile(task->count);
    const size_t hands = 1 + (size_t)BF_MAX(bf_parallel_idle_cores(objective->parallel), 0);
    if (!all.on_device && depth <= LONG_ROW && bf_parallel_shares(objective->parallel, cost))
        channels = BF_MIN(channels, BF_ROUND_UP(BF_CEIL_DIV(task->count, hands), LEAST_TILE));
    bf_parallel_for(all.on_device ? NULL : objective->parallel,
                    &(bf_loop){task->count, channels, cost, round_channels, &all});
    for (size_t c = 0; c < task->count; c++)
        *loss += all.losses[c] * objective->unit;
    free(all.losses);
    if (bf_parallel_is_cancelled(objective->parallel))
        return BF_FAIL(err, BF_STOPPED, "the job was cancelled");
    return all.out_of_memory ? BF_NO_MEMORY(err) : BF_OK;
}
