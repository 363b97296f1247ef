#include "common/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"

/* About 40 µs, and 0.2 ms. A loop under the second is over before a core is likely to come free. */
static const double least_shared_cost = 2e6, always_offered_cost = 1e7;

/* Loops come in bursts, and a thread that sleeps takes tens of microseconds to wake. */
static const double watching_seconds = 2e-4;

/* A piece of a shared loop does its own loops alone. */
static _Thread_local bool in_piece;

/* A loop in progress. It lives on its owner's stack. */
typedef struct offer {
    struct offer *next;
    const bf_loop *loop;
    atomic_size_t started; /* where the next piece begins */
    atomic_int hands;
    double seconds, longest;
    pthread_cond_t finished;
} offer;

struct bf_thread_pool {
    pthread_mutex_t mutex; /* guards the rest, and the offers */
    pthread_cond_t wanted;
    int cores;
    atomic_int working;  /* jobs, and helpers at a loop; also read between pieces */
    offer *offers;       /* oldest first */
    atomic_uint offered; /* how many there have been */
    bool closing;
    int helper_count, resting, watching;
    pthread_t helpers[];
};

bf_status bf_thread_pool_create(int cores, bf_thread_pool **out, bf_error *err)
{
    if (!(*out = malloc(sizeof **out + (size_t)cores * sizeof(pthread_t))))
        return BF_NO_MEMORY(err);
    **out = (bf_thread_pool){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .wanted = PTHREAD_COND_INITIALIZER, .cores = cores};
    return BF_OK;
}

void bf_thread_pool_free(bf_thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    pthread_cond_broadcast(&pool->wanted);
    pthread_mutex_unlock(&pool->mutex);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    free(pool);
}

/* The offer that a helper should take a piece of now, or NULL. */
static offer *find_work(const bf_thread_pool *pool)
{
    offer *o = pool->working < pool->cores ? pool->offers : NULL;
    while (o && o->started >= o->loop->count)
        o = o->next;
    return o;
}

static void *help(void *argument);

/* Calls one helper, which calls the next. If no thread can start, the owners do without. */
static void call_helper(bf_thread_pool *pool)
{
    if (pool->watching > 0 || !find_work(pool))
        return;
    if (pool->resting > 0)
        pthread_cond_signal(&pool->wanted);
    else if (pool->helper_count < pool->cores - 1 &&
             pthread_create(&pool->helpers[pool->helper_count], NULL, help, pool) == 0)
        pool->helper_count++;
}

static void run_piece(const bf_loop *loop, size_t first)
{
    loop->piece(loop->user, first, BF_MIN(first + loop->step, loop->count));
}

/* Called, and returns, with the mutex held. A helper gives way when a job needs its core. */
static void take_pieces(bf_thread_pool *pool, offer *o, bool helping)
{
    double seconds = 0, longest = 0;
    o->hands++;
    call_helper(pool);
    pthread_mutex_unlock(&pool->mutex);
    while (!helping || pool->working <= pool->cores) {
        size_t first = atomic_fetch_add(&o->started, o->loop->step);
        if (first >= o->loop->count)
            break;
        double start = bf_clock_now();
        in_piece = true;
        run_piece(o->loop, first);
        in_piece = false;
        double own = bf_clock_now() - start;
        seconds += own;
        longest = BF_MAX(longest, own);
    }
    pthread_mutex_lock(&pool->mutex);
    o->seconds += seconds;
    o->longest = BF_MAX(o->longest, longest);
    if (--o->hands == 0)
        pthread_cond_signal(&o->finished);
}

static bool may_keep_watching(double start)
{
    sched_yield();
    return bf_clock_now() - start < watching_seconds;
}

/* Called, and returns, with the mutex held. False if no offer came. */
static bool watch_for_offer(bf_thread_pool *pool)
{
    const unsigned seen = pool->offered;
    pool->watching++;
    pthread_mutex_unlock(&pool->mutex);
    for (double start = bf_clock_now();
         pool->offered == seen && pool->working < pool->cores && may_keep_watching(start);)
        continue;
    pthread_mutex_lock(&pool->mutex);
    pool->watching--;
    return pool->offered != seen;
}

