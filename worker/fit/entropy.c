#include "worker/fit/entropy.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "common/quant/golomb.h"
#include "worker/fit/sweep.h"

enum { LEARNING_PASSES = 2, POLISH_PASSES = 3, CLOSE_TRIES = 4, MOST_TRIES = 12 };

/* The price of a bit, in squared steps. Fine uniform steps lose ln(2) / 6 of that for each bit. */
static const float bit_price = 0.135F;

/* On a bell curve of variance 1, a weight takes 1 / (2 ln(2)) bits for each unit of its square. */
static const float bits_a_square = 0.72F;

/* From this step up, most codes are zero. */
static const float sparse_step = 1.85F;

static const float coarse_factors[] = {0.78F, 0.88F, 1, 1.13F, 1.28F, 1.5F};
static const float fine_factors[] = {0.94F, 0.97F, 1.03F, 1.06F};

typedef struct {
    const bf_entropy_task *task;
    bf_qweight *out;
    /* The objective with a price of `stiffness` on each weight's square, and its least point. */
    bf_objective stiff;
    float stiffness;
    const float *aims;
    float *sizes; /* for each channel, the root mean square of its weights */
    float size, mean_pivot;
    float step; /* in units of `size` */
    float lengths[BF_GOLOMB_CODES];
    bool last; /* the pass that searches and polishes */
    float *losses;
    atomic_bool out_of_memory;
} pricing;

/* A column for each of some channels. Matrices are [depth][pitch], in the objective's order. */
typedef struct {
    const pricing *p;
    const bf_objective *objective;
    size_t first, columns, pitch;
    float *weights, *aims, *codes, *errors;
    const float *targets, *importance, *operand;
    float stiffness;
    float scales[BF_MOST_COLUMNS], prices[BF_MOST_COLUMNS], costs[BF_MOST_COLUMNS];
    float along_codes[BF_MOST_COLUMNS], along_errors[BF_MOST_COLUMNS];
} entropy_tile;

/* Smaller codes are never longer by much, so the nearest, the next towards 0 and 0 are enough. */
static void choose_row(void *user, size_t i, const float *carry)
{
    entropy_tile *t = user;
    const float *lengths = t->p->lengths + BF_GOLOMB_ZERO;
    const int top = t->p->task->format.levels / 2;
    const float stretch = t->importance[i] / (t->importance[i] - t->stiffness);
    for (size_t c = 0, at = i * t->pitch; c < t->columns; c++, at++) {
        float wanted = t->targets[at] + carry[c], scale = t->scales[c];
        float steps = fabsf(wanted) * stretch / scale + 0.5F;
        int nearest = steps < (float)top ? (int)steps : top, sign = wanted < 0 ? -1 : 1, best = 0;
        float least = t->importance[i] * wanted * wanted + t->prices[c] * lengths[0];
        for (int size = BF_MAX(nearest - 1, 1); size <= nearest; size++) {
            int code = sign * size;
            float real = (float)code * scale, miss = wanted - real;
            float cost = t->importance[i] * miss * miss - t->stiffness * real * real +
                         t->prices[c] * lengths[code];
            best = cost < least ? code : best;
            least = BF_MIN(least, cost);
        }
        t->codes[at] = (float)best;
        t->errors[at] = t->targets[at] - (float)best * scale;
        t->costs[c] += least;
    }
}

static void choose_all(entropy_tile *t, bf_sweep sweep)
{
    bool ahead = sweep == BF_SWEEP_FEEDBACK;
    const bf_objective *objective = ahead ? &t->p->stiff : t->objective;
    t->importance = ahead ? objective->pivots : objective->diagonal;
    t->targets = ahead ? t->aims : t->weights;
    t->stiffness = ahead ? t->p->stiffness : 0;
    memset(t->costs, 0, sizeof t->costs);
    bf_objective_sweep(objective, sweep, t->errors, t->columns, t->pitch, choose_row, t);
}

static void set_scale(entropy_tile *t, size_t c, float scale)
{
    t->scales[c] = BF_MAX(scale, t->p->task->least_scales[t->first + c]);
}

/* `least` has each channel's cost at its present scale, or infinity. */
static void search_scales(entropy_tile *t, const float *factors, size_t count, float *least)
{
    float centres[BF_MOST_COLUMNS], best[BF_MOST_COLUMNS];
    memcpy(centres, t->scales, sizeof centres);
    memcpy(best, t->scales, sizeof best);
    for (size_t trial = 0; trial < count; trial++) {
        for (size_t c = 0; c < t->columns; c++)
            set_scale(t, c, centres[c] * factors[trial]);
        choose_all(t, BF_SWEEP_FEEDBACK);
        for (size_t c = 0; c < t->columns; c++) {
            best[c] = t->costs[c] < least[c] ? t->scales[c] : best[c];
            least[c] = BF_MIN(least[c], t->costs[c]);
        }
    }
    memcpy(t->scales, best, sizeof best);
}

