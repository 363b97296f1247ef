/* Opens the Ifs of a graph, and closes them again. */
#include <limits.h>
#include <string.h>

#include "common/base/util.h"
#include "common/graph/subgraph.h"

static const char *const sides[] = {"then_branch", "else_branch"};

/* A malformed one stays closed, for whoever runs it to refuse. */
static bf_status open_if(bf_graph *graph, int index, bf_error *err)
{
    bf_node node = graph->nodes[index];
    int first = graph->node_count, *inputs;
    BF_ALLOC(&graph->arena, inputs, 1 + 2 * node.output_count, err);
    inputs[0] = node.inputs[0];
    for (int side = 0; side < 2; side++) {
        bf_body body;
        BF_TRY(bf_body_open(graph, index, sides[side], &body, err));
        if (body.input_count > 0 || body.output_count != node.output_count) {
            graph->node_count = first;
            return BF_OK;
        }
        for (int i = 0; i < node.output_count; i++)
            inputs[1 + side * node.output_count + i] = body.outputs[i];
    }
    graph->nodes[index].inputs = inputs;
    graph->nodes[index].input_count = 1 + 2 * node.output_count;
    graph->nodes[index].capture_count = 0;
    return BF_OK;
}

bf_status bf_branches_open(bf_graph *graph, const bf_graph *except, bf_branches *out, bf_error *err)
{
    int count = 0, *depths = NULL; /* for each node */
    bool opened = false;
    *out = (bf_branches){0};
    while (count < graph->node_count)
        BF_APPEND(&graph->arena, depths, count, 0, err);
    for (int n = 0; n < count; n++) {
        const bf_node *node = &graph->nodes[n];
        if (!bf_node_is(node, "If") || node->input_count != 1 ||
            (except && bf_graph_find_node(except, node->name) != BF_NONE))
            continue;
        opened = true;
        BF_TRY(open_if(graph, n, err));
        while (count < graph->node_count)
            BF_APPEND(&graph->arena, depths, count, depths[n] + 1, err);
    }
    if (!opened)
        return BF_OK;
    out->count = graph->value_count;
    BF_ALLOC(&graph->arena, out->depth, out->count, err);
    for (int n = 0; n < count; n++)
        for (int i = 0; i < graph->nodes[n].output_count; i++)
            if (graph->nodes[n].outputs[i] != BF_NONE)
                out->depth[graph->nodes[n].outputs[i]] = depths[n];
    return bf_graph_tidy(graph, err);
}

/* Scope 0 is the main graph, and 1 + 2n + side is a branch of node n. */
typedef struct {
    int outer, depth;
    int first; /* its first node, or BF_NONE */
} branch_scope;

typedef struct {
    bf_graph *graph;
    const bf_node *nodes; /* as they were */
    branch_scope *scopes;
    int *needed_in; /* for each value, a scope or BF_NONE */
    bool *varies;   /* for each value, whether it depends on more than constants */
    int *next;      /* for each node, the next in its scope */
    bf_error *err;
} closer;

static int common_scope(const closer *c, int a, int b)
{
    if (a == BF_NONE || b == BF_NONE)
        return BF_MAX(a, b);
    while (a != b) {
        int *deeper = c->scopes[a].depth > c->scopes[b].depth ? &a : &b;
        *deeper = c->scopes[*deeper].outer;
    }
    return a;
}

/* Requires that all its readers are placed. */
static void place_node(closer *c, const bf_branches *branches, int index)
{
    const bf_node *node = &c->nodes[index];
    int scope = BF_NONE, deepest = INT_MAX;
    for (int i = 0; i < node->output_count; i++) {
        int value = node->outputs[i];
        if (value != BF_NONE)
            scope = common_scope(c, scope, c->needed_in[value]);
        if (value != BF_NONE && value < branches->count)
            deepest = BF_MIN(deepest, branches->depth[value]);
        else if (value != BF_NONE && !c->varies[value])
            deepest = 0;
    }
    scope = BF_MAX(scope, 0);
    while (c->scopes[scope].depth > deepest)
        scope = c->scopes[scope].outer;
    c->next[index] = c->scopes[scope].first;
    c->scopes[scope].first = index;
    for (int side = 0; side < 2; side++)
        c->scopes[1 + 2 * index + side] =
            (branch_scope){scope, c->scopes[scope].depth + 1, BF_NONE};
    for (int i = 0; i < bf_node_read_count(node); i++) {
        int value = bf_node_read(node, i);
        int reader =
            i > 0 && bf_node_is_open_if(node) ? 1 + 2 * index + (i > node->output_count) : scope;
        if (value != BF_NONE)
            c->needed_in[value] = common_scope(c, c->needed_in[value], reader);
    }
}

