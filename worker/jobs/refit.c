/* The job that goes through a point's layers in order, and fits each to turn the input that the
 * quantized layers before it really give into the output that the float model has there. */
#include <math.h>
#include <string.h>

#include "worker/fit/weight.h"
#include "worker/jobs/stash.h"
#include "worker/jobs/work.h"

static const size_t memory_limit = (size_t)256 << 20;

typedef struct {
    bf_work *work;
    bf_point point;
    double damping;
    bf_binding floats, quantized;
    bf_stash *stash;
    int step; /* being fitted */
    bf_moments *moments;
} refitting;

void bf_refit_spec(const bf_subject *subject, const bf_net *net, const bf_point *point,
                   double damping, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_REFIT, subject, spec);
    bf_pack_real(spec, damping);
    bf_point_pack(net, point, spec);
}

static bf_status keep_block(void *user, bf_work_block *block)
{
    refitting *r = user;
    bf_frame *frame = block->frame;
    block->frame = NULL;
    return bf_stash_add(r->stash, frame, r->work->err);
}

/* Where the output goes straight into a sum, it should also make up for the other branch's error.
 * `held` takes the wanted output and that branch. */
static bf_status find_targets(const refitting *r, const bf_frame_pair *pair, bf_block *held[2])
{
    bf_engine *engine = r->work->engine;
    const bf_step *step = &engine->program->steps[r->step];
    bf_block *output = pair->floats->slots[step->outputs[0]];
    if (!step->feeds_sum || isfinite(step->low) || isfinite(step->high)) {
        output->holders++;
        held[0] = output;
        return BF_OK;
    }
    int other = step[1].inputs[1];
    size_t count = output->bytes / sizeof(float);
    if (!(held[0] = bf_pool_take(&engine->pool, output->bytes)))
        return BF_NO_MEMORY(r->work->err);
    BF_TRY(bf_engine_read(engine, &r->quantized, pair->quantized, other, &held[1], r->work->err));
    float *targets = (float *)held[0]->data;
    engine->kernels->binary[BF_SUB](count, (float *)pair->floats->slots[other]->data, 1,
                                    (float *)held[1]->data, 1, targets);
    engine->kernels->binary[BF_ADD](count, targets, 1, (float *)output->data, 1, targets);
    return BF_OK;
}

static bf_status observe(refitting *r, const bf_frame_pair *pair, bf_block *held[3])
{
    bf_engine *engine = r->work->engine;
    bf_error *err = r->work->err;
    const bf_step *step = &engine->program->steps[r->step];
    BF_TRY(bf_work_poll(r->work));
    BF_TRY(bf_engine_run(engine, &r->quantized, pair->quantized, r->step, err));
    BF_TRY(bf_engine_run(engine, &r->floats, pair->floats, r->step, err));
    BF_TRY(bf_engine_run_unclamped(engine, &r->floats, pair->floats, err));
    BF_TRY(find_targets(r, pair, held));
    BF_TRY(bf_engine_pad(engine, &r->quantized, pair->quantized, &held[2], err));
    bf_moments_add(r->moments, held[2]->data, (float *)held[0]->data, pair->floats->runs);

    bf_block *output = pair->floats->slots[step->outputs[0]];
    if (isfinite(step->low) || isfinite(step->high))
        engine->kernels->clamp(output->bytes / sizeof(float), (float *)output->data, step->low,
                               step->high, (float *)output->data);
    return BF_OK;
}

static bf_status visit(void *user, const bf_frame_pair *pair)
{
    refitting *r = user;
    bf_block *held[3] = {NULL};
    bf_status status = observe(r, pair, held);
    for (int i = 0; i < 3; i++)
        bf_pool_release(&r->work->engine->pool, held[i]);
    return status;
}

/* Other readers of a shared weight were fitted to it as it is, so only its bias may change. */
static bool may_change(const bf_net *net, int site)
{
    int readers = 0;
    for (int i = 0; i < net->layer_count; i++)
        readers += net->layers[i].weight == site;
    return readers == 1 && bf_fit_compensates(net, site);
}

