#include "common/graph/names.h"

#include <stdint.h>
#include <string.h>

/* The slot that holds the name, or the empty one where it belongs. */
static bf_name *slot_for(const bf_names *names, const char *name)
{
    uint64_t hash = 0xcbf29ce484222325U; /* FNV-1a */
    for (const char *c = name; *c; c++)
        hash = (hash ^ (uint8_t)*c) * 0x100000001b3U;
    for (size_t i = hash ^ (hash >> 32);; i++) {
        bf_name *slot = &names->slots[i & (names->capacity - 1)];
        if (!slot->name || strcmp(slot->name, name) == 0)
            return slot;
    }
}

static bf_status make_room(bf_names *names, bf_arena *arena, bf_error *err)
{
    if (2 * names->count < names->capacity)
        return BF_OK;
    bf_names grown = {names->count, names->capacity ? 2 * names->capacity : 16, NULL};
    BF_ALLOC(arena, grown.slots, grown.capacity, err);
    for (size_t i = 0; i < names->capacity; i++) {
        if (names->slots[i].name)
            *slot_for(&grown, names->slots[i].name) = names->slots[i];
    }
    *names = grown;
    return BF_OK;
}

int bf_names_find(const bf_names *names, const char *name)
{
    const bf_name *slot = names->count ? slot_for(names, name) : NULL;
    return slot && slot->name ? slot->index : -1;
}

bf_status bf_names_set(bf_names *names, bf_arena *arena, const char *name, int index, bf_error *err)
{
    BF_TRY(make_room(names, arena, err));
    bf_name *slot = slot_for(names, name);
    if (!slot->name)
        names->count++;
    slot->name = name;
    slot->index = index;
    return BF_OK;
}

bf_status bf_names_claim(bf_names *names, bf_arena *arena, const char *wanted, int index,
                         const char **out, bf_error *err)
{
    BF_TRY(make_room(names, arena, err));
    bf_name *rival = slot_for(names, wanted);
    const char *name = bf_arena_copy(arena, wanted, strlen(wanted) + 1);
    while (name && slot_for(names, name)->name)
        name = bf_arena_printf(arena, "%s_%d", wanted, ++rival->suffix);
    if (!name)
        return BF_NO_MEMORY(err);
    *out = name;
    return bf_names_set(names, arena, name, index, err);
}

void bf_names_reset(bf_names *names)
{
    if (names->slots)
        memset(names->slots, 0, names->capacity * sizeof *names->slots);
    names->count = 0;
}
