#include "coordinator/dispatch/queue.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/jobs/job.h"

/* A straggler has run so many times the batch's mean, and at least so long. */
static const double LATE_FACTOR = 2, LATE_SECONDS = 1;

static int by_key_then_position(const void *left, const void *right)
{
    const bf_task *a = *(bf_task *const *)left, *b = *(bf_task *const *)right;
    int order = memcmp(a->key, b->key, sizeof *a->key);
    return order ? order : BF_COMPARE(a, b);
}

static bf_status pair_twins(bf_queue *queue, bf_arena *arena, bf_error *err)
{
    bf_task **sorted = queue->by_key = bf_arena_alloc(arena, queue->count, sizeof(bf_task *));
    if (!sorted)
        return BF_NO_MEMORY(err);
    for (size_t i = 0; i < queue->count; i++)
        sorted[i] = &queue->tasks[i];
    qsort(sorted, queue->count, sizeof(bf_task *), by_key_then_position);
    for (size_t i = 0; i < queue->count; i++) {
        if (i > 0 && bf_hash_equal(sorted[i]->key, sorted[i - 1]->key))
            sorted[i]->twin = sorted[i - 1]->twin;
        sorted[i]->twin->weight++;
    }
    return BF_OK;
}

bf_status bf_queue_init(bf_queue *queue, const bf_job *jobs, size_t count, bf_store *store,
                        bf_arena *arena, bf_error *err)
{
    *queue = (bf_queue){BF_ASKED, .count = count};
    BF_ALLOC(arena, queue->tasks, queue->count, err);
    BF_ALLOC(arena, queue->keys, queue->count, err);
    for (size_t i = 0; i < queue->count; i++) {
        queue->keys[i] = bf_job_key(jobs[i].spec);
        bf_task *task = &queue->tasks[i];
        *task = (bf_task){.queue = queue, .job = &jobs[i], .key = &queue->keys[i], .twin = task};
    }
    BF_TRY(pair_twins(queue, arena, err));
    for (size_t i = 0; i < queue->count; i++) {
        bf_task *task = &queue->tasks[i];
        if (task->twin == task)
            BF_TRY(bf_store_get_result(store, task->key, NULL, &task->done, err));
        queue->reused += task->twin->done;
        queue->work_left += task->twin == task && !task->done ? task->job->work : 0;
    }
    queue->done = queue->reused;
    return BF_OK;
}

static int by_key(const void *key, const void *task)
{
    return memcmp(key, (*(bf_task *const *)task)->key, sizeof(bf_hash));
}

bf_task *bf_queue_find(const bf_queue *queue, const bf_hash *key)
{
    bf_task **found = bsearch(key, queue->by_key, queue->count, sizeof(bf_task *), by_key);
    return found ? (*found)->twin : NULL;
}

static bool suits(const bf_task *task, bf_taker taker)
{
    if (task->losses >= BF_SUSPECT_LOSSES && !taker.idle)
        return false;
    if (taker.shuns && taker.shuns(taker.user, task))
        return false;
    return task->avoid != taker.id || (taker.only && task->copies == 0);
}

static bf_task *take_requeued(bf_queue *queue, bf_taker taker)
{
    for (bf_task **link = &queue->requeued; *link;) {
        bf_task *task = *link;
        if (!task->done && !suits(task, taker)) {
            link = &task->next_requeued;
            continue;
        }
        *link = task->next_requeued;
        task->requeued = false;
        if (!task->done)
            return task;
    }
    return NULL;
}

static bool has_fresh(bf_queue *queue)
{
    for (; queue->fresh < queue->count; queue->fresh++) {
        const bf_task *task = &queue->tasks[queue->fresh];
        if (task->twin == task && !task->done && !task->started)
            return true;
    }
    return false;
}

bool bf_queue_has_waiting(bf_queue *queue)
{
    return queue->requeued || has_fresh(queue);
}

bf_task *bf_queue_add_copy(bf_task *task)
{
    task->started = true;
    task->copies++;
    return task;
}

bf_task *bf_queue_take(bf_queue *queue, bf_taker taker)
{
    if (queue->status != BF_OK)
        return NULL;
    bf_task *task = take_requeued(queue, taker);
    if (!task && has_fresh(queue))
        task = &queue->tasks[queue->fresh++];
    return task ? bf_queue_add_copy(task) : NULL;
}

void bf_queue_advance(bf_task *task, double fraction)
{
    bf_queue *queue = task->queue;
    if (fraction <= task->fraction)
        return;
    queue->work_left = BF_MAX(queue->work_left - (fraction - task->fraction) * task->job->work, 0);
    task->fraction = fraction;
}

static void count_done(bf_task *task)
{
    bf_queue_advance(task, 1);
    task->done = true;
    task->queue->done += task->weight;
}

void bf_queue_finish(bf_task *task, double seconds)
{
    count_done(task);
    task->copies--;
    task->queue->ran++;
    task->queue->ran_seconds += seconds;
}

void bf_queue_take_over(bf_task *task, bf_task *from)
{
    const bool ran = from->done && from->started;
    if (ran && task->done)
        task->queue->reused -= task->weight;
    /* It finished after the store was asked, unless it was storing that failed. */
    else if (ran && from->queue->status == BF_OK)
        count_done(task);
    task->started |= ran;
    from->done = true;
    from->started = false;
}

/* Keeps the list in job order, which is longest first. */
static void requeue(bf_task *task)
{
    if (task->requeued)
        return;
    bf_task **link = &task->queue->requeued;
    while (*link && *link < task)
        link = &(*link)->next_requeued;
    task->requeued = true;
    task->next_requeued = *link;
    *link = task;
}

void bf_queue_give_back(bf_task *task)
{
    if (--task->copies == 0)
        requeue(task);
}

void bf_queue_consider_straggler(bf_task *task, int64_t worker, double seconds, bool worker_silent)
{
    bf_queue *queue = task->queue;
    if (task->doubled || has_fresh(queue))
        return;
    bool late = queue->ran > 0 && 2 * queue->done >= queue->count && seconds > LATE_SECONDS &&
                seconds > LATE_FACTOR * queue->ran_seconds / (double)queue->ran;
    if (!late && !worker_silent)
        return;
    task->doubled = true;
    task->avoid = worker;
    requeue(task);
}

void bf_queue_fail(bf_queue *queue, bf_status status, const bf_error *error)
{
    if (queue->status == BF_OK) {
        queue->status = status;
        queue->error = *error;
    }
}
