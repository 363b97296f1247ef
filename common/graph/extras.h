/* The part of a graph that only common/graph sees. */
#ifndef BF_EXTRAS_H
#define BF_EXTRAS_H

#include "common/graph/graph.h"
#include "common/graph/names.h"

typedef struct {
    const char *domain;
    int version;
} bf_import;

struct bf_graph_extras {
    bf_names values;
    bf_names nodes; /* the indices are hints, since passes may reorder nodes */
    int import_count;
    bf_import *imports; /* besides the default domain */
    bf_span header;     /* a serialised ModelProto with only its descriptive fields */
};

/* Brings the index of node names up to date. */
bf_status bf_graph_index_nodes(bf_graph *graph, bf_error *err);

#endif
