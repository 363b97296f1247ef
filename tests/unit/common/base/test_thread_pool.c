#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "common/base/thread_pool.h"
#include "tests/unit/unit.h"

enum { CORES = 4, COUNT = 1000, ROUNDS = 200 };
static const double dear = 1e12;

static bf_thread_pool *pool;

static void set_up(void)
{
    ASSERT_OK(bf_thread_pool_create(CORES, &pool, ERR));
}

static void tear_down(void)
{
    bf_thread_pool_free(pool);
}

static void count_visits(void *user, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        ((int *)user)[i]++;
}

static void *loop_in_jobs(void *visits)
{
    for (size_t round = 0; round < ROUNDS; round++) {
        bf_parallel parallel = bf_parallel_begin(pool);
        bf_parallel_for(&parallel, &(bf_loop){COUNT, 1 + round * 7, dear, count_visits, visits});
        bf_parallel_end(&parallel);
    }
    return NULL;
}

START_TEST(every_index_is_visited_once_while_jobs_come_and_go)
{
    static int visits[CORES][COUNT + 1];
    pthread_t threads[CORES];
    memset(visits, 0, sizeof visits);
    for (int t = 0; t < _i; t++)
        ck_assert_int_eq(pthread_create(&threads[t], NULL, loop_in_jobs, visits[t]), 0);
    size_t wrong = 0;
    for (int t = 0; t < _i; t++) {
        pthread_join(threads[t], NULL);
        for (int i = 0; i <= COUNT; i++)
            wrong += visits[t][i] != (i < COUNT ? ROUNDS : 0);
    }
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

typedef struct {
    int expected;
    atomic_int arrived, inside;
    atomic_bool crowded;
    bf_parallel *to_end; /* by the first piece; may be NULL */
} meeting;

/* No piece ends until `expected` have started, so the test hangs if help does not come. */
static void meet(void *user, size_t first, size_t end)
{
    meeting *m = user;
    (void)end;
    if (++m->inside > m->expected)
        m->crowded = true;
    if (first == 0 && m->to_end)
        bf_parallel_end(m->to_end);
    for (m->arrived++; m->arrived < m->expected;)
        sched_yield();
    sched_yield();
    m->inside--;
}

START_TEST(exactly_the_idle_cores_help)
{
    bf_parallel shifts[CORES];
    for (int i = 0; i < _i; i++)
        shifts[i] = bf_parallel_begin(pool);
    meeting m = {.expected = 1 + CORES - _i};
    bf_parallel_for(&shifts[0], &(bf_loop){100, 1, dear, meet, &m});
    ck_assert(!m.crowded);
    bf_effort effort = bf_parallel_end(&shifts[0]);
    ck_assert(0 < effort.span && effort.span < effort.shared && effort.shared <= effort.work);
    for (int i = 1; i < _i; i++)
        ck_assert(bf_parallel_end(&shifts[i]).shared == 0);
}
END_TEST

START_TEST(a_core_that_falls_idle_joins_a_loop_under_way)
{
    bf_parallel shifts[CORES];
    for (int i = 0; i < CORES; i++)
        shifts[i] = bf_parallel_begin(pool);
    meeting m = {.expected = 2, .to_end = &shifts[CORES - 1]};
    bf_parallel_for(&shifts[0], &(bf_loop){100, 1, dear, meet, &m});
    ck_assert(!m.crowded);
    for (int i = 0; i < CORES - 1; i++)
        bf_parallel_end(&shifts[i]);
}
END_TEST

static bf_status fail_twice(void *later_failed, size_t index, bf_error *err)
{
    while (index == 3 && !*(atomic_bool *)later_failed)
        sched_yield();
    if (index == 5)
        *(atomic_bool *)later_failed = true;
    return index == 3   ? BF_FAIL(err, BF_BAD_INPUT, "third")
           : index == 5 ? BF_FAIL(err, BF_FAILED, "fifth")
                        : BF_OK;
}

START_TEST(the_first_task_to_fail_is_named_even_if_it_ends_last)
{
    atomic_bool later_failed = false;
    bf_parallel parallel = bf_parallel_begin(pool);
    ck_assert_int_eq(bf_parallel_try(&parallel, COUNT, dear, fail_twice, &later_failed, ERR),
                     BF_BAD_INPUT);
    ck_assert_str_eq(ERR->message, "third");
    bf_parallel_end(&parallel);
}
END_TEST

typedef struct {
    bf_parallel *parallel;
    meeting meeting;
    int order[CORES], ended;
} nest;

/* The other pieces have nothing to do, so their threads must all come to the first one's loop. */
static void meet_within(void *user, size_t first, size_t end)
{
    nest *n = user;
    (void)end;
    if (first == 0)
        bf_parallel_for(n->parallel, &(bf_loop){100, 1, dear, meet, &n->meeting});
}

static bf_status meet_in_turn(void *user, size_t index, bf_turns *turns, bf_error *err)
{
    nest *n = user;
    BF_TRY(bf_turns_begin(turns, err));
    meet_within(n, index, index + 1);
    n->order[n->ended++] = (int)index;
    bf_turns_end(turns);
    return BF_OK;
}

START_TEST(threads_that_wait_help_with_inner_loops)
{
    bf_parallel parallel = bf_parallel_begin(pool);
    nest n = {&parallel, .meeting.expected = CORES};
    if (_i)
        ASSERT_OK(bf_parallel_try_in_turns(&parallel, CORES, meet_in_turn, &n, ERR));
    else
        bf_parallel_for(&parallel, &(bf_loop){CORES, 1, dear, meet_within, &n});
    ck_assert(!n.meeting.crowded);
    for (int i = 0; _i && i < CORES; i++)
        ck_assert_int_eq(n.order[i], i);
    bf_effort effort = bf_parallel_end(&parallel);
    ck_assert(0 < effort.span && effort.span < effort.shared && effort.shared <= effort.work);
}
END_TEST

typedef struct {
    bf_parallel *parallel;
    int *visits;
    size_t count;
} halving;

static void halve(void *user, size_t first, size_t end)
{
    const halving *h = user;
    halving part = {h->parallel, h->visits + first, end - first};
    if (part.count == 1)
        ++*part.visits;
    else
        bf_parallel_for(h->parallel, &(bf_loop){part.count, part.count / 2, dear, halve, &part});
}

START_TEST(loops_nest_to_any_depth)
{
    int visits[COUNT] = {0};
    bf_parallel parallel = bf_parallel_begin(pool);
    halve(&(halving){&parallel, visits, COUNT}, 0, COUNT);
    bf_parallel_end(&parallel);
    for (int i = 0; i < COUNT; i++)
        ck_assert_int_eq(visits[i], 1);
}
END_TEST

typedef struct {
    bf_pool_job job;
    meeting *meeting;
    size_t pieces;
    atomic_int *ended;
} attendance;

static void attend(void *user)
{
    const attendance *a = user;
    bf_parallel parallel = bf_parallel_begin(pool);
    bf_parallel_for(&parallel, &(bf_loop){a->pieces, 1, dear, meet, a->meeting});
    bf_parallel_end(&parallel);
    ++*a->ended;
}

/* One job with a long loop, a job for each core, and more jobs than cores. */
START_TEST(submitted_jobs_and_their_loops_use_every_core_and_no_more)
{
    const int count = (int[]){1, CORES, 3 * CORES}[_i];
    attendance all[3 * CORES];
    ASSERT_OK(bf_thread_pool_start(pool, ERR));
    for (int round = 0; round < ROUNDS; round++) {
        meeting m = {.expected = CORES};
        atomic_int ended = 0;
        for (int i = 0; i < count; i++) {
            all[i] =
                (attendance){{attend, .user = &all[i]}, &m, count == 1 ? 2 * CORES : 1, &ended};
            bf_thread_pool_submit(pool, &all[i].job);
        }
        while (ended < count)
            sched_yield();
        ck_assert(!m.crowded);
    }
}
END_TEST

BF_SUITE(thread_pool)
{
    tcase_add_loop_test(tests, submitted_jobs_and_their_loops_use_every_core_and_no_more, 0, 3);
    tcase_add_loop_test(tests, threads_that_wait_help_with_inner_loops, 0, 2);
    tcase_add_test(tests, loops_nest_to_any_depth);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, every_index_is_visited_once_while_jobs_come_and_go, 1, CORES + 1);
    tcase_add_loop_test(tests, exactly_the_idle_cores_help, 1, CORES + 1);
    tcase_add_test(tests, the_first_task_to_fail_is_named_even_if_it_ends_last);
    tcase_add_test(tests, a_core_that_falls_idle_joins_a_loop_under_way);
}
