/* Drops Identity, Dropout and the Casts that change nothing. */
#include "coordinator/prepare/model/passes.h"

typedef struct {
    bf_graph *graph;
    bf_uses *uses;
    int *alias;   /* for each value, the one that takes its place, or itself */
    bool *pinned; /* its name must stay: the boundary, and what subgraphs read */
} bypass;

static bool is_unused(const bypass *p, int value)
{
    return value == BF_NONE || (p->uses[value].user_count == 0 && !p->uses[value].is_output);
}

static bool is_idle_dropout(const bypass *p, const bf_node *node)
{
    int mode = bf_node_input(node, 2);
    const bf_tensor *training = bf_graph_constant(p->graph, mode);
    bool infers = mode == BF_NONE || (training && bf_shape_elements(&training->shape) == 1 &&
                                      bf_tensor_int(training, 0) == 0);
    return infers &&
           (node->output_count == 1 || (node->output_count == 2 && is_unused(p, node->outputs[1])));
}

static bool changes_nothing(const bypass *p, const bf_node *node)
{
    if (!bf_node_is_complete(node, 1))
        return false;
    if (bf_node_is(node, "Dropout"))
        return is_idle_dropout(p, node);
    if (node->output_count != 1)
        return false;
    bf_dtype from = p->graph->values[node->inputs[0]].tensor.dtype;
    if (bf_node_is(node, "Cast"))
        return from != BF_UNDEFINED && bf_node_int(node, "to", BF_UNDEFINED) == from;
    return bf_node_is(node, "Identity");
}

/* A CastLike reads nothing of its second input, yet would count as one of its users. */
static bf_status resolve_cast_like(bf_graph *graph, int index, bf_error *err)
{
    bf_node *node = &graph->nodes[index];
    if (!bf_node_is(node, "CastLike") || !bf_node_is_complete(node, 2))
        return BF_OK;
    bf_attr to = {
        .name = "to", .type = BF_ATTR_INT, .i = graph->values[node->inputs[1]].tensor.dtype};
    if (to.i == BF_UNDEFINED)
        return BF_OK;
    node->op = "Cast";
    node->input_count = 1;
    return bf_graph_set_attr(graph, index, &to, err);
}

static int resolve(const bypass *p, int value)
{
    while (value != BF_NONE && p->alias[value] != value)
        value = p->alias[value];
    return value;
}

static void drop(bypass *p, bf_node *node)
{
    int input = resolve(p, node->inputs[0]), output = node->outputs[0];
    if (!p->pinned[output]) {
        p->alias[output] = input;
        node->output_count = 0;
    } else if (!p->pinned[input] && !bf_graph_constant(p->graph, input)) {
        p->alias[input] = output;
        node->output_count = 0;
    } else {
        node->op = "Identity";
        node->input_count = node->output_count = 1;
        node->attr_count = 0;
    }
}

static bf_status run(bypass *p, bf_arena *arena, bf_error *err)
{
    bf_graph *graph = p->graph;
    BF_TRY(bf_graph_uses(graph, arena, &p->uses, err));
    BF_ALLOC(arena, p->alias, graph->value_count, err);
    BF_ALLOC(arena, p->pinned, graph->value_count, err);
    for (int v = 0; v < graph->value_count; v++) {
        p->alias[v] = v;
        p->pinned[v] = p->uses[v].is_output;
    }
    for (int i = 0; i < graph->input_count; i++)
        p->pinned[graph->inputs[i]] = true;
    for (int n = 0; n < graph->node_count; n++) {
        for (int i = 0; i < graph->nodes[n].capture_count; i++)
            p->pinned[graph->nodes[n].captures[i]] = true;
    }
    for (int n = 0; n < graph->node_count; n++) {
        BF_TRY(resolve_cast_like(graph, n, err));
        if (changes_nothing(p, &graph->nodes[n]))
            drop(p, &graph->nodes[n]);
    }
    for (int n = 0; n < graph->node_count; n++) {
        bf_node *node = &graph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            node->inputs[i] = resolve(p, node->inputs[i]);
        for (int i = 0; i < node->output_count; i++)
            node->outputs[i] = resolve(p, node->outputs[i]);
    }
    return bf_graph_tidy(graph, err);
}

bf_status bf_pass_bypass(bf_graph *graph, bf_error *err)
{
    bf_arena arena = {0};
    bf_status status = run(&(bypass){.graph = graph}, &arena, err);
    bf_arena_clear(&arena);
    return status;
}
