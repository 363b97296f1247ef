#include "worker/client/memory_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { LISTS = 256 };

typedef struct item {
    struct item *next;
    bf_hash hash;
    size_t size;
    uint8_t bytes[];
} item;

struct bf_memory_cache {
    size_t limit;
    pthread_mutex_t mutex; /* guards the rest; an item never changes */
    size_t used;
    item *lists[LISTS]; /* by a hash's first byte */
};

bf_status bf_memory_cache_create(size_t limit, bf_memory_cache **out, bf_error *err)
{
    if (!(*out = malloc(sizeof **out)))
        return BF_NO_MEMORY(err);
    **out = (bf_memory_cache){.limit = limit, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return BF_OK;
}

void bf_memory_cache_clear(bf_memory_cache *memory)
{
    for (item **list = memory->lists; list < memory->lists + LISTS; list++) {
        while (*list) {
            item *first = *list;
            *list = first->next;
            free(first);
        }
    }
    memory->used = 0;
}

void bf_memory_cache_free(bf_memory_cache *memory)
{
    if (memory)
        bf_memory_cache_clear(memory);
    free(memory);
}

static const item *find(const bf_memory_cache *memory, const bf_hash *hash)
{
    const item *found = memory->lists[hash->bytes[0]];
    while (found && !bf_hash_equal(&found->hash, hash))
        found = found->next;
    return found;
}

bool bf_memory_cache_get(bf_memory_cache *memory, const bf_hash *hash, bf_buffer *out)
{
    pthread_mutex_lock(&memory->mutex);
    const item *found = find(memory, hash);
    pthread_mutex_unlock(&memory->mutex);
    if (found && out)
        bf_buffer_append(out, found->bytes, found->size);
    return found != NULL;
}

static bool add(bf_memory_cache *memory, const bf_hash *hash, bf_span bytes)
{
    size_t size = sizeof(item) + bytes.size;
    item *made = size <= memory->limit - memory->used ? malloc(size) : NULL;
    if (!made)
        return false;
    *made = (item){.next = memory->lists[hash->bytes[0]], .hash = *hash, .size = bytes.size};
    if (bytes.size > 0)
        memcpy(made->bytes, bytes.data, bytes.size);
    memory->lists[hash->bytes[0]] = made;
    memory->used += size;
    return true;
}

bool bf_memory_cache_put(bf_memory_cache *memory, const bf_hash *hash, bf_span bytes)
{
    pthread_mutex_lock(&memory->mutex);
    bool kept = find(memory, hash) || add(memory, hash, bytes);
    pthread_mutex_unlock(&memory->mutex);
    return kept;
}
