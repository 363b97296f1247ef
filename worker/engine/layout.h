/* ONNX's layout and the channels-last one, and the moves that operators make between them. */
#ifndef BF_LAYOUT_H
#define BF_LAYOUT_H

#include "worker/engine/ops/ops.h"
#include "worker/engine/shuffle.h"

/* Whether storing axis 1 last changes the order of the elements. */
bool bf_layout_matters(const bf_shape *shape);

/* Pads the shape to `rank` as broadcasting does, and moves axis 1 to the end. */
bf_shape bf_layout_channels_last(const bf_shape *shape, int rank);

/* From one layout to the other. */
bf_status bf_layout_change(const bf_shape *shape, bool to_channels_last, bf_arena *arena,
                           bf_shuffle *out, bf_error *err);

/* Whether bf_layout_trace can follow the node. */
bool bf_layout_traceable(const bf_graph *graph, const bf_node *node);

/* Finds where the node's output `output` takes its elements from, by running it on their numbers.
 * Of the two layouts it gives the output the one that is cheaper to make. */
bf_status bf_layout_trace(const bf_graph *graph, const bf_node *node, int output,
                          bool from_channels_last, const bf_kernels *kernels, bf_arena *arena,
                          bf_shuffle *out, bool *channels_last, bf_error *err);

#endif
