#include "worker/jobs/pass.h"

#include <math.h>

#include "common/base/util.h"
#include "worker/fit/weight.h"
#include "worker/jobs/aim.h"

enum { LARGEST_LANE_BLOCK = 2 << 20 }; /* that a lane keeps, since there may be many lanes */

typedef struct pass pass;
typedef bf_status pair_task(pass *p, bf_engine *engine, size_t pair, bf_error *err);

struct pass {
    bf_passes *all;
    int step;
    size_t channels, part_count;
    bf_aim aim;
    bf_picker picker;                 /* which only counts rows */
    bf_moments *parts[BF_MOST_PARTS]; /* to which the pairs are dealt in turn */
    bf_moments_options options;       /* of each part */
    bf_rounding codes;
    const bf_wave *wave;
    size_t prepared; /* the pairs before this one need no more preparing */
    size_t due;      /* those before this one are going into their parts */
    float **traced;  /* the targets of each pair that is in memory */
};

static bool is_traced(const pass *p)
{
    return p->all->targets.part_count > 0;
}

/* The targets of pairs [first, end). */
static size_t count_targets(const pass *p, size_t first, size_t end)
{
    if (first == end)
        return 0;
    const bf_frame_pair *pairs = p->wave->pairs, *last = &pairs[end - 1];
    const size_t rows =
        bf_picker_before(&p->picker, last->first_run + (size_t)last->quantized->runs);
    return (rows - bf_picker_before(&p->picker, pairs[first].first_run)) * p->channels;
}

static bf_status advance(const pass *p, bf_engine *engine, const bf_frame_pair *pair, bf_error *err)
{
    if (!is_traced(p))
        BF_TRY(bf_engine_run(engine, &p->all->floats, pair->floats, p->step, err));
    return bf_engine_run(engine, &p->all->quantized, pair->quantized, p->step, err);
}

/* Completes the targets of the picked rows, and holds the layer's padded input in held[0]. */
static bf_status find_targets(const pass *p, size_t index, bf_targets *t, bf_block *held[2],
                              bf_error *err)
{
    const bf_frame_pair *pair = &p->wave->pairs[index];
    t->values = p->traced[index];
    if (!is_traced(p)) {
        size_t most = p->picker.run_rows * p->channels * (size_t)pair->quantized->runs;
        if (!(held[1] = bf_pool_take(&t->engine->pool, most * sizeof(float))))
            return BF_NO_MEMORY(err);
        t->values = (float *)held[1]->data;
        BF_TRY(bf_targets_run(t, &p->all->floats, pair->floats, err));
        BF_TRY(bf_targets_set(t, pair->floats, err));
    }
    BF_TRY(bf_engine_pad(t->engine, &p->all->quantized, pair->quantized, &held[0], err));
    const bool aimed = is_traced(p) && index < p->prepared;
    return aimed ? BF_OK : bf_aim_adjust(&p->aim, t, pair->quantized, held[0]->data, err);
}

/* All that can be done for a pair without its part. */
static bf_status prepare(pass *p, bf_engine *engine, size_t index, bf_error *err)
{
    const bf_frame_pair *pair = &p->wave->pairs[index];
    const int runs = pair->quantized->runs;
    BF_TRY(advance(p, engine, pair, err));
    if (!is_traced(p) || !bf_aim_adjusts(&p->aim))
        return BF_OK;
    bf_picker picker = p->picker;
    bf_block *held[2] = {
        NULL, bf_pool_take(&engine->pool, picker.run_rows * (size_t)runs * sizeof *picker.rows)};
    if (!held[1])
        return BF_NO_MEMORY(err);
    picker.rows = (uint32_t *)held[1]->data;
    picker.run = pair->first_run;
    bf_picker_advance(&picker, runs);
    bf_status status =
        find_targets(p, index, &(bf_targets){engine, p->step, &picker, NULL}, held, err);
    for (int i = 0; i < 2; i++)
        bf_pool_release(&engine->pool, held[i]);
    return status;
}

static bf_status observe(pass *p, bf_engine *engine, size_t index, bf_error *err)
{
    const bf_frame_pair *pair = &p->wave->pairs[index];
    bf_moments **part = &p->parts[index % p->part_count];
    if (!*part)
        BF_TRY(bf_moments_create(&p->options, engine->kernels, part, err));
    BF_TRY(advance(p, engine, pair, err));
    bf_moments_seek(*part, pair->first_run);
    bf_targets t = {engine, p->step, bf_moments_pick(*part, pair->quantized->runs), NULL};
    bf_block *held[2] = {NULL};
    bf_status status = find_targets(p, index, &t, held, err);
    if (status == BF_OK)
        bf_moments_add(*part, held[0]->data, t.values);
    for (int i = 0; i < 2; i++)
        bf_pool_release(&engine->pool, held[i]);
    return status;
}

static bf_status on_a_lane(pass *p, pair_task *task, size_t index, bf_error *err)
{
    const bf_frame_pair *pair = &p->wave->pairs[index];
    bf_engine *home = p->all->work->engine, *lane;
    BF_TRY(bf_engine_claim_lane(home, &lane, err));
    pair->floats->pool = pair->quantized->pool = &lane->pool;
    bf_status status = task(p, lane, index, err);
    pair->floats->pool = pair->quantized->pool = &home->pool;
    if (lane != home)
        bf_pool_trim(&lane->pool, LARGEST_LANE_BLOCK);
    bf_engine_release_lane(lane);
    return status;
}

