/* The geometry of a convolution or a pooling, with `auto_pad` and defaults resolved. */
#ifndef BF_WINDOW_H
#define BF_WINDOW_H

#include "common/graph/graph.h"

enum { BF_MAX_SPATIAL = 3 };

/* Always three spatial axes: the node's own come last, after axes of size 1. */
typedef struct {
    int64_t in[BF_MAX_SPATIAL], out[BF_MAX_SPATIAL];
    int64_t kernel[BF_MAX_SPATIAL], stride[BF_MAX_SPATIAL], dilation[BF_MAX_SPATIAL];
    /* ONNX's `pads`: ceil_mode may reach past `after`, and ConvTranspose's may be negative. */
    int64_t before[BF_MAX_SPATIAL], after[BF_MAX_SPATIAL];
} bf_window;

/* For Conv, ConvTranspose and the poolings, the global ones too. `weight` is NULL for poolings. */
bf_status bf_window_resolve(const bf_node *node, const bf_shape *input, const bf_shape *weight,
                            bf_window *out, bf_error *err);

#endif
