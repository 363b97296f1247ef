/* Where a graph keeps its tensors: small ones in its arena, and large ones in mappings. */
#include "common/graph/extras.h"

bf_status bf_graph_hold(bf_graph *graph, bf_held_tensor held, void **data, bf_error *err)
{
    struct bf_graph_extras *extras = graph->extras;
    bf_held_tensor *grown =
        bf_arena_grow(&graph->arena, extras->held, (size_t)extras->held_count, sizeof held);
    if (!grown) {
        bf_mapping_free(held.mapping);
        return BF_NO_MEMORY(err);
    }
    extras->held = grown;
    grown[extras->held_count++] = held;
    *data = (void *)bf_mapping_bytes(held.mapping).data;
    return BF_OK;
}

bf_held_tensor *bf_graph_find_held(const bf_graph *graph, const bf_tensor *tensor)
{
    if (!tensor->data || bf_tensor_bytes(tensor) < BF_MAPPED_BYTES)
        return NULL;
    for (int i = 0; i < graph->extras->held_count; i++)
        if (bf_mapping_bytes(graph->extras->held[i].mapping).data == tensor->data)
            return &graph->extras->held[i];
    return NULL;
}

bf_status bf_graph_own_tensor(bf_graph *graph, bf_tensor *tensor, bf_error *err)
{
    bf_span bytes = {tensor->data, bf_tensor_bytes(tensor)};
    if (bytes.size < BF_MAPPED_BYTES) {
        tensor->data = bf_arena_copy(&graph->arena, bytes.data, bytes.size);
        return tensor->data ? BF_OK : BF_NO_MEMORY(err);
    }
    bf_held_tensor held = {0};
    BF_TRY(bf_mapping_copy(bytes, BF_IN_EITHER, NULL, &held.mapping, err));
    bf_graph_page_out(graph, tensor);
    return bf_graph_hold(graph, held, &tensor->data, err);
}

bf_status bf_graph_rewrite_constant(bf_graph *graph, int value,
                                    void (*write)(void *user, void *data), void *user,
                                    bf_error *err)
{
    bf_tensor *tensor = &graph->values[value].tensor;
    const size_t size = bf_tensor_bytes(tensor);
    bf_held_tensor held = {0};
    void *data = NULL;
    if (size >= BF_MAPPED_BYTES) {
        BF_TRY(bf_mapping_create(size, &held.mapping, err));
        BF_TRY(bf_graph_hold(graph, held, &data, err));
    } else if (!(data = bf_arena_alloc(&graph->arena, size, 1))) {
        return BF_NO_MEMORY(err);
    }
    write(user, data);
    bf_graph_page_out(graph, tensor);
    tensor->data = data;
    return held.mapping ? bf_mapping_settle(held.mapping, BF_IN_EITHER, NULL, err) : BF_OK;
}

bf_status bf_graph_share_tensor(bf_graph *graph, const bf_graph *owner, bf_tensor *tensor,
                                bf_error *err)
{
    const bf_held_tensor *held = bf_graph_find_held(owner, tensor);
    if (!held)
        return bf_graph_own_tensor(graph, tensor, err);
    return bf_graph_hold(graph, (bf_held_tensor){.mapping = bf_mapping_share(held->mapping)},
                         &tensor->data, err);
}

void bf_graph_page_out(const bf_graph *graph, const bf_tensor *tensor)
{
    const bf_held_tensor *held = bf_graph_find_held(graph, tensor);
    if (held)
        bf_mapping_page_out(held->mapping);
}

bf_status bf_graph_align(bf_graph *graph, int value, bf_error *err)
{
    bf_tensor *tensor = &graph->values[value].tensor;
    bool aligned = !tensor->data || (uintptr_t)tensor->data % bf_dtype_size(tensor->dtype) == 0;
    return aligned ? BF_OK : bf_graph_own_tensor(graph, tensor, err);
}