static bf_status fill_part(void *user, size_t part, bf_error *err)
{
    pass *p = user;
    for (size_t i = p->wave->done; i < p->due; i++)
        if (i % p->part_count == part)
            BF_TRY(on_a_lane(p, observe, i, err));
    if (p->due == bf_stash_count(p->all->stash))
        bf_moments_close(p->parts[part]);
    return BF_OK;
}

/* Parts are few and long, so the next wave's pairs keep the other threads busy meanwhile. */
static bf_status fill_or_prepare(void *user, size_t piece, bf_error *err)
{
    pass *p = user;
    return piece < p->part_count
               ? fill_part(p, piece, err)
               : on_a_lane(p, prepare, p->wave->first + piece - p->part_count, err);
}

static bf_status share(pass *p, size_t count, bf_status (*task)(void *, size_t, bf_error *))
{
    const bf_work *work = p->all->work;
    bf_parallel *parallel = bf_engine_has_lanes(work->engine) ? work->env->parallel : NULL;
    BF_TRY(bf_parallel_try(parallel, count, INFINITY, task, p, work->err));
    return bf_work_poll(work);
}

static bf_status take_targets(pass *p)
{
    const bf_wave *wave = p->wave;
    BF_TRY(bf_playback_load(&p->all->targets, count_targets(p, wave->first, wave->end),
                            count_targets(p, wave->done, wave->first)));
    for (size_t i = wave->first; i < wave->end; i++)
        BF_TRY(bf_playback_take(&p->all->targets, count_targets(p, i, i + 1), &p->traced[i]));
    return BF_OK;
}

static bf_status visit(void *user, bf_wave *wave)
{
    pass *p = user;
    p->wave = wave;
    if (is_traced(p))
        BF_TRY(take_targets(p));
    /* Pairs make finer pieces than parts do, but a small block is better finished while it is in
     * the cache, and a few large ones are better helped within their products. */
    const size_t count = wave->end - wave->first;
    const bool large = p->all->work->engine->program->most_runs == 1;
    const bool prepares = count >= BF_MOST_PARTS && (large || p->part_count < BF_MOST_PARTS);
    if (prepares) {
        p->due = wave->first;
        BF_TRY(share(p, p->part_count + count, fill_or_prepare));
        wave->done = p->due;
        p->prepared = wave->end;
    }
    if (!prepares || wave->end == bf_stash_count(p->all->stash)) {
        p->due = wave->end;
        BF_TRY(share(p, p->part_count, fill_part));
        wave->done = p->due;
    }
    return BF_OK;
}

static bf_status start_parts(pass *p, bf_arena *arena)
{
    const bf_work *work = p->all->work;
    const bf_step *step = &work->engine->program->steps[p->step];
    const bf_binding *quantized = &p->all->quantized;
    const bool coded = bf_binding_coded(quantized, step->inputs[0]);
    const size_t runs = (size_t)work->subject.runs, blocks = bf_stash_count(p->all->stash);
    if (coded)
        p->codes = bf_binding_rounding(quantized, step->inputs[0]);
    bf_moments_options options = {
        .layer = step->index,
        .im2col = &step->im2col,
        .runs = runs,
        .codes = coded ? &p->codes : NULL,
        .covariance = bf_fit_regresses(work->net, step->index, &step->im2col, runs),
        .targets = true,
        .device = work->device,
        .parallel = work->env->parallel,
        .tokens = bf_fit_reads_tokens(work->net, step->index, &step->im2col)};
    p->part_count = BF_CLAMP(blocks, 1, (size_t)bf_moments_parts(&options));
    if (p->part_count > 1)
        options.part_runs = BF_MIN(runs, BF_CEIL_DIV(blocks, p->part_count) *
                                             (size_t)work->engine->program->most_runs);
    p->options = options;
    if (!(p->traced = (float **)bf_arena_alloc(arena, blocks, sizeof(float *))))
        return BF_NO_MEMORY(work->err);
    /* Otherwise the threads that fill them make them. */
    if (blocks == 0)
        BF_TRY(bf_moments_create(&options, work->env->kernels, p->parts, work->err));
    return bf_picker_start(step->index, &step->im2col, runs, options.covariance, arena, &p->picker,
                           work->err);
}

static bf_status run(pass *p, bf_arena *arena, bf_statistics *out)
{
    bf_work *work = p->all->work;
    const bf_step *step = &work->engine->program->steps[p->step];
    p->channels = step->im2col.groups * step->im2col.columns;
    BF_TRY(start_parts(p, arena));
    BF_TRY(bf_aim_prepare(work->engine, &p->all->quantized, p->step, arena, &p->aim, work->err));
    const size_t targets = p->picker.wanted * p->channels;
    if (is_traced(p))
        bf_playback_seek(&p->all->targets, step->index, targets);
    const size_t run_bytes = targets * sizeof(float) / (size_t)BF_MAX(work->subject.runs, 1);
    BF_TRY(bf_stash_each(p->all->stash, run_bytes, visit, p, work->err));
    bf_moments_merge(p->parts, p->part_count);
    return bf_moments_finish(p->parts[0], arena, out, work->err);
}

bf_status bf_pass_run(bf_passes *passes, int step, bf_arena *arena, bf_statistics *out)
{
    pass p = {.all = passes, .step = step};
    bf_status status = run(&p, arena, out);
    for (size_t i = 0; i < BF_MOST_PARTS; i++)
        bf_moments_free(p.parts[i]);
    return status;
}
