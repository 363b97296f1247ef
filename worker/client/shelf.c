#include "worker/client/shelf.h"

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

struct bf_shelf {
    size_t limit;
    pthread_mutex_t mutex; /* guards the rest; an item never changes */
    size_t used;
    item *lists[LISTS]; /* by a hash's first byte */
};

bf_status bf_shelf_create(size_t limit, bf_shelf **out, bf_error *err)
{
    if (!(*out = malloc(sizeof **out)))
        return BF_NO_MEMORY(err);
    **out = (bf_shelf){.limit = limit, .mutex = PTHREAD_MUTEX_INITIALIZER};
    return BF_OK;
}

void bf_shelf_clear(bf_shelf *shelf)
{
    for (item **list = shelf->lists; list < shelf->lists + LISTS; list++) {
        while (*list) {
            item *first = *list;
            *list = first->next;
            free(first);
        }
    }
    shelf->used = 0;
}

void bf_shelf_free(bf_shelf *shelf)
{
    if (shelf)
        bf_shelf_clear(shelf);
    free(shelf);
}

static const item *find(const bf_shelf *shelf, const bf_hash *hash)
{
    const item *found = shelf->lists[hash->bytes[0]];
    while (found && !bf_hash_equal(&found->hash, hash))
        found = found->next;
    return found;
}

bool bf_shelf_get(bf_shelf *shelf, const bf_hash *hash, bf_buffer *out)
{
    pthread_mutex_lock(&shelf->mutex);
    const item *found = find(shelf, hash);
    pthread_mutex_unlock(&shelf->mutex);
    if (found)
        bf_buffer_append(out, found->bytes, found->size);
    return found != NULL;
}

static bool add(bf_shelf *shelf, const bf_hash *hash, bf_span bytes)
{
    size_t size = sizeof(item) + bytes.size;
    item *made = size <= shelf->limit - shelf->used ? malloc(size) : NULL;
    if (!made)
        return false;
    *made = (item){.next = shelf->lists[hash->bytes[0]], .hash = *hash, .size = bytes.size};
    if (bytes.size > 0)
        memcpy(made->bytes, bytes.data, bytes.size);
    shelf->lists[hash->bytes[0]] = made;
    shelf->used += size;
    return true;
}

bool bf_shelf_put(bf_shelf *shelf, const bf_hash *hash, bf_span bytes)
{
    pthread_mutex_lock(&shelf->mutex);
    bool kept = find(shelf, hash) || add(shelf, hash, bytes);
    pthread_mutex_unlock(&shelf->mutex);
    return kept;
}
