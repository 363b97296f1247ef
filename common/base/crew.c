#include "common/base/crew.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"

/* About 0.2 ms. Waking a helper for less would gain nothing. */
static const double least_shared_cost = 1e7;

/* A loop in progress. It lives on its owner's stack. */
typedef struct offer {
    struct offer *next;
    const bf_loop *loop;
    atomic_size_t started; /* where the next piece begins */
    int hands;
    double seconds, longest;
    pthread_cond_t finished;
} offer;

struct bf_crew {
    pthread_mutex_t mutex; /* guards the rest, and the offers */
    pthread_cond_t wanted;
    int cores;
    atomic_int working; /* shifts, and helpers at a loop; also read between pieces */
    offer *offers;      /* oldest first */
    bool closing;
    int helper_count, resting;
    pthread_t helpers[];
};

bf_status bf_crew_create(int cores, bf_crew **out, bf_error *err)
{
    if (!(*out = malloc(sizeof **out + (size_t)cores * sizeof(pthread_t))))
        return BF_NO_MEMORY(err);
    **out = (bf_crew){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .wanted = PTHREAD_COND_INITIALIZER, .cores = cores};
    return BF_OK;
}

void bf_crew_free(bf_crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->mutex);
    crew->closing = true;
    pthread_cond_broadcast(&crew->wanted);
    pthread_mutex_unlock(&crew->mutex);
    for (int i = 0; i < crew->helper_count; i++)
        pthread_join(crew->helpers[i], NULL);
    free(crew);
}

/* The offer that a helper should take a piece of now, or NULL. */
static offer *find_work(const bf_crew *crew)
{
    offer *o = crew->working < crew->cores ? crew->offers : NULL;
    while (o && o->started >= o->loop->count)
        o = o->next;
    return o;
}

static void *help(void *argument);

/* Calls one helper, which calls the next. If no thread can start, the owners do without. */
static void call_helper(bf_crew *crew)
{
    if (!find_work(crew))
        return;
    if (crew->resting > 0)
        pthread_cond_signal(&crew->wanted);
    else if (crew->helper_count < crew->cores - 1 &&
             pthread_create(&crew->helpers[crew->helper_count], NULL, help, crew) == 0)
        crew->helper_count++;
}

static void run_piece(const bf_loop *loop, size_t first)
{
    loop->piece(loop->user, first, BF_MIN(first + loop->step, loop->count));
}

/* Called, and returns, with the mutex held. A helper gives way when a shift needs its core. */
static void take_pieces(bf_crew *crew, offer *o, bool helping)
{
    double seconds = 0, longest = 0;
    o->hands++;
    call_helper(crew);
    pthread_mutex_unlock(&crew->mutex);
    while (!helping || crew->working <= crew->cores) {
        size_t first = atomic_fetch_add(&o->started, o->loop->step);
        if (first >= o->loop->count)
            break;
        double start = bf_clock_now();
        run_piece(o->loop, first);
        double own = bf_clock_now() - start;
        seconds += own;
        longest = BF_MAX(longest, own);
    }
    pthread_mutex_lock(&crew->mutex);
    o->seconds += seconds;
    o->longest = BF_MAX(o->longest, longest);
    if (--o->hands == 0)
        pthread_cond_signal(&o->finished);
}

static void *help(void *argument)
{
    bf_crew *crew = argument;
    pthread_mutex_lock(&crew->mutex);
    while (!crew->closing) {
        offer *o = find_work(crew);
        if (o) {
            crew->working++;
            take_pieces(crew, o, true);
            crew->working--;
        } else {
            crew->resting++;
            pthread_cond_wait(&crew->wanted, &crew->mutex);
            crew->resting--;
        }
    }
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

static void count_working(bf_crew *crew, int change)
{
    pthread_mutex_lock(&crew->mutex);
    crew->working += change;
    call_helper(crew);
    pthread_mutex_unlock(&crew->mutex);
}

bf_shift bf_shift_begin(bf_crew *crew)
{
    count_working(crew, 1);
    return (bf_shift){.crew = crew, .started_at = bf_clock_now()};
}

bf_effort bf_shift_end(bf_shift *shift)
{
    shift->effort.work += bf_clock_now() - shift->started_at;
    count_working(shift->crew, -1);
    return shift->effort;
}

static offer **link_to(bf_crew *crew, const offer *o)
{
    offer **link = &crew->offers;
    while (*link != o)
        link = &(*link)->next;
    return link;
}

static void run_offer(bf_crew *crew, offer *o)
{
    pthread_mutex_lock(&crew->mutex);
    *link_to(crew, NULL) = o;
    take_pieces(crew, o, false);
    *link_to(crew, o) = o->next;
    while (o->hands > 0)
        pthread_cond_wait(&o->finished, &crew->mutex);
    pthread_mutex_unlock(&crew->mutex);
}

void bf_shift_share(bf_shift *shift, const bf_loop *loop)
{
    if (!shift || loop->count <= loop->step || loop->cost < least_shared_cost) {
        for (size_t first = 0; first < loop->count; first += loop->step)
            run_piece(loop, first);
        return;
    }
    offer o = {.loop = loop, .finished = PTHREAD_COND_INITIALIZER};
    shift->effort.work += bf_clock_now() - shift->started_at;
    run_offer(shift->crew, &o);
    shift->started_at = bf_clock_now();
    shift->effort.work += o.seconds;
    shift->effort.shared += o.seconds;
    shift->effort.span += o.longest;
    pthread_cond_destroy(&o.finished);
}
