#include "worker/fit/rounding.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"

/* Scales tried for a row, in each of the coarse and the fine search. Short rows are cheap, and gain
 * the most from a scale that happens to suit them. */
enum { TRIAL_BUDGET = 4608, LEAST_TRIALS = 4, MOST_TRIALS = 32, LONG_ROW = 2048 };

/* A long row's loss changes smoothly with its scale, so within this the coarse search is enough. */
static const float narrow_reach = 0.25F;

/* A tile of work. Each column is one channel at one trial scale, so that the kernels run across
 * columns. Matrices are [depth][pitch] in the objective's order, and grids [groups][pitch]. */
typedef struct {
    const bf_rounding_task *task;
    const bf_objective *objective;
    bf_qweight *out;
    size_t groups, pitch, trials;
    size_t first, channels, copies, columns; /* columns = channels * copies */
    float *weights, *codes, *errors;
    float *scales, *low, *high;
    bf_range *ranges; /* [groups][channels] */
    const float *importance;
    const float *operand; /* of the quadratic form being summed */
    float losses[BF_MOST_COLUMNS], factors[BF_MOST_COLUMNS];
    float best_losses[BF_MOST_COLUMNS], best_factors[BF_MOST_COLUMNS];
    float along_codes[BF_MOST_COLUMNS], along_errors[BF_MOST_COLUMNS];
} tile;

static void load(tile *t)
{
    size_t depth = t->objective->depth, group = (size_t)t->out->group;
    for (size_t c = 0; c < t->channels; c++) {
        const float *row = t->task->rows + (t->first + c) * depth;
        for (size_t i = 0; i < depth; i++)
            t->weights[i * t->pitch + c] = row[t->objective->order[i]];
        for (size_t g = 0; g < t->groups; g++)
            t->ranges[g * t->channels + c] = bf_range_of(
                t->objective->kernels, BF_MIN(group, depth - g * group), row + g * group);
    }
    for (float *row = t->weights; row < t->weights + depth * t->pitch; row += t->pitch)
        for (size_t j = t->channels; j < t->channels * t->copies; j++)
            row[j] = row[j - t->channels];
}

static void set_grids(tile *t)
{
    const bf_rounding_task *task = t->task;
    for (size_t g = 0; g < t->groups; g++) {
        for (size_t j = 0, c = 0; j < t->columns; j++, c = c + 1 < t->channels ? c + 1 : 0) {
            bf_grid grid = task->shared
                               ? *task->shared
                               : bf_codes_grid(&task->codes, t->ranges[g * t->channels + c],
                                               t->factors[j], task->least_scales[t->first + c]);
            t->scales[g * t->pitch + j] = grid.scale;
            t->low[g * t->pitch + j] = (float)(task->codes.low - grid.zero);
            t->high[g * t->pitch + j] = (float)(task->codes.high - grid.zero);
        }
    }
}

static void round_row(void *user, size_t i, const float *carry)
{
    tile *t = user;
    size_t at = i * t->pitch;
    size_t grid = t->groups == 1 ? 0 : (size_t)(t->objective->order[i] / t->out->group) * t->pitch;
    bf_round_row row = {t->weights + at, carry,          t->scales + grid,
                        t->low + grid,   t->high + grid, t->importance[i],
                        t->codes + at,   t->errors + at, t->losses};
    t->objective->kernels->round_row(t->columns, &row);
}

/* With feedback this rounds afresh and sums the loss. With coupling it is a pass of coordinate
 * descent: each code in turn becomes the best for all the others as they stand. */
static void round_all(tile *t, bf_sweep sweep)
{
    t->importance = t->objective->pivots;
    memset(t->losses, 0, sizeof t->losses);
    bf_objective_sweep(t->objective, sweep, t->errors, t->columns, t->pitch, round_row, t);
}

/* Tries factors spread evenly over `reach` either side of each channel's best so far. */
static void search_factors(tile *t, float reach)
{
    float centres[BF_MOST_COLUMNS];
    memcpy(centres, t->best_factors, sizeof centres);
    for (size_t trial = 0; trial < t->trials; trial += t->copies) {
        size_t copies = BF_MIN(t->copies, t->trials - trial);
        t->columns = t->channels * copies;
        for (size_t copy = 0; copy < copies; copy++) {
            float offset = reach * ((float)(2 * (trial + copy) + 1) / (float)t->trials - 1);
            for (size_t c = 0; c < t->channels; c++)
                t->factors[copy * t->channels + c] = centres[c] + offset;
        }
        set_grids(t);
        round_all(t, BF_SWEEP_FEEDBACK);
        for (size_t j = 0, c = 0; j < t->columns; j++, c = c + 1 < t->channels ? c + 1 : 0) {
            if (t->losses[j] < t->best_losses[c]) {
                t->best_losses[c] = t->losses[j];
                t->best_factors[c] = t->factors[j];
            }
        }
    }
}

