/* ONNX files to graphs and back. */
#ifndef BF_ONNX_H
#define BF_ONNX_H

#include "common/base/mapping.h"
#include "common/graph/graph.h"

/* Of a file: the most that a protocol buffer holds. */
#define BF_MAX_MODEL_BYTES ((size_t)INT32_MAX)

/* Of a model's tensors together, with external data. */
#define BF_MAX_TENSOR_BYTES ((int64_t)64 << 30)

enum {
    BF_MAX_NODES = 250000, /* with local functions inlined */
    BF_MAX_NESTING = 32,   /* subgraphs and function calls inside each other */
};

/* Reads a user's model with its external data. Large tensors are mapped and not read, so the files
 * must not be rewritten meanwhile. The caller owns *out, and *file, which has
 * the file's own bytes. `file` may be NULL.
 *
 * Local functions are inlined. The names inside subgraphs are made unique and become values that
 * no node of the graph makes; their initializers become constants that they capture. */
bf_status bf_onnx_load(const char *path, bf_graph **out, bf_mapping **file, bf_error *err);

/* The same from bytes, which may not refer to external data. */
bf_status bf_onnx_parse(bf_span bytes, bf_graph **out, bf_error *err);

/* Appends a self-contained model, without the values that nothing uses. Equal graphs give equal
 * bytes. `inner_shapes` also writes the type and shape of every node's outputs. */
bf_status bf_onnx_write(const bf_graph *graph, bool inner_shapes, bf_buffer *out, bf_error *err);

#define BF_EXTERNAL_SUFFIX ".data"

/* Whether the graph's constants are too large for one file. */
bool bf_onnx_needs_external_data(const bf_graph *graph);

/* Writes that model to `path`; if `external`, with its tensors in a file of that name and suffix.
 * *bytes is the size of both, which is all that a NULL `path` gives. */
bf_status bf_onnx_save(const bf_graph *graph, bool inner_shapes, bool external, const char *path,
                       int64_t *bytes, bf_error *err);

/* What the tensors took in the file that the graph was read from, whatever became of them since. */
int64_t bf_onnx_tensor_bytes(const bf_graph *graph);

/* Sets one of the model's metadata properties. */
bf_status bf_onnx_set_property(bf_graph *graph, const char *key, const char *value, bf_error *err);

/* Appends the nodes of a subgraph without inputs, and makes them give the outputs of `node`, which
 * is left for bf_graph_tidy to drop. */
bf_status bf_onnx_inline(bf_graph *graph, int node, const char *attribute, bf_error *err);

/* Changes the nodes from `first` on, and leaves them in an order in which they can run. */
typedef bf_status bf_onnx_editor(bf_graph *graph, int first, bf_error *err);

/* Lends `edit` the nodes of each subgraph of `node`, as the last of the graph. */
bf_status bf_onnx_edit_subgraphs(bf_graph *graph, int node, bf_onnx_editor *edit, bf_error *err);

#endif
