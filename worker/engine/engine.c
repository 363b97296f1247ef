#include "worker/engine/engine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/engine/offload.h"

/* Mapping a layer's pages again takes about as long as a few rows of its product. */
enum { RESIDENT_WEIGHTS = 64 << 20, ROWS_WORTH_PAGING = 64 };

bf_status bf_engine_create(const bf_net *net, const bf_kernels *kernels, bf_engine **out,
                           bf_error *err)
{
    bf_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return BF_NO_MEMORY(err);
    engine->kernels = kernels;
    int64_t weights = 0;
    for (int i = 0; i < net->space.weight_count; i++)
        weights += net->space.elements[i];
    engine->pages_out = weights > RESIDENT_WEIGHTS;
    engine->scratch = aligned_alloc(64, BF_SCRATCH_BYTES);
    bf_status status = engine->scratch ? bf_program_create(net, kernels, &engine->program, err)
                                       : BF_NO_MEMORY(err);
    if (status == BF_OK)
        status = bf_weights_create(engine->program, kernels, &engine->weights, err);
    if (status == BF_OK)
        *out = engine;
    else
        bf_engine_free(engine);
    return status;
}

void bf_engine_free(bf_engine *engine)
{
    if (!engine)
        return;
    bf_engine_close_lanes(engine);
    bf_pool_clear(&engine->pool);
    bf_weights_free(engine->weights);
    bf_program_free(engine->program);
    free(engine->scratch);
    free(engine);
}

bool bf_engine_has_lanes(const bf_engine *engine)
{
    return !engine->device && !engine->program->flows;
}

bf_status bf_engine_claim_lane(bf_engine *engine, bf_engine **out, bf_error *err)
{
    for (*out = engine;; *out = (*out)->next_lane) {
        if (!atomic_exchange(&(*out)->claimed, true))
            return BF_OK;
        if (!(*out)->next_lane)
            break;
    }
    bf_engine *lane = malloc(sizeof *lane);
    void *scratch = aligned_alloc(64, BF_SCRATCH_BYTES);
    if (!lane || !scratch) {
        free(lane);
        free(scratch);
        return BF_NO_MEMORY(err);
    }
    *lane = (bf_engine){.kernels = engine->kernels,
                        .program = engine->program,
                        .pages_out = engine->pages_out,
                        .scratch = scratch,
                        .parallel = engine->parallel,
                        .claimed = true};
    /* At the end, so that the lanes which are still in the cache are claimed first. */
    for (bf_engine *last = *out, *next = NULL;
         !atomic_compare_exchange_strong(&last->next_lane, &next, lane); next = NULL)
        last = next;
    *out = lane;
    return BF_OK;
}

void bf_engine_release_lane(bf_engine *lane)
{
    lane->claimed = false;
}

void bf_engine_close_lanes(bf_engine *engine)
{
    for (bf_engine *lane; (lane = engine->next_lane);) {
        engine->next_lane = lane->next_lane;
        bf_pool_clear(&lane->pool);
        free(lane->scratch);
        free(lane);
    }
}

void bf_engine_use(bf_engine *engine, bf_device_queue *device)
{
    bf_offload_forget(engine);
    engine->device = device;
}

bf_status bf_engine_bind(bf_engine *engine, const bf_point *point, const bf_blobs *blobs,
                         bf_arena *arena, bf_binding *out, bf_error *err)
{
    return bf_binding_create(engine->program, point, engine->weights, blobs, arena, out, err);
}

/* From runs of `bytes` each. False when memory runs out. */
static bool fill_slot(bf_frame *frame, int slot, const void *runs, size_t bytes, int first)
{
    bf_block *block = frame->slots[slot] = bf_pool_take(frame->pool, bytes * (size_t)frame->runs);
    if (block)
        memcpy(block->data, (const char *)runs + bytes * (size_t)first, block->bytes);
    return block != NULL;
}