static void *help(void *argument)
{
    bf_thread_pool *pool = argument;
    bool alert = false;
    pthread_mutex_lock(&pool->mutex);
    while (!pool->closing) {
        offer *o = find_work(pool);
        if (o) {
            pool->working++;
            take_pieces(pool, o, true);
            pool->working--;
            alert = true;
        } else if (alert && pool->working < pool->cores) {
            alert = watch_for_offer(pool);
        } else {
            pool->resting++;
            pthread_cond_wait(&pool->wanted, &pool->mutex);
            pool->resting--;
            alert = true;
        }
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

static void count_working(bf_thread_pool *pool, int change)
{
    pthread_mutex_lock(&pool->mutex);
    pool->working += change;
    call_helper(pool);
    pthread_mutex_unlock(&pool->mutex);
}

bf_parallel bf_parallel_begin(bf_thread_pool *pool)
{
    count_working(pool, 1);
    return (bf_parallel){.pool = pool, .started_at = bf_clock_now()};
}

bf_effort bf_parallel_lap(bf_parallel *parallel)
{
    const double now = bf_clock_now();
    bf_effort effort = parallel->effort;
    effort.work += now - parallel->started_at;
    parallel->effort = (bf_effort){0};
    parallel->started_at = now;
    return effort;
}

bf_effort bf_parallel_end(bf_parallel *parallel)
{
    count_working(parallel->pool, -1);
    return bf_parallel_lap(parallel);
}

static offer **link_to(bf_thread_pool *pool, const offer *o)
{
    offer **link = &pool->offers;
    while (*link != o)
        link = &(*link)->next;
    return link;
}

static void run_offer(bf_thread_pool *pool, offer *o)
{
    pthread_mutex_lock(&pool->mutex);
    *link_to(pool, NULL) = o;
    pool->offered++;
    take_pieces(pool, o, false);
    *link_to(pool, o) = o->next;
    if (o->hands > 0) {
        pthread_mutex_unlock(&pool->mutex);
        for (double start = bf_clock_now(); o->hands > 0 && may_keep_watching(start);)
            continue;
        pthread_mutex_lock(&pool->mutex);
    }
    while (o->hands > 0)
        pthread_cond_wait(&o->finished, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
}

int bf_parallel_idle_cores(const bf_parallel *parallel)
{
    return parallel ? parallel->pool->cores - parallel->pool->working : 0;
}

bool bf_parallel_shares(const bf_parallel *parallel, double cost)
{
    return parallel && !in_piece && cost >= least_shared_cost &&
           (cost >= always_offered_cost || bf_parallel_idle_cores(parallel) > 0);
}

void bf_parallel_for(bf_parallel *parallel, const bf_loop *loop)
{
    if (loop->count <= loop->step || !bf_parallel_shares(parallel, loop->cost)) {
        for (size_t first = 0; first < loop->count; first += loop->step)
            run_piece(loop, first);
        return;
    }
    offer o = {.loop = loop, .finished = PTHREAD_COND_INITIALIZER};
    parallel->effort.work += bf_clock_now() - parallel->started_at;
    run_offer(parallel->pool, &o);
    parallel->started_at = bf_clock_now();
    parallel->effort.work += o.seconds;
    parallel->effort.shared += o.seconds;
    parallel->effort.span += o.longest;
    pthread_cond_destroy(&o.finished);
}

typedef struct {
    bf_status (*task)(void *user, size_t index, bf_error *err);
    void *user;
    atomic_size_t failed;  /* the first such task so far */
    pthread_mutex_t mutex; /* guards changes to that, and the rest */
    bf_status status;
    bf_error *err;
} trying;

static void try_task(void *user, size_t index, size_t end)
{
    (void)end;
    trying *t = user;
    bf_error error;
    const bf_status status = index < t->failed ? t->task(t->user, index, &error) : BF_OK;
    if (status == BF_OK)
        return;
    pthread_mutex_lock(&t->mutex);
    if (index < t->failed) {
        t->failed = index;
        t->status = BF_FAIL(t->err, status, "%s", error.message);
    }
    pthread_mutex_unlock(&t->mutex);
}

bf_status bf_parallel_try(bf_parallel *parallel, size_t count, double cost,
                          bf_status (*task)(void *user, size_t index, bf_error *err), void *user,
                          bf_error *err)
{
    trying t = {task, user, count, PTHREAD_MUTEX_INITIALIZER, BF_OK, err};
    bf_parallel_for(parallel, &(bf_loop){count, 1, cost, try_task, &t});
    return t.status;
}
