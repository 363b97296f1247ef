/* The jobs that round weights in some formats, and that survey a layer for them. Covariances can be
 * far larger than weights, so most stay within the job that gathers them. */
#include <math.h>

#include "common/base/util.h"
#include "worker/engine/hiding.h"
#include "worker/fit/weight.h"
#include "worker/jobs/blocks.h"
#include "worker/jobs/playback.h"
#include "worker/jobs/recurrent.h"

typedef struct {
    bf_work *work;
    bf_binding binding;
    bf_playback inputs;
    int count;
    bf_round_request *requests;
    bf_buffer *results;   /* for each of those */
    bf_moments **moments; /* for each step; NULL where none are wanted */
} rounding;

void bf_survey_spec(const bf_subject *subject, const bf_hash *trace, int site,
                    bf_survey_contents contents, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_SURVEY, subject, spec);
    bf_playback_spec(trace, spec);
    bf_pack_int(spec, site);
    bf_pack_int(spec, contents.covariance);
    bf_pack_int(spec, contents.factor);
}

void bf_round_spec(const bf_subject *subject, const bf_hash *trace,
                   const bf_round_request *requests, int count, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_ROUND, subject, spec);
    bf_playback_spec(trace, spec);
    bf_pack_int(spec, count);
    for (int i = 0; i < count; i++) {
        bf_pack_int(spec, requests[i].site);
        bf_pack_int(spec, (int64_t)requests[i].formats);
        bf_pack_real(spec, requests[i].least_input_scale);
        bf_pack_int(spec, requests[i].surveyed);
        bf_pack_hash(spec, &requests[i].survey);
        bf_pack_int(spec, requests[i].hasty);
    }
}

static bf_status read_requests(rounding *r)
{
    bf_reader *spec = &r->work->spec;
    r->count = bf_unpack_count(spec);
    BF_ALLOC(&r->work->arena, r->requests, r->count, r->work->err);
    for (bf_round_request *request = r->requests; request < r->requests + r->count; request++) {
        request->site = (int)bf_unpack_int(spec, 0, r->work->net->space.weight_count - 1);
        request->formats = (bf_formats)bf_unpack_int(spec, 0, INT64_MAX) &
                           ~(BF_FORMAT(BF_FLOAT_BITS) | BF_FORMAT(BF_DYNAMIC_8));
        spec->failed |= !bf_formats_are_known(request->formats);
        request->least_input_scale = (float)bf_unpack_real(spec);
        request->surveyed = bf_unpack_int(spec, 0, 1);
        request->survey = bf_unpack_hash(spec);
        request->hasty = bf_unpack_int(spec, 0, 1);
        /* They are rounded side by side, so no two may have one site. */
        spec->failed |= request > r->requests && request->site >= request[-1].site;
    }
    return bf_unpack_end(spec, "a rounding job", r->work->err);
}

static void pack_rounded(const bf_rounded *rounded, bf_buffer *out)
{
    bf_pack_hash(out, &rounded->weight);
    bf_pack_real(out, rounded->loss);
    bf_pack_int(out, rounded->reach.above);
    bf_pack_int(out, rounded->reach.below);
}

bf_rounded bf_rounded_unpack(bf_reader *in)
{
    bf_rounded rounded;
    rounded.weight = bf_unpack_hash(in);
    rounded.loss = bf_unpack_real(in);
    rounded.reach.above = bf_unpack_int(in, 0, INT64_MAX);
    rounded.reach.below = bf_unpack_int(in, 0, INT64_MAX);
    return rounded;
}

static bool step_uses(const bf_program *program, int step, int site)
{
    return program->steps[step].kind == BF_STEP_LINEAR &&
           program->net->layers[program->steps[step].index].weight == site;
}

static bf_status watch(rounding *r, int site)
{
    const bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    for (int i = 0; i < program->step_count; i++) {
        if (!step_uses(program, i, site) || r->moments[i])
            continue;
        bf_moments_options options = {.layer = program->steps[i].index,
                                      .im2col = &program->steps[i].im2col,
                                      .runs = (size_t)work->subject.runs,
                                      .covariance = bf_fit_compensates(work->net, site),
                                      .parallel = work->env->parallel,
                                      .device = work->device};
        options.tokens = bf_fit_reads_tokens(work->net, options.layer, options.im2col);
        BF_TRY(bf_moments_create(&options, work->env->kernels, &r->moments[i], work->err));
    }
    return BF_OK;
}

/* The frame is at a watched step. */
static bf_status observe(const rounding *r, bf_engine *engine, const bf_frame *frame, bf_error *err)
{
    bf_block *padded;
    BF_TRY(bf_engine_pad(engine, &r->binding, frame, &padded, err));
    bf_moments_pick(r->moments[frame->step], frame->runs);
    bf_moments_add(r->moments[frame->step], padded->data, NULL);
    bf_pool_release(&engine->pool, padded);
    return BF_OK;
}

