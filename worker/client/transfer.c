/* A job's blobs, to and from the coordinator in chunks. All the threads draw on one window of
 * credit, which bounds what either end has to hold. */
#include "common/base/util.h"
#include "worker/client/slots.h"

static bf_status check_cancelled(const bf_job_slot *slot, bf_error *err)
{
    return slot->cancelled ? BF_FAIL(err, BF_STOPPED, "cancelled") : BF_OK;
}

static void await_change(bf_client *client)
{
    pthread_cond_wait(&client->transferred, &client->mutex);
}

/* False if the job is cancelled first. */
static bool post_on_credit(bf_job_slot *slot, const bf_message *message)
{
    bf_client *client = slot->client;
    while (client->credit == 0 && !slot->cancelled)
        await_change(client);
    if (slot->cancelled)
        return false;
    client->credit--;
    bf_slots_post(client, message);
    return true;
}

static bf_download *find_download(bf_job_slot *slot, const bf_hash *hash)
{
    bf_download *const both[] = {&slot->download, &slot->ahead.download};
    for (size_t i = 0; i < BF_COUNT(both); i++)
        if (both[i]->into && bf_hash_equal(&both[i]->hash, hash))
            return both[i];
    return NULL;
}

bool bf_transfer_answer(bf_client *client, const bf_message *answer)
{
    if (client->credit == BF_CHUNK_WINDOW)
        return false;
    client->credit++;
    pthread_cond_broadcast(&client->transferred);
    if (answer->type != BF_MESSAGE_CHUNK)
        return true;

    bf_job_slot *slot = bf_slots_find(client, answer->ticket);
    if (!slot || slot->cancelled)
        return true;
    bf_download *download = find_download(slot, &answer->hash);
    int64_t due = BF_CLAMP(answer->size - answer->offset, 0, BF_CHUNK_BYTES);
    if (!download || answer->offset != download->received || (int64_t)answer->bytes.size != due ||
        (download->answered && (answer->size != download->size || due == 0)))
        return false;
    bf_buffer_append(download->into, answer->bytes.data, answer->bytes.size);
    download->answered = true;
    download->size = answer->size;
    download->received += due;
    return true;
}

static bool is_downloading(const bf_client *client, const bf_hash *hash)
{
    for (int i = 0; i < client->slot_count; i++)
        if (find_download(&client->slots[i], hash))
            return true;
    return false;
}

/* Threads tend to want the same blob at once. The first gets true; the others wait for it to
 * finish, and then look in the cache again. */
static bool claim(bf_job_slot *slot, bf_download *download, const bf_hash *hash, bf_buffer *out)
{
    bf_client *client = slot->client;
    pthread_mutex_lock(&client->mutex);
    bool first = !is_downloading(client, hash);
    if (first)
        *download = (bf_download){.into = out, .hash = *hash};
    while (!first && is_downloading(client, hash) && !slot->cancelled)
        await_change(client);
    pthread_mutex_unlock(&client->mutex);
    return first;
}

static void release(bf_job_slot *slot, bf_download *download)
{
    pthread_mutex_lock(&slot->client->mutex);
    download->into = NULL;
    pthread_cond_broadcast(&slot->client->transferred);
    pthread_mutex_unlock(&slot->client->mutex);
}

/* The first chunk tells the size, and the rest are then asked for without waiting. */
static void receive_chunks(bf_job_slot *slot, const bf_download *download)
{
    bf_message fetch = {.type = BF_MESSAGE_FETCH, .ticket = slot->ticket, .hash = download->hash};
    pthread_mutex_lock(&slot->client->mutex);
    while (!slot->cancelled && (!download->answered || download->received < download->size)) {
        if (fetch.offset > 0 && fetch.offset >= download->size)
            await_change(slot->client);
        else if (post_on_credit(slot, &fetch))
            fetch.offset += BF_CHUNK_BYTES;
    }
    pthread_mutex_unlock(&slot->client->mutex);
}

/* Only a later search would gain from a file, and none wants an interim blob. */
static void keep(bf_client *client, const bf_hash *hash, bf_span bytes)
{
    if (!bf_memory_cache_put(client->memory, hash, bytes) || !bf_interim_contents(bytes).data)
        bf_cache_put(client->options.cache, hash, bytes);
}

static bool recall(bf_client *client, const bf_hash *hash, bf_buffer *out)
{
    return bf_memory_cache_get(client->memory, hash, out) ||
           bf_cache_get(client->options.cache, hash, out);
}

static bf_status download_blob(bf_job_slot *slot, const bf_download *download, bf_error *err)
{
    const bf_hash *hash = &download->hash;
    const bf_buffer *out = download->into;
    size_t before = out->size;
    receive_chunks(slot, download);
    BF_TRY(check_cancelled(slot, err));
    BF_TRY(bf_buffer_check(out, err));
    bf_span bytes = {out->data + before, out->size - before};
    bf_hash actual = bf_hash_of(bytes);
    if (download->size < 0 || !bf_hash_equal(&actual, hash))
        return BF_FAIL(err, BF_FAILED,
                       "blob %.12s is missing or damaged in the run; search into a new folder",
                       bf_hash_format(hash).text);
    return BF_OK;
}

