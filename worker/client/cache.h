/* Blobs on a worker's disk, a file each. Threads and processes may share the folder. The cache only
 * saves transfers, so trouble with it is a warning and never fails a job. */
#ifndef BF_CACHE_H
#define BF_CACHE_H

#include "common/base/hash.h"
#include "common/base/log.h"
#include "common/base/mapping.h"

typedef struct bf_cache bf_cache;

/* Creates the folder if need be. Beyond `limit` bytes, the blobs used longest ago are removed, and
 * never any other file. The caller owns *out. */
bf_status bf_cache_open(const char *folder, int64_t limit, const bf_log *log, bf_cache **out,
                        bf_error *err);
void bf_cache_close(bf_cache *cache);

/* Without checking its bytes. */
bool bf_cache_has(const bf_cache *cache, const bf_hash *hash);

/* Appends the blob if it is there and matches its hash. A damaged one is removed. */
bool bf_cache_get(bf_cache *cache, const bf_hash *hash, bf_buffer *out);

/* The same into a mapping that is reserved for it. */
bool bf_cache_map(bf_cache *cache, const bf_hash *hash, bf_mapping *into);

/* `bytes` must have that hash. */
void bf_cache_put(bf_cache *cache, const bf_hash *hash, bf_span bytes);

#endif
