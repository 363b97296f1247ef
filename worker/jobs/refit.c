/* The job that goes through a point's layers in order, and fits each to turn the input that the
 * quantized layers before it really give into the output that the float model has there. */
#include <math.h>
#include <string.h>

#include "worker/fit/weight.h"
#include "worker/jobs/allowances.h"
#include "worker/jobs/blocks.h"
#include "worker/jobs/pass.h"

static const size_t memory_limit = (size_t)256 << 20;

typedef struct {
    bf_work *work;
    bf_point point;
    double pull;
    bf_allowances *allowances; /* NULL without a limit on the size */
    bf_passes passes;
    int step;       /* being fitted */
    float **biases; /* for each layer, a new one that its stored weight has yet to get; or NULL */
} refitting;

void bf_refit_spec(const bf_subject *subject, const bf_hash *trace, const bf_net *net,
                   const bf_point *point, double pull, bf_size_limit limit, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_REFIT, subject, spec);
    bf_playback_spec(trace, spec);
    bf_pack_real(spec, pull);
    bf_pack_int(spec, limit.storage);
    bf_pack_int(spec, limit.room);
    bf_point_pack(net, point, spec);
}

static bf_status keep_block(void *user, bf_work_block *block)
{
    refitting *r = user;
    bf_frame *frame = block->frame, *floats;
    BF_TRY(r->passes.targets.part_count
               ? bf_frame_create(frame->pool, frame->slot_count, frame->runs, &floats, block->err)
               : bf_frame_copy(frame, &floats, block->err));
    /* As codes, the inputs take a quarter of the room. */
    bf_status status =
        bf_engine_run(block->engine, &r->passes.quantized, frame, r->step, block->err);
    if (status == BF_OK)
        status = bf_blocks_begin_turn(block);
    if (status != BF_OK) {
        bf_frame_free(floats);
        return status;
    }
    block->frame = NULL;
    status = bf_stash_add(r->passes.stash, floats, frame, block->err);
    bf_blocks_end_turn(block);
    return status;
}

static bool is_regressed(const refitting *r, const bf_step *step)
{
    return bf_fit_regresses(r->work->net, step->index, &step->im2col,
                            (size_t)r->work->subject.runs);
}

/* The codes stay, so the pass goes on with them as they are packed. */
static bf_status correct_bias(refitting *r, const bf_statistics *statistics, bf_arena *arena)
{
    bf_work *work = r->work;
    const int layer = statistics->layer, site = work->net->layers[layer].weight;
    bf_qweight weight;
    BF_TRY(bf_qweight_load(work->net, site, &work->env->blobs, &r->point.weights[site], arena,
                           &weight, work->err));
    BF_TRY(bf_fit_bias(statistics, &weight, work->env->parallel, work->err));
    const size_t channels = (size_t)weight.channels;
    BF_ALLOC(&work->arena, r->biases[layer], channels + BF_SPARE_CHANNELS, work->err);
    memcpy(r->biases[layer], bf_qweight_bias(&weight, layer), channels * sizeof(float));
    return bf_binding_set_bias(&r->passes.quantized, &work->engine->program->steps[r->step],
                               r->biases[layer], &work->arena, work->err);
}

static bf_status store_biases(void *user, size_t index, bf_error *err)
{
    const refitting *r = user;
    const bf_net *net = r->work->net;
    const bf_blobs *blobs = &r->work->env->blobs;
    const int site = (int)index;
    bool changed = false;
    for (int i = 0; i < net->layer_count; i++)
        changed |= net->layers[i].weight == site && r->biases[i];
    if (!changed)
        return BF_OK;
    bf_arena arena = {0};
    bf_qweight weight;
    bf_status status =
        bf_qweight_load(net, site, blobs, &r->point.weights[site], &arena, &weight, err);
    for (int i = 0; status == BF_OK && i < weight.bias_count; i++)
        if (r->biases[weight.biases[i].layer])
            weight.biases[i].values = r->biases[weight.biases[i].layer];
    if (status == BF_OK)
        status = bf_qweight_save(&weight, blobs, &r->point.weights[site], err);
    bf_arena_clear(&arena);
    return status;
}

/* *usable is false if the weight breaks a limit. */
static bf_status solve(const refitting *r, bf_statistics *statistics, bf_arena *arena,
                       bf_qweight *weight, bool *usable)
{
    const bf_work *work = r->work;
    const bf_layer *layer = &work->net->layers[statistics->layer];
    int input = work->engine->program->steps[r->step].inputs[0];
    int input_bits = bf_binding_bits(&r->passes.quantized, input);
    bool integer = input_bits != BF_FLOAT_BITS;
    /* The fewer the rows for each input, the more of the solution is noise. */
    double trust = (double)statistics->rows / (double)(statistics->rows + statistics->depth);
    bf_fit fit = {.net = work->net,
                  .kernels = work->env->kernels,
                  .parallel = work->env->parallel,
                  .device = work->device,
                  .site = layer->weight,
                  .use_count = 1,
                  .uses = statistics,
                  .least_input_scale =
                      integer ? bf_binding_rounding(&r->passes.quantized, input).scale : 0,
                  .pull = (float)(r->pull * trust)};
    bf_allowance allowance;
    if (r->allowances) {
        allowance = bf_allowances_next(r->allowances, statistics->layer);
        fit.allowance = &allowance;
    }
    bf_fitted fitted;
    BF_TRY(
        bf_fit_weight(&fit, BF_FORMAT(r->point.formats[layer->weight]), arena, &fitted, work->err));
    *weight = fitted.weight;
    *usable = !integer || !layer->accumulator_bits ||
              bf_qweight_accumulator_bits(weight, input_bits) <= layer->accumulator_bits;
    if (*usable && r->allowances)
        *usable = bf_allowances_spend(r->allowances, statistics->layer, &allowance, weight);
    return BF_OK;
}

