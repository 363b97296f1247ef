/* Bytes named by their SHA-256: a run's store on the coordinator, a cache on a worker. */
#ifndef BF_BLOBS_H
#define BF_BLOBS_H

#include <string.h>

#include "common/base/hash.h"
#include "common/base/mapping.h"
#include "common/base/thread_pool.h"

typedef struct {
    /* Appends the blob to `out`. */
    bf_status (*get)(void *self, const bf_hash *hash, bf_buffer *out, bf_error *err);
    /* Keeps a copy. From a job, the blob reaches the run's store with the job's result. */
    bf_status (*put)(void *self, bf_span bytes, bf_hash *hash, bf_error *err);
    /* Attaches or fills a mapping that is reserved for a blob of at least BF_MAPPED_BYTES. */
    bf_status (*map)(void *self, const bf_hash *hash, bf_mapping *into, bf_error *err);
    void *self;
    bool (*has)(void *self, const bf_hash *hash); /* may be NULL */
    /* Says that `get` will soon be asked for it. Only from the job's own thread; may be NULL. */
    void (*foresee)(void *self, const bf_hash *hash);
    bf_parallel *parallel; /* whose helpers may call these too; or NULL */
} bf_blobs;

/* Puts what the buffer holds, unless it has failed, and clears it either way. */
static inline bf_status bf_blobs_put_buffer(const bf_blobs *blobs, bf_buffer *bytes, bf_hash *hash,
                                            bf_error *err)
{
    bf_status status = bf_buffer_check(bytes, err);
    if (status == BF_OK)
        status = blobs->put(blobs->self, bf_buffer_span(bytes), hash, err);
    bf_buffer_clear(bytes);
    return status;
}

/* An interim blob only carries work from one job to others, and is dropped when the search ends. It
 * starts with a mark that no other blob can: 0xc1 is not MessagePack. */
#define BF_INTERIM_MARK "\xc1interim"
enum { BF_INTERIM_MARK_BYTES = sizeof BF_INTERIM_MARK - 1 };

static inline void bf_interim_start(bf_buffer *out)
{
    bf_buffer_append(out, BF_INTERIM_MARK, BF_INTERIM_MARK_BYTES);
}

/* What follows the mark. Its `data` is NULL for any other blob. */
static inline bf_span bf_interim_contents(bf_span blob)
{
    if (blob.size < BF_INTERIM_MARK_BYTES ||
        memcmp(blob.data, BF_INTERIM_MARK, BF_INTERIM_MARK_BYTES) != 0)
        return (bf_span){0};
    return (bf_span){blob.data + BF_INTERIM_MARK_BYTES, blob.size - BF_INTERIM_MARK_BYTES};
}

#endif
