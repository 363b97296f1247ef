/* The first blobs of a session, kept in memory, where they need no file and no second check.
 * Threads may share it. */
#ifndef BF_MEMORY_CACHE_H
#define BF_MEMORY_CACHE_H

#include "common/base/hash.h"

typedef struct bf_memory_cache bf_memory_cache;

/* The caller owns *out. */
bf_status bf_memory_cache_create(size_t limit, bf_memory_cache **out, bf_error *err);
void bf_memory_cache_free(bf_memory_cache *memory);

/* Only while no other thread uses it. */
void bf_memory_cache_clear(bf_memory_cache *memory);

/* Whether the blob is there. If so, appends it to `out`, which may be NULL. */
bool bf_memory_cache_get(bf_memory_cache *memory, const bf_hash *hash, bf_buffer *out);

/* `bytes` must have that hash. False if there is no room: nothing is pushed out, since jobs read
 * their blobs in cycles, in which the oldest is the next that is wanted. */
bool bf_memory_cache_put(bf_memory_cache *memory, const bf_hash *hash, bf_span bytes);

#endif
