#include <unistd.h>

#include "common/base/clock.h"
#include "coordinator/dispatch/hub.h"
#include "tests/unit/folder.h"
#include "worker/jobs/job.h"

enum { JOBS = 60, DISTINCT = 40 };

static bf_store *store;
static bf_dispatch *dispatch;
static const bf_kernels *kernels;
static volatile sig_atomic_t interrupted;
static bf_buffer specs[JOBS];
static bf_job jobs[JOBS];
static size_t collected;

static bf_status check_result(void *user, size_t job, bf_span result, bf_error *err)
{
    (void)user;
    bf_runner *runner;
    bf_buffer expected = {0};
    ck_assert_uint_eq(job, collected++);
    ASSERT_OK(bf_runner_create(&(bf_job_env){.kernels = kernels}, &runner, err));
    ASSERT_OK(bf_runner_run(runner, jobs[job].spec, &expected, err));
    ck_assert(result.size == expected.size && !memcmp(result.data, expected.data, result.size));
    bf_buffer_clear(&expected);
    bf_runner_free(runner);
    return BF_OK;
}

static bf_batch batch_of(size_t count)
{
    collected = 0;
    return (bf_batch){
        .stage = "probing", .job_count = count, .jobs = jobs, .collect = check_result};
}

static void set_up(void)
{
    enter_folder();
    for (int i = 0; i < JOBS; i++) {
        bf_probe_spec((uint64_t)(i % DISTINCT), &specs[i]);
        jobs[i] = (bf_job){"a probe", bf_buffer_span(&specs[i]), 1};
    }
    ASSERT_OK(bf_kernels_select(NULL, &kernels, ERR));
    ASSERT_OK(bf_store_open("run", BF_STORE_SEARCH, &store, ERR));
    bf_dispatch_options options = {
        .store = store, .kernels = kernels, .threads = 3, .interrupted = &interrupted};
    ASSERT_OK(bf_dispatch_create(&options, &dispatch, ERR));
}

static void tear_down(void)
{
    bf_dispatch_free(dispatch);
    bf_store_close(store);
    for (int i = 0; i < JOBS; i++)
        bf_buffer_clear(&specs[i]);
    leave_folder();
}

START_TEST(results_come_in_job_order_with_repeats_and_stored_ones)
{
    for (size_t count = 0; count <= JOBS; count += JOBS / 2) {
        bf_batch batch = batch_of(count);
        ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
        ck_assert_uint_eq(collected, count);
    }
}
END_TEST

START_TEST(past_the_deadline_only_finished_jobs_are_collected)
{
    bf_batch batch = batch_of(5);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    batch = batch_of(DISTINCT);
    batch.deadline = bf_clock_now();
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ck_assert_uint_eq(collected, 5);
}
END_TEST

START_TEST(an_error_or_an_interrupt_ends_only_its_batch)
{
    bf_job good = jobs[7];
    bf_batch batch = batch_of(JOBS);
    jobs[7] = (bf_job){"the bad one", {(const uint8_t *)"bad", 3}, 1};
    ASSERT_FAILS(bf_dispatch_run(dispatch, &batch, ERR), BF_FAILED, "the bad one: ");
    jobs[7] = good;
    interrupted = 1;
    ASSERT_FAILS(bf_dispatch_run(dispatch, &batch, ERR), BF_STOPPED, "interrupted");
    interrupted = 0;
    batch = batch_of(JOBS);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ck_assert_uint_eq(collected, JOBS);
}
END_TEST

START_TEST(suspects_wait_for_an_idle_worker_and_stragglers_for_another)
{
    bf_arena arena = {0};
    bf_queue queue;
    ASSERT_OK(bf_queue_init(&queue, jobs, 2, store, &arena, ERR));
    const bf_taker busy = {.id = 1}, idle = {.id = 2, .idle = true};

    bf_task *suspect = bf_queue_take(&queue, busy);
    suspect->losses = BF_SUSPECT_LOSSES;
    bf_queue_give_back(suspect);
    bf_task *slow = bf_queue_take(&queue, busy);
    ck_assert(slow && slow != suspect && !bf_queue_take(&queue, busy));
    ck_assert_ptr_eq(bf_queue_take(&queue, idle), suspect);
    bf_queue_finish(suspect, 10);

    bf_queue_consider_straggler(slow, busy.id, 15, false);
    ck_assert_ptr_null(bf_queue_take(&queue, idle));
    bf_queue_consider_straggler(slow, busy.id, 25, false);
    ck_assert_ptr_null(bf_queue_take(&queue, busy));
    ck_assert_ptr_eq(bf_queue_take(&queue, idle), slow);
    bf_arena_clear(&arena);
}
END_TEST

