/* Blobs between the store and remote workers. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/file.h"
#include "coordinator/dispatch/hub.h"

/* A peer that asks beyond its window while reading nothing would pile up answers here. */
static bool has_credit(const bf_peer *peer)
{
    const int *waiting = peer->outbox.waiting;
    return waiting[BF_MESSAGE_CHUNK] + waiting[BF_MESSAGE_TAKEN] < BF_CHUNK_WINDOW;
}

bool bf_hub_serve_chunk(bf_hub *hub, bf_peer *peer, const bf_message *fetch)
{
    if (!has_credit(peer) || !bf_peer_find_assignment(peer, fetch->ticket))
        return false;
    bf_message chunk = *fetch;
    bf_buffer bytes = {0};
    bf_error error;
    bf_status status = bf_store_read(hub->options.store, &fetch->hash, fetch->offset,
                                     BF_CHUNK_BYTES, &bytes, &chunk.size, &error);
    if (status == BF_OK) {
        chunk.bytes = bf_buffer_span(&bytes);
    } else {
        chunk.size = -1;
        bf_hub_fail(hub, status, &error);
    }
    chunk.type = BF_MESSAGE_CHUNK;
    bf_outbox_add(&peer->outbox, &chunk);
    bf_buffer_clear(&bytes);
    return true;
}

void bf_upload_close(bf_upload *upload)
{
    if (upload->open)
        close(upload->fd);
    *upload = (bf_upload){0};
}

static bool continues(const bf_upload *upload, const bf_message *put)
{
    int64_t due = BF_MIN(put->size - put->offset, BF_CHUNK_BYTES);
    return (int64_t)put->bytes.size == due && put->offset == upload->received &&
           (upload->received == 0 ||
            (put->size == upload->size && bf_hash_equal(&put->hash, &upload->hash)));
}

static bf_status keep(bf_store *store, bf_span bytes, const bf_hash *claimed, bool *intact,
                      bf_error *err)
{
    bf_hash actual;
    BF_TRY(bf_store_blobs(store).put(store, bytes, &actual, err));
    *intact = bf_hash_equal(&actual, claimed);
    return BF_OK;
}

static bf_status keep_upload(bf_store *store, bf_upload *upload, bool *intact, bf_error *err)
{
    size_t size = (size_t)upload->size;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, upload->fd, 0);
    if (bytes == MAP_FAILED)
        return BF_NO_MEMORY(err);
    bf_status status = keep(store, (bf_span){bytes, size}, &upload->hash, intact, err);
    munmap(bytes, size);
    upload->received = 0;
    return status;
}

static bf_status add_chunk(bf_store *store, bf_upload *upload, const bf_message *put, bool *intact,
                           bf_error *err)
{
    if ((int64_t)put->bytes.size == put->size)
        return keep(store, put->bytes, &put->hash, intact, err);
    if (!upload->open)
        BF_TRY(bf_file_open_unnamed(bf_store_folder(store), &upload->fd, err));
    upload->open = true;
    upload->hash = put->hash;
    upload->size = put->size;
    int cause = bf_file_write_at(upload->fd, put->bytes, put->offset);
    if (cause)
        return bf_store_fail_write(store, cause, err);
    upload->received += (int64_t)put->bytes.size;
    return upload->received == upload->size ? keep_upload(store, upload, intact, err) : BF_OK;
}

bool bf_hub_take_chunk(bf_hub *hub, bf_peer *peer, const bf_message *put)
{
    bf_assignment *assignment = bf_peer_find_assignment(peer, put->ticket);
    if (!has_credit(peer) || !assignment ||
        (assignment->task && !continues(&assignment->upload, put)))
        return false;
    bf_outbox_add(&peer->outbox, &(bf_message){.type = BF_MESSAGE_TAKEN});
    if (!assignment->task)
        return true;
    bool intact = true;
    bf_error error;
    bf_status status = add_chunk(hub->options.store, &assignment->upload, put, &intact, &error);
    if (status != BF_OK) {
        /* At once, or the job's result would be stored without its blob. */
        bf_hub_cancel_task(hub, assignment->task);
        bf_hub_fail(hub, status, &error);
    }
    return intact;
}
