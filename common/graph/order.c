/* How the nodes of a graph depend on each other. */
#include "common/graph/extras.h"

bf_status bf_graph_uses(const bf_graph *graph, bf_arena *arena, bf_uses **out, bf_error *err)
{
    bf_uses *uses;
    BF_ALLOC(arena, uses, graph->value_count, err);
    size_t total = 0;
    for (int n = 0; n < graph->node_count; n++) {
        for (int i = 0; i < bf_node_read_count(&graph->nodes[n]); i++, total++) {
            int value = bf_node_read(&graph->nodes[n], i);
            if (value != BF_NONE)
                uses[value].user_count++;
        }
    }
    int *room;
    BF_ALLOC(arena, room, total, err);
    for (int v = 0; v < graph->value_count; v++) {
        int reads = uses[v].user_count;
        uses[v] = (bf_uses){.producer = BF_NONE, .users = room};
        room += reads;
    }
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        for (int i = 0; i < bf_node_read_count(node); i++) {
            if (bf_node_read(node, i) == BF_NONE)
                continue;
            bf_uses *use = &uses[bf_node_read(node, i)];
            if (use->user_count == 0 || use->users[use->user_count - 1] != n)
                use->users[use->user_count++] = n;
        }
        for (int i = 0; i < node->output_count; i++) {
            if (node->outputs[i] != BF_NONE && !bf_graph_constant(graph, node->outputs[i]))
                uses[node->outputs[i]].producer = n;
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        uses[graph->outputs[i]].is_output = true;
    *out = uses;
    return BF_OK;
}

/* The source of a value that is an input or a constant. */
enum { GIVEN = -2 };

typedef enum { UNSEEN, OPEN, DONE } visit_state;

typedef struct {
    int node, next_read;
} frame;

typedef struct {
    const bf_graph *graph;
    int *source; /* for each value: a node, GIVEN or BF_NONE */
    visit_state *state;
    frame *stack; /* explicit, since a chain of nodes can be very long */
    int done_count;
    int *done;
} walk;

static bf_status find_sources(walk *w, bf_error *err)
{
    const bf_graph *graph = w->graph;
    for (int v = 0; v < graph->value_count; v++)
        w->source[v] = bf_graph_constant(graph, v) ? GIVEN : BF_NONE;
    for (int i = 0; i < graph->input_count; i++)
        w->source[graph->inputs[i]] = GIVEN;
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        for (int i = 0; i < node->output_count; i++) {
            int value = node->outputs[i];
            if (value == BF_NONE || bf_graph_constant(graph, value))
                continue;
            if (w->source[value] != BF_NONE)
                return BF_FAIL(err, BF_BAD_INPUT, "node '%s' makes '%s', which is already defined",
                               node->name, graph->values[value].name);
            w->source[value] = n;
        }
    }
    return BF_OK;
}

/* Appends to `done` all that the node needs, and then the node. */
static bf_status visit(walk *w, int first, bf_error *err)
{
    if (first == GIVEN || w->state[first] == DONE)
        return BF_OK;
    int depth = 0;
    w->stack[depth++] = (frame){first, 0};
    while (depth > 0) {
        frame *top = &w->stack[depth - 1];
        const bf_node *node = &w->graph->nodes[top->node];
        if (top->next_read == bf_node_read_count(node)) {
            w->state[top->node] = DONE;
            w->done[w->done_count++] = top->node;
            depth--;
            continue;
        }
        w->state[top->node] = OPEN;
        int value = bf_node_read(node, top->next_read++);
        int source = value == BF_NONE ? GIVEN : w->source[value];
        if (source == BF_NONE)
            return BF_FAIL(err, BF_BAD_INPUT, "node '%s' reads '%s', which nothing provides",
                           node->name, w->graph->values[value].name);
        if (source != GIVEN && w->state[source] == OPEN)
            return BF_FAIL(err, BF_BAD_INPUT, "the graph has a cycle through node '%s'",
                           node->name);
        if (source != GIVEN && w->state[source] == UNSEEN)
            w->stack[depth++] = (frame){source, 0};
    }
    return BF_OK;
}

static bf_status tidy(bf_graph *graph, bf_arena *scratch, bf_error *err)
{
    walk w = {.graph = graph};
    BF_ALLOC(scratch, w.source, graph->value_count, err);
    BF_ALLOC(scratch, w.state, graph->node_count, err);
    BF_ALLOC(scratch, w.stack, graph->node_count, err);
    BF_ALLOC(scratch, w.done, graph->node_count, err);
    BF_TRY(find_sources(&w, err));
    for (int i = 0; i < graph->output_count; i++) {
        if (w.source[graph->outputs[i]] == BF_NONE)
            return BF_FAIL(err, BF_BAD_INPUT, "nothing provides the output '%s'",
                           graph->values[graph->outputs[i]].name);
        BF_TRY(visit(&w, w.source[graph->outputs[i]], err));
    }

    /* A second walk over the needed nodes, in their present order, moves only those that are late.
     */
    const visit_state *first_walk = w.state;
    BF_ALLOC(scratch, w.state, graph->node_count, err);
    w.done_count = 0;
    for (int n = 0; n < graph->node_count; n++) {
        if (first_walk[n] == DONE)
            BF_TRY(visit(&w, n, err));
    }
    const bf_node *old =
        bf_arena_copy(scratch, graph->nodes, (size_t)graph->node_count * sizeof *old);
    if (!old)
        return BF_NO_MEMORY(err);
    graph->node_count = w.done_count;
    for (int n = 0; n < graph->node_count; n++)
        graph->nodes[n] = old[w.done[n]];
    return bf_graph_index_nodes(graph, err);
}

bf_status bf_graph_tidy(bf_graph *graph, bf_error *err)
{
    bf_arena scratch = {0};
    bf_status status = tidy(graph, &scratch, err);
    bf_arena_clear(&scratch);
    return status;
}
