/* Activations that wait on disk come back as the last pass left them. */
#include "tests/unit/folder.h"
#include "worker/jobs/stash.h"

enum { PAIRS = 21, SLOTS = 3, PASSES = 4, RUNS = 2, RUN_BYTES = 1 << 20, UNIT = 1000 };

typedef struct {
    size_t limit;
    bool lags; /* it is done with a wave only when the next has come */
    int pass;
    size_t visited;
    int waves;
    bool saw_parked;
} passing;

/* Each pass moves a frame's tensor to another slot, and makes it larger or smaller. */
static size_t size_of(size_t pair, int pass)
{
    return UNIT * (1 + (pair + 3 * (size_t)pass) % 5) + pair;
}

static uint8_t byte_of(size_t pair, int pass, bool quantized, size_t at)
{
    return (uint8_t)(at * 7 + pair * 31 + (size_t)pass * 101 + quantized);
}

static void fill(bf_frame *frame, size_t pair, int pass, bool quantized)
{
    bf_block *block = frame->slots[pass % SLOTS] = bf_pool_take(frame->pool, size_of(pair, pass));
    ck_assert_ptr_nonnull(block);
    for (size_t i = 0; i < block->bytes; i++)
        block->data[i] = byte_of(pair, pass, quantized, i);
}

static void advance(bf_frame *frame, size_t pair, int pass, bool quantized)
{
    const bf_block *block = frame->slots[pass % SLOTS];
    ck_assert(block && block->bytes == size_of(pair, pass));
    ck_assert_uint_eq(bf_frame_bytes(frame), block->bytes);
    size_t wrong = 0;
    for (size_t i = 0; i < block->bytes; i++)
        wrong += block->data[i] != byte_of(pair, pass, quantized, i);
    ck_assert_uint_eq(wrong, 0);
    bf_frame_drop(frame, pass % SLOTS);
    fill(frame, pair, pass + 1, quantized);
}

static bf_status visit(void *user, bf_wave *wave)
{
    passing *p = user;
    size_t outside = 0;
    for (size_t i = 0; i < PAIRS; i++) {
        const bf_frame_pair *pair = &wave->pairs[i];
        const size_t bytes = bf_frame_bytes(pair->floats) + bf_frame_bytes(pair->quantized);
        outside += i < wave->done || i >= wave->end ? bytes : 0;
        p->saw_parked |= bytes == 0;
        ck_assert_uint_eq(pair->first_run, i * RUNS);
    }
    ck_assert_uint_le(outside, p->limit);
    const size_t due = p->lags && wave->end < PAIRS ? wave->first : wave->end;
    for (; wave->done < due; wave->done++, p->visited++) {
        advance(wave->pairs[wave->done].floats, wave->done, p->pass, false);
        advance(wave->pairs[wave->done].quantized, wave->done, p->pass, true);
    }
    p->waves++;
    return BF_OK;
}

static bf_status add_pair(bf_stash *stash, bf_pool *pool, size_t pair)
{
    bf_frame *frames[2];
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(bf_frame_create(pool, SLOTS, RUNS, &frames[i], ERR));
        fill(frames[i], pair, 0, i);
    }
    return bf_stash_add(stash, frames[0], frames[1], ERR);
}

START_TEST(every_pass_sees_what_the_last_left_whatever_the_limit)
{
    const size_t limits[] = {0, (size_t)PAIRS * 3 * UNIT, SIZE_MAX};
    passing p = {limits[_i / 2], .lags = _i % 2};
    bf_pool pool = {0};
    bf_stash *stash;
    ASSERT_OK(bf_stash_create(&pool, p.limit, test_folder, &stash, ERR));
    for (size_t i = 0; i < PAIRS; i++)
        ASSERT_OK(add_pair(stash, &pool, i));
    for (; p.pass < PASSES; p.pass++)
        ASSERT_OK(bf_stash_each(stash, RUN_BYTES, visit, &p, ERR));
    ck_assert_uint_eq(p.visited, (size_t)PAIRS * PASSES);
    ck_assert_int_ge(p.waves, (intmax_t)3 * PASSES);
    ck_assert(p.saw_parked == (p.limit < SIZE_MAX));
    bf_stash_free(stash);
    bf_pool_clear(&pool);
}
END_TEST

START_TEST(a_folder_that_takes_no_file_is_named)
{
    bf_pool pool = {0};
    bf_stash *stash;
    ASSERT_OK(bf_stash_create(&pool, 0, "nowhere", &stash, ERR));
    ASSERT_FAILS(add_pair(stash, &pool, 0), BF_FAILED, "nowhere");
    bf_stash_free(stash);
    bf_pool_clear(&pool);
}
END_TEST

BF_SUITE(stash)
{
    tcase_add_checked_fixture(tests, enter_folder, leave_folder);
    tcase_add_loop_test(tests, every_pass_sees_what_the_last_left_whatever_the_limit, 0, 6);
    tcase_add_test(tests, a_folder_that_takes_no_file_is_named);
}
