/* One net's packed weights, shared by the threads that run it. Each is packed once. */
#ifndef BF_WEIGHT_CACHE_H
#define BF_WEIGHT_CACHE_H

#include "common/base/arena.h"
#include "common/base/hash.h"
#include "common/base/mapping.h"
#include "worker/device/queue.h"

typedef struct bf_weight_cache bf_weight_cache;

typedef struct {
    int site, layer, form;
    bf_hash hash;
} bf_weight_key;

/* The cache's own fields come last. */
typedef struct bf_cached_weight {
    bf_weight_key key;
    const void *packed;
    bf_arena arena;
    bf_mapping *mapping; /* may be NULL */
    size_t bytes;        /* that trimming it would free; 0 if it is never trimmed */
    bf_device_constant on_device;

    struct bf_cached_weight *next, *older, *newer;
    int holders;
    bool ready;
} bf_cached_weight;

/* Sets what follows the key. It runs without the cache's lock. */
typedef bf_status bf_weight_packer(void *user, bf_cached_weight *weight, bf_error *err);

/* The caller owns *out, and frees it once nothing is held. */
bf_status bf_weight_cache_create(int site_count, bf_weight_cache **out, bf_error *err);
void bf_weight_cache_free(bf_weight_cache *cache);

/* Finds the weight, waits for the thread that is packing it, or packs it. */
bf_status bf_weight_cache_hold(bf_weight_cache *cache, const bf_weight_key *key,
                               bf_weight_packer *pack, void *user, bf_cached_weight **out,
                               bf_error *err);

/* The same, but where another thread is packing it, *out is NULL at once. */
bf_status bf_weight_cache_hold_now(bf_weight_cache *cache, const bf_weight_key *key,
                                   bf_weight_packer *pack, void *user, bf_cached_weight **out,
                                   bf_error *err);
bool bf_weight_cache_has(bf_weight_cache *cache, const bf_weight_key *key);
void bf_weight_cache_release(bf_weight_cache *cache, bf_cached_weight *weight);

/* Frees weights that nobody holds, the least recently used first, until at most `bytes` remain. */
void bf_weight_cache_trim(bf_weight_cache *cache, size_t bytes);

/* Takes those that no job is using off the device. */
void bf_weight_cache_evict(bf_weight_cache *cache, bf_device_queue *queue);

bool bf_weight_key_equal(const bf_weight_key *a, const bf_weight_key *b);

#endif
