#include "worker/engine/weight_cache.h"

#include <pthread.h>
#include <stdlib.h>

/* A tiny weight takes several times its size, and is quick to pack again. */
enum { LEAST_BYTES = 128 << 10 };

struct bf_weight_cache {
    pthread_mutex_t mutex; /* guards the rest, and the weights' own fields */
    pthread_cond_t packed;
    size_t bytes;
    bf_cached_weight idle; /* closes the ring of those that may be trimmed */
    int site_count;
    bf_cached_weight *sites[]; /* a list for each */
};

bool bf_weight_key_equal(const bf_weight_key *a, const bf_weight_key *b)
{
    return a->site == b->site && a->layer == b->layer && a->form == b->form &&
           bf_hash_equal(&a->hash, &b->hash);
}

bf_status bf_weight_cache_create(int site_count, bf_weight_cache **out, bf_error *err)
{
    bf_weight_cache *cache =
        calloc(1, sizeof *cache + (size_t)site_count * sizeof(bf_cached_weight *));
    if (!cache)
        return BF_NO_MEMORY(err);
    pthread_mutex_init(&cache->mutex, NULL);
    pthread_cond_init(&cache->packed, NULL);
    cache->idle.older = cache->idle.newer = &cache->idle;
    cache->site_count = site_count;
    *out = cache;
    return BF_OK;
}

static void leave_ring(bf_cached_weight *weight)
{
    if (!weight->older)
        return;
    weight->older->newer = weight->newer;
    weight->newer->older = weight->older;
    weight->older = weight->newer = NULL;
}

static void drop(bf_weight_cache *cache, bf_cached_weight *weight)
{
    bf_cached_weight **link = &cache->sites[weight->key.site];
    while (*link != weight)
        link = &(*link)->next;
    *link = weight->next;
    leave_ring(weight);
    cache->bytes -= weight->bytes;
    bf_device_constant_clear(&weight->on_device);
    bf_mapping_free(weight->mapping);
    bf_arena_clear(&weight->arena);
    free(weight);
}

void bf_weight_cache_free(bf_weight_cache *cache)
{
    for (int i = 0; cache && i < cache->site_count; i++) {
        for (bf_cached_weight *weight = cache->sites[i], *next; weight; weight = next) {
            next = weight->next;
            drop(cache, weight);
        }
    }
    free(cache);
}

static bf_cached_weight *find(const bf_weight_cache *cache, const bf_weight_key *key)
{
    bf_cached_weight *weight = cache->sites[key->site];
    while (weight && !bf_weight_key_equal(&weight->key, key))
        weight = weight->next;
    return weight;
}

/* Called, and returns, with the mutex held. */
static bf_status add(bf_weight_cache *cache, const bf_weight_key *key, bf_weight_packer *pack,
                     void *user, bf_cached_weight **out, bf_error *err)
{
    bf_cached_weight *weight = malloc(sizeof *weight);
    if (!weight)
        return BF_NO_MEMORY(err);
    *weight = (bf_cached_weight){.key = *key, .next = cache->sites[key->site]};
    cache->sites[key->site] = weight;
    pthread_mutex_unlock(&cache->mutex);
    bf_status status = pack(user, weight, err);
    pthread_mutex_lock(&cache->mutex);
    pthread_cond_broadcast(&cache->packed);
    weight->ready = true;
    if (weight->bytes > 0 && weight->bytes < LEAST_BYTES)
        weight->bytes = LEAST_BYTES;
    cache->bytes += weight->bytes;
    if (status == BF_OK)
        *out = weight;
    else
        drop(cache, weight);
    return status;
}

static bf_status hold(bf_weight_cache *cache, const bf_weight_key *key, bool waits,
                      bf_weight_packer *pack, void *user, bf_cached_weight **out, bf_error *err)
{
    bf_cached_weight *weight;
    pthread_mutex_lock(&cache->mutex);
    while ((weight = find(cache, key)) && !weight->ready && waits)
        pthread_cond_wait(&cache->packed, &cache->mutex);
    bf_status status = weight ? BF_OK : add(cache, key, pack, user, &weight, err);
    *out = status == BF_OK && weight->ready ? weight : NULL;
    if (*out) {
        leave_ring(weight);
        weight->holders++;
    }
    pthread_mutex_unlock(&cache->mutex);
    return status;
}

bf_status bf_weight_cache_hold(bf_weight_cache *cache, const bf_weight_key *key,
                               bf_weight_packer *pack, void *user, bf_cached_weight **out,
                               bf_error *err)
{
    return hold(cache, key, true, pack, user, out, err);
}

bf_status bf_weight_cache_hold_now(bf_weight_cache *cache, const bf_weight_key *key,
                                   bf_weight_packer *pack, void *user, bf_cached_weight **out,
                                   bf_error *err)
{
    return hold(cache, key, false, pack, user, out, err);
}

bool bf_weight_cache_has(bf_weight_cache *cache, const bf_weight_key *key)
{
    pthread_mutex_lock(&cache->mutex);
    const bool found = find(cache, key) != NULL;
    pthread_mutex_unlock(&cache->mutex);
    return found;
}

void bf_weight_cache_release(bf_weight_cache *cache, bf_cached_weight *weight)
{
    pthread_mutex_lock(&cache->mutex);
    if (--weight->holders == 0 && weight->bytes > 0) {
        weight->older = cache->idle.older;
        weight->newer = &cache->idle;
        weight->older->newer = cache->idle.older = weight;
    }
    pthread_mutex_unlock(&cache->mutex);
}

void bf_weight_cache_trim(bf_weight_cache *cache, size_t bytes)
{
    pthread_mutex_lock(&cache->mutex);
    for (bf_cached_weight *oldest = cache->idle.newer, *next;
         cache->bytes > bytes && oldest != &cache->idle; oldest = next) {
        next = oldest->newer;
        drop(cache, oldest);
    }
    pthread_mutex_unlock(&cache->mutex);
}

void bf_weight_cache_evict(bf_weight_cache *cache, bf_device_queue *queue)
{
    pthread_mutex_lock(&cache->mutex);
    for (int i = 0; i < cache->site_count; i++)
        for (bf_cached_weight *weight = cache->sites[i]; weight; weight = weight->next)
            bf_device_evict(queue, &weight->on_device);
    pthread_mutex_unlock(&cache->mutex);
}
