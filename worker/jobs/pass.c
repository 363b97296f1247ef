#include "worker/jobs/pass.h"

#include <math.h>

#include "common/base/util.h"
#include "worker/fit/weight.h"
#include "worker/jobs/aim.h"

enum { LARGEST_LANE_BLOCK = 256 << 10 }; /* that a lane keeps, since there may be many lanes */

typedef struct {
    bf_moments *moments;
    bf_status status;
    bf_error error;
} part;

typedef struct pass pass;
typedef bf_status pair_task(const pass *p, bf_engine *engine, const bf_frame_pair *pair, part *own);

struct pass {
    bf_passes *all;
    int step;
    size_t channels, part_count;
    bf_aim aim;
    bf_picker picker; /* which only counts rows */
    part parts[BF_MOST_PARTS];
    bf_moments_options options; /* of each part */
    bf_rounding codes;
    bf_wave wave;
    float **traced; /* the targets of each pair of that wave */
    pair_task *task;
    size_t hands; /* that the wave's pairs are dealt out to, in turn */
};

static bool is_traced(const pass *p)
{
    return p->all->targets.part_count > 0;
}

/* The targets of the runs from the first pair's to the last's. */
static size_t count_targets(const pass *p, const bf_frame_pair *first, const bf_frame_pair *last)
{
    const size_t end =
        bf_picker_before(&p->picker, last->first_run + (size_t)last->quantized->runs);
    return (end - bf_picker_before(&p->picker, first->first_run)) * p->channels;
}

static bf_status advance(const pass *p, bf_engine *engine, const bf_frame_pair *pair, part *own)
{
    if (!is_traced(p))
        BF_TRY(bf_engine_run(engine, &p->all->floats, pair->floats, p->step, &own->error));
    return bf_engine_run(engine, &p->all->quantized, pair->quantized, p->step, &own->error);
}

static bf_status add_rows(const pass *p, bf_engine *engine, const bf_frame_pair *pair, part *own,
                          bf_block *held[2])
{
    const int runs = pair->quantized->runs;
    bf_moments_seek(own->moments, pair->first_run);
    bf_targets t = {engine, p->step, bf_moments_pick(own->moments, runs), NULL};
    if (is_traced(p)) {
        t.values = p->traced[pair - p->wave.pairs];
    } else {
        size_t most = p->picker.run_rows * p->channels * (size_t)runs;
        if (!(held[0] = bf_pool_take(&engine->pool, most * sizeof(float))))
            return BF_NO_MEMORY(&own->error);
        t.values = (float *)held[0]->data;
        BF_TRY(bf_targets_run(&t, &p->all->floats, pair->floats, &own->error));
        BF_TRY(bf_targets_set(&t, pair->floats, &own->error));
    }
    BF_TRY(bf_engine_pad(engine, &p->all->quantized, pair->quantized, &held[1], &own->error));
    BF_TRY(bf_aim_adjust(&p->aim, &t, pair->quantized, held[1]->data, &own->error));
    bf_moments_add(own->moments, held[1]->data, t.values);
    return BF_OK;
}

static bf_status observe(const pass *p, bf_engine *engine, const bf_frame_pair *pair, part *own)
{
    bf_block *held[2] = {NULL};
    if (!own->moments)
        BF_TRY(bf_moments_create(&p->options, engine->kernels, &own->moments, &own->error));
    BF_TRY(advance(p, engine, pair, own));
    bf_status status = add_rows(p, engine, pair, own, held);
    for (int i = 0; i < 2; i++)
        bf_pool_release(&engine->pool, held[i]);
    return status;
}

static void play_hand(void *user, size_t hand, size_t end)
{
    (void)end;
    pass *p = user;
    part *own = &p->parts[hand];
    bf_engine *home = p->all->work->engine, *engine;
    if ((own->status = bf_engine_claim_lane(home, &engine, &own->error)) != BF_OK)
        return;
    for (size_t i = p->wave.first; own->status == BF_OK && i < p->wave.end; i++) {
        const bf_frame_pair *pair = &p->wave.pairs[i];
        if (i % p->hands != hand)
            continue;
        pair->floats->pool = pair->quantized->pool = &engine->pool;
        own->status = p->task(p, engine, pair, own);
        pair->floats->pool = pair->quantized->pool = &home->pool;
    }
    if (engine != home)
        bf_pool_trim(&engine->pool, LARGEST_LANE_BLOCK);
    bf_engine_release_lane(engine);
    if (own->status == BF_OK && p->task == observe && p->wave.end == bf_stash_count(p->all->stash))
        bf_moments_close(own->moments);
}

static bf_status deal(pass *p, pair_task *task, size_t hands)
{
    const bf_work *work = p->all->work;
    p->task = task;
    p->hands = hands;
    bf_parallel_for(bf_engine_has_lanes(work->engine) ? work->env->parallel : NULL,
                    &(bf_loop){hands, 1, INFINITY, play_hand, p});
    for (const part *own = p->parts; own < p->parts + hands; own++)
        if (own->status != BF_OK)
            return BF_FAIL(work->err, own->status, "%s", own->error.message);
    return bf_work_poll(work);
}

static bf_status visit(void *user, const bf_wave *wave)
{
    pass *p = user;
    const bf_frame_pair *pairs = wave->pairs;
    p->wave = *wave;
    if (is_traced(p))
        BF_TRY(bf_playback_load(&p->all->targets,
                                count_targets(p, &pairs[wave->first], &pairs[wave->end - 1])));
    for (size_t i = wave->first; is_traced(p) && i < wave->end; i++)
        BF_TRY(bf_playback_take(&p->all->targets, count_targets(p, &pairs[i], &pairs[i]),
                                &p->traced[i]));
    /* A few large blocks are better helped within their products. */
    if (p->part_count < BF_MOST_PARTS && wave->end - wave->first >= BF_MOST_PARTS)
        BF_TRY(deal(p, advance, BF_MOST_PARTS));
    return deal(p, observe, p->part_count);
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
        BF_TRY(bf_moments_create(&options, work->env->kernels, &p->parts->moments, work->err));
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
    if (is_traced(p))
        bf_playback_seek(&p->all->targets, step->index);
    const size_t run_bytes =
        p->picker.wanted * p->channels * sizeof(float) / (size_t)BF_MAX(work->subject.runs, 1);
    BF_TRY(bf_stash_each(p->all->stash, run_bytes, visit, p, work->err));
    for (size_t i = 1; i < p->part_count; i++)
        bf_moments_merge(p->parts->moments, p->parts[i].moments);
    return bf_moments_finish(p->parts->moments, arena, out, work->err);
}

bf_status bf_pass_run(bf_passes *passes, int step, bf_arena *arena, bf_statistics *out)
{
    pass p = {.all = passes, .step = step};
    bf_status status = run(&p, arena, out);
    for (size_t i = 0; i < BF_MOST_PARTS; i++)
        bf_moments_free(p.parts[i].moments);
    return status;
}
