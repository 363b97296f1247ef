/* Gets jobs done by workers, local threads and remote processes alike. It knows nothing of what
 * the jobs mean. */
#ifndef BF_DISPATCH_H
#define BF_DISPATCH_H

#include <signal.h>

#include "common/base/log.h"
#include "coordinator/store/store.h"
#include "worker/device/device.h"
#include "worker/kernels/kernels.h"

typedef struct bf_dispatch bf_dispatch;

typedef struct {
    bf_store *store;
    const bf_kernels *kernels;
    bf_device *device;        /* of the local workers; may be NULL */
    int threads;              /* local workers; negative for the CPUs that this process may use */
    const char *listen;       /* a tcp:// address, or NULL to open no port */
    const char *secret_file;  /* needed with `listen` */
    double lease_seconds;     /* of silence, before a remote worker counts as lost; 0 for 30 */
    bf_parallel *coordinator; /* whose work between batches is noted, for replays; may be NULL */
    const bf_log *log;        /* also called from other threads */
    const volatile sig_atomic_t *interrupted; /* may be NULL */
} bf_dispatch_options;

typedef struct {
    const char *name; /* for messages, such as "refit of point 3" */
    bf_span spec;
    double work; /* an estimate, in any unit */
} bf_job;

/* Jobs that do not depend on each other. They start in order, so put long ones first. */
typedef struct {
    const char *stage; /* for progress */
    size_t job_count;
    const bf_job *jobs;
    /* Called once for each finished job, in job order, whatever order they finished in. */
    bf_status (*collect)(void *user, size_t job, bf_span result, bf_error *err);
    void *user;
    double deadline; /* by bf_clock_now; 0 for none */
    /* Told often how much of the jobs' work is left, at first without those reused. May be NULL. */
    void (*watch)(void *watcher, double left);
    void *watcher;
} bf_batch;

/* Checks the threads, the address and the secret, so that a command can refuse them before it
 * touches the run. bf_dispatch_create does this too. */
bf_status bf_dispatch_check(const bf_dispatch_options *options, bf_error *err);

/* The caller owns *out. Freeing it cancels what still runs and tells the workers. */
bf_status bf_dispatch_create(const bf_dispatch_options *options, bf_dispatch **out, bf_error *err);
void bf_dispatch_free(bf_dispatch *dispatch);

/* Runs the jobs whose results the store does not have, and stores theirs. At the deadline it
 * cancels the rest, collects those that did finish, and returns BF_OK. BF_STOPPED when interrupted.
 * A job's own error ends the batch, with that status and message. */
bf_status bf_dispatch_run(bf_dispatch *dispatch, const bf_batch *batch, bf_error *err);

/* In rising order. Guesses may be wasted, so they start only while 8 other threads are idle. */
typedef enum { BF_GUESSED, BF_SURE, BF_ASKED } bf_need;

/* Names jobs that a later batch is sure to ask for, or is guessed to. Threads that nothing else
 * needs run them meanwhile, between batches too. A failure only ends that, and is for the batch to
 * meet again. The jobs are copied, and go ahead of any that were foreseen before. */
bf_status bf_dispatch_foresee(bf_dispatch *dispatch, const bf_job *jobs, size_t count, bf_need need,
                              bf_error *err);

/* Work of the caller's own that it does while it waits for a batch. It may foresee and await. */
typedef struct {
    void (*run)(void *user);
    void *user;
} bf_sequel;

/* Has bf_dispatch_run call the sequel once, when the store has the results of all these jobs. That
 * may be never, since this does not ask for them. */
bf_status bf_dispatch_await(bf_dispatch *dispatch, const bf_job *jobs, size_t count,
                            bf_sequel sequel, bf_error *err);

/* Calls the sequels that are due, before the caller turns to long work of its own. */
bf_status bf_dispatch_follow_up(bf_dispatch *dispatch, const char *stage, bf_error *err);

/* Drops all that was awaited, and what was foreseen with at most that need, even if it runs. */
void bf_dispatch_forget(bf_dispatch *dispatch, bf_need most);

/* BF_STOPPED once interrupted. For the caller's own long loops. */
bf_status bf_dispatch_poll(const bf_dispatch *dispatch, bf_error *err);

#endif
