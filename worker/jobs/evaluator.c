#include "worker/jobs/evaluator.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/jobs/tally.h"

/* What one thread works with. */
typedef struct {
    bf_engine *engine;
    bf_device_queue *queue; /* NULL on the CPU */
    bf_binding binding, floats;
    bf_status status;
    bf_error error;
} evaluator_lane;

/* Each has its own tally, so that they can be added up in order. */
typedef struct {
    const bf_shard *shard;
    int first_run;
    void *const *outputs;
    double *tally;
} evaluator_block;

struct bf_evaluator {
    bf_arena arena;
    const bf_net *net;
    bf_metric metric;
    bool compare;
    bf_weight_cache *weights;
    bf_thread_pool *pool;
    int lane_count, block_count;
    evaluator_lane *lanes;
    evaluator_block *blocks;
    atomic_int next_block;
    double *tally;
};

static bf_status prepare_lane(bf_evaluator *e, const bf_evaluator_options *options,
                              evaluator_lane *lane, bf_error *err)
{
    BF_TRY(bf_engine_create(e->net, options->kernels, &lane->engine, err));
    bf_weights_share(lane->engine->weights, e->weights, NULL);
    if (options->device)
        BF_TRY(bf_device_queue_create(options->device, &lane->queue, err));
    bf_engine_use(lane->engine, lane->queue);
    BF_TRY(bf_engine_bind(lane->engine, options->point, options->blobs, &e->arena, &lane->binding,
                          err));
    return e->compare ? bf_engine_bind(lane->engine, NULL, NULL, &e->arena, &lane->floats, err)
                      : BF_OK;
}

static bf_status prepare(bf_evaluator *e, const bf_net *net, const bf_evaluator_options *options,
                         bf_error *err)
{
    int threads = BF_MAX(options->threads, 1);
    e->net = net;
    e->metric = options->metric;
    e->compare = options->point && options->compare;
    BF_ALLOC(&e->arena, e->tally, bf_tally_size(net), err);
    BF_ALLOC(&e->arena, e->lanes, threads, err);
    for (int i = 0; i < net->graph->value_count; i++)
        BF_TRY(bf_graph_align(net->graph, i, err));
    BF_TRY(bf_weight_cache_create(net->space.site_count, &e->weights, err));
    BF_TRY(bf_thread_pool_create(threads, &e->pool, err));
    while (e->lane_count < threads)
        BF_TRY(prepare_lane(e, options, &e->lanes[e->lane_count++], err));
    return BF_OK;
}

bf_status bf_evaluator_create(const bf_net *net, const bf_evaluator_options *options,
                              bf_evaluator **out, bf_error *err)
{
    bf_evaluator *evaluator = calloc(1, sizeof *evaluator);
    bf_status status = evaluator ? prepare(evaluator, net, options, err) : BF_NO_MEMORY(err);
    if (status == BF_OK)
        *out = evaluator;
    else
        bf_evaluator_free(evaluator);
    return status;
}

static void leave_device(evaluator_lane *lane)
{
    if (!lane->queue)
        return;
    bf_engine_use(lane->engine, NULL);
    bf_device_settle(lane->queue, BF_DEVICE_KEEPS_NONE);
    bf_device_queue_free(lane->queue);
    lane->queue = NULL;
}

void bf_evaluator_free(bf_evaluator *evaluator)
{
    if (!evaluator)
        return;
    bf_thread_pool_free(evaluator->pool);
    for (int i = 0; i < evaluator->lane_count; i++) {
        leave_device(&evaluator->lanes[i]);
        bf_engine_free(evaluator->lanes[i].engine);
    }
    bf_weight_cache_free(evaluator->weights);
    bf_arena_clear(&evaluator->arena);
    free(evaluator);
}

static bf_status copy_outputs(evaluator_lane *e, const bf_frame *frame, int first_run,
                              void *const *outputs, bf_error *err)
{
    const bf_program *program = e->engine->program;
    const bf_graph *graph = program->net->graph;
    for (int i = 0; i < graph->output_count; i++) {
        bf_block *block;
        BF_TRY(bf_engine_read(e->engine, &e->binding, frame, program->plain[graph->outputs[i]],
                              &block, err));
        size_t offset = block->bytes / (size_t)frame->runs * (size_t)first_run;
        if (block->bytes)
            memcpy((char *)outputs[i] + offset, block->data, block->bytes);
        bf_pool_release(&e->engine->pool, block);
    }
    return BF_OK;
}

