/* The shapes of a model's inputs, where there is no data to give them. */
#ifndef BF_SHAPES_H
#define BF_SHAPES_H

#include "common/cli/options.h"
#include "common/graph/graph.h"

enum { BF_MAX_SHAPE_ARGS = 64 };

typedef struct {
    int count;
    const char *texts[BF_MAX_SHAPE_ARGS];
} bf_shape_args;

extern const bf_option bf_shape_options[]; /* bf_shape_args */

/* Writes a shape for each of the graph's inputs: the one given, as in "input=1x3x224x224", or else
 * the model's own with an open first axis at 1. *batch is the samples in one run. */
bf_status bf_shapes_resolve(const bf_graph *graph, const char *const *given, int count,
                            bf_shape *shapes, int *batch, bf_error *err);

#endif
