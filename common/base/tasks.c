/* The thread pool's loops whose pieces can fail, or take turns. */
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/piece.h"
#include "common/base/thread_pool.h"

typedef struct {
    bf_status (*task)(void *user, size_t index, bf_error *err);
    bf_task_in_turns *task_in_turns; /* in place of that */
    void *user;
    atomic_int *had;       /* how many turns each task has */
    atomic_size_t failed;  /* the first such task so far */
    pthread_mutex_t mutex; /* guards changes to that, and the rest */
    bf_status status;
    bf_error *err;
} trying;

struct bf_turns {
    const trying *all;
    size_t index;
};

static void note_failure(trying *t, size_t index, bf_status status, const bf_error *error)
{
    pthread_mutex_lock(&t->mutex);
    if (index < t->failed) {
        t->failed = index;
        t->status = BF_FAIL(t->err, status, "%s", error->message);
    }
    pthread_mutex_unlock(&t->mutex);
}

static void try_task(void *user, size_t index, size_t end)
{
    (void)end;
    trying *t = user;
    bf_error error;
    bf_status status = BF_OK;
    if (index < t->failed)
        status = t->task ? t->task(t->user, index, &error)
                         : t->task_in_turns(t->user, index, &(bf_turns){t, index}, &error);
    if (status != BF_OK)
        note_failure(t, index, status, &error);
    if (t->had)
        t->had[index] = INT_MAX;
}

static bf_status try_all(bf_parallel *parallel, size_t count, double cost, trying t)
{
    t.failed = count;
    t.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    bf_parallel_for(parallel, &(bf_loop){count, 1, cost, try_task, &t});
    return t.status;
}

bf_status bf_parallel_try(bf_parallel *parallel, size_t count, double cost,
                          bf_status (*task)(void *user, size_t index, bf_error *err), void *user,
                          bf_error *err)
{
    return try_all(parallel, count, cost, (trying){task, .user = user, .err = err});
}

bf_status bf_parallel_try_in_turns(bf_parallel *parallel, size_t count, bf_task_in_turns *task,
                                   void *user, bf_error *err)
{
    atomic_int *had = calloc(count + 1, sizeof *had);
    if (!had)
        return BF_NO_MEMORY(err);
    const bf_status status =
        try_all(parallel, count, INFINITY, (trying){NULL, task, user, had, .err = err});
    free(had);
    return status;
}

static bool is_due(const void *user)
{
    const bf_turns *turns = user;
    const atomic_int *had = turns->all->had + turns->index;
    return turns->index == 0 || had[-1] > had[0];
}

bf_status bf_turns_begin(const bf_turns *turns, bf_error *err)
{
    bf_piece_begin_turn(turns->all, is_due, turns);
    if (turns->all->failed < turns->index)
        return BF_FAIL(err, BF_STOPPED, "an earlier task failed");
    return BF_OK;
}

void bf_turns_end(bf_turns *turns)
{
    turns->all->had[turns->index]++;
    bf_piece_end_turn(turns->all);
}