/* A subgraph cannot hand back one value twice. */
static bf_status separate_results(bf_graph *graph, int count, int *results, bf_error *err)
{
    for (int i = 0; i < count; i++) {
        int earlier = 0;
        while (results[earlier] != results[i])
            earlier++;
        if (earlier == i)
            continue;
        BF_TRY(bf_graph_add_value(graph, graph->values[results[i]].name, NULL, &results[i], err));
        bf_node copy = {.op = "Identity", .input_count = 1, .output_count = 1};
        copy.inputs = &results[earlier];
        copy.outputs = &results[i];
        BF_TRY(bf_graph_add_node(graph, &copy, err));
    }
    return BF_OK;
}

/* Branches close in the order of the attributes, so that a reader finds the same captures. */
static int first_side(const bf_node *node)
{
    for (int i = 0; i < node->attr_count; i++)
        if (node->attrs[i].is_subgraph)
            return strcmp(node->attrs[i].name, sides[1]) == 0;
    return 0;
}

static bf_status append_scope(closer *c, int scope)
{
    bf_graph *graph = c->graph;
    for (int n = c->scopes[scope].first; n != BF_NONE; n = c->next[n]) {
        const bf_node *node = &c->nodes[n];
        int owner = graph->node_count;
        BF_APPEND(&graph->arena, graph->nodes, graph->node_count, *node, c->err);
        const int first = first_side(node);
        for (int i = 0; i < 2 && bf_node_is_open_if(node); i++) {
            const int side = i ^ first;
            bf_body body = {.owner = owner,
                            .attribute = sides[side],
                            .first_node = owner + 1,
                            .output_count = node->output_count,
                            .outputs = node->inputs + 1 + (side ? node->output_count : 0)};
            BF_TRY(append_scope(c, 1 + 2 * n + side));
            BF_TRY(separate_results(graph, body.output_count, body.outputs, c->err));
            BF_TRY(bf_body_close(graph, &body, c->err));
            graph->nodes[owner].input_count = 1;
        }
    }
    return BF_OK;
}

static void find_varying(const closer *c)
{
    const bf_graph *graph = c->graph;
    for (int i = 0; i < graph->input_count; i++)
        c->varies[graph->inputs[i]] = true;
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        bool any = false;
        for (int i = 0; i < bf_node_read_count(node); i++)
            any |= bf_node_read(node, i) != BF_NONE && c->varies[bf_node_read(node, i)];
        for (int i = 0; i < node->output_count; i++)
            if (node->outputs[i] != BF_NONE)
                c->varies[node->outputs[i]] = any;
    }
}

static bf_status close_all(closer *c, const bf_branches *branches, bf_arena *arena)
{
    bf_graph *graph = c->graph;
    BF_TRY(bf_graph_tidy(graph, c->err));
    BF_ALLOC(arena, c->scopes, 1 + 2 * graph->node_count, c->err);
    BF_ALLOC(arena, c->needed_in, graph->value_count, c->err);
    BF_ALLOC(arena, c->next, graph->node_count, c->err);
    BF_ALLOC(arena, c->varies, graph->value_count, c->err);
    find_varying(c);
    c->nodes = graph->nodes;
    c->scopes[0].first = BF_NONE;
    for (int v = 0; v < graph->value_count; v++)
        c->needed_in[v] = BF_NONE;
    for (int i = 0; i < graph->output_count; i++)
        c->needed_in[graph->outputs[i]] = 0;
    for (int n = graph->node_count; n-- > 0;)
        place_node(c, branches, n);
    graph->nodes = NULL;
    graph->node_count = 0;
    BF_TRY(append_scope(c, 0));
    return bf_graph_tidy(graph, c->err);
}

bf_status bf_branches_close(bf_graph *graph, const bf_branches *branches, bf_error *err)
{
    if (branches->count == 0)
        return BF_OK;
    bf_arena arena = {0};
    bf_status status = close_all(&(closer){.graph = graph, .err = err}, branches, &arena);
    bf_arena_clear(&arena);
    return status;
}