static bf_status run_block(const bf_evaluator *e, evaluator_lane *lane,
                           const evaluator_block *block, bf_frame *frames[2])
{
    bf_engine *engine = lane->engine;
    bf_error *err = &lane->error;
    int steps = engine->program->step_count;
    BF_TRY(bf_engine_start(engine, block->shard, block->first_run, &frames[0], err));
    if (e->compare) {
        BF_TRY(bf_frame_copy(frames[0], &frames[1], err));
        BF_TRY(bf_engine_run(engine, &lane->floats, frames[1], steps, err));
    }
    BF_TRY(bf_engine_run(engine, &lane->binding, frames[0], steps, err));
    bf_comparison comparison = {
        engine,   e->metric, block->shard, block->first_run, e->compare ? &lane->floats : NULL,
        frames[1]};
    BF_TRY(bf_tally_add(&comparison, &lane->binding, frames[0], block->tally, err));
    return block->outputs ? copy_outputs(lane, frames[0], block->first_run, block->outputs, err)
                          : BF_OK;
}

static bf_status attempt(const bf_evaluator *e, evaluator_lane *lane, const evaluator_block *block)
{
    bf_frame *frames[2] = {NULL, NULL};
    bf_status status = run_block(e, lane, block, frames);
    bf_frame_free(frames[0]);
    bf_frame_free(frames[1]);
    return status;
}

/* A device fails a block before anything is tallied. */
static void run_lane(void *user, size_t index, size_t end)
{
    (void)end;
    bf_evaluator *e = user;
    evaluator_lane *lane = &e->lanes[index];
    for (int i; lane->status == BF_OK && (i = e->next_block++) < e->block_count;) {
        lane->status = attempt(e, lane, &e->blocks[i]);
        if (bf_device_failed(lane->queue)) {
            leave_device(lane);
            lane->status = attempt(e, lane, &e->blocks[i]);
        }
    }
}

int bf_evaluator_shards_wanted(const bf_evaluator *evaluator, int runs)
{
    int blocks = BF_CEIL_DIV(runs, evaluator->lanes->engine->program->most_runs);
    return BF_CEIL_DIV(evaluator->lane_count, blocks);
}

static bf_status run_shards(bf_evaluator *e, const bf_shard *shards, void **const *outputs,
                            int count, bf_arena *arena, bf_error *err)
{
    size_t size = bf_tally_size(e->net);
    e->blocks = NULL;
    e->next_block = e->block_count = 0;
    for (int i = 0; i < count; i++) {
        for (int run = 0; run < shards[i].runs; run += e->lanes->engine->program->most_runs) {
            evaluator_block block = {&shards[i], run, outputs[i], NULL};
            BF_ALLOC(arena, block.tally, size, err);
            BF_APPEND(arena, e->blocks, e->block_count, block, err);
        }
    }
    bf_parallel parallel = bf_parallel_begin(e->pool);
    bf_parallel_for(&parallel, &(bf_loop){(size_t)e->lane_count, 1, INFINITY, run_lane, e});
    bf_parallel_end(&parallel);
    for (const evaluator_lane *lane = e->lanes; lane < e->lanes + e->lane_count; lane++)
        if (lane->status != BF_OK)
            return BF_FAIL(err, lane->status, "%s", lane->error.message);
    for (int i = 0; i < e->block_count; i++)
        for (size_t j = 0; j < size; j++)
            e->tally[j] += e->blocks[i].tally[j];
    return BF_OK;
}

bf_status bf_evaluator_run(bf_evaluator *evaluator, const bf_shard *shards, void **const *outputs,
                           int count, bf_error *err)
{
    bf_arena arena = {0};
    bf_status status = run_shards(evaluator, shards, outputs, count, &arena, err);
    bf_arena_clear(&arena);
    return status;
}

bf_score bf_evaluator_score(const bf_evaluator *evaluator)
{
    bf_score score = bf_tally_score(evaluator->net, evaluator->metric, evaluator->tally);
    if (!evaluator->compare)
        score.error = score.low = score.high = NAN;
    return score;
}

bf_status bf_evaluator_make_room(const bf_net *net, int runs, bf_arena *arena, void ***outputs,
                                 bf_error *err)
{
    const bf_graph *graph = net->graph;
    BF_ALLOC(arena, *outputs, graph->output_count, err);
    for (int i = 0; i < graph->output_count; i++) {
        size_t bytes = bf_tensor_bytes(&graph->values[graph->outputs[i]].tensor);
        if (!((*outputs)[i] = bf_arena_alloc(arena, (size_t)runs, bytes)))
            return BF_NO_MEMORY(err);
    }
    return BF_OK;
}