static void project_row(void *user, size_t i, const float *carry)
{
    entropy_tile *t = user;
    for (size_t c = 0, at = i * t->pitch; c < t->columns; c++, at++) {
        float product = t->objective->diagonal[i] * (t->operand[at] + carry[c]);
        t->along_codes[c] += product * t->codes[at];
        t->along_errors[c] += product * t->errors[at];
    }
}

/* With v the operand, sets v'Hq and v'He. */
static void project(entropy_tile *t, const float *operand)
{
    t->operand = operand;
    memset(t->along_codes, 0, sizeof t->along_codes);
    memset(t->along_errors, 0, sizeof t->along_errors);
    bf_objective_sweep(t->objective, BF_SWEEP_DESCENT, operand, t->columns, t->pitch, project_row,
                       t);
}

static void set_errors(entropy_tile *t)
{
    for (size_t at = 0; at < t->objective->depth * t->pitch; at += t->pitch)
        for (size_t c = 0; c < t->columns; c++)
            t->errors[at + c] = t->weights[at + c] - t->codes[at + c] * t->scales[c];
}

static void polish(entropy_tile *t)
{
    set_errors(t);
    for (int pass = 0; pass < POLISH_PASSES; pass++) {
        choose_all(t, BF_SWEEP_DESCENT);
        project(t, t->codes);
        for (size_t c = 0; c < t->columns; c++)
            if (t->along_codes[c] > 0)
                set_scale(t, c, t->scales[c] + t->along_errors[c] / t->along_codes[c]);
        set_errors(t);
    }
    project(t, t->errors);
}

static void load(entropy_tile *t)
{
    const pricing *p = t->p;
    size_t depth = t->objective->depth;
    /* The step at which so many levels best hold a bell curve, whatever their bits. */
    float root = sqrtf(sqrtf((float)p->task->format.levels)),
          least_step = 2.75F / (root * root * root);
    for (size_t c = 0; c < t->columns; c++) {
        for (size_t i = 0; i < depth; i++) {
            size_t at = (t->first + c) * depth + (size_t)t->objective->order[i];
            t->weights[i * t->pitch + c] = p->task->rows[at];
            t->aims[i * t->pitch + c] = p->aims[at];
        }
        float own = p->sizes[t->first + c];
        /* A small channel may matter less, or may only be in other units: this is halfway. */
        float step = p->step * sqrtf(p->size) * sqrtf(own);
        t->prices[c] = bit_price * p->mean_pivot * step * step;
        set_scale(t, c, BF_MAX(step, least_step * own));
    }
}

static void store(const entropy_tile *t)
{
    size_t depth = t->objective->depth;
    bf_qweight *out = t->p->out;
    for (size_t c = 0; c < t->columns; c++) {
        out->scales[t->first + c] = t->scales[c];
        t->p->losses[t->first + c] = t->along_errors[c];
        int16_t *codes = out->codes + (t->first + c) * depth;
        for (size_t i = 0; i < depth; i++)
            codes[t->objective->order[i]] = (int16_t)t->codes[i * t->pitch + c];
    }
}

static void round_channels(void *user, size_t first, size_t end)
{
    pricing *p = user;
    entropy_tile t = {.p = p,
                      .objective = p->task->objective,
                      .first = first,
                      .columns = end - first,
                      .pitch = bf_objective_pitch(end - first)};
    size_t size = t.objective->depth * t.pitch;
    if (!(t.weights = calloc(4 * size, sizeof(float)))) {
        p->out_of_memory = true;
        return;
    }
    t.codes = t.weights + size;
    t.errors = t.codes + size;
    t.aims = t.errors + size;
    load(&t);
    if (p->last) {
        float least[BF_MOST_COLUMNS];
        for (size_t c = 0; c < BF_MOST_COLUMNS; c++)
            least[c] = INFINITY;
        search_scales(&t, coarse_factors, BF_COUNT(coarse_factors), least);
        search_scales(&t, fine_factors, BF_COUNT(fine_factors), least);
    }
    choose_all(&t, BF_SWEEP_FEEDBACK);
    if (p->last)
        polish(&t);
    store(&t);
    free(t.weights);
}

static void learn_lengths(pricing *p)
{
    bf_golomb_tally tally = {0};
    for (int64_t i = 0; i < p->out->channels * p->out->length; i++)
        bf_golomb_add(&tally, (int8_t)p->out->codes[i]);
    bf_golomb_lengths(&tally, p->lengths);
}

