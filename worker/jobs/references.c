#include "worker/jobs/references.h"

#include <string.h>

typedef struct {
    int slot;
    bf_span bytes;
} tensor;

/* Never changed once it is in a list. */
struct bf_reference {
    struct bf_reference *next;
    bf_hash shard;
    int first_run, step, count;
    tensor *tensors;
};

void bf_references_clear(bf_references *all)
{
    bf_arena_clear(&all->arena);
}

static const struct bf_reference *find(const bf_references *all, const bf_hash *shard,
                                       int first_run)
{
    const struct bf_reference *own = all->lists[shard->bytes[0]];
    while (own && (own->first_run != first_run || !bf_hash_equal(&own->shard, shard)))
        own = own->next;
    return own;
}

static bf_status add(bf_references *all, const bf_hash *shard, int first_run, const bf_frame *frame)
{
    struct bf_reference *own, **list = &all->lists[shard->bytes[0]];
    BF_ALLOC(&all->arena, own, 1, NULL);
    *own = (struct bf_reference){*list, *shard, first_run, frame->step, 0, NULL};
    for (int i = 0; i < frame->slot_count; i++) {
        const bf_block *block = frame->slots[i];
        if (!block)
            continue;
        tensor copy = {i, {bf_arena_copy(&all->arena, block->data, block->bytes), block->bytes}};
        if (!copy.bytes.data)
            return BF_NO_MEMORY(NULL);
        BF_APPEND(&all->arena, own->tensors, own->count, copy, NULL);
    }
    *list = own;
    return BF_OK;
}

void bf_references_keep(bf_references *all, const bf_hash *shard, int first_run,
                        const bf_frame *frame)
{
    const size_t bytes = bf_frame_bytes(frame) + sizeof(struct bf_reference);
    pthread_mutex_lock(&all->mutex);
    if (all->bytes + bytes <= BF_REFERENCE_BYTES && !find(all, shard, first_run)) {
        all->bytes += bytes;
        add(all, shard, first_run, frame);
    }
    pthread_mutex_unlock(&all->mutex);
}

bf_status bf_references_recall(bf_references *all, const bf_hash *shard, int first_run,
                               bf_frame *frame, bf_error *err)
{
    pthread_mutex_lock(&all->mutex);
    const struct bf_reference *own = find(all, shard, first_run);
    pthread_mutex_unlock(&all->mutex);
    if (!own)
        return BF_OK;
    for (int i = 0; i < frame->slot_count; i++)
        bf_frame_drop(frame, i);
    for (const tensor *t = own->tensors; t < own->tensors + own->count; t++) {
        if (!(frame->slots[t->slot] = bf_pool_take(frame->pool, t->bytes.size)))
            return BF_NO_MEMORY(err);
        memcpy(frame->slots[t->slot]->data, t->bytes.data, t->bytes.size);
    }
    frame->step = own->step;
    return BF_OK;
}
