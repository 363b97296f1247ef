#include "worker/jobs/stash.h"

#include <stdbool.h>
#include <stdlib.h>

#include "common/base/arena.h"
#include "common/base/file.h"

typedef struct {
    bf_frame_pair pair;
    size_t bytes; /* in memory */
    bool parked;
} item;

struct bf_stash {
    bf_arena arena;
    const char *folder;
    size_t limit, bytes, count;
    item *items;
    FILE *reading, *writing; /* a pass reads what the last one wrote, in the same order */
};

bf_status bf_stash_create(size_t memory_limit, const char *folder, bf_stash **out, bf_error *err)
{
    if (!(*out = calloc(1, sizeof **out)))
        return BF_NO_MEMORY(err);
    (*out)->limit = memory_limit;
    (*out)->folder = folder;
    return BF_OK;
}

void bf_stash_free(bf_stash *stash)
{
    if (!stash)
        return;
    for (size_t i = 0; i < stash->count; i++) {
        bf_frame_free(stash->items[i].pair.floats);
        bf_frame_free(stash->items[i].pair.quantized);
    }
    if (stash->reading)
        fclose(stash->reading);
    if (stash->writing)
        fclose(stash->writing);
    bf_arena_clear(&stash->arena);
    free(stash);
}

static bf_status put_away(bf_stash *stash, item *it, bf_error *err)
{
    size_t bytes = bf_frame_bytes(it->pair.floats) + bf_frame_bytes(it->pair.quantized);
    stash->bytes -= it->bytes;
    it->parked = stash->bytes + bytes > stash->limit;
    it->bytes = it->parked ? 0 : bytes;
    stash->bytes += it->bytes;
    if (!it->parked)
        return BF_OK;
    if (!stash->writing)
        BF_TRY(bf_file_temporary(stash->folder, &stash->writing, err));
    BF_TRY(bf_frame_park(it->pair.floats, stash->writing, err));
    return bf_frame_park(it->pair.quantized, stash->writing, err);
}

bf_status bf_stash_add(bf_stash *stash, bf_frame_pair pair, bf_error *err)
{
    item *items = bf_arena_grow(&stash->arena, stash->items, stash->count, sizeof *items);
    if (!items) {
        bf_frame_free(pair.floats);
        bf_frame_free(pair.quantized);
        return BF_NO_MEMORY(err);
    }
    stash->items = items;
    item *it = &items[stash->count++];
    *it = (item){.pair = pair};
    return put_away(stash, it, err);
}

bf_status bf_stash_each(bf_stash *stash, bf_status (*visit)(void *user, const bf_frame_pair *pair),
                        void *user, bf_error *err)
{
    FILE *written = stash->writing;
    stash->writing = stash->reading;
    stash->reading = written;
    if (stash->reading)
        rewind(stash->reading);
    if (stash->writing)
        rewind(stash->writing);
    for (item *it = stash->items; it < stash->items + stash->count; it++) {
        if (it->parked) {
            BF_TRY(bf_frame_fetch(it->pair.floats, stash->reading, err));
            BF_TRY(bf_frame_fetch(it->pair.quantized, stash->reading, err));
        }
        BF_TRY(visit(user, &it->pair));
        BF_TRY(put_away(stash, it, err));
    }
    return BF_OK;
}
