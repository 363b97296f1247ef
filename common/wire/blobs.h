/* Bytes named by their SHA-256: a run's store on the coordinator, a cache on a worker. */
#ifndef BF_BLOBS_H
#define BF_BLOBS_H

#include "common/base/hash.h"

typedef struct {
    /* Appends the blob to `out`. */
    bf_status (*get)(void *self, const bf_hash *hash, bf_buffer *out, bf_error *err);
    /* Keeps a copy. From a job, the blob reaches the run's store with the job's result. */
    bf_status (*put)(void *self, bf_span bytes, bf_hash *hash, bf_error *err);
    void *self;
} bf_blobs;

#endif
