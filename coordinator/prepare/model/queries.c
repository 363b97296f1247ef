/* Questions about nodes and values that several passes ask. */
#include <string.h>

#include "coordinator/prepare/model/passes.h"

bool bf_node_is_any(const bf_node *node, const char *ops)
{
    if (node->domain[0])
        return false;
    size_t wanted = strlen(node->op);
    while (*ops) {
        size_t length = strcspn(ops, " ");
        if (length == wanted && memcmp(ops, node->op, length) == 0)
            return true;
        ops += length + (ops[length] == ' ');
    }
    return false;
}

bool bf_node_is_complete(const bf_node *node, int input_count)
{
    for (int i = 0; i < input_count; i++) {
        if (bf_node_input(node, i) == BF_NONE)
            return false;
    }
    return node->output_count > 0 && node->outputs[0] != BF_NONE;
}

const bf_tensor *bf_float_constant(const bf_graph *graph, int value)
{
    const bf_tensor *tensor = bf_graph_constant(graph, value);
    return tensor && tensor->dtype == BF_FLOAT && bf_shape_elements(&tensor->shape) > 0 ? tensor
                                                                                        : NULL;
}

bool bf_value_is_private(const bf_graph *graph, const bf_uses *uses, int value)
{
    if (uses[value].is_output || uses[value].user_count != 1)
        return false;
    const bf_node *user = &graph->nodes[uses[value].users[0]];
    int reads = 0;
    for (int i = 0; i < bf_node_read_count(user); i++)
        reads += bf_node_read(user, i) == value;
    return reads == 1;
}

bf_status bf_pass_find_varying(const bf_graph *graph, bf_arena *arena, bool **out, bf_error *err)
{
    bool *varies;
    BF_ALLOC(arena, varies, graph->value_count, err);
    for (int i = 0; i < graph->input_count; i++)
        varies[graph->inputs[i]] = true;
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        if (bf_node_is_any(node, "Shape Size"))
            continue;
        int reads =
            bf_node_is(node, "CastLike") && node->input_count ? 1 : bf_node_read_count(node);
        bool any = false;
        for (int i = 0; i < reads; i++)
            any |= bf_node_read(node, i) != BF_NONE && varies[bf_node_read(node, i)];
        for (int i = 0; any && i < node->output_count; i++) {
            if (node->outputs[i] != BF_NONE)
                varies[node->outputs[i]] = true;
        }
    }
    *out = varies;
    return BF_OK;
}
