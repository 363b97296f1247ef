/* The state that reading a model's file and reading its nodes share. */
#ifndef BF_READER_H
#define BF_READER_H

#include "common/graph/names.h"
#include "common/graph/proto.h"

typedef struct {
    const Onnx__FunctionProto *proto;
    size_t size; /* serialised */
    size_t default_count;
    Onnx__AttributeProto **defaults;
} bf_function;

typedef struct {
    bf_graph *graph;
    bf_arena scratch;
    bf_tensor_source source;
    bf_names function_names; /* "domain:name" */
    bf_function *functions;
    bool reopening; /* a subgraph of `graph`, whose names are its values already */
    int depth, node_count;
    size_t inlined_bytes;
} bf_reader;

/* "" for both spellings of ONNX's own. */
const char *bf_reader_domain(const char *domain);

/* Reads a model's main graph. */
bf_status bf_reader_read(bf_reader *reader, const Onnx__GraphProto *proto, bf_error *err);

#endif
