#include "common/graph/proto.h"

#include "common/graph/onnx.h"

enum {
    STACK_LIMIT = 256 << 10,
    BLOCK_OVERHEAD = 96,     /* of the arena and malloc */
    BASE_BUDGET = 512 << 20, /* enough for BF_MAX_NODES with their attributes */
    GROWTH = 9,              /* a one-byte varint unpacks into eight bytes */
    DEFAULTS_FIELD = 11,     /* FunctionProto.attribute_proto, new in ONNX 1.14 */
};

/* protobuf-c has no limits of its own. It allocates at every level of nesting, so its allocator
 * can bound the depth as well as the memory. */
typedef struct {
    bf_arena *arena;
    size_t budget;
    uintptr_t stack_start;
    bf_status status;
    bf_error *err;
} guard;

static void *guarded_alloc(void *user, size_t size)
{
    guard *g = user;
    void *block = NULL;
    if (g->stack_start - (uintptr_t)__builtin_frame_address(0) > STACK_LIMIT)
        g->status = BF_FAIL(g->err, BF_BAD_INPUT, "the model nests deeper than the limit of %d",
                            BF_MAX_NESTING);
    else if (size + BLOCK_OVERHEAD > g->budget)
        g->status = BF_FAIL(g->err, BF_BAD_INPUT,
                            "the model has too many parts; the limit is %d nodes", BF_MAX_NODES);
    else if (!(block = bf_arena_alloc(g->arena, size, 1)))
        g->status = BF_NO_MEMORY(g->err);
    else
        g->budget -= size + BLOCK_OVERHEAD;
    return block;
}

static void leave_to_arena(void *user, void *block)
{
    (void)user;
    (void)block;
}

bf_status bf_proto_unpack(const ProtobufCMessageDescriptor *type, bf_span bytes, bf_arena *arena,
                          void **out, bf_error *err)
{
    guard g = {arena, BASE_BUDGET + GROWTH * bytes.size, (uintptr_t)__builtin_frame_address(0),
               BF_OK, err};
    ProtobufCAllocator allocator = {guarded_alloc, leave_to_arena, &g};
    *out = protobuf_c_message_unpack(type, &allocator, bytes.size, bytes.data);
    BF_TRY(g.status);
    if (!*out)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "not an ONNX model, or a truncated one; export or copy it again");
    return BF_OK;
}

bf_status bf_proto_pack(const ProtobufCMessage *message, bf_arena *arena, bf_span *out,
                        bf_error *err)
{
    uint8_t *bytes;
    BF_ALLOC(arena, bytes, protobuf_c_message_get_packed_size(message), err);
    *out = (bf_span){bytes, protobuf_c_message_pack(message, bytes)};
    return BF_OK;
}

/* An unknown field keeps the varint of its length in front. */
static bf_span without_length(const ProtobufCMessageUnknownField *field)
{
    size_t last = 0;
    while (field->data[last] & 0x80)
        last++;
    return (bf_span){field->data + last + 1, field->len - last - 1};
}

bf_status bf_proto_defaults(const Onnx__FunctionProto *function, bf_arena *arena, size_t *count,
                            Onnx__AttributeProto ***out, bf_error *err)
{
    const ProtobufCMessage *message = &function->base;
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, DEFAULTS_FIELD);
    if (known) {
        *count = *(const size_t *)((const char *)message + known->quantifier_offset);
        *out = *(Onnx__AttributeProto * *const *)((const char *)message + known->offset);
        return BF_OK;
    }
    *count = 0;
    *out = bf_arena_alloc(arena, message->n_unknown_fields, sizeof(void *));
    if (!*out)
        return BF_NO_MEMORY(err);
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *field = &message->unknown_fields[i];
        if (field->tag != DEFAULTS_FIELD ||
            field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            continue;
        void *attr;
        BF_TRY(bf_proto_unpack(&onnx__attribute_proto__descriptor, without_length(field), arena,
                               &attr, err));
        (*out)[(*count)++] = attr;
    }
    return BF_OK;
}
