#include "worker/jobs/net_cache.h"

#include <stdlib.h>

static void destroy(bf_cached_net *net)
{
    bf_references_clear(&net->references);
    bf_weight_cache_free(net->weights);
    bf_net_free(net->net);
    free(net);
}

static bf_status find_or_load(bf_net_cache *cache, const bf_blobs *blobs, const bf_hash *hash,
                              bf_cached_net **out, bf_error *err)
{
    for (*out = cache->nets; *out; *out = (*out)->next)
        if (bf_hash_equal(&(*out)->hash, hash))
            return BF_OK;
    bf_cached_net *net = malloc(sizeof *net);
    if (!net)
        return BF_NO_MEMORY(err);
    *net = (bf_cached_net){.hash = *hash, .references = BF_REFERENCES_INIT, .next = cache->nets};
    bf_status status = bf_net_load(blobs, hash, &net->net, err);
    if (status == BF_OK)
        status = bf_weight_cache_create(net->net->space.weight_count, &net->weights, err);
    if (status == BF_OK)
        *out = cache->nets = net;
    else
        destroy(net);
    return status;
}

/* Loading keeps the lock, since the other threads nearly always want the same net. */
bf_status bf_net_cache_hold(bf_net_cache *cache, const bf_blobs *blobs, const bf_hash *hash,
                            bf_cached_net **out, bf_error *err)
{
    pthread_mutex_lock(&cache->mutex);
    bf_status status = find_or_load(cache, blobs, hash, out, err);
    if (status == BF_OK)
        (*out)->holders++;
    pthread_mutex_unlock(&cache->mutex);
    return status;
}

void bf_net_cache_release(bf_net_cache *cache, bf_cached_net *net)
{
    if (!net)
        return;
    pthread_mutex_lock(&cache->mutex);
    if (--net->holders == 0) {
        bf_cached_net **link = &cache->nets;
        while (*link != net)
            link = &(*link)->next;
        *link = net->next;
        destroy(net);
    }
    pthread_mutex_unlock(&cache->mutex);
}

bf_status bf_net_cache_fetch(bf_net_cache *cache, const bf_net *net, int site,
                             const bf_blobs *blobs, bf_error *err)
{
    pthread_mutex_lock(&cache->mutex);
    bf_status status = bf_net_fetch(net, site, blobs, err);
    pthread_mutex_unlock(&cache->mutex);
    return status;
}

void bf_net_cache_evict_others(bf_net_cache *cache, const bf_cached_net *net,
                               bf_device_queue *queue)
{
    pthread_mutex_lock(&cache->mutex);
    for (const bf_cached_net *other = cache->nets; other; other = other->next)
        if (other != net)
            bf_weight_cache_evict(other->weights, queue);
    pthread_mutex_unlock(&cache->mutex);
}

void bf_net_cache_trim(bf_net_cache *cache, const bf_cached_net *net, size_t bytes)
{
    pthread_mutex_lock(&cache->mutex);
    size_t holders = (size_t)net->holders;
    pthread_mutex_unlock(&cache->mutex);
    bf_weight_cache_trim(net->weights, holders * bytes);
}
