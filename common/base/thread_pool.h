/* Runs jobs, and lends the cores that have none to the loops of those that are running. */
#ifndef BF_THREAD_POOL_H
#define BF_THREAD_POOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "common/base/error.h"

typedef struct bf_thread_pool bf_thread_pool;

/* Its threads start when they are first wanted, and help only while fewer than `cores` threads
 * work. The caller owns *out. Freeing it waits for its own jobs and drops those yet to start; a job
 * on another thread must have ended. */
bf_status bf_thread_pool_create(int cores, bf_thread_pool **out, bf_error *err);
void bf_thread_pool_free(bf_thread_pool *pool);

/* Starts a thread for each core, as bf_thread_pool_submit needs. */
bf_status bf_thread_pool_start(bf_thread_pool *pool, bf_error *err);

typedef struct bf_pool_job {
    void (*run)(void *user);
    void *user;
    STAILQ_ENTRY(bf_pool_job) links;
} bf_pool_job;

/* The first thread that is idle, or that ends a piece of a loop, runs it. With threads of their
 * own, jobs would outnumber the cores, and the system often leaves two on one while another idles.
 * `job` must last until it has started. */
void bf_thread_pool_submit(bf_thread_pool *pool, bf_pool_job *job);

/* What a job took, in seconds, however much help it had. */
typedef struct {
    double work;   /* over all threads */
    double shared; /* the part of that which lay in shared loops */
    double span;   /* what those would take on unlimited cores */
} bf_effort;

/* A job's use of the pool, during which its own thread counts as using a core. */
typedef struct {
    bf_thread_pool *pool;
    double started_at;
    bf_effort effort;
    const atomic_bool *cancelled; /* the job's, if its owner sets one */
} bf_parallel;

/* For a long loop, whose result is then no longer wanted. Accepts NULL. */
static inline bool bf_parallel_is_cancelled(const bf_parallel *parallel)
{
    return parallel && parallel->cancelled && *parallel->cancelled;
}

bf_parallel bf_parallel_begin(bf_thread_pool *pool);
bf_effort bf_parallel_end(bf_parallel *parallel);

/* What it has taken since it began, or since the last call. */
bf_effort bf_parallel_lap(bf_parallel *parallel);

/* Costs are rough, and count multiplications in a matrix product. An element that a plain loop
 * moves through memory takes as long as this many. */
enum { BF_ELEMENT_COST = 50 };

/* A loop over [0, count), in pieces of `step`. They start in order but may run at once, so none may
 * touch what another writes. */
typedef struct {
    size_t count, step;
    double cost; /* of it all */
    void (*piece)(void *user, size_t first, size_t end);
    void *user;
} bf_loop;

/* Whether a loop of that cost is offered to other threads. Accepts NULL. */
bool bf_parallel_shares(const bf_parallel *parallel, double cost);

/* The pool's cores, and those that nothing uses just now. Both accept NULL. */
int bf_parallel_cores(const bf_parallel *parallel);
int bf_parallel_idle_cores(const bf_parallel *parallel);

/* Returns when the loop is done. For the job's own thread, or a piece of one of its loops. If
 * `parallel` is NULL, this thread does it all. */
void bf_parallel_for(bf_parallel *parallel, const bf_loop *loop);

/* The same for `count` tasks that can fail. After a failure no more start, and the error is that of
 * the first task that failed. */
bf_status bf_parallel_try(bf_parallel *parallel, size_t count, double cost,
                          bf_status (*task)(void *user, size_t index, bf_error *err), void *user,
                          bf_error *err);

/* The same where some things must be done in order. Every task takes the same *turns*, and each
 * waits until the task before it has had that turn. Meanwhile it helps with the loops of the
 * others, which therefore take no turns of their own.
 *
 *     task 0   run  [1]  run  [2]  run  [3]
 *     task 1   run  ..[1]  run  [2]  run  [3]
 */
typedef struct bf_turns bf_turns;
typedef bf_status bf_task_in_turns(void *user, size_t index, bf_turns *turns, bf_error *err);
bf_status bf_parallel_try_in_turns(bf_parallel *parallel, size_t count, bf_task_in_turns *task,
                                   void *user, bf_error *err);

/* Fails if an earlier task has. A task that fails need not end its turn. */
bf_status bf_turns_begin(const bf_turns *turns, bf_error *err);
void bf_turns_end(bf_turns *turns);

#endif