static bf_peer *add_peer_and_deal(bf_hub *hub, bf_queue *queue, bf_arena *arena)
{
    const int threads = 8;
    bf_peer *peer =
        bf_arena_alloc(arena, 1, sizeof *peer + (size_t)threads * sizeof(bf_assignment));
    *peer = (bf_peer){hub->peers, ++hub->admitted_count, .local = true, .admitted = true,
                      .threads = threads};
    hub->peers = peer;
    *(queue->need == BF_ASKED ? &hub->queue : &hub->foreseen) = queue;
    bf_hub_assign(hub);
    return peer;
}

typedef struct {
    int early, late;
} busy_threads;

/* One worker has the first `count` jobs when another joins and four more come, with that
 * `need`. One of the two lots is the batch, and the other is foreseen. */
static busy_threads deal_four_more(size_t count, bf_need need, bool are_long)
{
    bf_arena arena = {0};
    bf_queue first, more;
    for (size_t i = count; i < count + 4; i++)
        jobs[i].work = are_long ? 10 : 1;
    ASSERT_OK(bf_queue_init(&first, jobs, count, store, &arena, ERR));
    ASSERT_OK(bf_queue_init(&more, jobs + count, 4, store, &arena, ERR));
    first.need = need == BF_ASKED ? BF_SURE : BF_ASKED;
    more.need = need;
    bf_hub hub = {0};
    bf_peer *early = add_peer_and_deal(&hub, &first, &arena);
    bf_peer *late = add_peer_and_deal(&hub, &more, &arena);
    const busy_threads busy = {early->busy, late->busy};
    bf_outbox_clear(&early->outbox);
    bf_outbox_clear(&late->outbox);
    bf_arena_clear(&arena);
    return busy;
}

START_TEST(short_foreseen_jobs_do_not_crowd_a_batch_onto_other_workers)
{
    const bool is_long = _i;
    const busy_threads busy = deal_four_more(2, BF_ASKED, is_long);
    ck_assert_int_eq(busy.late, is_long ? 2 : 3);
    ck_assert_int_eq(busy.early + busy.late, 6);
}
END_TEST

START_TEST(long_foreseen_jobs_make_no_way_for_a_short_one_of_the_batch)
{
    const bool is_long = _i;
    const busy_threads busy = deal_four_more(1, BF_SURE, is_long);
    ck_assert_int_eq(busy.late, is_long ? 2 : 4);
    ck_assert_int_eq(busy.early + busy.late, 5);
}
END_TEST

static bool is_stored(const bf_job *job)
{
    bf_hash key = bf_job_key(job->spec);
    bool found;
    ASSERT_OK(bf_store_get_result(store, &key, NULL, &found, ERR));
    return found;
}

START_TEST(foreseen_jobs_run_without_a_batch)
{
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs, DISTINCT - 5, BF_SURE, ERR));
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + DISTINCT - 5, 5, BF_SURE, ERR));
    for (int i = 0; i < DISTINCT; i++)
        while (!is_stored(&jobs[i]))
            usleep(1000);
    bf_batch batch = batch_of(JOBS);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ck_assert_uint_eq(collected, JOBS);
}
END_TEST

/* Each pause finds them in another state: waiting, running or done. Some are then dropped. */
START_TEST(a_batch_takes_over_foreseen_jobs_however_far_they_have_come)
{
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 10, JOBS - 10, BF_SURE, ERR));
    usleep(100U * (unsigned)(_i * _i));
    if (_i % 3 == 2)
        bf_dispatch_forget(dispatch, BF_SURE);
    if (_i % 2)
        ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 5, JOBS - 5, BF_SURE, ERR));
    for (size_t count = 20; count <= JOBS; count += 20) {
        bf_batch batch = batch_of(count);
        ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
        ck_assert_uint_eq(collected, count);
    }
}
END_TEST

START_TEST(a_foreseen_failure_waits_for_the_batch_that_asks)
{
    jobs[7] = (bf_job){"the bad one", {(const uint8_t *)"bad", 3}, 1};
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 7, 9, BF_SURE, ERR));
    bf_batch batch = batch_of(7);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    batch = batch_of(JOBS);
    ASSERT_FAILS(bf_dispatch_run(dispatch, &batch, ERR), BF_FAILED, "the bad one: ");
}
END_TEST

static void use_threads(int threads)
{
    bf_dispatch_free(dispatch);
    bf_dispatch_options options = {.store = store, .kernels = kernels, .threads = threads};
    ASSERT_OK(bf_dispatch_create(&options, &dispatch, ERR));
}

START_TEST(guesses_run_only_where_threads_abound)
{
    use_threads(8);
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 30, 5, BF_GUESSED, ERR));
    bf_batch batch = batch_of(30);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ck_assert(!is_stored(&jobs[30]));
    /* Until they are sure. */
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 30, 1, BF_SURE, ERR));
    while (!is_stored(&jobs[30]))
        usleep(1000);

    use_threads(9);
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 30, 5, BF_GUESSED, ERR));
    while (!is_stored(&jobs[34]))
        usleep(1000);
}
END_TEST