bf_status bf_engine_start(bf_engine *engine, const bf_shard *shard, int first, bf_frame **out,
                          bf_error *err)
{
    const bf_program *program = engine->program;
    const bf_graph *graph = program->net->graph;
    int runs = BF_MIN(shard->runs - first, program->most_runs);
    bf_frame *frame;
    size_t flags = (size_t)program->net->batch * (size_t)program->net->padding.flag_count;
    BF_TRY(bf_frame_create(&engine->pool, program->slot_count + (flags > 0), runs, &frame, err));
    bool filled = flags == 0 || fill_slot(frame, program->slot_count, shard->flags, flags, first);
    for (int i = 0; filled && i < graph->input_count; i++)
        filled = fill_slot(frame, graph->inputs[i], shard->inputs[i],
                           bf_tensor_bytes(&graph->values[graph->inputs[i]].tensor), first);
    if (!filled) {
        bf_frame_free(frame);
        return BF_NO_MEMORY(err);
    }
    *out = frame;
    return BF_OK;
}

static void page_out_weights(const bf_stepping *s)
{
    const bf_step *step = s->step;
    if (!s->engine->pages_out || step->kind != BF_STEP_LINEAR)
        return;
    const bf_mapping *mapping = s->binding->layers[step->index].weights->mapping;
    size_t outputs = s->engine->program->slots[step->outputs[0]].elements * (size_t)s->frame->runs;
    if (mapping && outputs >= ROWS_WORTH_PAGING * step->im2col.groups * step->im2col.columns)
        bf_mapping_page_out(mapping);
}

static void release_held(bf_stepping *s)
{
    while (s->held_count > 0)
        bf_pool_release(&s->engine->pool, s->held[--s->held_count]);
}

static void drop_finished(const bf_program *program, bf_frame *frame, const int *slots, int count)
{
    for (int i = 0; i < count; i++)
        if (slots[i] != BF_NONE && program->slots[slots[i]].last_reader <= frame->step)
            bf_frame_drop(frame, slots[i]);
}

static void advance(const bf_program *program, bf_frame *frame)
{
    const bf_step *step = &program->steps[frame->step];
    drop_finished(program, frame, step->inputs, step->input_count);
    drop_finished(program, frame, step->outputs, step->output_count);
    frame->step++;
}

/* Of the steps before `end`, how many run as one. */
static int count_fused(const bf_stepping *s, int end)
{
    const int most = s->engine->device ? 1 : end - s->frame->step;
    if (most > 1 && bf_step_can_fuse(s->binding, s->step))
        return 2;
    return BF_MAX(bf_step_chain_length(s->step, most), 1);
}

static bf_status run_step(bf_stepping *s, int count)
{
    bool done = false;
    if (s->engine->device)
        BF_TRY(bf_offload_step(s, &done));
    if (done)
        return BF_OK;
    switch (s->step->kind) {
    case BF_STEP_INPUT:
        return bf_step_input(s);
    case BF_STEP_LINEAR:
        return bf_step_linear(s, count > 1 ? s->step + 1 : NULL);
    case BF_STEP_SUM:
        return bf_step_sum(s);
    case BF_STEP_MOVE:
        return bf_step_move(s);
    case BF_STEP_MAX_POOL:
        return bf_step_max_pool(s);
    case BF_STEP_MEAN:
        return bf_step_mean(s);
    case BF_STEP_OPERATOR:
        break;
    }
    return bf_step_chain_length(s->step, 1) ? bf_step_chain(s, count) : bf_step_operator(s);
}

/* Callers read a frame on the host. */
static bf_status hand_over(bf_engine *engine, const bf_frame *frame, bf_status status,
                           bf_error *err)
{
    if (engine->device)
        bf_offload_finish(engine, frame);
    return bf_device_failed(engine->device) ? BF_FAIL(err, BF_FAILED, "the device failed") : status;
}

