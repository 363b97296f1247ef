#include "worker/jobs/recurrent.h"

#include <string.h>

#include "worker/fit/weight.h"
#include "worker/jobs/blocks.h"

typedef struct {
    bf_work *work;
    bf_binding binding;
    int step, slot; /* the slot is X for W, and Y for R */
    /* The slot as [outer][block_count][inner]: Y has states for each direction, and X serves both.
     */
    size_t outer, inner, block_count;
    bf_im2col rows; /* of one block */
    bf_moments *moments[2];
} gathering;

static bf_status add_rows(gathering *g, const bf_frame *frame, const float *values)
{
    size_t outer = g->outer * (size_t)frame->runs, bytes = g->inner * sizeof *values;
    bf_block *block = bf_pool_take(frame->pool, outer * bytes);
    if (!block)
        return BF_NO_MEMORY(g->work->err);
    for (size_t b = 0; b < g->block_count; b++) {
        for (size_t i = 0; i < outer; i++)
            memcpy(block->data + i * bytes, values + (i * g->block_count + b) * g->inner, bytes);
        bf_moments_pick(g->moments[b], frame->runs);
        bf_moments_add(g->moments[b], block->data, NULL);
    }
    bf_pool_release(frame->pool, block);
    return BF_OK;
}

static bf_status visit(void *user, bf_work_block *block)
{
    gathering *g = user;
    bf_engine *engine = g->work->engine;
    bf_error *err = g->work->err;
    bf_block *values;
    BF_TRY(bf_engine_run(engine, &g->binding, block->frame, g->step, err));
    if (g->slot == engine->program->steps[g->step].outputs[0])
        BF_TRY(bf_engine_preview(engine, &g->binding, block->frame, err));
    BF_TRY(bf_engine_read(engine, &g->binding, block->frame, g->slot, &values, err));
    bf_status status = add_rows(g, block->frame, (const float *)values->data);
    bf_pool_release(&engine->pool, values);
    return status;
}

static void describe(gathering *g, const bf_node *node, int weight)
{
    const bf_program *program = g->work->engine->program;
    while (program->steps[g->step].kind != BF_STEP_OPERATOR ||
           program->steps[g->step].outputs[0] != node->outputs[0])
        g->step++;
    bool states = weight != node->inputs[1];
    const bf_step *step = &program->steps[g->step];
    g->slot = states ? step->outputs[0] : step->inputs[0];
    const bf_shape *shape = &program->slots[g->slot].tensor->shape;
    int axis = bf_node_int(node, "layout", 0) ? 2 : 1; /* of Y's directions */
    g->outer = states ? (size_t)bf_shape_span(shape, 0, axis) : 1;
    g->block_count = states ? (size_t)shape->dims[axis] : 1;
    g->inner = program->slots[g->slot].elements / g->outer / g->block_count;
}

static void place_block(const bf_statistics *block, size_t first, bf_statistics *out)
{
    for (size_t i = 0; i < block->depth; i++)
        for (size_t j = 0; j < block->depth; j++)
            out->covariance[(first + i) * out->depth + first + j] =
                (float)(block->covariance[i * block->depth + j] + block->mean[i] * block->mean[j]);
}

static bf_status gather(gathering *g, int site, bf_arena *arena, bf_statistics *out)
{
    bf_work *work = g->work;
    const bf_net *net = work->net;
    int layer = bf_fit_recurrent_layer(net, site), weight = net->sites[site].value;
    const int64_t *dims = net->graph->values[weight].tensor.shape.dims;
    size_t passes = (size_t)dims[0], depth = (size_t)dims[2];
    describe(g, &net->graph->nodes[net->layers[layer].node], weight);
    BF_TRY(bf_im2col_for_rows((int64_t)(g->outer * g->inner / depth), dims[2], dims[1],
                              work->engine->program->most_runs, arena, &g->rows, work->err));
    bf_moments_options options = {.layer = layer,
                                  .im2col = &g->rows,
                                  .runs = (size_t)work->subject.runs,
                                  .covariance = true,
                                  .parallel = work->env->parallel};
    for (size_t b = 0; b < g->block_count; b++)
        BF_TRY(bf_moments_create(&options, work->env->kernels, &g->moments[b], work->err));
    BF_TRY(bf_work_bind_calibration(work, &g->binding));
    BF_TRY(bf_blocks_each(work, visit, g));

    bf_statistics block = {0};
    *out = (bf_statistics){.layer = layer, .groups = 1, .depth = passes * depth};
    BF_ALLOC(arena, out->covariance, out->depth * out->depth, work->err);
    for (size_t pass = 0; pass < passes; pass++) {
        if (pass < g->block_count)
            BF_TRY(bf_moments_finish(g->moments[pass], arena, &block, work->err));
        if (!block.covariance)
            continue;
        place_block(&block, pass * depth, out);
        out->rows += block.rows;
    }
    return BF_OK;
}

bf_status bf_recurrent_moments(bf_work *work, int site, bf_arena *arena, bf_statistics *out)
{
    gathering g = {.work = work};
    bf_status status = gather(&g, site, arena, out);
    bf_moments_free(g.moments[0]);
    bf_moments_free(g.moments[1]);
    return status;
}
