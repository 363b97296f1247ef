/* Runs the float model or one point over samples, in the calling thread. */
#ifndef BF_EVALUATOR_H
#define BF_EVALUATOR_H

#include "common/quant/metric.h"
#include "common/quant/point.h"
#include "common/quant/shard.h"
#include "worker/kernels/kernels.h"

typedef struct bf_evaluator bf_evaluator;

typedef struct {
    const bf_kernels *kernels;
    const bf_point *point; /* NULL for the float model */
    const bf_blobs *blobs; /* holds the point's weights */
    bool compare;          /* also run the float model, for the point's error */
    bf_metric metric;
} bf_evaluator_options;

/* `net` must outlive *out, which the caller owns. */
bf_status bf_evaluator_create(const bf_net *net, const bf_evaluator_options *options,
                              bf_evaluator **out, bf_error *err);
void bf_evaluator_free(bf_evaluator *evaluator);

/* `outputs` is NULL, or has room for each output of the graph: its tensor for one run after
 * another. */
bf_status bf_evaluator_run(bf_evaluator *evaluator, const bf_shard *shard, void *const *outputs,
                           bf_error *err);

/* Over all the shards so far. */
bf_score bf_evaluator_score(const bf_evaluator *evaluator);

#endif
