/* Jobs going out to the workers' threads, and coming back finished, failed or lost. */
#include "coordinator/dispatch/hub.h"

enum { MISSED_PINGS = 4, SPARE_THREADS = 8, MUCH_SHORTER = 4 };

static void fail_queue(bf_hub *hub, const bf_task *task, bf_status status, const bf_error *error)
{
    bf_queue_fail(task->queue, status, error);
    pthread_cond_signal(&hub->progress);
}

void bf_hub_fail(bf_hub *hub, bf_status status, const bf_error *error)
{
    if (hub->queue)
        bf_queue_fail(hub->queue, status, error);
    for (bf_queue *queue = hub->foreseen; queue; queue = queue->next)
        bf_queue_fail(queue, status, error);
    pthread_cond_signal(&hub->progress);
}

/* Probably frozen or cut off, though its lease has not run out. */
static bool is_silent(const bf_hub *hub, const bf_peer *peer)
{
    double patience = MISSED_PINGS * bf_lease_ping_interval(hub->options.lease_seconds);
    return !peer->local && hub->clock.now - peer->heard_at > patience;
}

static void send_job(bf_hub *hub, bf_peer *peer, bf_task *task)
{
    bf_assignment *assignment = bf_peer_find_assignment(peer, 0);
    *assignment =
        (bf_assignment){.ticket = ++hub->last_ticket, .task = task, .started_at = hub->clock.now};
    peer->busy++;
    peer->reserved = task->losses >= BF_SUSPECT_LOSSES;

    bf_span spec = task->job->spec;
    bf_message job = {
        .type = BF_MESSAGE_JOB, .ticket = assignment->ticket, .size = (int64_t)spec.size};
    bf_error error;
    if (peer->local || spec.size <= BF_CHUNK_BYTES)
        job.bytes = spec;
    else if (bf_store_put_scratch(hub->options.store, spec, &job.hash, &error) != BF_OK)
        bf_hub_fail(hub, BF_FAILED, &error);
    bf_outbox_add(&peer->outbox, &job);
}

static bool is_set_aside(const bf_peer *peer)
{
    return peer->failures_in_a_row >= BF_FAILURES_IN_A_ROW;
}

static bool has_failed(const bf_peer *peer, const bf_task *task)
{
    bool found = false;
    for (int i = 0; i < BF_FAILURES_IN_A_ROW; i++)
        found |= bf_hash_equal(&peer->failed_jobs[i], task->key);
    return found;
}

/* Whether some worker is not set aside, and has not failed `task`, which may be NULL. */
static bool has_sound_worker(const bf_hub *hub, const bf_task *task)
{
    for (const bf_peer *peer = hub->peers; peer; peer = peer->next)
        if (peer->admitted && !is_set_aside(peer) && !(task && has_failed(peer, task)))
            return true;
    return false;
}

typedef struct {
    const bf_hub *hub;
    const bf_peer *peer;
} asker;

/* A job goes back to a worker that failed it only when all have. */
static bool shuns(const void *user, const bf_task *task)
{
    const asker *own = user;
    return has_failed(own->peer, task) && has_sound_worker(own->hub, task);
}

/* With no other left, a worker that was set aside gets a job now and then, in case it has mended.
 */
static bool may_take(const bf_hub *hub, const bf_peer *peer)
{
    if (peer->busy == peer->threads || !peer->admitted || peer->reserved || is_silent(hub, peer))
        return false;
    return !is_set_aside(peer) ||
           (peer->busy == 0 && hub->clock.now - peer->failed_at > hub->options.lease_seconds / 4 &&
            !has_sound_worker(hub, NULL));
}

/* Beside a job of this queue, a task that is much shorter will soon be gone. Making way for it
 * would crowd the long ones onto the other workers. */
static bool is_brief(const bf_task *task, const bf_queue *queue)
{
    const double usual = queue->work_left / (double)(queue->count - queue->done);
    return task->queue != queue && task->job->work < usual / MUCH_SHORTER;
}

