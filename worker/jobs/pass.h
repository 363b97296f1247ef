/* A refit's pass over the samples: it runs them up to a layer, and gathers that layer's statistics.
 *
 * Idle threads help. Blocks of samples are dealt out to parts in a fixed way, each part has moments
 * of its own, and those are merged in order. So the number of threads changes no bit. */
#ifndef BF_PASS_H
#define BF_PASS_H

#include "worker/fit/statistics.h"
#include "worker/jobs/playback.h"
#include "worker/jobs/stash.h"

typedef struct {
    bf_work *work;
    bf_binding floats, quantized;
    bf_stash *stash;
    bf_playback targets; /* with these, `floats` is not bound and the float frames stay empty */
} bf_passes;

/* For LINEAR steps, in order. Allocates in `arena`. */
bf_status bf_pass_run(bf_passes *passes, int step, bf_arena *arena, bf_statistics *out);

#endif
