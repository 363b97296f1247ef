/* The nets that a worker's threads are running, each loaded once with its packed weights. */
#ifndef BF_NET_CACHE_H
#define BF_NET_CACHE_H

#include <pthread.h>

#include "common/quant/net.h"
#include "worker/engine/weight_cache.h"
#include "worker/jobs/references.h"

typedef struct bf_cached_net {
    bf_hash hash;
    bf_net *net;
    bf_weight_cache *weights;
    bf_references references;

    struct bf_cached_net *next; /* this and the rest are the cache's own */
    int holders;
} bf_cached_net;

/* Starts as BF_NET_CACHE_INIT. A net is freed when its last holder lets go. */
typedef struct bf_net_cache {
    pthread_mutex_t mutex;
    bf_cached_net *nets;
} bf_net_cache;

#define BF_NET_CACHE_INIT ((bf_net_cache){.mutex = PTHREAD_MUTEX_INITIALIZER})

bf_status bf_net_cache_hold(bf_net_cache *cache, const bf_blobs *blobs, const bf_hash *hash,
                            bf_cached_net **out, bf_error *err);
void bf_net_cache_release(bf_net_cache *cache, bf_cached_net *net);

/* bf_net_fetch, for any thread. */
bf_status bf_net_cache_fetch(bf_net_cache *cache, const bf_net *net, int site,
                             const bf_blobs *blobs, bf_error *err);

/* Takes all other nets' weights off the device. A thread that has had no job since keeps its net.
 */
void bf_net_cache_evict_others(bf_net_cache *cache, const bf_cached_net *net,
                               bf_device_queue *queue);

/* Leaves at most so many bytes of quantized weights for each of the net's holders. */
void bf_net_cache_trim(bf_net_cache *cache, const bf_cached_net *net, size_t bytes);

#endif