START_TEST(forgetting_guesses_leaves_the_sure_jobs)
{
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs, 30, BF_SURE, ERR));
    ASSERT_OK(bf_dispatch_foresee(dispatch, jobs + 25, 10, BF_GUESSED, ERR));
    bf_dispatch_forget(dispatch, BF_GUESSED);
    for (int i = 0; i < 30; i++)
        while (!is_stored(&jobs[i]))
            usleep(1000);
    ck_assert(!is_stored(&jobs[30]));
}
END_TEST

typedef struct {
    const bf_job *awaited;
    int calls;
} link_of_chain;

/* Each awaits the next job, and foresees it. */
static void extend_chain(void *user)
{
    link_of_chain *link = user;
    ck_assert(is_stored(link->awaited));
    if (++link->calls == 5)
        return;
    ASSERT_OK(bf_dispatch_foresee(dispatch, ++link->awaited, 1, BF_SURE, ERR));
    ASSERT_OK(bf_dispatch_await(dispatch, link->awaited, 1, (bf_sequel){extend_chain, link}, ERR));
}

START_TEST(a_sequel_runs_once_its_results_are_there_and_may_await_more)
{
    link_of_chain chain = {jobs + 3, 0}, never = {jobs + 30, 0};
    ASSERT_OK(
        bf_dispatch_await(dispatch, chain.awaited, 1, (bf_sequel){extend_chain, &chain}, ERR));
    ASSERT_OK(bf_dispatch_await(dispatch, jobs, 31, (bf_sequel){extend_chain, &never}, ERR));
    bf_batch batch = batch_of(20);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ck_assert_int_eq(chain.calls, 5);
    bf_dispatch_forget(dispatch, BF_SURE);
    batch = batch_of(JOBS);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ck_assert(chain.calls == 5 && never.calls == 0);
}
END_TEST

START_TEST(a_sequel_that_is_due_needs_no_batch)
{
    link_of_chain due = {jobs, 4}, early = {jobs + 30, 4};
    bf_batch batch = batch_of(1);
    ASSERT_OK(bf_dispatch_run(dispatch, &batch, ERR));
    ASSERT_OK(bf_dispatch_await(dispatch, due.awaited, 1, (bf_sequel){extend_chain, &due}, ERR));
    ASSERT_OK(
        bf_dispatch_await(dispatch, early.awaited, 1, (bf_sequel){extend_chain, &early}, ERR));
    ASSERT_OK(bf_dispatch_follow_up(dispatch, "probing", ERR));
    ck_assert(due.calls == 5 && early.calls == 4);
}
END_TEST

START_TEST(a_result_that_comes_after_the_store_was_asked_is_taken_over)
{
    bf_arena arena = {0};
    bf_queue early, batch;
    const bf_taker taker = {.id = 1};
    ASSERT_OK(bf_queue_init(&early, jobs, 3, store, &arena, ERR));
    ASSERT_OK(bf_queue_init(&batch, jobs, 3, store, &arena, ERR));
    bf_queue_finish(bf_queue_take(&early, taker), 1);
    bf_queue_add_copy(bf_queue_find(&batch, bf_queue_take(&early, taker)->key));
    for (int i = 0; i < 3; i++)
        bf_queue_take_over(&batch.tasks[i], &early.tasks[i]);
    ck_assert(batch.done == 1 && batch.reused == 0);
    ck_assert_ptr_eq(bf_queue_take(&batch, taker), &batch.tasks[2]);
    ck_assert(!bf_queue_take(&batch, taker) && !bf_queue_take(&early, taker));
    bf_arena_clear(&arena);
}
END_TEST

BF_SUITE(dispatch)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, results_come_in_job_order_with_repeats_and_stored_ones);
    tcase_add_test(tests, past_the_deadline_only_finished_jobs_are_collected);
    tcase_add_test(tests, an_error_or_an_interrupt_ends_only_its_batch);
    tcase_add_test(tests, suspects_wait_for_an_idle_worker_and_stragglers_for_another);
    tcase_add_loop_test(tests, short_foreseen_jobs_do_not_crowd_a_batch_onto_other_workers, 0, 2);
    tcase_add_loop_test(tests, long_foreseen_jobs_make_no_way_for_a_short_one_of_the_batch, 0, 2);
    tcase_add_test(tests, foreseen_jobs_run_without_a_batch);
    tcase_add_loop_test(tests, a_batch_takes_over_foreseen_jobs_however_far_they_have_come, 0, 8);
    tcase_add_test(tests, a_foreseen_failure_waits_for_the_batch_that_asks);
    tcase_add_test(tests, guesses_run_only_where_threads_abound);
    tcase_add_test(tests, forgetting_guesses_leaves_the_sure_jobs);
    tcase_add_test(tests, a_sequel_runs_once_its_results_are_there_and_may_await_more);
    tcase_add_test(tests, a_sequel_that_is_due_needs_no_batch);
    tcase_add_test(tests, a_result_that_comes_after_the_store_was_asked_is_taken_over);
}
