/* The caller's side: it hands a batch to the hub, and collects the results from the store. */
#include "coordinator/dispatch/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/dispatch/foresight.h"
#include "worker/client/client.h"
#include "worker/client/cpus.h"

static const double DEFAULT_LEASE_SECONDS = 30, SHORTEST_LEASE_SECONDS = 0.5,
                    LONGEST_LEASE_SECONDS = 86400;
static const double WAKE_SECONDS = 0.1; /* to notice an interrupt or the deadline */

struct bf_dispatch {
    bf_hub hub;

    bf_blobs blobs;
    bf_client *client; /* the local threads, or NULL */
    pthread_t client_thread;
    bf_status client_status; /* guarded by the hub's mutex, like its message */
    bf_error client_error;

    bf_recording recording;
    bf_foresight foresight;
};

/* How far a batch has come, as seen under the mutex. */
typedef struct {
    size_t done;
    size_t results; /* of any queue */
    size_t ready;   /* the jobs before this one are all done */
    double work_left;
} standing;

bf_status bf_dispatch_check(const bf_dispatch_options *options, bf_error *err)
{
    if (options->threads > BF_THREAD_LIMIT)
        return BF_FAIL(err, BF_BAD_INPUT, "--threads can be at most %d", BF_THREAD_LIMIT);
    if (!options->listen) {
        const char *needless = options->threads == 0        ? "--threads 0"
                               : options->secret_file       ? "--secret-file"
                               : options->lease_seconds > 0 ? "--lease"
                                                            : NULL;
        return needless
                   ? BF_FAIL(err, BF_BAD_INPUT,
                             "%s is for remote workers; add --listen tcp://ADDRESS:PORT", needless)
                   : BF_OK;
    }
    if (!options->secret_file)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--listen needs --secret-file, since connections are always encrypted; "
                       "make one with 'bitfront keygen -o FILE'");
    if (options->lease_seconds > LONGEST_LEASE_SECONDS ||
        (options->lease_seconds > 0 && options->lease_seconds < SHORTEST_LEASE_SECONDS))
        return BF_FAIL(err, BF_BAD_INPUT, "--lease must be from %g s to a day",
                       SHORTEST_LEASE_SECONDS);
    bf_keys keys;
    BF_TRY(bf_socket_check_address(options->listen, true, err));
    return bf_keys_load(options->secret_file, &keys, err);
}

static void *run_client(void *argument)
{
    bf_dispatch *dispatch = argument;
    bf_error error = {""};
    bf_status status = bf_client_run(dispatch->client, &error);
    pthread_mutex_lock(&dispatch->hub.mutex);
    dispatch->client_status = status;
    dispatch->client_error = error;
    pthread_mutex_unlock(&dispatch->hub.mutex);
    return NULL;
}

static bf_status start_client(bf_dispatch *dispatch, bf_error *err)
{
    const bf_dispatch_options *options = &dispatch->hub.options;
    dispatch->blobs = bf_store_blobs(options->store);
    bf_client_options client = {
        .context = dispatch->hub.context,
        .address = BF_LOCAL_ADDRESS,
        .kernels = options->kernels,
        .device = options->device,
        .threads = options->threads,
        .scratch_folder = bf_store_folder(options->store),
        .store = &dispatch->blobs,
        .note_effort = bf_recording_job,
        .user = options->store,
        .once = true,
    };
    BF_TRY(bf_client_create(&client, &dispatch->client, err));
    int cause = pthread_create(&dispatch->client_thread, NULL, run_client, dispatch);
    if (cause == 0)
        return BF_OK;
    bf_client_free(dispatch->client);
    dispatch->client = NULL;
    return BF_FAIL(err, BF_FAILED, "cannot start a thread: %s; lower --threads", strerror(cause));
}

