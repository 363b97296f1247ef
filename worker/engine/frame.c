#include "worker/engine/frame.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/kernels/kernels.h"

static bf_block *remove_spare(bf_pool *pool, int index)
{
    bf_block *block = pool->spare[index];
    pool->count--;
    memmove(pool->spare + index, pool->spare + index + 1,
            (size_t)(pool->count - index) * sizeof(bf_block *));
    return block;
}

bf_block *bf_pool_take(bf_pool *pool, size_t bytes)
{
    bf_block *block = NULL;
    for (int i = pool->count - 1; i >= 0 && !block; i--)
        if (pool->spare[i]->bytes == bytes)
            block = remove_spare(pool, i);
    if (!block) {
        size_t alignment = _Alignof(bf_block);
        block = aligned_alloc(alignment, BF_ROUND_UP(sizeof *block + bytes + BF_SLACK, alignment));
        if (!block)
            return NULL;
        block->bytes = bytes;
        memset(block->data + bytes, 0, BF_SLACK);
    }
    atomic_init(&block->holders, 1);
    block->only_on_device = false;
    block->on_device = NULL;
    return block;
}

void bf_pool_release(bf_pool *pool, bf_block *block)
{
    if (!block || --block->holders > 0)
        return;
    bf_device_release(block->on_device);
    if (pool->count == BF_POOL_BLOCKS)
        free(remove_spare(pool, 0));
    pool->spare[pool->count++] = block;
}

void bf_pool_clear(bf_pool *pool)
{
    while (pool->count > 0)
        free(pool->spare[--pool->count]);
}

void bf_pool_trim(bf_pool *pool, size_t bytes)
{
    for (int i = pool->count - 1; i >= 0; i--)
        if (pool->spare[i]->bytes >= bytes)
            free(remove_spare(pool, i));
}

bf_status bf_frame_create(bf_pool *pool, int slot_count, int runs, bf_frame **out, bf_error *err)
{
    bf_frame *frame = calloc(1, sizeof *frame + (size_t)slot_count * sizeof(bf_block *));
    if (!frame)
        return BF_NO_MEMORY(err);
    frame->pool = pool;
    frame->runs = runs;
    frame->slot_count = slot_count;
    *out = frame;
    return BF_OK;
}

bf_status bf_frame_copy(const bf_frame *frame, bf_frame **out, bf_error *err)
{
    BF_TRY(bf_frame_create(frame->pool, frame->slot_count, frame->runs, out, err));
    (*out)->step = frame->step;
    for (int i = 0; i < frame->slot_count; i++)
        if (((*out)->slots[i] = frame->slots[i]))
            frame->slots[i]->holders++;
    return BF_OK;
}

void bf_frame_drop(bf_frame *frame, int slot)
{
    bf_pool_release(frame->pool, frame->slots[slot]);
    frame->slots[slot] = NULL;
}

void bf_frame_free(bf_frame *frame)
{
    for (int i = 0; frame && i < frame->slot_count; i++)
        bf_frame_drop(frame, i);
    free(frame);
}

size_t bf_frame_bytes(const bf_frame *frame)
{
    size_t bytes = 0;
    for (int i = 0; i < frame->slot_count; i++)
        bytes += frame->slots[i] ? frame->slots[i]->bytes : 0;
    return bytes;
}

/* In the file, each tensor follows one of these, and a slot of -1 ends the frame. */
typedef struct {
    int64_t slot, bytes;
} label;

bf_status bf_frame_park(bf_frame *frame, FILE *file, bf_error *err)
{
    bool written = true;
    for (int i = 0; written && i < frame->slot_count; i++) {
        const bf_block *block = frame->slots[i];
        if (!block)
            continue;
        written = fwrite(&(label){i, (int64_t)block->bytes}, sizeof(label), 1, file) == 1 &&
                  fwrite(block->data, 1, block->bytes, file) == block->bytes;
        bf_frame_drop(frame, i);
    }
    if (!written || fwrite(&(label){-1, 0}, sizeof(label), 1, file) != 1 || fflush(file) != 0)
        return BF_FAIL(err, BF_FAILED, "cannot spill activations to disk: %s", strerror(errno));
    return BF_OK;
}

bf_status bf_frame_fetch(bf_frame *frame, FILE *file, bf_error *err)
{
    label next;
    while (fread(&next, sizeof next, 1, file) == 1 && next.slot < frame->slot_count) {
        if (next.slot < 0)
            return BF_OK;
        bf_block *block = frame->slots[next.slot] = bf_pool_take(frame->pool, (size_t)next.bytes);
        if (!block)
            return BF_NO_MEMORY(err);
        if (fread(block->data, 1, block->bytes, file) != block->bytes)
            break;
    }
    return BF_FAIL(err, BF_FAILED, "cannot read back the activations spilled to disk");
}
