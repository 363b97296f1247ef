/* What the ONNX reader and writer share: protobuf-c's messages, and tensors as files hold them. */
#ifndef BF_PROTO_H
#define BF_PROTO_H

#include "common/graph/graph.h"
#include "onnx.pb-c.h"

#define BF_PROTO_ATTR(type) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type

/* A string field that may be absent. */
static inline const char *bf_proto_text(const char *text)
{
    return text ? text : "";
}

/* NULL for a sequence, a map and the like. */
static inline Onnx__TypeProto__Tensor *bf_proto_tensor_type(const Onnx__ValueInfoProto *info)
{
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    return is_tensor ? info->type->tensor_type : NULL;
}

/* Unpacks into the arena, with bounded memory and stack. */
bf_status bf_proto_unpack(const ProtobufCMessageDescriptor *type, bf_span bytes, bf_arena *arena,
                          void **out, bf_error *err);
bf_status bf_proto_pack(const ProtobufCMessage *message, bf_arena *arena, bf_span *out,
                        bf_error *err);

/* The default values of a function's attributes, whether or not the system's schema knows them. */
bf_status bf_proto_defaults(const Onnx__FunctionProto *function, bf_arena *arena, size_t *count,
                            Onnx__AttributeProto ***out, bf_error *err);

/* Where a model's tensors come from. */
typedef struct {
    const char *path; /* the model's file; NULL forbids external data */
    size_t bytes;     /* read so far */
} bf_tensor_source;

/* The tensor's data goes into the arena. */
bf_status bf_proto_read_tensor(const Onnx__TensorProto *proto, bf_tensor_source *source,
                               bf_arena *arena, bf_tensor *out, bf_error *err);

/* *out lives in the arena, and may point into `tensor` and `name`. */
bf_status bf_proto_write_tensor(const bf_tensor *tensor, const char *name, bf_arena *arena,
                                Onnx__TensorProto **out, bf_error *err);

/* Replaces the nodes of `proto` with those of the graph from `first` on. */
bf_status bf_proto_write_nodes(const bf_graph *graph, int first, bf_arena *arena,
                               Onnx__GraphProto *proto, bf_error *err);

#endif