/* With v the operand, adds row i's share of v'Hq and v'He. */
static void project_row(void *user, size_t i, const float *carry)
{
    tile *t = user;
    size_t at = i * t->pitch;
    for (size_t j = 0; j < t->columns; j++) {
        float product = t->objective->diagonal[i] * (t->operand[at + j] + carry[j]);
        t->along_codes[j] += product * t->codes[at + j];
        t->along_errors[j] += product * t->errors[at + j];
    }
}

/* For fixed codes q, the best scale is the present one plus q'He / q'Hq. */
static void solve_scales(tile *t)
{
    t->operand = t->codes;
    memset(t->along_codes, 0, sizeof t->along_codes);
    memset(t->along_errors, 0, sizeof t->along_errors);
    bf_objective_sweep(t->objective, BF_SWEEP_COUPLING, t->codes, t->columns, t->pitch, project_row,
                       t);
    for (size_t c = 0; c < t->columns; c++) {
        float scale = t->scales[c] + t->along_errors[c] / t->along_codes[c];
        if (isfinite(scale) && scale >= t->task->least_scales[t->first + c])
            t->scales[c] = scale;
    }
    for (size_t at = 0; at < t->objective->depth * t->pitch; at += t->pitch)
        for (size_t c = 0; c < t->columns; c++)
            t->errors[at + c] = t->weights[at + c] - t->codes[at + c] * t->scales[c];
}

static void polish(tile *t)
{
    bool free_scale = !t->task->shared && !t->task->codes.style->power_of_two && t->groups == 1;
    /* Long rows are dear, and a second pass does little for them. */
    for (int pass = t->objective->depth > LONG_ROW; pass < 2; pass++) {
        if (t->objective->feedback)
            round_all(t, BF_SWEEP_COUPLING);
        if (free_scale)
            solve_scales(t);
    }
}

static void store(const tile *t)
{
    size_t depth = t->objective->depth;
    bf_qweight *out = t->out;
    for (size_t c = 0; c < t->channels; c++) {
        int16_t *zeros = out->zeros + (t->first + c) * t->groups;
        int16_t *codes = out->codes + (t->first + c) * depth;
        for (size_t g = 0; g < t->groups; g++) {
            out->scales[(t->first + c) * t->groups + g] = t->scales[g * t->pitch + c];
            zeros[g] = (int16_t)(t->task->codes.low - (int32_t)t->low[g * t->pitch + c]);
        }
        for (size_t i = 0; i < depth; i++) {
            int32_t input = t->objective->order[i];
            int zero = zeros[t->groups == 1 ? 0 : input / out->group];
            codes[input] = (int16_t)((int)t->codes[i * t->pitch + c] + zero);
        }
    }
}

static void round_tile(tile *t, double *loss)
{
    const bf_codes *codes = &t->task->codes;
    float reach = (codes->most_factor - codes->least_factor) / 2;
    load(t);
    for (size_t c = 0; c < t->channels; c++) {
        t->best_losses[c] = INFINITY;
        t->best_factors[c] = codes->least_factor + reach;
    }
    if (reach > 0 && !t->task->shared) {
        search_factors(t, reach);
        if (t->objective->depth <= LONG_ROW || reach > narrow_reach)
            search_factors(t, reach * BF_MAX(2 / (float)t->trials, (float)0.15));
    }
    t->columns = t->channels;
    memcpy(t->factors, t->best_factors, sizeof t->factors);
    set_grids(t);
    round_all(t, BF_SWEEP_FEEDBACK);
    for (size_t c = 0; c < t->channels; c++)
        *loss += t->losses[c] * t->objective->unit;
    polish(t);
    store(t);
}

static bf_status round_tiles(tile *t, bf_arena *arena, double *loss, bf_error *err)
{
    size_t depth = t->objective->depth, count = t->task->count;
    t->trials = BF_CLAMP(TRIAL_BUDGET / depth, LEAST_TRIALS, MOST_TRIALS);
    size_t most = BF_MIN(count * t->trials, (size_t)BF_MOST_COLUMNS);
    t->pitch = bf_objective_pitch(most);
    BF_ALLOC(arena, t->weights, 3 * (depth + t->groups) * t->pitch, err);
    BF_ALLOC(arena, t->ranges, t->groups * BF_MIN(count, most), err);
    t->codes = t->weights + depth * t->pitch;
    t->errors = t->codes + depth * t->pitch;
    t->scales = t->errors + depth * t->pitch;
    t->low = t->scales + t->groups * t->pitch;
    t->high = t->low + t->groups * t->pitch;
    for (size_t done = 0; done < count; done += t->channels) {
        t->first = t->task->first + done;
        t->channels = BF_MIN(most, count - done);
        t->copies = BF_MIN(most / t->channels, t->trials);
        round_tile(t, loss);
    }
    return BF_OK;
}

bf_status bf_rounding_run(const bf_rounding_task *task, bf_qweight *out, double *loss,
                          bf_error *err)
{
    tile t = {.task = task,
              .objective = task->objective,
              .out = out,
              .groups = (size_t)bf_qweight_groups(out)};
    bf_arena arena = {0};
    bf_status status = round_tiles(&t, &arena, loss, err);
    bf_arena_clear(&arena);
    return status;
}
