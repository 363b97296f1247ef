#include "worker/client/slots.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/base/clock.h"

enum { MEMORY_CACHE_BYTES = 256 << 20 };
static const double report_seconds = 0.2;

void bf_slots_post(bf_client *client, const bf_message *message)
{
    bf_outbox_add(&client->outbox, message);
    eventfd_write(client->wake_fd, 1);
}

static bool is_cancelled(void *slot)
{
    return atomic_load_explicit(&((bf_job_slot *)slot)->cancelled, memory_order_relaxed);
}

static void report(void *user, double fraction)
{
    bf_job_slot *slot = user;
    bf_client *client = slot->client;
    double now = bf_clock_now();
    if (now - slot->reported_at < report_seconds)
        return;
    slot->reported_at = now;
    pthread_mutex_lock(&client->mutex);
    if (!slot->cancelled && client->outbox.waiting[BF_MESSAGE_PROGRESS] < client->slot_count)
        bf_slots_post(client, &(bf_message){.type = BF_MESSAGE_PROGRESS,
                                            .ticket = slot->ticket,
                                            .fraction = fraction});
    pthread_mutex_unlock(&client->mutex);
}

/* Leaves the payload of a success in `done`. */
static bf_status run_job(bf_job_slot *slot, bf_buffer *result, bf_message *done, bf_error *err)
{
    bf_blobs blobs = bf_transfer_blobs(slot);
    if (slot->spec_is_blob)
        BF_TRY(blobs.get(blobs.self, &slot->spec_hash, &slot->spec, err));
    BF_TRY(bf_buffer_check(&slot->spec, err));
    BF_TRY(bf_runner_run(slot->runner, bf_buffer_span(&slot->spec), result, err));
    BF_TRY(bf_buffer_check(result, err));
    done->size = (int64_t)result->size;
    if (result->size > BF_CHUNK_BYTES && !slot->client->options.store)
        return blobs.put(blobs.self, bf_buffer_span(result), &done->hash, err);
    done->bytes = bf_buffer_span(result);
    return BF_OK;
}

static void work(void *user)
{
    bf_job_slot *slot = user;
    bf_client *client = slot->client;
    bf_message done = {.type = BF_MESSAGE_DONE, .ticket = slot->ticket};
    bf_buffer result = {0};
    bf_error error = {""};
    slot->parallel = bf_parallel_begin(client->pool);
    slot->parallel.cancelled = &slot->cancelled;
    slot->reported_at = bf_clock_now();
    done.status = run_job(slot, &result, &done, &error);
    bf_effort effort = bf_parallel_end(&slot->parallel);
    bf_readahead_end(slot);
    done.seconds = effort.work;
    if (done.status == BF_OK && effort.shared > 0 && client->options.note_effort)
        done.status = client->options.note_effort(client->options.user, bf_buffer_span(&slot->spec),
                                                  effort, &error);
    if (done.status != BF_OK) {
        done.bytes = (bf_span){(const uint8_t *)error.message, strlen(error.message)};
        done.size = (int64_t)done.bytes.size;
        if (!is_cancelled(slot))
            bf_log_say(client->options.log, BF_LOG_WARNING, "a job failed: %s", error.message);
    }
    bf_buffer_clear(&slot->spec);

    pthread_mutex_lock(&client->mutex);
    slot->ticket = 0;
    client->busy--;
    bf_slots_post(client, &done);
    pthread_mutex_unlock(&client->mutex);
    bf_buffer_clear(&result);
}

static bf_status start_slot(bf_client *client, bf_job_slot *slot, bf_error *err)
{
    *slot = (bf_job_slot){
        .client = client, .job = {work, .user = slot}, .transferring = PTHREAD_MUTEX_INITIALIZER};
    bf_job_env env = {
        .kernels = client->options.kernels,
        .device = client->options.device,
        .blobs = bf_transfer_blobs(slot),
        .nets = &client->nets,
        .cancelled = is_cancelled,
        .report = report,
        .user = slot,
        .parallel = &slot->parallel,
        .scratch_folder = client->options.scratch_folder,
    };
    return bf_runner_create(&env, &slot->runner, err);
}

bf_status bf_slots_start(bf_client *client, bf_error *err)
{
    client->nets = BF_NET_CACHE_INIT;
    BF_TRY(bf_thread_pool_create(client->options.threads, &client->pool, err));
    BF_TRY(bf_memory_cache_create(MEMORY_CACHE_BYTES, &client->memory, err));
    client->slots = calloc((size_t)client->options.threads, sizeof *client->slots);
    if (!client->slots)
        return BF_NO_MEMORY(err);
    for (; client->slot_count < client->options.threads; client->slot_count++)
        BF_TRY(start_slot(client, &client->slots[client->slot_count], err));
    return bf_thread_pool_start(client->pool, err);
}

void bf_slots_stop(bf_client *client)
{
    pthread_mutex_lock(&client->mutex);
    bf_slots_cancel_all(client);
    pthread_mutex_unlock(&client->mutex);
    bf_thread_pool_free(client->pool);
    for (int i = 0; i < client->slot_count; i++) {
        bf_job_slot *slot = &client->slots[i];
        bf_runner_free(slot->runner);
        bf_buffer_clear(&slot->spec);
    }
    free(client->slots);
    bf_memory_cache_free(client->memory);
}

bf_job_slot *bf_slots_find(bf_client *client, int64_t ticket)
{
    for (int i = 0; i < client->slot_count; i++)
        if (client->slots[i].ticket == ticket)
            return &client->slots[i];
    return NULL;
}

bool bf_slots_assign(bf_client *client, const bf_message *job)
{
    bf_job_slot *slot = bf_slots_find(client, 0);
    if (!slot || bf_slots_find(client, job->ticket))
        return false;
    slot->ticket = job->ticket;
    slot->cancelled = false;
    slot->spec_hash = job->hash;
    slot->spec_is_blob = (int64_t)job->bytes.size != job->size;
    if (!slot->spec_is_blob)
        bf_buffer_append(&slot->spec, job->bytes.data, job->bytes.size);
    client->busy++;
    bf_thread_pool_submit(client->pool, &slot->job);
    return true;
}

void bf_slots_cancel(bf_job_slot *slot)
{
    slot->cancelled = true;
    pthread_cond_broadcast(&slot->client->transferred);
}

void bf_slots_cancel_all(bf_client *client)
{
    for (int i = 0; i < client->slot_count; i++)
        bf_slots_cancel(&client->slots[i]);
}