/* Ends a claim. */
static bf_status download_and_keep(bf_job_slot *slot, bf_download *download, bf_error *err)
{
    const bf_buffer *out = download->into;
    const size_t before = out->size;
    bf_status status = download_blob(slot, download, err);
    if (status == BF_OK)
        keep(slot->client, &download->hash, (bf_span){out->data + before, out->size - before});
    release(slot, download);
    return status;
}

bool bf_transfer_is_cached(const bf_client *client, const bf_hash *hash)
{
    return bf_memory_cache_get(client->memory, hash, NULL) ||
           bf_cache_has(client->options.cache, hash);
}

bool bf_transfer_into_cache(bf_job_slot *slot, const bf_hash *hash)
{
    bf_buffer bytes = {0};
    if (!bf_transfer_is_cached(slot->client, hash) &&
        claim(slot, &slot->ahead.download, hash, &bytes))
        download_and_keep(slot, &slot->ahead.download, NULL);
    bf_buffer_clear(&bytes);
    return bf_transfer_is_cached(slot->client, hash);
}

static bf_status get_alone(bf_job_slot *slot, const bf_hash *hash, bf_buffer *out, bf_error *err)
{
    while (!recall(slot->client, hash, out)) {
        BF_TRY(check_cancelled(slot, err));
        if (claim(slot, &slot->download, hash, out))
            return download_and_keep(slot, &slot->download, err);
    }
    return BF_OK;
}

/* Where the cache cannot hold the blob, the mapping gets a copy of its own. */
static bf_status download_into(bf_job_slot *slot, const bf_hash *hash, bf_buffer *bytes,
                               bf_mapping *into, bf_error *err)
{
    const bf_client_options *options = &slot->client->options;
    BF_TRY(download_blob(slot, &slot->download, err));
    if (bytes->size != bf_mapping_bytes(into).size)
        return BF_FAIL(err, BF_BAD_INPUT, "a tensor of the prepared model is malformed");
    bf_cache_put(options->cache, hash, bf_buffer_span(bytes));
    if (bf_cache_map(options->cache, hash, into))
        return BF_OK;
    return bf_mapping_fill(into, bytes->data, BF_IN_EITHER, options->scratch_folder, err);
}

static bf_status map_alone(bf_job_slot *slot, const bf_hash *hash, bf_mapping *into, bf_error *err)
{
    while (!bf_cache_map(slot->client->options.cache, hash, into)) {
        bf_buffer bytes = {0};
        BF_TRY(check_cancelled(slot, err));
        if (claim(slot, &slot->download, hash, &bytes)) {
            bf_status status = download_into(slot, hash, &bytes, into, err);
            release(slot, &slot->download);
            bf_buffer_clear(&bytes);
            return status;
        }
    }
    return BF_OK;
}

/* Waits for no answer: the job's result follows on the same connection, so it cannot overtake. */
static bf_status put_alone(bf_job_slot *slot, bf_span bytes, const bf_hash *hash, bf_error *err)
{
    bf_message put = {
        .type = BF_MESSAGE_PUT,
        .ticket = slot->ticket,
        .hash = *hash,
        .size = (int64_t)bytes.size,
    };
    do {
        size_t size = (size_t)BF_MIN(put.size - put.offset, BF_CHUNK_BYTES);
        put.bytes = (bf_span){size ? bytes.data + put.offset : NULL, size};
        pthread_mutex_lock(&slot->client->mutex);
        post_on_credit(slot, &put);
        pthread_mutex_unlock(&slot->client->mutex);
        BF_TRY(check_cancelled(slot, err));
        put.offset += BF_CHUNK_BYTES;
    } while (put.offset < put.size);
    return BF_OK;
}

/* Besides what it reads ahead, a job has one blob under way, whichever of its threads asks. */
static bf_status let_go(bf_job_slot *slot, bf_status status)
{
    pthread_mutex_unlock(&slot->transferring);
    return status;
}

static bf_status get_blob(void *self, const bf_hash *hash, bf_buffer *out, bf_error *err)
{
    bf_job_slot *slot = self;
    if (bf_memory_cache_get(slot->client->memory, hash, out))
        return BF_OK;
    pthread_mutex_lock(&slot->transferring);
    return let_go(slot, get_alone(slot, hash, out, err));
}

static bf_status map_blob(void *self, const bf_hash *hash, bf_mapping *into, bf_error *err)
{
    bf_job_slot *slot = self;
    pthread_mutex_lock(&slot->transferring);
    return let_go(slot, map_alone(slot, hash, into, err));
}

static bf_status put_blob(void *self, bf_span bytes, bf_hash *hash, bf_error *err)
{
    bf_job_slot *slot = self;
    *hash = bf_hash_of(bytes);
    keep(slot->client, hash, bytes);
    pthread_mutex_lock(&slot->transferring);
    return let_go(slot, put_alone(slot, bytes, hash, err));
}

bf_blobs bf_transfer_blobs(bf_job_slot *slot)
{
    const bf_blobs *store = slot->client->options.store;
    bf_blobs blobs =
        store ? *store
              : (bf_blobs){get_blob, put_blob, map_blob, .self = slot, .foresee = bf_readahead_add};
    blobs.parallel = &slot->parallel;
    return blobs;
}
