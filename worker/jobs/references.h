/* The float model's final frames for the blocks of samples that a worker has measured on. Most
 * measuring jobs name a shard that another has had, and the float model takes as long as several
 * candidates. */
#ifndef BF_REFERENCES_H
#define BF_REFERENCES_H

#include <pthread.h>

#include "common/base/arena.h"
#include "common/base/hash.h"
#include "worker/engine/frame.h"

enum { BF_REFERENCE_BYTES = 16 << 20 }; /* that a worker keeps for a net */

/* Starts as BF_REFERENCES_INIT. Any thread may use it. */
typedef struct {
    pthread_mutex_t mutex;
    bf_arena arena;
    size_t bytes;
    struct bf_reference *lists[UINT8_MAX + 1]; /* by the first byte of the shard's hash */
} bf_references;

#define BF_REFERENCES_INIT ((bf_references){.mutex = PTHREAD_MUTEX_INITIALIZER})

void bf_references_clear(bf_references *all);

/* Copies the frame, unless there is no room left. */
void bf_references_keep(bf_references *all, const bf_hash *shard, int first_run,
                        const bf_frame *frame);

/* Replaces what `frame` holds by what was kept for the same block, if anything was. */
bf_status bf_references_recall(bf_references *all, const bf_hash *shard, int first_run,
                               bf_frame *frame, bf_error *err);

#endif
