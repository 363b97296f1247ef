#include "common/base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/piece.h"
#include "common/base/util.h"

/* About 40 µs, and 0.2 ms. A loop under the second is over before a core is likely to come free. */
static const double least_shared_cost = 2e6, always_offered_cost = 1e7;

/* Loops come in bursts, and a thread that sleeps takes tens of microseconds to wake. */
static const double watching_seconds = 2e-4;

enum { NAP_MICROSECONDS = 30 };

/* A loop in progress. It lives on its owner's stack. */
typedef struct offer {
    TAILQ_ENTRY(offer) links;
    struct offer *outer; /* of which a piece made this one; or NULL */
    const bf_loop *loop;
    atomic_size_t started; /* where the next piece begins */
    atomic_int hands;
    double seconds, longest, in_turns;
    pthread_cond_t changed; /* the last hand has left, or an inner loop has come */
} offer;

/* A piece in progress. It keeps its own account, as a job does. */
typedef struct {
    offer *of;
    bf_parallel account;
    double turn_began, longest_turn; /* along its path */
} piece;

static _Thread_local piece *this_piece;

struct bf_thread_pool {
    pthread_mutex_t mutex; /* guards the rest, and the offers */
    pthread_cond_t wanted;
    int cores;
    atomic_int working; /* jobs, even waiting ones, and helpers at a loop; read between pieces */
    STAILQ_HEAD(, bf_pool_job) jobs; /* that wait */
    /* Oldest first. Each busy core has some, so adding or removing one must not walk them. */
    TAILQ_HEAD(, offer) offers;
    atomic_uint offered; /* how many of either there have been */
    bool closing;
    int thread_count, resting, watching;
    pthread_t threads[];
};

bf_status bf_thread_pool_create(int cores, bf_thread_pool **out, bf_error *err)
{
    if (!(*out = malloc(sizeof **out + (size_t)cores * sizeof(pthread_t))))
        return BF_NO_MEMORY(err);
    **out = (bf_thread_pool){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .wanted = PTHREAD_COND_INITIALIZER, .cores = cores};
    STAILQ_INIT(&(*out)->jobs);
    TAILQ_INIT(&(*out)->offers);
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
    for (int i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}

static bool lies_within(const offer *o, const offer *outer)
{
    while (o->outer && o->outer != outer)
        o = o->outer;
    return o->outer == outer;
}

/* The oldest that has pieces left: of all, or of those within `outer`. */
static offer *find_offer(const bf_thread_pool *pool, const offer *outer)
{
    offer *o = TAILQ_FIRST(&pool->offers);
    while (o && (o->started >= o->loop->count || (outer && !lies_within(o, outer))))
        o = TAILQ_NEXT(o, links);
    return o;
}

/* The offer that a helper should take a piece of now, or NULL. */
static offer *find_work(const bf_thread_pool *pool)
{
    return pool->working < pool->cores ? find_offer(pool, NULL) : NULL;
}

static void *serve(void *argument);

static int add_thread(bf_thread_pool *pool)
{
    const int cause = pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool);
    pool->thread_count += cause == 0;
    return cause;
}

/* Calls one thread, which calls the next. If none can start, the loops' owners do without. */
static void call_thread(bf_thread_pool *pool)
{
    if (pool->watching > 0 || (STAILQ_EMPTY(&pool->jobs) && !find_work(pool)))
        return;
    if (pool->resting > 0)
        pthread_cond_signal(&pool->wanted);
    else if (pool->thread_count < pool->cores - 1)
        add_thread(pool);
}

bf_status bf_thread_pool_start(bf_thread_pool *pool, bf_error *err)
{
    int cause = 0;
    while (cause == 0 && pool->thread_count < pool->cores)
        cause = add_thread(pool);
    return cause ? BF_FAIL(err, BF_FAILED, "cannot start %d threads: %s; lower --threads",
                           pool->cores, strerror(cause))
                 : BF_OK;
}

void bf_thread_pool_submit(bf_thread_pool *pool, bf_pool_job *job)
{
    pthread_mutex_lock(&pool->mutex);
    STAILQ_INSERT_TAIL(&pool->jobs, job, links);
    pool->offered++;
    pool->working++;
    call_thread(pool);
    pthread_mutex_unlock(&pool->mutex);
}

static void run_piece(const bf_loop *loop, size_t first)
{
    loop->piece(loop->user, first, BF_MIN(first + loop->step, loop->count));
}

/* What it would have taken on unlimited cores. */
static double path_of(bf_effort effort)
{
    return effort.work - effort.shared + effort.span;
}

static void stop_clock(bf_parallel *account)
{
    account->effort.work += bf_clock_now() - account->started_at;
}