bf_status bf_dispatch_create(const bf_dispatch_options *options, bf_dispatch **out, bf_error *err)
{
    BF_TRY(bf_dispatch_check(options, err));
    bf_dispatch_options settled = *options;
    if (settled.threads < 0)
        settled.threads = bf_cpus_available();
    if (settled.lease_seconds <= 0)
        settled.lease_seconds = DEFAULT_LEASE_SECONDS;

    bf_dispatch *dispatch = calloc(1, sizeof *dispatch);
    if (!dispatch)
        return BF_NO_MEMORY(err);
    dispatch->recording = (bf_recording){settled.store, .coordinator = settled.coordinator};
    dispatch->foresight = (bf_foresight){&dispatch->hub, .recording = &dispatch->recording};
    bf_status status = bf_hub_start(&dispatch->hub, &settled, err);
    if (status == BF_OK && settled.threads > 0)
        status = start_client(dispatch, err);
    if (status == BF_OK)
        *out = dispatch;
    else
        bf_dispatch_free(dispatch);
    return status;
}

void bf_dispatch_free(bf_dispatch *dispatch)
{
    if (!dispatch)
        return;
    if (dispatch->recording.batch_count > 0)
        bf_recording_batch(&dispatch->recording, "finish", &(bf_queue){0}, NULL);
    if (dispatch->client) {
        bf_client_stop(dispatch->client);
        pthread_join(dispatch->client_thread, NULL);
    }
    bf_hub_stop(&dispatch->hub);
    bf_client_free(dispatch->client);
    bf_socket_end_context(dispatch->hub.context);
    bf_arena_clear(&dispatch->foresight.arena);
    bf_recording_clear(&dispatch->recording);
    free(dispatch);
}

static void attach(bf_hub *hub, bf_queue *queue, const char *stage)
{
    pthread_mutex_lock(&hub->mutex);
    bf_hub_share_out(hub, queue);
    hub->queue = queue;
    bf_message_copy_name(hub->stage, sizeof hub->stage,
                         (bf_span){(const uint8_t *)stage, strlen(stage)});
    pthread_mutex_unlock(&hub->mutex);
    bf_hub_wake(hub);
}

/* Afterwards the queue is the caller's alone. */
static void detach(bf_hub *hub)
{
    pthread_mutex_lock(&hub->mutex);
    bf_hub_cancel(hub, hub->queue);
    hub->done = hub->queue->done;
    hub->total = hub->queue->count;
    hub->queue = NULL;
    pthread_mutex_unlock(&hub->mutex);
    bf_hub_wake(hub);
}

/* Returns when there are more results than `seen` knows of, or after a moment. */
static bf_status await_progress(bf_dispatch *dispatch, standing *seen, bf_error *err)
{
    bf_hub *hub = &dispatch->hub;
    double wake = bf_clock_now() + WAKE_SECONDS;
    struct timespec until = {(time_t)wake, (long)(1e9 * (wake - (double)(time_t)wake))};
    pthread_mutex_lock(&hub->mutex);
    bf_queue *queue = hub->queue;
    if (hub->results == seen->results && queue->done < queue->count && queue->status == BF_OK)
        pthread_cond_clockwait(&hub->progress, &hub->mutex, CLOCK_MONOTONIC, &until);
    if (dispatch->client_status != BF_OK)
        bf_queue_fail(queue, dispatch->client_status, &dispatch->client_error);
    seen->done = queue->done;
    seen->results = hub->results;
    seen->work_left = queue->work_left;
    while (seen->ready < queue->count && queue->tasks[seen->ready].twin->done)
        seen->ready++;
    bf_status status = queue->status;
    if (status != BF_OK)
        bf_error_format(err, "%s", queue->error.message);
    pthread_mutex_unlock(&hub->mutex);
    return status;
}

bf_status bf_dispatch_poll(const bf_dispatch *dispatch, bf_error *err)
{
    const volatile sig_atomic_t *interrupted = dispatch->hub.options.interrupted;
    if (interrupted && *interrupted)
        return BF_FAIL(err, BF_STOPPED, "interrupted");
    return BF_OK;
}

/* Results wait in the store, so that those which finish early take no memory. */
static bf_status collect(bf_dispatch *dispatch, const bf_batch *batch, const bf_queue *queue,
                         size_t job, bf_error *err)
{
    bf_store *store = dispatch->hub.options.store;
    bf_buffer result = {0};
    bool found;
    BF_TRY(bf_dispatch_poll(dispatch, err));
    bf_status status = bf_store_get_result(store, &queue->keys[job], &result, &found, err);
    if (status == BF_OK && !found)
        status = BF_FAIL(err, BF_FAILED, "%s has lost the result of %s", bf_store_folder(store),
                         batch->jobs[job].name);
    if (status == BF_OK)
        status = batch->collect(batch->user, job, bf_buffer_span(&result), err);
    bf_buffer_clear(&result);
    return status;
}