static bf_status observe_without_padding(const rounding *r, const bf_work_block *block)
{
    bf_engine *engine = block->engine;
    bf_frame *frame = block->frame;
    int slot = engine->program->steps[frame->step].inputs[0];
    bf_block *input = frame->slots[slot];
    input->holders++;
    bf_status status = bf_hiding_exchange(engine, frame, slot, &frame->slots[slot], block->err);
    if (status == BF_OK)
        status = observe(r, engine, frame, block->err);
    bf_frame_drop(frame, slot);
    frame->slots[slot] = input;
    return status;
}

static bf_status visit(void *user, bf_work_block *block)
{
    const rounding *r = user;
    bf_engine *engine = block->engine;
    for (int i = 0; i < engine->program->step_count; i++) {
        if (!r->moments[i])
            continue;
        BF_TRY(bf_engine_run(engine, &r->binding, block->frame, i, block->err));
        BF_TRY(bf_blocks_begin_turn(block));
        BF_TRY(observe_without_padding(r, block));
        bf_blocks_end_turn(block);
    }
    return BF_OK;
}

static bf_status play_step(rounding *r, bf_frame *frame)
{
    const bf_program *program = r->work->engine->program;
    const bf_step *step = &program->steps[frame->step];
    const size_t elements = program->slots[step->inputs[0]].elements;
    bf_playback_foresee(&r->inputs, step->index);
    bf_playback_seek(&r->inputs, step->index, elements * (size_t)r->work->subject.runs);
    for (int left = r->work->subject.runs; left > 0; left -= frame->runs) {
        frame->runs = BF_MIN(left, program->most_runs);
        size_t count = elements * (size_t)frame->runs;
        bf_block *input = bf_pool_take(frame->pool, count * sizeof(float));
        if (!(frame->slots[step->inputs[0]] = input))
            return BF_NO_MEMORY(r->work->err);
        BF_TRY(bf_work_poll(r->work));
        BF_TRY(bf_playback_read(&r->inputs, (float *)input->data, count));
        BF_TRY(observe(r, r->work->engine, frame, r->work->err));
        bf_frame_drop(frame, step->inputs[0]);
    }
    return BF_OK;
}

/* Fills the moments of the watched steps. */
static bf_status gather(rounding *r)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    if (!r->inputs.part_count) {
        BF_TRY(bf_work_bind_calibration(work, &r->binding));
        return bf_blocks_share(work, visit, r);
    }
    bf_frame *frame;
    bf_status status = BF_OK;
    r->binding = (bf_binding){.program = program};
    BF_TRY(bf_frame_create(&work->engine->pool, program->slot_count, 0, &frame, work->err));
    for (; status == BF_OK && frame->step < program->step_count; frame->step++)
        if (r->moments[frame->step])
            status = play_step(r, frame);
    bf_frame_free(frame);
    return status;
}

static bf_status finish_step(const rounding *r, int step, bf_arena *arena, bf_statistics *out)
{
    BF_TRY(bf_moments_finish(r->moments[step], arena, out, r->work->err));
    bf_moments_free(r->moments[step]);
    r->moments[step] = NULL;
    return BF_OK;
}

static bool needs_samples(const bf_round_request *request)
{
    return !request->surveyed && !request->hasty;
}

static bf_fit fit_of(const bf_work *work, int site)
{
    return (bf_fit){.net = work->net,
                    .kernels = work->env->kernels,
                    .parallel = work->env->parallel,
                    .device = work->device,
                    .site = site};
}

typedef struct {
    const bf_blobs *blobs;
    bf_fitted fitted[BF_FORMAT_SLOTS];
    bf_rounded rounded[BF_FORMAT_SLOTS];
} saving;

static bf_status save_format(void *user, size_t index, bf_error *err)
{
    saving *s = user;
    const bf_fitted *own = &s->fitted[index];
    s->rounded[index] = (bf_rounded){.loss = own->loss, .reach = bf_qweight_reach(&own->weight)};
    return bf_qweight_save(&own->weight, s->blobs, &s->rounded[index].weight, err);
}

static bf_status round_site(const rounding *r, const bf_round_request *request)
{
    bf_work *work = r->work;
    bf_arena *arena = &work->arena;
    const bf_program *program = work->engine->program;
    bf_fit fit = fit_of(work, request->site);
    fit.least_input_scale = request->least_input_scale;
    for (int i = 0; i < program->step_count; i++) {
        if (!step_uses(program, i, request->site) || (!r->moments[i] && needs_samples(request)))
            continue;
        bf_statistics statistics =
            bf_statistics_outline(program->steps[i].index, &program->steps[i].im2col);
        if (request->hasty)
            BF_ALLOC(arena, statistics.mean, statistics.groups * statistics.depth, work->err);
        else if (request->surveyed)
            BF_TRY(bf_survey_load(&work->env->blobs, &request->survey,
                                  bf_fit_surveyed(work->net, fit.site, request->formats, 1), arena,
                                  &statistics, work->err));
        else
            BF_TRY(finish_step(r, i, arena, &statistics));
        BF_APPEND(arena, fit.uses, fit.use_count, statistics, work->err);
    }
    bf_statistics recurrent;
    if (!request->hasty && bf_fit_recurrent_layer(work->net, request->site) != BF_NONE) {
        BF_TRY(bf_recurrent_moments(work, request->site, arena, &recurrent));
        fit.recurrent = &recurrent;
    }
    saving out = {.blobs = &work->env->blobs};
    BF_TRY(bf_work_fetch(work, request->site));
    BF_TRY(bf_fit_weight(&fit, request->formats, arena, out.fitted, work->err));
    BF_TRY(bf_work_poll(work));
    const size_t count = (size_t)bf_formats_count(request->formats);
    const double cost =
        BF_ELEMENT_COST * (double)count * (double)work->net->space.elements[fit.site];
    BF_TRY(bf_parallel_try(out.blobs->parallel, count, cost, save_format, &out, work->err));
    for (size_t i = 0; i < count; i++)
        pack_rounded(&out.rounded[i], work->result);
    return BF_OK;
}