static bool has_straggler(const bf_hub *hub, const bf_peer *peer, const bf_queue *foreseen)
{
    for (int i = 0; i < peer->threads; i++) {
        const bf_task *task = peer->assignments[i].task;
        if (task && task->queue == hub->queue && !is_brief(task, foreseen))
            return true;
    }
    return false;
}

/* A foreseen job would take helpers from the batch's last jobs, so it waits for a worker that has
 * none of those, if there is one. */
static void shield_stragglers(bf_hub *hub, const bf_queue *foreseen)
{
    bool any_clear = false;
    for (bf_peer *peer = hub->peers; peer; peer = peer->next) {
        peer->shielded = has_straggler(hub, peer, foreseen);
        any_clear |= peer->admitted && !peer->shielded;
    }
    for (bf_peer *peer = hub->peers; peer; peer = peer->next)
        peer->shielded &= any_clear;
}

static int load_for(const bf_queue *queue, const bf_peer *peer)
{
    int load = peer->busy;
    for (int i = 0; i < peer->threads; i++)
        load -= peer->assignments[i].task && is_brief(peer->assignments[i].task, queue);
    return load;
}

/* To the least busy workers first, whose idle cores can then help the most. Returns how many of the
 * `idle` threads are left. */
static int deal(bf_hub *hub, bf_queue *queue, int idle)
{
    const int spare = queue->need == BF_GUESSED ? SPARE_THREADS : 0;
    for (int load = 0, more = bf_queue_has_waiting(queue); more; load++) {
        more = false;
        for (bf_peer *peer = hub->peers; peer && idle > spare; peer = peer->next) {
            if (!may_take(hub, peer) || (peer->shielded && queue != hub->queue))
                continue;
            bf_taker taker = {peer->id, peer->busy == 0, hub->admitted_count == 1, shuns,
                              &(asker){hub, peer}};
            const int own = load_for(queue, peer);
            bf_task *task = own <= load ? bf_queue_take(queue, taker) : NULL;
            if (task)
                send_job(hub, peer, task);
            idle -= task != NULL;
            more |= own + (task != NULL) > load;
        }
    }
    return idle;
}

void bf_hub_assign(bf_hub *hub)
{
    int idle = 0;
    for (const bf_peer *peer = hub->peers; peer; peer = peer->next)
        idle += may_take(hub, peer) ? peer->threads - peer->busy : 0;
    if (hub->queue)
        idle = deal(hub, hub->queue, idle);
    /* A job that is tried again may be waiting for a worker to fall idle. */
    if (!hub->foreseen || (hub->queue && hub->queue->requeued))
        return;
    for (bf_queue *queue = hub->foreseen; queue && idle > 0; queue = queue->next) {
        if (!bf_queue_has_waiting(queue))
            continue;
        shield_stragglers(hub, queue);
        idle = deal(hub, queue, idle);
    }
}

static void share_tasks(bf_queue *queue, bf_queue *other)
{
    for (bf_task *early = other->tasks; early < other->tasks + other->count; early++) {
        bf_task *own = early->twin == early ? bf_queue_find(queue, early->key) : NULL;
        if (own && queue->need > other->need)
            bf_queue_take_over(own, early);
        else if (own)
            bf_queue_take_over(early, own);
    }
}

void bf_hub_share_out(bf_hub *hub, bf_queue *queue)
{
    for (bf_peer *peer = hub->peers; peer; peer = peer->next) {
        for (bf_assignment *assignment = peer->assignments;
             assignment < peer->assignments + peer->threads; assignment++) {
            const bf_task *early = assignment->task;
            bf_task *own = early ? bf_queue_find(queue, early->key) : NULL;
            if (own && !own->done && queue->need > early->queue->need)
                assignment->task = bf_queue_add_copy(own);
        }
    }
    if (hub->queue)
        share_tasks(queue, hub->queue);
    for (bf_queue *other = hub->foreseen; other; other = other->next)
        share_tasks(queue, other);
}

