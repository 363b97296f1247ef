/* The job that runs the float model on some of the samples, and keeps what many later jobs would
 * each have to run it for. */
#include <limits.h>
#include <math.h>

#include "worker/engine/hiding.h"
#include "worker/fit/weight.h"
#include "worker/jobs/blocks.h"
#include "worker/jobs/targets.h"

typedef struct {
    bool wanted;
    bf_picker picker;
    bf_buffer values;
    bf_hash hash;
    bool stored;
} track;

typedef struct {
    bf_work *work;
    bf_trace_kind kind;
    bf_binding floats;
    track *tracks; /* for each layer */
} tracing;

void bf_trace_spec(const bf_subject *subject, const bf_trace_request *request, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_TRACE, subject, spec);
    bf_pack_int(spec, request->kind);
    bf_pack_int(spec, request->all_runs);
    bf_pack_int(spec, request->first_run);
    for (int i = 0; i < request->layer_count; i++)
        bf_pack_int(spec, request->layers[i]);
}

static track *track_of(const tracing *t, int step)
{
    const bf_step *own = &t->work->engine->program->steps[step];
    return own->kind == BF_STEP_LINEAR && t->tracks[own->index].wanted ? &t->tracks[own->index]
                                                                       : NULL;
}

static bf_status start(tracing *t)
{
    bf_work *work = t->work;
    const bf_program *program = work->engine->program;
    t->kind = (bf_trace_kind)bf_unpack_int(&work->spec, BF_TRACE_INPUTS, BF_TRACE_TARGETS);
    int all_runs = (int)bf_unpack_int(&work->spec, 0, INT_MAX);
    int first_run = (int)bf_unpack_int(&work->spec, 0, all_runs);
    for (track *own = t->tracks; own < t->tracks + work->net->layer_count; own++) {
        own->wanted = bf_unpack_int(&work->spec, 0, 1);
        bf_interim_start(&own->values);
    }
    BF_TRY(bf_unpack_end(&work->spec, "a tracing job", work->err));
    if (t->kind == BF_TRACE_INPUTS)
        return bf_work_bind_calibration(work, &t->floats);
    for (int i = 0; i < program->step_count; i++) {
        track *own = track_of(t, i);
        if (!own)
            continue;
        const bf_step *step = &program->steps[i];
        bool regressed = bf_fit_regresses(work->net, step->index, &step->im2col, (size_t)all_runs);
        BF_TRY(bf_picker_start(step->index, &step->im2col, (size_t)all_runs, regressed,
                               &work->arena, &own->picker, work->err));
        own->picker.run = (size_t)first_run;
    }
    return bf_engine_bind(work->engine, NULL, NULL, &work->arena, &t->floats, work->err);
}

/* These two begin a turn, once the layer has been reached. */
static bf_status keep_input(const tracing *t, int step, const bf_work_block *block, track *own)
{
    bf_engine *engine = block->engine;
    BF_TRY(bf_engine_run(engine, &t->floats, block->frame, step, block->err));
    BF_TRY(bf_blocks_begin_turn(block));
    int slot = engine->program->steps[step].inputs[0];
    bf_block *input = block->frame->slots[slot];
    input->holders++;
    bf_status status = bf_hiding_exchange(engine, block->frame, slot, &input, block->err);
    bf_buffer_append(&own->values, input->data, input->bytes);
    bf_pool_release(&engine->pool, input);
    return status;
}

static bf_status keep_targets(const tracing *t, int step, const bf_work_block *block, track *own)
{
    bf_targets targets = {block->engine, step, &own->picker, NULL};
    BF_TRY(bf_targets_run(&targets, &t->floats, block->frame, block->err));
    BF_TRY(bf_blocks_begin_turn(block));
    bf_picker_advance(&own->picker, block->frame->runs);
    targets.values = bf_buffer_extend(&own->values, bf_targets_count(&targets) * sizeof(float));
    BF_TRY(bf_buffer_check(&own->values, block->err));
    return bf_targets_set(&targets, block->frame, block->err);
}

static bf_status store(void *user, size_t layer, bf_error *err)
{
    const tracing *t = user;
    const bf_blobs *blobs = &t->work->env->blobs;
    track *own = &t->tracks[layer];
    if (!own->wanted || own->stored)
        return BF_OK;
    BF_TRY(bf_blobs_put_buffer(blobs, &own->values, &own->hash, err));
    own->stored = true;
    return BF_OK;
}

static bf_status visit(void *user, bf_work_block *block)
{
    tracing *t = user;
    for (int i = 0; i < t->work->engine->program->step_count; i++) {
        track *own = track_of(t, i);
        if (!own)
            continue;
        BF_TRY((t->kind == BF_TRACE_INPUTS ? keep_input : keep_targets)(t, i, block, own));
        bf_blocks_end_turn(block);
        /* A large model's job has one block, and then holds one layer's values at a time. */
        if (block->frame->runs == t->work->subject.runs)
            BF_TRY(store(t, (size_t)(own - t->tracks), block->err));
    }
    return BF_OK;
}

static bf_status run(tracing *t)
{
    bf_work *work = t->work;
    BF_TRY(start(t));
    BF_TRY(bf_blocks_share(work, visit, t));
    BF_TRY(bf_parallel_try(work->env->blobs.parallel, (size_t)work->net->layer_count, INFINITY,
                           store, t, work->err));
    for (track *own = t->tracks; own < t->tracks + work->net->layer_count; own++)
        if (own->wanted)
            bf_pack_hash(work->result, &own->hash);
    return BF_OK;
}

bf_status bf_trace_run(bf_work *work)
{
    tracing t = {.work = work};
    BF_ALLOC(&work->arena, t.tracks, work->net->layer_count, work->err);
    bf_status status = run(&t);
    for (int i = 0; i < work->net->layer_count; i++)
        bf_buffer_clear(&t.tracks[i].values);
    return status;
}