/* Called, and returns, with the mutex held. A helper gives way when a job needs its core. */
static void take_pieces(bf_thread_pool *pool, offer *o, bool helping)
{
    piece *const outer = this_piece;
    double seconds = 0, longest = 0, in_turns = 0;
    o->hands++;
    call_thread(pool);
    pthread_mutex_unlock(&pool->mutex);
    while (!helping || pool->working <= pool->cores) {
        size_t first = atomic_fetch_add(&o->started, o->loop->step);
        if (first >= o->loop->count)
            break;
        piece own = {o, .account = {pool, .started_at = bf_clock_now()}};
        this_piece = &own;
        run_piece(o->loop, first);
        this_piece = outer;
        stop_clock(&own.account);
        seconds += own.account.effort.work;
        longest = BF_MAX(longest, path_of(own.account.effort) - own.longest_turn);
        in_turns += own.longest_turn;
    }
    pthread_mutex_lock(&pool->mutex);
    o->seconds += seconds;
    o->longest = BF_MAX(o->longest, longest);
    o->in_turns += in_turns;
    if (--o->hands == 0)
        pthread_cond_signal(&o->changed);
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

/* Called, and returns, with the mutex held. */
static void take_job(bf_thread_pool *pool)
{
    const bf_pool_job job = *STAILQ_FIRST(&pool->jobs);
    STAILQ_REMOVE_HEAD(&pool->jobs, links);
    call_thread(pool);
    pool->working--; /* bf_parallel_begin counts it from here on */
    pthread_mutex_unlock(&pool->mutex);
    job.run(job.user);
    pthread_mutex_lock(&pool->mutex);
}

static void *serve(void *argument)
{
    bf_thread_pool *pool = argument;
    bool alert = false;
    pthread_mutex_lock(&pool->mutex);
    while (!pool->closing) {
        offer *o = find_work(pool);
        if (!STAILQ_EMPTY(&pool->jobs)) {
            take_job(pool);
            alert = true;
        } else if (o) {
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
    call_thread(pool);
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

/* Called, and returns, with the mutex held. Another job's loops would keep it too long. */
static void await_hands(bf_thread_pool *pool, offer *o)
{
    for (bool alert = true; o->hands > 0;) {
        offer *inner = find_offer(pool, o);
        if (inner) {
            take_pieces(pool, inner, false);
            alert = true;
        } else if (alert) {
            const unsigned seen = pool->offered;
            pthread_mutex_unlock(&pool->mutex);
            for (double start = bf_clock_now();
                 o->hands > 0 && pool->offered == seen && (alert = may_keep_watching(start));)
                continue;
            pthread_mutex_lock(&pool->mutex);
        } else {
            pthread_cond_wait(&o->changed, &pool->mutex);
        }
    }
}

static void run_offer(bf_thread_pool *pool, offer *o)
{
    pthread_mutex_lock(&pool->mutex);
    TAILQ_INSERT_TAIL(&pool->offers, o, links);
    pool->offered++;
    for (offer *outer = o->outer; outer; outer = outer->outer)
        pthread_cond_signal(&outer->changed);
    take_pieces(pool, o, false);
    TAILQ_REMOVE(&pool->offers, o, links);
    await_hands(pool, o);
    pthread_mutex_unlock(&pool->mutex);
}

int bf_parallel_cores(const bf_parallel *parallel)
{
    return parallel ? parallel->pool->cores : 1;
}

int bf_parallel_idle_cores(const bf_parallel *parallel)
{
    return parallel ? parallel->pool->cores - parallel->pool->working : 0;
}

bool bf_parallel_shares(const bf_parallel *parallel, double cost)
{
    return parallel && cost >= least_shared_cost &&
           (cost >= always_offered_cost || bf_parallel_idle_cores(parallel) > 0);
}

void bf_parallel_for(bf_parallel *parallel, const bf_loop *loop)
{
    if (loop->count <= loop->step || !bf_parallel_shares(parallel, loop->cost)) {
        for (size_t first = 0; first < loop->count; first += loop->step)
            run_piece(loop, first);
        return;
    }
    piece *within = this_piece && this_piece->account.pool == parallel->pool ? this_piece : NULL;
    bf_parallel *account = within ? &within->account : parallel;
    offer o = {
        .outer = within ? within->of : NULL, .loop = loop, .changed = PTHREAD_COND_INITIALIZER};
    stop_clock(account);
    run_offer(parallel->pool, &o);
    account->started_at = bf_clock_now();
    account->effort.work += o.seconds;
    account->effort.shared += o.seconds;
    account->effort.span += o.longest + o.in_turns;
    pthread_cond_destroy(&o.changed);
}

/* After a while it sleeps, since the piece before may be waiting for this very core. */
static void await_turn(const piece *own, bool (*is_due)(const void *user), const void *user)
{
    bf_thread_pool *pool = own->account.pool;
    unsigned seen = pool->offered - 1;
    for (double start = bf_clock_now(); !is_due(user);) {
        if (pool->offered == seen) {
            if (!may_keep_watching(start))
                usleep(NAP_MICROSECONDS);
            continue;
        }
        pthread_mutex_lock(&pool->mutex);
        offer *inner = find_offer(pool, own->of);
        if (inner) {
            take_pieces(pool, inner, false);
            start = bf_clock_now();
        } else {
            seen = pool->offered;
        }
        pthread_mutex_unlock(&pool->mutex);
    }
}

static piece *piece_of(const void *loop_user)
{
    return this_piece && this_piece->of->loop->user == loop_user ? this_piece : NULL;
}

void bf_piece_begin_turn(const void *loop_user, bool (*is_due)(const void *user), const void *user)
{
    piece *own = piece_of(loop_user);
    if (!own)
        return;
    stop_clock(&own->account);
    await_turn(own, is_due, user);
    own->account.started_at = bf_clock_now();
    own->turn_began = path_of(own->account.effort);
}

void bf_piece_end_turn(const void *loop_user)
{
    piece *own = piece_of(loop_user);
    if (!own)
        return;
    const double path = path_of(own->account.effort) + bf_clock_now() - own->account.started_at;
    own->longest_turn = BF_MAX(own->longest_turn, path - own->turn_began);
}
