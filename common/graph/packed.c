/*  version | count | count hashes | an ONNX model, whose external data is located by index
 *
 * Version 1 is a plain ONNX model, whose first byte would read as version 8. */
#include "common/graph/packed.h"

#include <math.h>
#include <stdlib.h>

#include "common/graph/extras.h"
#include "common/graph/proto.h"
#include "common/wire/pack.h"

enum { VERSION = 2, PLAIN_ONNX = 8, LEAST_BLOB_BYTES = 4096 };

static const char WHAT[] = "the prepared model";

typedef struct {
    const bf_blobs *blobs;
    bf_arena arena;
    int count;
    bf_hash *hashes;
} tensor_list;

typedef struct {
    int index;
    const bf_mapping *mapping;
} waiting_tensor;

/* Tensors that lie in mappings wait until the end, and are then stored side by side. */
typedef struct {
    const bf_graph *graph;
    tensor_list *list;
    size_t count;
    waiting_tensor *waiting;
} writing;

static bf_status put_tensor(void *user, bf_span bytes, bf_external *out, bf_error *err)
{
    writing *w = user;
    tensor_list *list = w->list;
    const bf_tensor tensor = {BF_UINT8, {1, {(int64_t)bytes.size}}, (void *)bytes.data};
    const bf_held_tensor *held = bf_graph_find_held(w->graph, &tensor);
    bf_hash hash = {0};
    if (held && bf_mapping_bytes(held->mapping).size == bytes.size)
        BF_APPEND(&list->arena, w->waiting, w->count,
                  ((waiting_tensor){list->count, held->mapping}), err);
    else
        BF_TRY(list->blobs->put(list->blobs->self, bytes, &hash, err));
    if (!(out->location = bf_arena_printf(&list->arena, "%d", list->count)))
        return BF_NO_MEMORY(err);
    BF_APPEND(&list->arena, list->hashes, list->count, hash, err);
    return BF_OK;
}

/* Weights are stored several times over, and hashing them is most of what that takes. */
static bf_status put_mapping(const bf_blobs *blobs, const bf_mapping *mapping, bf_hash *hash,
                             bf_error *err)
{
    const bf_hash *known = bf_mapping_hash(mapping);
    if (known && blobs->has && blobs->has(blobs->self, known)) {
        *hash = *known;
        return BF_OK;
    }
    BF_TRY(blobs->put(blobs->self, bf_mapping_bytes(mapping), hash, err));
    bf_mapping_page_out(mapping);
    return BF_OK;
}

static bf_status put_waiting(void *user, size_t index, bf_error *err)
{
    const writing *w = user;
    /* From the last, which tend to be the largest. */
    const waiting_tensor *own = &w->waiting[w->count - 1 - index];
    return put_mapping(w->list->blobs, own->mapping, &w->list->hashes[own->index], err);
}

bf_status bf_graph_pack(const bf_graph *graph, bool inner_shapes, const bf_blobs *blobs,
                        bf_buffer *out, bf_error *err)
{
    tensor_list list = {.blobs = blobs};
    writing w = {graph, .list = &list};
    bf_buffer model = {0};
    bf_tensor_sink sink = {LEAST_BLOB_BYTES, put_tensor, &w};
    bf_status status = bf_proto_write_model(graph, inner_shapes, &sink, &model, err);
    if (status == BF_OK)
        status = bf_parallel_try(blobs->parallel, w.count, INFINITY, put_waiting, &w, err);
    bf_pack_int(out, VERSION);
    bf_pack_int(out, list.count);
    for (int i = 0; i < list.count; i++)
        bf_pack_hash(out, &list.hashes[i]);
    bf_pack_bytes(out, model.data, model.size);
    bf_buffer_clear(&model);
    bf_arena_clear(&list.arena);
    return status == BF_OK ? bf_buffer_check(out, err) : status;
}

static bf_status get_tensor(void *user, const char *location, size_t size, bf_graph *graph,
                            void **mapped, void *copy, bf_error *err)
{
    const tensor_list *list = user;
    long index = strtol(location, NULL, 10);
    if (index < 0 || index >= list->count)
        return BF_FAIL(err, BF_FAILED, "%s is malformed", WHAT);
    if (!copy) {
        bf_held_tensor held = {.absent = true, .hash = list->hashes[index]};
        BF_TRY(bf_mapping_reserve(size, &held.mapping, err));
        return bf_graph_hold(graph, held, mapped, err);
    }
    bf_buffer bytes = {0};
    bf_status status = list->blobs->get(list->blobs->self, &list->hashes[index], &bytes, err);
    if (status == BF_OK && bytes.size != size)
        status = BF_FAIL(err, BF_FAILED, "%s is malformed", WHAT);
    if (status == BF_OK && size > 0)
        memcpy(copy, bytes.data, size);
    bf_buffer_clear(&bytes);
    return status;
}

