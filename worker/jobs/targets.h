/* What refit wants a layer to put out on its sampled rows: the float model's output. Where that
 * goes straight into a sum, the layer should also make up for the error of the other branch. */
#ifndef BF_TARGETS_H
#define BF_TARGETS_H

#include "worker/engine/engine.h"
#include "worker/fit/picker.h"

typedef struct {
    bf_engine *engine;
    int step;
    const bf_picker *picker;
    float *values; /* [picked row][channel] */
} bf_targets;

size_t bf_targets_count(const bf_targets *targets);

/* The first runs the float model's frame past the step, and needs no picker. The second must
 * follow: it sets the values, and applies the step's Relu or Clip. */
bf_status bf_targets_run(const bf_targets *targets, const bf_binding *floats, bf_frame *frame,
                         bf_error *err);
bf_status bf_targets_set(const bf_targets *targets, bf_frame *frame, bf_error *err);

/* The slot of a LINEAR step's other branch, or BF_NONE. */
int bf_targets_branch(const bf_program *program, int step);

#endif
