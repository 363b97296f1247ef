/* Every sample's activations, in the float model and in the quantized one, between the passes of a
 * refit. Past a limit they wait on disk. */
#ifndef BF_STASH_H
#define BF_STASH_H

#include "worker/engine/frame.h"

typedef struct {
    bf_frame *floats, *quantized;
    size_t first_run; /* among all of the stash's */
} bf_frame_pair;

typedef struct bf_stash bf_stash;

/* The frames move to `pool`. `folder` is for unnamed files, and may be NULL. The caller owns *out.
 */
bf_status bf_stash_create(bf_pool *pool, size_t memory_limit, const char *folder, bf_stash **out,
                          bf_error *err);
void bf_stash_free(bf_stash *stash);

/* Takes over both frames, even on failure. */
bf_status bf_stash_add(bf_stash *stash, bf_frame *floats, bf_frame *quantized, bf_error *err);

size_t bf_stash_count(const bf_stash *stash);

/* Pairs [first, end), which come into memory together. */
typedef struct {
    const bf_frame_pair *pairs; /* of the whole stash */
    size_t first, end;
    size_t done; /* the visitor moves this on; pairs before it may leave memory */
} bf_wave;

/* Visits the pairs in order, a few megabytes at a time, counting `run_bytes` more for each run. The
 * last visit must be done with them all. */
bf_status bf_stash_each(bf_stash *stash, size_t run_bytes,
                        bf_status (*visit)(void *user, bf_wave *wave), void *user, bf_error *err);

#endif