static bf_status unpack(bf_reader *in, tensor_list *list, bf_graph **out, bf_error *err)
{
    list->count = bf_unpack_count(in);
    BF_ALLOC(&list->arena, list->hashes, list->count, err);
    for (int i = 0; i < list->count; i++)
        list->hashes[i] = bf_unpack_hash(in);
    bf_span model = bf_unpack_bytes(in);
    BF_TRY(bf_unpack_end(in, WHAT, err));
    return bf_proto_read_model(model, &(bf_tensor_source){.get = get_tensor, .user = list}, out,
                               err);
}

bf_status bf_graph_unpack(bf_span bytes, const bf_blobs *blobs, bf_graph **out, bf_error *err)
{
    if (bytes.size > 0 && bytes.data[0] == PLAIN_ONNX)
        return bf_proto_read_model(bytes, &(bf_tensor_source){0}, out, err);
    bf_reader in = {.rest = bytes};
    if (bf_unpack_int(&in, VERSION, INT64_MAX) > VERSION)
        return BF_FAIL(err, BF_BAD_INPUT, "%s was written by a newer bitfront; upgrade this one",
                       WHAT);
    tensor_list list = {.blobs = blobs};
    bf_status status = unpack(&in, &list, out, err);
    bf_arena_clear(&list.arena);
    return status;
}

static bf_status fetch(bf_held_tensor *held, const bf_blobs *blobs, bf_error *err)
{
    if (!held || !held->absent)
        return BF_OK;
    BF_TRY(blobs->map(blobs->self, &held->hash, held->mapping, err));
    held->absent = false;
    return BF_OK;
}

bf_status bf_graph_fetch(const bf_graph *graph, int value, const bf_blobs *blobs, bf_error *err)
{
    return fetch(bf_graph_find_held(graph, &graph->values[value].tensor), blobs, err);
}

bf_status bf_graph_fetch_all(const bf_graph *graph, const bf_blobs *blobs, bf_error *err)
{
    for (int i = 0; i < graph->extras->held_count; i++)
        BF_TRY(fetch(&graph->extras->held[i], blobs, err));
    return BF_OK;
}

bf_status bf_graph_save(const bf_graph *graph, const bf_blobs *blobs, bf_hash *hash, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_status status = bf_graph_pack(graph, false, blobs, &bytes, err);
    if (status == BF_OK)
        status = blobs->put(blobs->self, bf_buffer_span(&bytes), hash, err);
    bf_buffer_clear(&bytes);
    return status;
}

bf_status bf_graph_load(const bf_blobs *blobs, const bf_hash *hash, bf_graph **out, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_graph *graph = NULL;
    bf_status status = blobs->get(blobs->self, hash, &bytes, err);
    if (status == BF_OK)
        status = bf_graph_unpack(bf_buffer_span(&bytes), blobs, &graph, err);
    bf_buffer_clear(&bytes);
    if (status == BF_OK)
        status = bf_graph_fetch_all(graph, blobs, err);
    if (status == BF_OK)
        *out = graph;
    else
        bf_graph_free(graph);
    return status;
}

static void repoint(bf_graph *graph, const void *from, const void *to)
{
    for (bf_value *value = graph->values; value < graph->values + graph->value_count; value++)
        if (value->tensor.data == from)
            value->tensor.data = (void *)to;
    for (bf_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (bf_attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++)
            if (attr->type == BF_ATTR_TENSOR && attr->tensor.data == from)
                attr->tensor.data = (void *)to;
}

static bool is_used(const bf_graph *graph, const bf_held_tensor *held)
{
    const void *data = bf_mapping_bytes(held->mapping).data;
    for (int i = 0; i < graph->value_count; i++)
        if (graph->values[i].tensor.data == data)
            return true;
    return false;
}

typedef struct {
    const bf_graph *graph;
    const bf_blobs *blobs;
} moving;

static bf_status put_held(void *user, size_t index, bf_error *err)
{
    const moving *m = user;
    bf_held_tensor *held = &m->graph->extras->held[index];
    return is_used(m->graph, held) ? put_mapping(m->blobs, held->mapping, &held->hash, err) : BF_OK;
}

bf_status bf_graph_move_to_blobs(bf_graph *graph, const bf_blobs *blobs, bf_error *err)
{
    BF_TRY(bf_parallel_try(blobs->parallel, (size_t)graph->extras->held_count, INFINITY, put_held,
                           &(moving){graph, blobs}, err));
    for (int i = 0; i < graph->extras->held_count; i++) {
        bf_held_tensor *held = &graph->extras->held[i];
        bf_span bytes = bf_mapping_bytes(held->mapping);
        if (!is_used(graph, held))
            continue;
        bf_mapping *moved;
        BF_TRY(bf_mapping_reserve(bytes.size, &moved, err));
        bf_status status = blobs->map(blobs->self, &held->hash, moved, err);
        if (status != BF_OK) {
            bf_mapping_free(moved);
            return status;
        }
        bf_mapping_name(held->mapping, &held->hash);
        bf_mapping_name(moved, &held->hash);
        repoint(graph, bytes.data, bf_mapping_bytes(moved).data);
        bf_mapping_free(held->mapping);
        held->mapping = moved;
    }
    return BF_OK;
}
