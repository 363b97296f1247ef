/* The sums from which a point's error and top-1 follow. A tally is an array of doubles, and the
 * tallies of different samples add up element by element. */
#ifndef BF_TALLY_H
#define BF_TALLY_H

#include "common/quant/metric.h"
#include "worker/engine/engine.h"

size_t bf_tally_size(const bf_net *net);
bf_score bf_tally_score(const bf_net *net, bf_metric metric, const double *tally);

/* One block of a shard, after the last step. */
typedef struct {
    bf_engine *engine;
    bf_metric metric;
    const bf_shard *shard;
    int first_run;
    const bf_binding *floats; /* with `reference`, the float model; NULL to count only labels */
    const bf_frame *reference;
} bf_comparison;

bf_status bf_tally_add(const bf_comparison *comparison, const bf_binding *binding,
                       const bf_frame *frame, double *tally, bf_error *err);

#endif