static bf_status run_steps(bf_engine *engine, const bf_binding *binding, bf_frame *frame, int end,
                           bf_error *err)
{
    while (frame->step < end && !bf_device_failed(engine->device)) {
        if (bf_parallel_is_cancelled(engine->parallel))
            return BF_FAIL(err, BF_STOPPED, "the job was cancelled");
        const bf_step *step = &engine->program->steps[frame->step];
        bf_stepping s = {engine, binding, frame, step, err, {NULL}, 0};
        const int count = count_fused(&s, end);
        bf_status status = run_step(&s, count);
        page_out_weights(&s);
        release_held(&s);
        BF_TRY(status);
        for (int i = 0; i < count; i++)
            advance(engine->program, frame);
    }
    return BF_OK;
}

bf_status bf_engine_run(bf_engine *engine, const bf_binding *binding, bf_frame *frame, int end,
                        bf_error *err)
{
    return hand_over(engine, frame, run_steps(engine, binding, frame, end, err), err);
}

bf_status bf_engine_run_unclamped(bf_engine *engine, const bf_binding *binding, bf_frame *frame,
                                  bf_error *err)
{
    bf_step step = engine->program->steps[frame->step];
    step.low = -INFINITY;
    step.high = INFINITY;
    bf_stepping s = {engine, binding, frame, &step, err, {NULL}, 0};
    bf_status status = hand_over(engine, frame, run_step(&s, 1), err);
    page_out_weights(&s);
    release_held(&s);
    BF_TRY(status);
    /* The caller clamps it in place. */
    bf_block *output = frame->slots[step.outputs[0]];
    bf_device_release(output->on_device);
    output->on_device = NULL;
    advance(engine->program, frame);
    return BF_OK;
}

bf_status bf_engine_preview(bf_engine *engine, const bf_binding *binding, bf_frame *frame,
                            bf_error *err)
{
    bf_stepping s = {engine, binding, frame, &engine->program->steps[frame->step], err, {NULL}, 0};
    bf_status status = hand_over(engine, frame, run_step(&s, 1), err);
    release_held(&s);
    return status;
}

bf_status bf_engine_pad(bf_engine *engine, const bf_binding *binding, const bf_frame *frame,
                        bf_block **out, bf_error *err)
{
    const bf_step *step = &engine->program->steps[frame->step];
    bf_block *input = frame->slots[step->inputs[0]];
    bf_stepping s = {engine, binding, (bf_frame *)frame, step, err, {NULL}, 0};
    const void *padded;
    BF_TRY(bf_step_pad(&s, input->data, bf_binding_coded(binding, step->inputs[0]), &padded));
    *out = s.held_count ? s.held[0] : input;
    input->holders += *out == input;
    return BF_OK;
}

bf_status bf_engine_read(bf_engine *engine, const bf_binding *binding, const bf_frame *frame,
                         int slot, bf_block **out, bf_error *err)
{
    const bf_slot *own = &engine->program->slots[slot];
    bf_block *block = frame->slots[slot];
    if (block && !bf_binding_coded(binding, slot)) {
        block->holders++;
        *out = block;
        return BF_OK;
    }
    size_t bytes = bf_tensor_bytes(own->tensor), runs = (size_t)frame->runs;
    if (!(*out = bf_pool_take(&engine->pool, bytes * runs)))
        return BF_NO_MEMORY(err);
    if (block) {
        bf_rounding grid = bf_binding_rounding(binding, slot);
        engine->kernels->dequantize(own->elements * runs, block->data, grid.scale, grid.zero,
                                    (float *)(*out)->data);
        return BF_OK;
    }
    const void *quantized = own->site == BF_NONE ? NULL : binding->tensors[own->site];
    for (size_t run = 0; run < runs; run++)
        memcpy((*out)->data + run * bytes, quantized ? quantized : own->tensor->data, bytes);
    return BF_OK;
}