/* As if it were a job of its own. */
static bf_status round_request(void *user, size_t index, bf_error *err)
{
    rounding own = *(const rounding *)user;
    bf_work work = *own.work;
    work.arena = (bf_arena){0};
    work.result = &own.results[index];
    work.err = err;
    own.work = &work;
    BF_TRY(bf_work_poll(&work));
    const bf_status status = round_site(&own, &own.requests[index]);
    bf_arena_clear(&work.arena);
    return status == BF_OK ? bf_buffer_check(work.result, err) : status;
}

static bf_status round_requests(rounding *r)
{
    bf_work *work = r->work;
    /* A device, or a recurrent weight's own pass over the samples, needs the job's engine. */
    bool alone = work->device != NULL;
    for (int i = 0; i < r->count; i++)
        alone |= bf_fit_recurrent_layer(work->net, r->requests[i].site) != BF_NONE;
    BF_ALLOC(&work->arena, r->results, r->count, work->err);
    const bf_status status =
        bf_parallel_try(alone ? NULL : work->env->blobs.parallel, (size_t)r->count, INFINITY,
                        round_request, r, work->err);
    for (bf_buffer *own = r->results; own < r->results + r->count; own++) {
        bf_buffer_append(work->result, own->data, own->size);
        bf_buffer_clear(own);
    }
    return status;
}

static bf_status round_sites(rounding *r)
{
    bool watching = false;
    BF_TRY(read_requests(r));
    for (int i = 0; i < r->count; i++) {
        watching |= needs_samples(&r->requests[i]);
        if (needs_samples(&r->requests[i]))
            BF_TRY(watch(r, r->requests[i].site));
    }
    if (watching)
        BF_TRY(gather(r));
    return round_requests(r);
}

/* A covariance that its factor replaces is freed, so that its pages can take the stored copy. */
static bf_status summarise(const rounding *r, int site, bf_survey_contents contents, bf_arena *sums,
                           bf_statistics *out)
{
    bf_work *work = r->work;
    for (int i = 0; i < work->engine->program->step_count; i++)
        if (r->moments[i])
            BF_TRY(finish_step(r, i, sums, out));
    bf_fit fit = fit_of(work, site);
    fit.use_count = 1;
    fit.uses = out;
    if (contents.factor)
        BF_TRY(bf_fit_factor(&fit, &work->arena, work->err));
    if (out->factor.matrix && !contents.covariance) {
        if (!(out->mean = bf_arena_copy(&work->arena, out->mean, out->depth * sizeof *out->mean)))
            return BF_NO_MEMORY(work->err);
        out->covariance = NULL;
        bf_arena_clear(sums);
    }
    return bf_work_poll(work);
}

static bf_status survey_site(rounding *r)
{
    bf_work *work = r->work;
    int site = (int)bf_unpack_int(&work->spec, 0, work->net->space.weight_count - 1);
    bf_survey_contents contents = {.covariance = bf_unpack_int(&work->spec, 0, 1)};
    contents.factor = bf_unpack_int(&work->spec, 0, 1);
    BF_TRY(bf_unpack_end(&work->spec, "a survey job", work->err));
    BF_TRY(watch(r, site));
    BF_TRY(gather(r));
    bf_statistics statistics = {0};
    bf_arena sums = {0};
    bf_status status = summarise(r, site, contents, &sums, &statistics);
    if (status == BF_OK)
        status = bf_survey_save(&statistics, contents, &work->env->blobs, &work->arena,
                                work->result, work->err);
    bf_arena_clear(&sums);
    return status;
}

static bf_status run(bf_work *work, bf_status (*task)(rounding *r))
{
    int steps = work->engine->program->step_count;
    rounding r = {.work = work};
    if (!(r.moments = bf_arena_alloc(&work->arena, (size_t)steps, sizeof(bf_moments *))))
        return BF_NO_MEMORY(work->err);
    bf_status status = bf_playback_open(work, &r.inputs);
    if (status == BF_OK)
        status = task(&r);
    bf_playback_close(&r.inputs);
    for (int i = 0; i < steps; i++)
        bf_moments_free(r.moments[i]);
    return status;
}

bf_status bf_survey_run(bf_work *work)
{
    return run(work, survey_site);
}

bf_status bf_round_run(bf_work *work)
{
    return run(work, round_sites);
}
