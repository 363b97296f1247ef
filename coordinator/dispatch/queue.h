/* Inside dispatch: which of a batch's jobs are done, and which a worker should get next. */
#ifndef BF_QUEUE_H
#define BF_QUEUE_H

#include "coordinator/dispatch/dispatch.h"

enum {
    BF_SUSPECT_LOSSES = 2, /* from then on a job runs alone, so that no other shares its blame */
    BF_LOSS_LIMIT = 5,
    BF_FAILURE_LIMIT = 8, /* of one job, on workers that had been finishing others */
};

typedef struct bf_task {
    struct bf_queue *queue;
    const bf_job *job;
    const bf_hash *key;
    struct bf_task *twin; /* the first task with this key, which runs for all of them */
    size_t weight;        /* how many tasks it runs for */
    bool started, done, requeued, doubled;
    int copies;           /* running now */
    int losses, failures; /* workers that died with it, and sound ones that reported an error */
    int64_t avoid;        /* the worker that is slow with it */
    double fraction;      /* the most that a copy has reported */
    struct bf_task *next_requeued;
} bf_task;

typedef struct bf_queue {
    bf_need need;
    size_t count;
    bf_task *tasks;
    bf_hash *keys;
    bf_task **by_key;
    size_t done, reused;
    size_t fresh;      /* no task before this one waits for its first start */
    bf_task *requeued; /* a list, ahead of the fresh ones */
    double work_left;
    size_t ran;
    double ran_seconds;
    bf_status status; /* anything but BF_OK ends the batch */
    bf_error error;
    struct bf_queue *next; /* in a list of those that are foreseen */
} bf_queue;

/* The worker that asks. */
typedef struct {
    int64_t id; /* above 0 */
    bool idle;  /* all its threads are */
    bool only;  /* there is no other */
    /* Whether it had better leave the task to others. May be NULL. */
    bool (*shuns)(const void *user, const bf_task *task);
    const void *user;
} bf_taker;

/* Marks the jobs that the store has results for as done. Allocates in `arena`. */
bf_status bf_queue_init(bf_queue *queue, const bf_job *jobs, size_t count, bf_store *store,
                        bf_arena *arena, bf_error *err);

/* The task that runs for all with this key, or NULL. */
bf_task *bf_queue_find(const bf_queue *queue, const bf_hash *key);

/* Whether some worker could be given a task. */
bool bf_queue_has_waiting(bf_queue *queue);

/* Starts a copy of a task, or returns NULL. */
bf_task *bf_queue_take(bf_queue *queue, bf_taker taker);

/* Counts a copy that started in another queue, and returns the task. */
bf_task *bf_queue_add_copy(bf_task *task);

/* `task` gains any result of its like in another queue, which will not start that any more. */
void bf_queue_take_over(bf_task *task, bf_task *from);

void bf_queue_advance(bf_task *task, double fraction);
void bf_queue_finish(bf_task *task, double seconds);

/* Ends a copy that did not finish, and queues the task again unless another is running. */
void bf_queue_give_back(bf_task *task);

/* Offers a running task to a second worker if the batch is near its end and the task is late. */
void bf_queue_consider_straggler(bf_task *task, int64_t worker, double seconds, bool worker_silent);

/* The first error counts. */
void bf_queue_fail(bf_queue *queue, bf_status status, const bf_error *error);

#endif
