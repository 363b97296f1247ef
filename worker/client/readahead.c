/* Downloads the blobs that a job has foreseen while it computes. The thread lasts only while some
 * are missing, so a job whose blobs are cached has none. */
#include <string.h>

#include "worker/client/slots.h"

static bool take_next(bf_job_slot *slot, bf_hash *hash)
{
    bf_readahead *ahead = &slot->ahead;
    pthread_mutex_lock(&slot->client->mutex);
    const bool any = ahead->running = ahead->taken < ahead->hashes.size;
    if (any) {
        memcpy(hash, ahead->hashes.data + ahead->taken, sizeof *hash);
        ahead->taken += sizeof *hash;
    }
    pthread_mutex_unlock(&slot->client->mutex);
    return any;
}

static void skip_rest(bf_job_slot *slot)
{
    pthread_mutex_lock(&slot->client->mutex);
    slot->ahead.taken = slot->ahead.hashes.size;
    pthread_mutex_unlock(&slot->client->mutex);
}

/* After a failure the job asks for itself, and reports it. */
static void *read_ahead(void *slot)
{
    for (bf_hash hash; take_next(slot, &hash);)
        if (!bf_transfer_into_cache(slot, &hash))
            skip_rest(slot);
    return NULL;
}

static void join(bf_readahead *ahead)
{
    if (ahead->joinable)
        pthread_join(ahead->thread, NULL);
    ahead->joinable = false;
}

void bf_readahead_add(void *self, const bf_hash *hash)
{
    bf_job_slot *slot = self;
    bf_readahead *ahead = &slot->ahead;
    if (bf_transfer_is_cached(slot->client, hash))
        return;
    pthread_mutex_lock(&slot->client->mutex);
    bf_buffer_append(&ahead->hashes, hash, sizeof *hash);
    if (!ahead->running) {
        join(ahead); /* which has let go of the mutex for good */
        ahead->running = ahead->joinable =
            pthread_create(&ahead->thread, NULL, read_ahead, slot) == 0;
    }
    pthread_mutex_unlock(&slot->client->mutex);
}

void bf_readahead_end(bf_job_slot *slot)
{
    if (slot->ahead.joinable)
        skip_rest(slot);
    join(&slot->ahead);
    bf_buffer_clear(&slot->ahead.hashes);
    slot->ahead.taken = 0;
}
