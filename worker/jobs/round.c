/* The job that rounds some weights at each of their widths. It streams the float model as far as
 * their last layer, so that covariances, which can be far larger than weights, never travel. */
#include "worker/fit/weight.h"
#include "worker/jobs/work.h"

typedef struct {
    bf_work *work;
    bf_binding binding;
    int count;
    bf_round_request *requests;
    bf_moments **moments; /* for each step; NULL where none are wanted */
} rounding;

void bf_round_spec(const bf_subject *subject, const bf_round_request *requests, int count,
                   bf_buffer *spec)
{
    bf_work_spec(BF_JOB_ROUND, subject, spec);
    bf_pack_int(spec, count);
    for (int i = 0; i < count; i++) {
        bf_pack_int(spec, requests[i].site);
        bf_pack_int(spec, (int64_t)requests[i].widths);
        bf_pack_real(spec, requests[i].least_input_scale);
    }
}

static bf_status read_requests(rounding *r)
{
    const bf_widths integer = BF_WIDTH(16) | (BF_WIDTH(9) - BF_WIDTH(2));
    bf_reader *spec = &r->work->spec;
    r->count = bf_unpack_count(spec);
    BF_ALLOC(&r->work->arena, r->requests, r->count, r->work->err);
    for (bf_round_request *request = r->requests; request < r->requests + r->count; request++) {
        request->site = (int)bf_unpack_int(spec, 0, r->work->net->space.weight_count - 1);
        request->widths = (bf_widths)bf_unpack_int(spec, 0, INT64_MAX) & integer;
        request->least_input_scale = (float)bf_unpack_real(spec);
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
                                      .patching = &program->steps[i].patching,
                                      .runs = (size_t)work->subject.runs,
                                      .covariance = bf_fit_compensates(work->net, site)};
        BF_TRY(bf_moments_create(&options, work->env->kernels, &r->moments[i], work->err));
    }
    return BF_OK;
}

static bf_status visit(void *user, bf_work_block *block)
{
    rounding *r = user;
    bf_engine *engine = r->work->engine;
    for (int i = 0; i < engine->program->step_count; i++) {
        if (!r->moments[i])
            continue;
        bf_block *padded;
        BF_TRY(bf_engine_run(engine, &r->binding, block->frame, i, r->work->err));
        BF_TRY(bf_engine_pad(engine, &r->binding, block->frame, &padded, r->work->err));
        bf_moments_pick(r->moments[i], block->frame->runs, NULL);
        bf_moments_add(r->moments[i], padded->data, NULL);
        bf_pool_release(&engine->pool, padded);
    }
    return BF_OK;
}

static bf_status round_site(rounding *r, const bf_round_request *request, bf_arena *arena)
{
    bf_work *work = r->work;
    const bf_program *program = work->engine->program;
    bf_fit fit = {.net = work->net,
                  .kernels = work->env->kernels,
                  .site = request->site,
                  .least_input_scale = request->least_input_scale};
    for (int i = 0; i < program->step_count; i++) {
        if (!r->moments[i] || !step_uses(program, i, request->site))
            continue;
        bf_statistics statistics;
        BF_TRY(bf_moments_finish(r->moments[i], arena, &statistics, work->err));
        bf_moments_free(r->moments[i]);
        r->moments[i] = NULL;
        BF_APPEND(arena, fit.uses, fit.use_count, statistics, work->err);
    }
    bf_fitted fitted[BF_WIDTH_SLOTS];
    BF_TRY(bf_fit_weight(&fit, request->widths, arena, fitted, work->err));
    for (int i = 0; i < __builtin_popcountll(request->widths); i++) {
        bf_rounded rounded = {.loss = fitted[i].loss, .reach = bf_qweight_reach(&fitted[i].weight)};
        BF_TRY(bf_qweight_save(&fitted[i].weight, &work->env->blobs, &rounded.weight, work->err));
        pack_rounded(&rounded, work->result);
    }
    return BF_OK;
}

static bf_status run(rounding *r)
{
    BF_TRY(read_requests(r));
    BF_TRY(bf_work_bind_calibration(r->work, &r->binding));
    for (int i = 0; i < r->count; i++)
        BF_TRY(watch(r, r->requests[i].site));
    BF_TRY(bf_work_each_block(r->work, visit, r));
    for (int i = 0; i < r->count; i++) {
        BF_TRY(bf_work_poll(r->work));
        bf_arena arena = {0};
        bf_status status = round_site(r, &r->requests[i], &arena);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    return BF_OK;
}

bf_status bf_round_run(bf_work *work)
{
    int steps = work->engine->program->step_count;
    rounding r = {.work = work};
    if (!(r.moments = bf_arena_alloc(&work->arena, (size_t)steps, sizeof(bf_moments *))))
        return BF_NO_MEMORY(work->err);
    bf_status status = run(&r);
    for (int i = 0; i < steps; i++)
        bf_moments_free(r.moments[i]);
    return status;
}
