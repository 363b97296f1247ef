/* An ONNX graph as plain data, which passes read and rewrite in place.
 *
 * Values and nodes are referred to by index. Adding either may move its array, so hold indices
 * rather than pointers across such calls. The graph's arena owns everything but large tensors,
 * which are mapped from the model's file or a run's, or spill to temporary files. */
#ifndef BF_GRAPH_H
#define BF_GRAPH_H

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/graph/tensor.h"

/* An absent optional input or output, or no value, node, site or layer. */
enum { BF_NONE = -1 };

typedef struct bf_graph bf_graph;

typedef struct {
    const char *name;
    bf_tensor tensor; /* `data` is set for constants alone, and never changed in place */
    bool has_shape;
    const char *dim_names[BF_MAX_RANK]; /* of the graph's inputs and outputs; else NULL */
} bf_value;

typedef enum {
    BF_ATTR_INT,
    BF_ATTR_FLOAT,
    BF_ATTR_TEXT,
    BF_ATTR_INTS,
    BF_ATTR_FLOATS,
    BF_ATTR_TENSOR,
    BF_ATTR_OPAQUE, /* subgraphs and the rest: the serialised AttributeProto, written back as is */
} bf_attr_type;

typedef struct {
    const char *name;
    bf_attr_type type;
    float f;
    int64_t i;
    const char *text;
    int count;        /* of `ints` or `floats` */
    bool is_subgraph; /* of an opaque one */
    const int64_t *ints;
    const float *floats;
    bf_tensor tensor;
    bf_span opaque;
} bf_attr;

typedef struct {
    const char *name; /* unique and never empty */
    const char *op;
    const char *domain; /* "" for ONNX's own */
    int input_count, output_count, attr_count;
    int *inputs, *outputs;
    bf_attr *attrs;
    int capture_count;
    int *captures; /* values that its subgraphs read by name, which no pass may rewire */
} bf_node;

struct bf_graph {
    bf_arena arena;
    int opset; /* of the default domain */
    int value_count, node_count, input_count, output_count;
    bf_value *values;
    bf_node *nodes;                 /* in an order in which they can run */
    int *inputs, *outputs;          /* initializers are not inputs */
    struct bf_graph_extras *extras; /* the name index, and what a file needs written back */
};

/* The caller owns *out. A clone keeps every index, and may outlive its source, with which it shares
 * large constants. */
bf_status bf_graph_create(int opset, bf_graph **out, bf_error *err);
bf_status bf_graph_clone(const bf_graph *graph, bf_graph **out, bf_error *err);
void bf_graph_free(bf_graph *graph);

/* Adds a value called `name`, with a suffix if that is taken. `constant` may be NULL; its data is
 * copied. */
bf_status bf_graph_add_value(bf_graph *graph, const char *name, const bf_tensor *constant,
                             int *index, bf_error *err);

/* Makes the value a constant with a copy of the data, which may be edited until the graph is next
 * cloned. Its producer, if any, no longer counts. */
bf_status bf_graph_set_constant(bf_graph *graph, int value, const bf_tensor *constant,
                                bf_error *err);

/* Gives a constant other data of its type and shape, which `write` puts in place. */
bf_status bf_graph_rewrite_constant(bf_graph *graph, int value,
                                    void (*write)(void *user, void *data), void *user,
                                    bf_error *err);

/* A large float32 constant stays where the model's file has it, perhaps at an odd address. Call
 * this before reading one other than by memcpy. */
bf_status bf_graph_align(bf_graph *graph, int value, bf_error *err);

/* Says that a tensor will not be read again soon, so that a mapped one stops taking memory. */
void bf_graph_page_out(const bf_graph *graph, const bf_tensor *tensor);

/* Appends a deep copy of `node`, with a suffix on its name if that is taken. A NULL domain is "".
 * Call bf_graph_tidy once the graph is complete. */
bf_status bf_graph_add_node(bf_graph *graph, const bf_node *node, bf_error *err);

/* Adds or replaces an attribute with a deep copy of `attr`. */
bf_status bf_graph_set_attr(bf_graph *graph, int node, const bf_attr *attr, bf_error *err);

void bf_node_remove_attr(bf_node *node, const char *name);

/* Replaces a value among the node's inputs and outputs. */
void bf_node_rewire(bf_node *node, int from, int to);

/* Sets input `index` of the node, adding absent ones before it as needed. */
bf_status bf_graph_set_input(bf_graph *graph, int node, int index, int value, bf_error *err);

/* Declares that another operator domain is in use. */
bf_status bf_graph_import(bf_graph *graph, const char *domain, int version, bf_error *err);

/* Drops the nodes that no output needs, and orders the rest so that they can run, moving as few as
 * possible. Value indices stay. A cycle, or an input that nothing provides, is bad input. */
bf_status bf_graph_tidy(bf_graph *graph, bf_error *err);

bool bf_graph_is_input(const bf_graph *graph, int value);
int bf_graph_find_value(const bf_graph *graph, const char *name);
int bf_graph_find_node(const bf_graph *graph, const char *name);

/* Input `index` of the node, or BF_NONE where it has none. */
int bf_node_input(const bf_node *node, int index);

/* All that a node reads: its inputs, absent ones included, and then its captures. */
int bf_node_read_count(const bf_node *node);
int bf_node_read(const bf_node *node, int index);

/* The value's tensor if it is a constant, else NULL. Accepts BF_NONE. */
const bf_tensor *bf_graph_constant(const bf_graph *graph, int value);

/* Who makes and who reads each value, as of the call. */
typedef struct {
    int producer;   /* a node, or BF_NONE */
    int user_count; /* distinct nodes */
    int *users;     /* ascending */
    bool is_output;
} bf_uses;

/* *out has an item for each value. */
bf_status bf_graph_uses(const bf_graph *graph, bf_arena *arena, bf_uses **out, bf_error *err);

/* Whether the node is ONNX's own operator `op`. */
bool bf_node_is(const bf_node *node, const char *op);

/* NULL, or the fallback, when the attribute is absent or of another type. */
const bf_attr *bf_node_attr(const bf_node *node, const char *name, bf_attr_type type);
int64_t bf_node_int(const bf_node *node, const char *name, int64_t fallback);
float bf_node_float(const bf_node *node, const char *name, float fallback);
const char *bf_node_text(const bf_node *node, const char *name, const char *fallback);

#endif