static bf_status refit_layer(refitting *r, bf_arena *arena)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    const bf_step *step = &program->steps[r->step];
    int site = work->net->layers[step->index].weight;
    bf_statistics statistics;
    bf_qweight weight;
    BF_TRY(bf_pass_run(&r->passes, r->step, arena, &statistics));
    if (!statistics.target)
        return BF_OK;
    bool solved = false;
    if (statistics.cross)
        BF_TRY(solve(r, &statistics, arena, &weight, &solved));
    BF_TRY(bf_work_poll(work));
    if (!solved)
        return correct_bias(r, &statistics, arena);
    BF_TRY(bf_qweight_save(&weight, &work->env->blobs, &r->point.weights[site], work->err));
    return bf_binding_update(&r->passes.quantized, step, work->engine->weights, &work->env->blobs,
                             &work->arena, work->err);
}

static bool is_fitted(const refitting *r, const bf_step *step)
{
    return step->kind == BF_STEP_LINEAR &&
           r->point.bits[r->work->net->layers[step->index].weight] != BF_FLOAT_BITS;
}

static bf_status limit_size(refitting *r, bf_size_limit limit)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    bool *changing;
    BF_ALLOC(&work->arena, changing, work->net->layer_count, work->err);
    BF_ALLOC(&work->arena, r->allowances, 1, work->err);
    for (const bf_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (is_fitted(r, step))
            changing[step->index] = is_regressed(r, step);
    return bf_allowances_start(work->net, &r->point, changing, limit, &work->env->blobs,
                               &work->arena, r->allowances, work->err);
}

/* In proportion to the time that a step's fit takes: its pass, products and rounding. */
static double weigh_step(const refitting *r, const bf_step *step)
{
    const double sweeps = 10;
    const bf_im2col *p = &step->im2col;
    if (!is_fitted(r, step))
        return 0;
    double pass = (double)(p->groups * p->depth * p->columns * p->rows) * r->work->subject.runs;
    if (!is_regressed(r, step))
        return pass;
    double rows = (double)bf_picker_wanted(p->depth, p->groups, p->rows * r->work->subject.runs);
    double depth = (double)p->depth, columns = (double)p->columns;
    return pass + (double)p->groups * depth *
                      (rows * (depth / 2 + 2 * columns) + sweeps * depth * columns);
}

/* Of the first fitted layer from that step on. */
static void foresee_targets(const refitting *r, int step)
{
    const bf_program *program = r->work->engine->program;
    while (step < program->step_count && !is_fitted(r, &program->steps[step]))
        step++;
    if (step < program->step_count)
        bf_playback_foresee(&r->passes.targets, program->steps[step].index);
}

static bf_status run(refitting *r)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    BF_TRY(bf_playback_open(work, &r->passes.targets));
    r->pull = bf_unpack_real(&work->spec);
    work->spec.failed |= !(r->pull > 0 && r->pull <= 1);
    bf_size_limit limit = {.storage =
                               (bf_storage)bf_unpack_int(&work->spec, 0, BF_STORAGE_COUNT - 1)};
    limit.room = bf_unpack_int(&work->spec, 0, INT64_MAX / 2);
    BF_TRY(bf_unpack_check(&work->spec, "a refit job", work->err));
    BF_TRY(bf_point_unpack(work->net, work->spec.rest, &work->arena, &r->point, work->err));
    if (bf_storage_compresses(limit.storage))
        BF_TRY(limit_size(r, limit));
    if (!r->passes.targets.part_count)
        BF_TRY(
            bf_engine_bind(work->engine, NULL, NULL, &work->arena, &r->passes.floats, work->err));
    BF_TRY(bf_engine_bind(work->engine, &r->point, &work->env->blobs, &work->arena,
                          &r->passes.quantized, work->err));
    BF_TRY(bf_stash_create(&work->engine->pool, memory_limit, work->env->scratch_folder,
                           &r->passes.stash, work->err));
    while (r->step < program->step_count && program->steps[r->step].kind == BF_STEP_INPUT)
        r->step++;
    foresee_targets(r, 0);
    BF_TRY(bf_blocks_share(work, keep_block, r));

    BF_ALLOC(&work->arena, r->biases, work->net->layer_count, work->err);
    double done = 0, all = 0;
    for (int i = 0; i < program->step_count; i++)
        all += weigh_step(r, &program->steps[i]);
    for (r->step = 0; r->step < program->step_count; r->step++) {
        if (!is_fitted(r, &program->steps[r->step]))
            continue;
        bf_work_report(work, done / all);
        done += weigh_step(r, &program->steps[r->step]);
        foresee_targets(r, r->step + 1);
        bf_arena arena = {0};
        bf_status status = refit_layer(r, &arena);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    BF_TRY(bf_parallel_try(work->env->blobs.parallel, (size_t)work->net->space.weight_count,
                           INFINITY, store_biases, r, work->err));
    bf_point_pack(work->net, &r->point, work->result);
    return BF_OK;
}

bf_status bf_refit_run(bf_work *work)
{
    refitting r = {.work = work, .passes.work = work};
    bf_status status = run(&r);
    bf_stash_free(r.passes.stash);
    bf_playback_close(&r.passes.targets);
    return status;
}
