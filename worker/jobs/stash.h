/* Every sample's activations, in the float model and in the quantized one, between the passes of a
 * refit. Past a limit they wait on disk. */
#ifndef BF_STASH_H
#define BF_STASH_H

#include "worker/engine/frame.h"

typedef struct {
    bf_frame *floats, *quantized;
} bf_frame_pair;

typedef struct bf_stash bf_stash;

/* `folder` is for unnamed files, and may be NULL. The caller owns *out. */
bf_status bf_stash_create(size_t memory_limit, const char *folder, bf_stash **out, bf_error *err);
void bf_stash_free(bf_stash *stash);

/* Takes over both frames, even on failure. */
bf_status bf_stash_add(bf_stash *stash, bf_frame_pair pair, bf_error *err);

/* Visits each pair in the order added. */
bf_status bf_stash_each(bf_stash *stash, bf_status (*visit)(void *user, const bf_frame_pair *pair),
                        void *user, bf_error *err);

#endif