void bf_hub_find_stragglers(bf_hub *hub)
{
    for (bf_peer *peer = hub->peers; peer; peer = peer->next)
        for (bf_assignment *assignment = peer->assignments;
             assignment < peer->assignments + peer->threads; assignment++)
            if (assignment->task && assignment->task->queue == hub->queue)
                bf_queue_consider_straggler(assignment->task, peer->id,
                                            hub->clock.now - assignment->started_at,
                                            is_silent(hub, peer));
}

/* The copies of one of the queue's tasks, or of all for NULL. */
static void cancel(bf_hub *hub, const bf_queue *queue, const bf_task *task)
{
    for (bf_peer *peer = hub->peers; peer; peer = peer->next) {
        for (bf_assignment *assignment = peer->assignments;
             assignment < peer->assignments + peer->threads; assignment++) {
            if (!assignment->task || assignment->task->queue != queue ||
                (task && assignment->task != task))
                continue;
            assignment->task = NULL;
            bf_upload_close(&assignment->upload);
            bf_outbox_add(&peer->outbox,
                          &(bf_message){.type = BF_MESSAGE_CANCEL, .ticket = assignment->ticket});
        }
    }
}

void bf_hub_cancel(bf_hub *hub, const bf_queue *queue)
{
    cancel(hub, queue, NULL);
}

void bf_hub_cancel_task(bf_hub *hub, const bf_task *task)
{
    cancel(hub, task->queue, task);
}

/* Returns the task that was running there, if it is still wanted. */
static bf_task *free_assignment(bf_peer *peer, bf_assignment *assignment)
{
    bf_task *task = assignment->task;
    bf_upload_close(&assignment->upload);
    *assignment = (bf_assignment){0};
    peer->busy--;
    peer->reserved = false;
    return task;
}

void bf_hub_vacate(bf_hub *hub, bf_peer *peer, bool vanished)
{
    for (bf_assignment *assignment = peer->assignments;
         assignment < peer->assignments + peer->threads; assignment++) {
        bf_task *task = assignment->ticket ? free_assignment(peer, assignment) : NULL;
        if (!task)
            continue;
        bf_queue_give_back(task);
        if (vanished && ++task->losses == BF_LOSS_LIMIT) {
            bf_error error;
            bf_error_format(&error,
                            "%s: %d workers died or went silent while running this job, the last "
                            "on %s; look for a lack of memory in their logs, and run the same "
                            "command to continue",
                            task->job->name, BF_LOSS_LIMIT, peer->host);
            fail_queue(hub, task, BF_FAILED, &error);
        }
    }
}

static void blame_worker(bf_hub *hub, bf_peer *peer, const bf_task *task, const bf_error *error)
{
    peer->failed_jobs[peer->failed++ % BF_FAILURES_IN_A_ROW] = *task->key;
    peer->failed_at = hub->clock.now;
    if (++peer->failures_in_a_row <= BF_FAILURES_IN_A_ROW)
        bf_log_say(hub->options.log, BF_LOG_WARNING, "%s (trying again)", error->message);
    bool stalled = !has_sound_worker(hub, NULL);
    if (peer->failures_in_a_row == BF_FAILURES_IN_A_ROW) {
        hub->stalled_at = hub->clock.now;
        bf_log_say(hub->options.log, BF_LOG_WARNING,
                   "worker %lld on %s failed %d jobs in a row and is set aside; mend the cause and "
                   "start it again. %s",
                   (long long)peer->id, peer->host, BF_FAILURES_IN_A_ROW,
                   stalled ? "No other is left, so the search ends unless one joins soon"
                           : "The search goes on with the others");
    } else if (stalled && hub->clock.now - hub->stalled_at > hub->options.lease_seconds) {
        bf_hub_fail(hub, BF_FAILED, error);
    }
}