/* The code suits the weights and they suit the code, so each is found from the other in turn. */
static void round_at_step(pricing *p)
{
    const bf_objective *objective = p->task->objective;
    /* Without this push a layer would seldom get enough zeros for runs, which are the cheaper. */
    for (int i = 0; i < BF_GOLOMB_CODES; i++)
        p->lengths[i] = i != BF_GOLOMB_ZERO && p->step >= sparse_step ? 2.25F : 0;
    for (int pass = 0; pass <= LEARNING_PASSES; pass++) {
        if (pass > 0)
            learn_lengths(p);
        p->last = pass == LEARNING_PASSES;
        double sweeps = p->last ? BF_COUNT(coarse_factors) + BF_COUNT(fine_factors) : 1;
        double cost = sweeps * (double)(p->out->channels * p->out->length) *
                      (BF_ELEMENT_COST + (double)objective->span);
        bf_parallel_for(objective->parallel, &(bf_loop){(size_t)p->out->channels, BF_MOST_COLUMNS,
                                                        cost, round_channels, p});
    }
}

/* Doubling the step saves about a bit a weight. That guides the tries until two enclose the aim. */
static void meet_allowance(pricing *p, const bf_allowance *allowance)
{
    const float count = (float)(p->out->channels * p->out->length);
    const int64_t close = allowance->aim / 256 + 128;
    float too_fine = 0, coarse_enough = INFINITY;
    for (int try = 1; try < MOST_TRIES && !p->out_of_memory; try++) {
        int64_t bits = bf_ethos_code_bits(&allowance->layer, p->out->codes);
        int64_t excess = bits - allowance->aim;
        if (bits <= allowance->limit && (try > CLOSE_TRIES || llabs(excess) <= close))
            return;
        *(excess > 0 ? &too_fine : &coarse_enough) = p->step;
        float change = 0.7F * ((float)excess + (float)close / 2) / count;
        float next = p->step * (1 + BF_CLAMP(change * (float)BF_MAX(try - 2, 1), -0.3F, 0.5F));
        if (try >= CLOSE_TRIES && isfinite(coarse_enough))
            next = coarse_enough;
        else if (next <= too_fine || next >= coarse_enough)
            next = sqrtf(too_fine * coarse_enough);
        if (next == p->step)
            return;
        p->step = next;
        round_at_step(p);
    }
}

static void measure_weights(pricing *p)
{
    const bf_objective *objective = p->task->objective;
    double pivots = 0, squares = 0;
    for (size_t i = 0; i < objective->depth; i++)
        pivots += objective->pivots[i];
    for (int64_t c = 0; c < p->out->channels; c++) {
        const float *row = p->task->rows + c * p->out->length;
        double square =
            objective->kernels->dot(objective->depth, row, row) / (double)objective->depth;
        p->sizes[c] = (float)sqrt(square);
        squares += square;
    }
    p->mean_pivot = (float)(pivots / (double)objective->depth);
    p->size = (float)sqrt(squares / (double)p->out->channels);
}

/* Rounding one weight at a time sees only that weight's bits, and would spread its error at any
 * cost in the bits of the rest. Those bits grow as the weights' squares. So that
 * much of the price moves into the objective, where feedback foresees it, and is taken off each
 * code's own. */
static bf_status stiffen(pricing *p, bf_arena *arena, bf_error *err)
{
    const bf_objective *own = p->task->objective;
    size_t channels = (size_t)p->out->channels, count = channels * own->depth;
    p->stiff = *own;
    p->aims = p->task->rows;
    if (!own->feedback)
        return BF_OK;
    double added = bits_a_square * bit_price * p->mean_pivot * p->step * p->step;
    BF_TRY(bf_objective_create(p->task->covariance, own->depth, own->depth, own->damping + added,
                               own->kernels, own->parallel, arena, &p->stiff, err));
    if (!p->stiff.feedback) {
        p->stiff = *own;
        return BF_OK;
    }
    p->stiffness = p->stiff.damping - own->damping;
    float *none, *aims = bf_arena_copy(arena, p->task->rows, count * sizeof *aims);
    BF_ALLOC(arena, none, count, err);
    if (!aims)
        return BF_NO_MEMORY(err);
    BF_TRY(bf_objective_regress(&p->stiff, none, channels, aims, err));
    for (size_t i = 0; i < count; i++)
        aims[i] = p->task->rows[i] - p->stiffness / p->stiff.damping * aims[i];
    p->aims = aims;
    return BF_OK;
}

static bf_status round_weight(pricing *p, double *loss, bf_arena *arena, bf_error *err)
{
    BF_ALLOC(arena, p->sizes, p->out->channels, err);
    BF_ALLOC(arena, p->losses, p->out->channels, err);
    measure_weights(p);
    BF_TRY(stiffen(p, arena, err));
    round_at_step(p);
    if (p->task->allowance)
        meet_allowance(p, p->task->allowance);
    for (int64_t c = 0; c < p->out->channels; c++)
        *loss += p->losses[c] * p->task->objective->unit;
    return p->out_of_memory ? BF_NO_MEMORY(err) : BF_OK;
}

bf_status bf_entropy_round(const bf_entropy_task *task, bf_qweight *out, double *loss,
                           bf_error *err)
{
    bf_arena arena = {0};
    pricing p = {.task = task, .out = out, .step = (float)task->format.step / 100};
    bf_status status = round_weight(&p, loss, &arena, err);
    bf_arena_clear(&arena);
    return status;
}