static void show_progress(const bf_dispatch *dispatch, const bf_batch *batch, size_t done,
                          double work_left)
{
    if (batch->watch)
        batch->watch(batch->watcher, work_left);
    bf_log_progress(dispatch->hub.options.log, batch->stage, done, batch->job_count);
}

/* Collects results while the others run, until all are done or the deadline has come. */
static bf_status follow(bf_dispatch *dispatch, const bf_batch *batch, const bf_queue *queue,
                        size_t *collected, bf_error *err)
{
    for (standing seen = {0}; !bf_clock_is_past(batch->deadline);) {
        BF_TRY(bf_dispatch_poll(dispatch, err));
        BF_TRY(bf_foresight_follow_up(&dispatch->foresight, err));
        if (seen.done == queue->count)
            break;
        BF_TRY(await_progress(dispatch, &seen, err));
        if (seen.done == queue->count)
            continue;
        show_progress(dispatch, batch, seen.done, seen.work_left);
        for (; *collected < seen.ready; ++*collected)
            BF_TRY(collect(dispatch, batch, queue, *collected, err));
    }
    return BF_OK;
}

static bf_status run_batch(bf_dispatch *dispatch, const bf_batch *batch, bf_arena *arena,
                           bf_error *err)
{
    bf_hub *hub = &dispatch->hub;
    bf_queue queue;
    size_t collected = 0;
    BF_TRY(bf_dispatch_poll(dispatch, err));
    BF_TRY(bf_queue_init(&queue, batch->jobs, batch->job_count, hub->options.store, arena, err));
    if (bf_clock_is_past(batch->deadline)) {
        BF_TRY(bf_recording_batch(&dispatch->recording, batch->stage, &queue, err));
    } else {
        if (queue.done < queue.count)
            show_progress(dispatch, batch, queue.done, queue.work_left);
        attach(hub, &queue, batch->stage);
        bf_status status = bf_recording_batch(&dispatch->recording, batch->stage, &queue, err);
        if (status == BF_OK)
            status = follow(dispatch, batch, &queue, &collected, err);
        detach(hub);
        BF_TRY(status);
        if (queue.status != BF_OK) /* just as the deadline came */
            return BF_FAIL(err, queue.status, "%s", queue.error.message);
    }
    bf_recording_resume(&dispatch->recording);
    show_progress(dispatch, batch, queue.done, queue.work_left);
    for (; collected < queue.count; collected++)
        if (queue.tasks[collected].twin->done)
            BF_TRY(collect(dispatch, batch, &queue, collected, err));
    return BF_OK;
}

bf_status bf_dispatch_run(bf_dispatch *dispatch, const bf_batch *batch, bf_error *err)
{
    if (batch->job_count == 0)
        return BF_OK;
    bf_arena arena = {0};
    bf_status status = run_batch(dispatch, batch, &arena, err);
    bf_arena_clear(&arena);
    return status;
}

bf_status bf_dispatch_foresee(bf_dispatch *dispatch, const bf_job *jobs, size_t count, bf_need need,
                              bf_error *err)
{
    return count ? bf_foresight_add(&dispatch->foresight, jobs, count, need, err) : BF_OK;
}

bf_status bf_dispatch_await(bf_dispatch *dispatch, const bf_job *jobs, size_t count,
                            bf_sequel sequel, bf_error *err)
{
    return bf_foresight_await(&dispatch->foresight, jobs, count, sequel, err);
}

/* To a replay it is a batch without jobs. */
bf_status bf_dispatch_follow_up(bf_dispatch *dispatch, const char *stage, bf_error *err)
{
    if (!dispatch->foresight.awaiting)
        return BF_OK;
    BF_TRY(bf_recording_batch(&dispatch->recording, stage, &(bf_queue){0}, err));
    return bf_foresight_follow_up(&dispatch->foresight, err);
}

void bf_dispatch_forget(bf_dispatch *dispatch, bf_need most)
{
    bf_foresight_forget(&dispatch->foresight, most);
}