static bf_status correct_bias(const refitting *r, int site, const bf_statistics *statistics,
                              bf_arena *arena, bf_qweight *weight)
{
    const bf_work *work = r->work;
    BF_TRY(bf_qweight_load(work->net, site, &work->env->blobs, &r->point.weights[site], arena,
                           weight, work->err));
    return bf_fit_bias(statistics, weight, (float *)bf_qweight_bias(weight, statistics->layer),
                       work->err);
}

static bf_status solve(const refitting *r, bf_statistics *statistics, bf_arena *arena,
                       bf_qweight *weight)
{
    const bf_work *work = r->work;
    const bf_layer *layer = &work->net->layers[statistics->layer];
    int input = work->engine->program->steps[r->step].inputs[0];
    int input_bits = bf_binding_bits(&r->quantized, input);
    bool integer = input_bits != BF_FLOAT_BITS;
    if (!statistics->cross)
        return correct_bias(r, layer->weight, statistics, arena, weight);
    bf_fit fit = {.net = work->net,
                  .kernels = work->env->kernels,
                  .site = layer->weight,
                  .use_count = 1,
                  .uses = statistics,
                  .least_input_scale =
                      integer ? bf_binding_rounding(&r->quantized, input).scale : 0,
                  .damping = r->damping};
    bf_fitted fitted;
    BF_TRY(bf_fit_weight(&fit, BF_WIDTH(r->point.bits[layer->weight]), arena, &fitted, work->err));
    *weight = fitted.weight;
    if (integer && layer->accumulator_bits &&
        bf_qweight_accumulator_bits(weight, input_bits) > layer->accumulator_bits)
        return correct_bias(r, layer->weight, statistics, arena, weight);
    return BF_OK;
}

static bf_status refit_layer(refitting *r, bf_arena *arena)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    const bf_step *step = &program->steps[r->step];
    int site = work->net->layers[step->index].weight, input = step->inputs[0];
    bool coded = bf_binding_coded(&r->quantized, input);
    bf_moments_options options = {.layer = step->index,
                                  .patching = &step->patching,
                                  .runs = (size_t)work->subject.runs,
                                  .grid =
                                      coded ? &r->point.grids[program->slots[input].grid] : NULL,
                                  .covariance = may_change(work->net, site),
                                  .targets = true};
    bf_statistics statistics;
    bf_qweight weight;
    BF_TRY(bf_moments_create(&options, work->env->kernels, &r->moments, work->err));
    BF_TRY(bf_stash_each(r->stash, visit, r, work->err));
    BF_TRY(bf_moments_finish(r->moments, arena, &statistics, work->err));
    bf_moments_free(r->moments);
    r->moments = NULL;
    if (!statistics.target)
        return BF_OK;
    BF_TRY(solve(r, &statistics, arena, &weight));
    BF_TRY(bf_qweight_save(&weight, &work->env->blobs, &r->point.weights[site], work->err));
    return bf_binding_update(&r->quantized, step, work->engine->weights, &work->env->blobs,
                             &work->arena, work->err);
}

static bf_status run(refitting *r)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    r->damping = bf_unpack_real(&work->spec);
    work->spec.failed |= !(r->damping > 0);
    BF_TRY(bf_unpack_check(&work->spec, "a refit job", work->err));
    BF_TRY(bf_point_unpack(work->net, work->spec.rest, &work->arena, &r->point, work->err));
    BF_TRY(bf_engine_bind(work->engine, NULL, NULL, &work->arena, &r->floats, work->err));
    BF_TRY(bf_engine_bind(work->engine, &r->point, &work->env->blobs, &work->arena, &r->quantized,
                          work->err));
    BF_TRY(bf_stash_create(memory_limit, work->env->scratch_folder, &r->stash, work->err));
    BF_TRY(bf_work_each_block(work, keep_block, r));

    for (r->step = 0; r->step < program->step_count; r->step++) {
        const bf_step *step = &program->steps[r->step];
        if (step->kind != BF_STEP_LINEAR ||
            r->point.bits[work->net->layers[step->index].weight] == BF_FLOAT_BITS)
            continue;
        bf_arena arena = {0};
        bf_status status = refit_layer(r, &arena);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    bf_point_pack(work->net, &r->point, work->result);
    return BF_OK;
}

bf_status bf_refit_run(bf_work *work)
{
    refitting r = {.work = work};
    bf_status status = run(&r);
    bf_moments_free(r.moments);
    bf_stash_free(r.stash);
    return status;
}
