#include "worker/jobs/stash.h"

#include <stdbool.h>
#include <stdlib.h>

#include "common/base/arena.h"
#include "common/base/file.h"

/* A wave can be dealt out evenly, unless that would make it too large. */
enum { WAVE_BYTES = 8 << 20, LARGEST_WAVE = 32 << 20, WAVE_UNIT = 8 };

typedef struct {
    size_t bytes;
    bool parked;
} item;

struct bf_stash {
    bf_arena arena;
    const char *folder;
    bf_pool *pool;
    size_t limit, bytes, count, runs;
    bf_frame_pair *pairs;
    item *items;
    FILE *reading, *writing; /* a pass reads what the last one wrote, in the same order */
};

bf_status bf_stash_create(bf_pool *pool, size_t memory_limit, const char *folder, bf_stash **out,
                          bf_error *err)
{
    if (!(*out = calloc(1, sizeof **out)))
        return BF_NO_MEMORY(err);
    (*out)->pool = pool;
    (*out)->limit = memory_limit;
    (*out)->folder = folder;
    return BF_OK;
}

void bf_stash_free(bf_stash *stash)
{
    if (!stash)
        return;
    for (size_t i = 0; i < stash->count; i++) {
        bf_frame_free(stash->pairs[i].floats);
        bf_frame_free(stash->pairs[i].quantized);
    }
    if (stash->reading)
        fclose(stash->reading);
    if (stash->writing)
        fclose(stash->writing);
    bf_arena_clear(&stash->arena);
    free(stash);
}

static bf_status put_away(bf_stash *stash, size_t index, bf_error *err)
{
    const bf_frame_pair *pair = &stash->pairs[index];
    item *it = &stash->items[index];
    stash->bytes -= it->parked ? 0 : it->bytes;
    it->bytes = bf_frame_bytes(pair->floats) + bf_frame_bytes(pair->quantized);
    it->parked = stash->bytes + it->bytes > stash->limit;
    stash->bytes += it->parked ? 0 : it->bytes;
    if (!it->parked)
        return BF_OK;
    if (!stash->writing)
        BF_TRY(bf_file_temporary(stash->folder, &stash->writing, err));
    BF_TRY(bf_frame_park(pair->floats, stash->writing, err));
    return bf_frame_park(pair->quantized, stash->writing, err);
}

bf_status bf_stash_add(bf_stash *stash, bf_frame *floats, bf_frame *quantized, bf_error *err)
{
    item *items = bf_arena_grow(&stash->arena, stash->items, stash->count, sizeof *items);
    bf_frame_pair *pairs = bf_arena_grow(&stash->arena, stash->pairs, stash->count, sizeof *pairs);
    if (!items || !pairs) {
        bf_frame_free(floats);
        bf_frame_free(quantized);
        return BF_NO_MEMORY(err);
    }
    stash->items = items;
    stash->pairs = pairs;
    items[stash->count] = (item){0};
    pairs[stash->count] = (bf_frame_pair){floats, quantized, stash->runs};
    stash->runs += (size_t)quantized->runs;
    bf_status status = put_away(stash, stash->count++, err);
    floats->pool = quantized->pool = stash->pool;
    return status;
}

size_t bf_stash_count(const bf_stash *stash)
{
    return stash->count;
}

static bf_status fetch_wave(const bf_stash *stash, size_t run_bytes, bf_wave *wave, bf_error *err)
{
    size_t bytes = 0;
    for (; wave->end < stash->count && bytes < LARGEST_WAVE; wave->end++) {
        if (bytes >= WAVE_BYTES && wave->end % WAVE_UNIT == 0)
            break;
        const bf_frame_pair *pair = &stash->pairs[wave->end];
        bytes += stash->items[wave->end].bytes + run_bytes * (size_t)pair->quantized->runs;
        if (stash->items[wave->end].parked) {
            BF_TRY(bf_frame_fetch(pair->floats, stash->reading, err));
            BF_TRY(bf_frame_fetch(pair->quantized, stash->reading, err));
        }
    }
    return BF_OK;
}

bf_status bf_stash_each(bf_stash *stash, size_t run_bytes,
                        bf_status (*visit)(void *user, bf_wave *wave), void *user, bf_error *err)
{
    FILE *written = stash->writing;
    stash->writing = stash->reading;
    stash->reading = written;
    if (stash->reading)
        rewind(stash->reading);
    if (stash->writing)
        rewind(stash->writing);
    for (bf_wave wave = {.pairs = stash->pairs}; wave.first < stash->count; wave.first = wave.end) {
        const size_t done = wave.done;
        BF_TRY(fetch_wave(stash, run_bytes, &wave, err));
        BF_TRY(visit(user, &wave));
        for (size_t i = done; i < wave.done; i++)
            BF_TRY(put_away(stash, i, err));
    }
    return BF_OK;
}
