/* Blocks that several threads visit take their turns in the samples' order. */
#include <sched.h>

#include "coordinator/store/store.h"
#include "tests/unit/folder.h"
#include "tests/unit/worker/jobs/nets.h"
#include "worker/jobs/blocks.h"

enum { CORES = 4, SHARDS = 9, SAMPLES = 16, TURNS = 3, NEVER = -1 };

typedef struct {
    bf_hash shards[SHARDS];
    int failing, cancelling; /* the first sample of a block */
    atomic_bool cancelled;
    atomic_int started;
    int next[TURNS]; /* the sample that each turn is due to see */
    bool disordered;
} record;

static bf_status visit(void *user, bf_work_block *block)
{
    record *r = user;
    const int first = (int)(block->hash - r->shards) * SAMPLES + block->first_run;
    /* The test hangs if help does not come. */
    for (r->started++; r->started < CORES;)
        sched_yield();
    for (int turn = 0; turn < TURNS; turn++) {
        BF_TRY(bf_blocks_begin_turn(block));
        if (first == r->failing && turn == 1)
            return BF_FAIL(block->err, BF_BAD_INPUT, "sample %d", first);
        if (r->next[turn] != first)
            r->disordered = true;
        sched_yield();
        r->next[turn] = first + block->frame->runs;
        if (first == r->cancelling)
            r->cancelled = true;
        bf_blocks_end_turn(block);
    }
    return BF_OK;
}

static bool is_cancelled(void *user)
{
    return ((record *)user)->cancelled;
}

static bf_status share(record *r, bf_store *store)
{
    bf_thread_pool *pool;
    ASSERT_OK(bf_thread_pool_create(CORES, &pool, ERR));
    bf_parallel parallel = bf_parallel_begin(pool);
    bf_job_env env = {.kernels = bf_kernels_at(0),
                      .blobs = bf_store_blobs(store),
                      .parallel = &parallel,
                      .cancelled = is_cancelled,
                      .user = r};
    bf_net *net = dense_net(env.kernels);
    bf_work work = {&env, .subject = {.shard_count = SHARDS, .shards = r->shards}, .net = net,
                    .err = ERR};
    ASSERT_OK(bf_engine_create(net, env.kernels, &work.engine, ERR));
    bf_shard shard;
    bf_buffer bytes = {0};
    ASSERT_OK(bf_shard_create(net, SAMPLES, 0, &work.arena, &shard, ERR));
    bf_shard_pack(net, &shard, &bytes);
    for (int i = 0; i < SHARDS; i++)
        ASSERT_OK(bf_store_put_scratch(store, bf_buffer_span(&bytes), &r->shards[i], ERR));
    const bf_status status = bf_blocks_share(&work, visit, r);
    bf_buffer_clear(&bytes);
    bf_arena_clear(&work.arena);
    bf_engine_free(work.engine);
    bf_net_free(net);
    bf_thread_pool_free(pool);
    return status;
}

START_TEST(turns_keep_their_order_and_a_failure_ends_them)
{
    bf_store *store;
    record r = {.failing = _i ? 2 * SAMPLES : NEVER, .cancelling = NEVER};
    enter_folder();
    ASSERT_OK(bf_store_open(test_folder, BF_STORE_SEARCH, &store, ERR));
    ck_assert_int_eq(share(&r, store), _i ? BF_BAD_INPUT : BF_OK);
    ck_assert(!r.disordered);
    if (_i) {
        ck_assert_str_eq(ERR->message, "sample 32");
        ck_assert_int_eq(r.next[1], r.failing);
    } else {
        ck_assert_int_eq(r.next[TURNS - 1], (intmax_t)SHARDS * SAMPLES);
    }
    bf_store_close(store);
    leave_folder();
}
END_TEST

START_TEST(a_cancelled_job_takes_no_further_turn)
{
    bf_store *store;
    record r = {.failing = NEVER, .cancelling = 0};
    enter_folder();
    ASSERT_OK(bf_store_open(test_folder, BF_STORE_SEARCH, &store, ERR));
    ck_assert_int_eq(share(&r, store), BF_STOPPED);
    ck_assert(r.next[0] > 0 && r.next[0] <= SAMPLES && r.next[1] == 0);
    bf_store_close(store);
    leave_folder();
}
END_TEST

BF_SUITE(blocks)
{
    tcase_add_loop_test(tests, turns_keep_their_order_and_a_failure_ends_them, 0, 2);
    tcase_add_test(tests, a_cancelled_job_takes_no_further_turn);
}
