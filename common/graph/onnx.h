/* ONNX files to graphs and back. */
#ifndef BF_ONNX_H
#define BF_ONNX_H

#include "common/base/hash.h"
#include "common/graph/graph.h"

/* Reads a user's model with its external data. `sha256` is of the file itself. The caller owns
 * *out. */
bf_status bf_onnx_load(const char *path, bf_graph **out, bf_hash *sha256, bf_error *err);

/* The same from bytes, which may not refer to external data. */
bf_status bf_onnx_parse(bf_span bytes, bf_graph **out, bf_error *err);

/* Appends a self-contained model, without the values that nothing uses. Equal graphs give equal
 * bytes. `inner_shapes` also writes the type and shape of every node's outputs. */
bf_status bf_onnx_write(const bf_graph *graph, bool inner_shapes, bf_buffer *out, bf_error *err);

#endif
