#include "worker/jobs/blocks.h"

#include <math.h>

#include "common/base/util.h"

/* Shards are loaded until there is this much to share. */
enum { WAVE_BYTES = 16 << 20, WAVE_BLOCKS = 48 };

typedef struct {
    bf_work *work;
    bf_block_visitor *visit;
    void *user;
    bool shared;
    const bf_hash *hashes; /* of the wave's shards */
    bf_shard shards[WAVE_BLOCKS];
    bf_arena arenas[WAVE_BLOCKS];
    bf_work_block *blocks;
} walk;

/* bf_work_poll, for any thread. */
static bf_status poll_job(const bf_work *work, bf_error *err)
{
    return bf_work_poll(&(bf_work){work->env, .device = work->device, .err = err});
}

bf_status bf_blocks_begin_turn(const bf_work_block *block)
{
    BF_TRY(bf_turns_begin(block->turns, block->err));
    return poll_job(block->work, block->err);
}

void bf_blocks_end_turn(const bf_work_block *block)
{
    bf_turns_end(block->turns);
}

static bf_status visit_block(void *user, size_t index, bf_turns *turns, bf_error *err)
{
    const walk *w = user;
    bf_work_block *block = &w->blocks[index];
    block->turns = turns;
    block->err = err;
    BF_TRY(poll_job(w->work, block->err));
    BF_TRY(bf_engine_claim_lane(w->work->engine, &block->engine, block->err));
    bf_status status =
        bf_engine_start(block->engine, block->shard, block->first_run, &block->frame, block->err);
    if (status == BF_OK)
        status = w->visit(w->user, block);
    bf_frame_free(block->frame);
    bf_engine_release_lane(block->engine);
    return status;
}

static bf_status load_shard(void *user, size_t index, bf_error *err)
{
    walk *w = user;
    const bf_blobs *blobs = &w->work->env->blobs;
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, &w->hashes[index], &bytes, err);
    if (status == BF_OK)
        status = bf_shard_unpack(w->work->net, bf_buffer_span(&bytes), &w->arenas[index],
                                 &w->shards[index], err);
    bf_buffer_clear(&bytes);
    return status;
}

static bf_status visit_wave(walk *w, size_t shard_count)
{
    const bf_work *work = w->work;
    bf_parallel *loaders = w->shared ? work->env->blobs.parallel : NULL;
    BF_TRY(bf_parallel_try(loaders, shard_count, INFINITY, load_shard, w, work->err));
    size_t count = 0;
    w->blocks = NULL;
    for (size_t i = 0; i < shard_count; i++) {
        for (int run = 0; run < w->shards[i].runs; run += work->engine->program->most_runs) {
            bf_work_block block = {&w->shards[i], &w->hashes[i], .first_run = run, .work = work};
            BF_APPEND(w->arenas, w->blocks, count, block, work->err);
        }
    }
    return bf_parallel_try_in_turns(w->shared ? work->env->parallel : NULL, count, visit_block, w,
                                    work->err);
}

/* Shards are much of a size. */
static size_t shards_in_a_wave(const bf_work *work)
{
    const bf_subject *subject = &work->subject;
    const size_t runs = (size_t)BF_MAX(subject->runs / BF_MAX(subject->shard_count, 1), 1);
    const size_t bytes = runs * (size_t)work->net->batch * bf_shard_sample_bytes(work->net);
    const size_t blocks = BF_CEIL_DIV(runs, (size_t)work->engine->program->most_runs);
    return BF_CLAMP(WAVE_BYTES / (1 + bytes), 1, BF_CEIL_DIV((size_t)WAVE_BLOCKS, blocks));
}

static bf_status visit_all(walk *w)
{
    const bf_subject *subject = &w->work->subject;
    const size_t all = (size_t)subject->shard_count;
    const size_t step = w->shared ? shards_in_a_wave(w->work) : 1;
    bf_status status = BF_OK;
    for (size_t first = 0; status == BF_OK && first < all; first += step) {
        w->hashes = subject->shards + first;
        status = visit_wave(w, BF_MIN(step, all - first));
        for (size_t i = 0; i < step; i++)
            bf_arena_clear(&w->arenas[i]);
    }
    return status;
}

bf_status bf_blocks_each(bf_work *work, bf_block_visitor *visit, void *user)
{
    return visit_all(&(walk){work, visit, user, .shared = false});
}

bf_status bf_blocks_share(bf_work *work, bf_block_visitor *visit, void *user)
{
    return visit_all(&(walk){work, visit, user, .shared = bf_engine_has_lanes(work->engine)});
}

bf_status bf_blocks_observe_sites(const bf_work_block *block, const bf_binding *binding,
                                  bf_status (*observe)(void *user, const bf_work_block *block,
                                                       int slot),
                                  void *user)
{
    const bf_program *program = block->engine->program;
    for (int i = 0; i < program->step_count; i++) {
        BF_TRY(bf_engine_run(block->engine, binding, block->frame, i + 1, block->err));
        for (int j = 0; j < program->steps[i].output_count; j++) {
            const int slot = program->steps[i].outputs[j];
            if (slot == BF_NONE || program->slots[slot].site == BF_NONE ||
                !block->frame->slots[slot])
                continue;
            BF_TRY(bf_blocks_begin_turn(block));
            BF_TRY(observe(user, block, slot));
            bf_blocks_end_turn(block);
        }
    }
    return BF_OK;
}
