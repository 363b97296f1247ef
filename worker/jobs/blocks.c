#include "worker/jobs/blocks.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <unistd.h>

#include "common/base/util.h"

/* Shards are loaded until there is this much to share. */
enum { WAVE_BYTES = 4 << 20, WAVE_BLOCKS = 48 };

enum { EAGER_LOOKS = 100, NAP_MICROSECONDS = 30 };

/* In a run. A larger model's shards have too few blocks, and its layers are worth sharing. */
static const int64_t most_shared_macs = 200000000;

struct bf_turns {
    atomic_int had;
    const struct bf_turns *before; /* NULL for a wave's first */
    const struct walk *walk;
};

typedef struct walk {
    bf_work *work;
    bf_block_visitor *visit;
    void *user;
    bool shared;
    size_t count;
    bf_work_block *blocks;
    atomic_int status; /* of the first block to fail */
} walk;

/* bf_work_poll, for any thread. */
static bf_status poll_job(const bf_work *work, bf_error *err)
{
    return bf_work_poll(&(bf_work){work->env, .device = work->device, .err = err});
}

bf_status bf_blocks_begin_turn(const bf_work_block *block)
{
    const struct bf_turns *own = block->turns;
    /* After a while it sleeps, since the block before may be waiting for this very core. */
    for (int looks = 0; own->before && own->before->had <= own->had; looks++) {
        if (looks < EAGER_LOOKS)
            sched_yield();
        else
            usleep(NAP_MICROSECONDS);
    }
    if (own->walk->status != BF_OK)
        return BF_FAIL(block->err, BF_STOPPED, "another block failed");
    return poll_job(own->walk->work, block->err);
}

void bf_blocks_end_turn(const bf_work_block *block)
{
    block->turns->had++;
}

static bf_status visit_on_lane(const walk *w, bf_work_block *block)
{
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

static void visit_block(void *user, size_t index, size_t end)
{
    (void)end;
    walk *w = user;
    bf_work_block *block = &w->blocks[index];
    bf_error error;
    block->err = &error;
    bf_status status = w->status == BF_OK ? visit_on_lane(w, block) : BF_OK;
    if (status != BF_OK && atomic_compare_exchange_strong(&w->status, &(int){BF_OK}, status))
        bf_error_format(w->work->err, "%s", error.message);
    block->turns->had = INT_MAX;
}

static bf_status load_shard(const bf_work *work, const bf_hash *hash, bf_arena *arena,
                            bf_shard *out)
{
    const bf_blobs *blobs = &work->env->blobs;
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, work->err);
    if (status == BF_OK)
        status = bf_shard_unpack(work->net, bf_buffer_span(&bytes), arena, out, work->err);
    bf_buffer_clear(&bytes);
    return status;
}

static bf_status add_shard(walk *w, const bf_hash *hash, bf_arena *arena, size_t *bytes)
{
    const bf_work *work = w->work;
    bf_shard *shard;
    BF_ALLOC(arena, shard, 1, work->err);
    BF_TRY(load_shard(work, hash, arena, shard));
    *bytes += (size_t)shard->samples * bf_shard_sample_bytes(work->net);
    for (int run = 0; run < shard->runs; run += work->engine->program->most_runs) {
        bf_work_block block = {shard, hash, .first_run = run};
        BF_ALLOC(arena, block.turns, 1, work->err);
        block.turns->before = w->count ? w->blocks[w->count - 1].turns : NULL;
        block.turns->walk = w;
        BF_APPEND(arena, w->blocks, w->count, block, work->err);
    }
    return BF_OK;
}

/* From shard *next on. */
static bf_status visit_wave(walk *w, int *next, bf_arena *arena)
{
    const bf_subject *subject = &w->work->subject;
    size_t bytes = 0;
    w->count = 0;
    w->blocks = NULL;
    do
        BF_TRY(add_shard(w, &subject->shards[(*next)++], arena, &bytes));
    while (w->shared && *next < subject->shard_count && bytes < WAVE_BYTES &&
           w->count < WAVE_BLOCKS);
    bf_parallel_for(w->shared ? w->work->env->parallel : NULL,
                    &(bf_loop){w->count, 1, INFINITY, visit_block, w});
    return (bf_status)w->status;
}

static bf_status visit_all(walk *w)
{
    bf_status status = BF_OK;
    for (int next = 0; status == BF_OK && next < w->work->subject.shard_count;) {
        bf_arena arena = {0};
        status = visit_wave(w, &next, &arena);
        bf_arena_clear(&arena);
    }
    return status;
}

bf_status bf_blocks_each(bf_work *work, bf_block_visitor *visit, void *user)
{
    return visit_all(&(walk){work, visit, user, .shared = false});
}

bf_status bf_blocks_share(bf_work *work, bf_block_visitor *visit, void *user)
{
    const bf_space *space = &work->net->space;
    int64_t macs = 0;
    for (int i = 0; i < space->product_count; i++)
        macs += space->products[i].macs * work->net->batch;
    const bool shared = macs <= most_shared_macs && bf_engine_has_lanes(work->engine);
    return visit_all(&(walk){work, visit, user, .shared = shared});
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