/* A remote machine may lack memory or disk that the next one has, so its failures are retried. */
static void take_failure(bf_hub *hub, bf_peer *peer, bf_task *task, const bf_message *done)
{
    bf_error error;
    bf_error_format(&error, "%s%s%s: %.*s", task->job->name, peer->local ? "" : " on ",
                    peer->local ? "" : peer->host, (int)done->bytes.size,
                    (const char *)done->bytes.data);
    bool of_machine = done->status == BF_FAILED || done->status == BF_STOPPED;
    task->failures += peer->finished > 0 && peer->failures_in_a_row == 0;
    bf_queue_give_back(task);
    if (peer->local || !of_machine || task->failures == BF_FAILURE_LIMIT)
        fail_queue(hub, task, of_machine ? BF_FAILED : done->status, &error);
    else if (task->queue->status == BF_OK) /* or else the run itself could not give it a blob */
        blame_worker(hub, peer, task, &error);
}

static bf_status hold_result(bf_hub *hub, const bf_task *task, const bf_message *done,
                             bf_error *err)
{
    bf_store *store = hub->options.store;
    bf_buffer blob = {0};
    bool is_blob = (int64_t)done->bytes.size != done->size;
    bf_status status = is_blob ? bf_store_blobs(store).get(store, &done->hash, &blob, err) : BF_OK;
    bf_span bytes = is_blob ? bf_buffer_span(&blob) : done->bytes;
    bytes.data = bf_arena_copy(&hub->held.arena, bytes.data, bytes.size);
    bf_buffer_clear(&blob);
    BF_TRY(status);
    if (!bytes.data)
        return BF_NO_MEMORY(err);
    bf_job_result result = {*task->key, bytes, done->seconds};
    BF_APPEND(&hub->held.arena, hub->held.results, hub->held.count, result, err);
    return BF_OK;
}

void bf_hub_store_results(bf_hub *hub)
{
    bf_error error;
    bf_held_results *held = &hub->held;
    if (held->count > 0) {
        bf_status status =
            bf_store_add_results(hub->options.store, held->results, held->count, &error);
        if (status != BF_OK)
            bf_hub_fail(hub, status, &error);
        hub->results += held->count;
        pthread_cond_signal(&hub->progress);
    }
    bf_arena_clear(&held->arena);
    *held = (bf_held_results){0};
}

static bool has_payload(bf_hub *hub, const bf_message *done)
{
    if ((int64_t)done->bytes.size == done->size)
        return true;
    int64_t size;
    bf_buffer nothing = {0};
    bf_status status = bf_store_read(hub->options.store, &done->hash, 0, 0, &nothing, &size, NULL);
    bf_buffer_clear(&nothing);
    return status == BF_OK && size == done->size;
}

static void take_success(bf_hub *hub, bf_peer *peer, bf_task *task, const bf_message *done)
{
    bf_error error;
    bf_status status = hold_result(hub, task, done, &error);
    if (status != BF_OK) {
        bf_hub_fail(hub, status, &error);
        return;
    }
    peer->finished++;
    peer->failures_in_a_row = 0;
    bf_queue_finish(task, done->seconds);
    if (task->copies > 0)
        bf_hub_cancel_task(hub, task);
}

bool bf_hub_take_result(bf_hub *hub, bf_peer *peer, const bf_message *done)
{
    bf_assignment *assignment = bf_peer_find_assignment(peer, done->ticket);
    bool claims_success = assignment && assignment->task && done->status == BF_OK;
    if (claims_success && (assignment->upload.received > 0 || !has_payload(hub, done)))
        return false;
    /* Without a task, this is a repeat or the answer to a job that was cancelled. */
    bf_task *task = assignment ? free_assignment(peer, assignment) : NULL;
    if (task && done->status == BF_OK)
        take_success(hub, peer, task, done);
    else if (task)
        take_failure(hub, peer, task, done);
    return true;
}
