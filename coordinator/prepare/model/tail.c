/* What the engine cannot run: a tail, which is cut off, or else an error. */
#include <string.h>

#include "common/base/util.h"
#include "coordinator/prepare/model/passes.h"

/* The inputs whose elements decide the shape of an operator's output. */
static const struct {
    const char *ops;
    int first, last;
} shape_inputs[] = {
    {"ConstantOfShape If Loop", 0, 0},
    {"Range", 0, 2},
    {"Reshape Expand Tile Pad Split OneHot", 1, 1},
    {"Slice", 1, 4},
    {"Resize", 2, 3},
};

static bool selects(const bf_node *node)
{
    /* Vendors have their own, such as EfficientNMS_TRT. */
    return bf_node_is_any(node, "NonMaxSuppression TopK NonZero Unique Compress Multinomial") ||
           (node->domain[0] && strstr(node->op, "NMS"));
}

static bool has(const bool *flags, int value)
{
    return value != BF_NONE && flags[value];
}

static bool shape_depends_on_data(const bf_node *node, const bool *varies)
{
    for (size_t i = 0; i < BF_COUNT(shape_inputs); i++) {
        if (!bf_node_is_any(node, shape_inputs[i].ops))
            continue;
        for (int input = shape_inputs[i].first; input <= shape_inputs[i].last; input++) {
            if (has(varies, bf_node_input(node, input)))
                return true;
        }
    }
    return false;
}

static bool is_weighted(const bf_node *node, const bool *varies)
{
    return (bf_node_is_product(node) || bf_node_is_any(node, "Einsum RNN GRU LSTM")) &&
           has(varies, bf_node_input(node, 0)) != has(varies, bf_node_input(node, 1));
}

static bool reads_any(const bf_node *node, const bool *flags)
{
    for (int i = 0; i < bf_node_read_count(node); i++) {
        if (has(flags, bf_node_read(node, i)))
            return true;
    }
    return false;
}

static bool makes_any(const bf_node *node, const bool *flags)
{
    for (int i = 0; i < node->output_count; i++) {
        if (has(flags, node->outputs[i]))
            return true;
    }
    return false;
}

static void mark_reads(const bf_node *node, bool *flags)
{
    for (int i = 0; i < bf_node_read_count(node); i++) {
        if (bf_node_read(node, i) != BF_NONE)
            flags[bf_node_read(node, i)] = true;
    }
}

static void mark_outputs(const bf_node *node, bool *flags)
{
    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i] != BF_NONE)
            flags[node->outputs[i]] = true;
    }
}

typedef struct {
    bool *varies, *in_tail; /* for each value */
    const bf_node *start;
    int node_count;
} tail;

static bf_status find_tail(const bf_graph *graph, bf_arena *arena, tail *t, bf_error *err)
{
    bool *before_layer, *after_layer;
    BF_TRY(bf_pass_find_varying(graph, arena, &t->varies, err));
    BF_ALLOC(arena, t->in_tail, graph->value_count, err);
    BF_ALLOC(arena, before_layer, graph->value_count, err);
    BF_ALLOC(arena, after_layer, graph->value_count, err);
    for (int n = graph->node_count; n-- > 0;) {
        const bf_node *node = &graph->nodes[n];
        if (is_weighted(node, t->varies) || makes_any(node, before_layer))
            mark_reads(node, before_layer);
    }
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        if (is_weighted(node, t->varies) || reads_any(node, after_layer))
            mark_outputs(node, after_layer);
        bool starts = (selects(node) || shape_depends_on_data(node, t->varies)) &&
                      reads_any(node, t->varies) && reads_any(node, after_layer) &&
                      !makes_any(node, before_layer);
        if (!starts && !reads_any(node, t->in_tail))
            continue;
        mark_outputs(node, t->in_tail);
        if (t->node_count++ == 0)
            t->start = node;
    }
    return BF_OK;
}

/* The outputs that the tail does not make, and then what it reads of the rest. */
static bf_status replace_outputs(bf_graph *graph, const tail *t, bf_arena *arena, bf_error *err)
{
    bool *listed;
    BF_ALLOC(arena, listed, graph->value_count, err);
    for (int i = 0; i < graph->input_count; i++)
        listed[graph->inputs[i]] = true;
    int count = 0, *outputs = NULL;
    for (int i = 0; i < graph->output_count; i++) {
        listed[graph->outputs[i]] = true;
        if (!t->in_tail[graph->outputs[i]])
            BF_APPEND(&graph->arena, outputs, count, graph->outputs[i], err);
    }
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        if (!makes_any(node, t->in_tail))
            continue;
        for (int i = 0; i < bf_node_read_count(node); i++) {
            int value = bf_node_read(node, i);
            if (!has(t->varies, value) || t->in_tail[value] || listed[value])
                continue;
            listed[value] = true;
            BF_APPEND(&graph->arena, outputs, count, value, err);
        }
    }
    graph->outputs = outputs;
    graph->output_count = count;
    return BF_OK;
}

static bf_status announce(const bf_graph *graph, const tail *t, const bf_log *log, bf_error *err)
{
    bf_buffer names = {0};
    for (int i = 0; i < graph->output_count; i++)
        bf_buffer_printf(&names, "%s'%s'", i ? ", " : "", graph->values[graph->outputs[i]].name);
    bf_log_say(
        log, BF_LOG_NOTE,
        "the model's tail (%d node%s from %s '%s' on) is not run and stays float in exports; "
        "error is measured where it begins, on %s",
        t->node_count, t->node_count == 1 ? "" : "s", t->start->op, t->start->name,
        bf_buffer_text(&names));
    bf_status status = bf_buffer_check(&names, err);
    bf_buffer_clear(&names);
    return status;
}

static bf_status cut_tail(bf_graph *graph, const bf_log *log, bf_arena *arena, bf_error *err)
{
    tail t = {0};
    BF_TRY(find_tail(graph, arena, &t, err));
    if (!t.start)
        return BF_OK;
    BF_TRY(replace_outputs(graph, &t, arena, err));
    BF_TRY(announce(graph, &t, log, err));
    return bf_graph_tidy(graph, err);
}

bf_status bf_pass_cut_tail(bf_graph *graph, const bf_log *log, bf_error *err)
{
    bf_arena arena = {0};
    bf_status status = cut_tail(graph, log, &arena, err);
    bf_arena_clear(&arena);
    return status;
}

enum { MAX_KINDS = 40, NAMES_ROOM = 2400 };

typedef struct {
    const bf_node *first;
    int count, shown;
    bf_buffer names;
} kind;

static bool is_unsupported(const bf_node *node, const bool *varies, bool shapes_known)
{
    if (bf_node_is(node, "If"))
        return shapes_known || has(varies, bf_node_input(node, 0));
    return !bf_op_find(node);
}

static kind *kind_of(kind *kinds, int *count, const bf_node *node)
{
    for (int i = 0; i < *count; i++) {
        if (!strcmp(kinds[i].first->op, node->op) && !strcmp(kinds[i].first->domain, node->domain))
            return &kinds[i];
    }
    if (*count == MAX_KINDS)
        return NULL;
    kinds[*count].first = node;
    return &kinds[(*count)++];
}

/* Every operator is named, and as many of its nodes as a message has room for. */
static void list_unsupported(const bf_graph *graph, const bool *varies, bool shapes_known,
                             bf_buffer *out)
{
    kind kinds[MAX_KINDS] = {0};
    int count = 0;
    size_t used = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        kind *k = is_unsupported(node, varies, shapes_known) ? kind_of(kinds, &count, node) : NULL;
        if (k && (k->count++ == 0 || used < NAMES_ROOM)) {
            bf_buffer_printf(&k->names, "%s'%.200s'", k->shown++ ? ", " : "", node->name);
            used += strlen(node->name) + 4;
        }
    }
    for (int i = 0; i < count; i++) {
        const kind *k = &kinds[i];
        bf_buffer_printf(out, "%s%s%s%s (node%s %s", i ? "; " : "", k->first->domain,
                         k->first->domain[0] ? "." : "", k->first->op, k->count > 1 ? "s" : "",
                         bf_buffer_text(&k->names));
        if (k->shown < k->count)
            bf_buffer_printf(out, " and %d more", k->count - k->shown);
        bf_buffer_printf(out, ")");
        bf_buffer_clear(&kinds[i].names);
    }
}

bf_status bf_pass_check_operators(const bf_graph *graph, bool shapes_known, bf_error *err)
{
    bf_arena arena = {0};
    bf_buffer list = {0};
    bool *varies;
    bf_status status = bf_pass_find_varying(graph, &arena, &varies, err);
    if (status == BF_OK) {
        list_unsupported(graph, varies, shapes_known, &list);
        status = bf_buffer_check(&list, err);
    }
    if (status == BF_OK && list.size > 0)
        status = BF_FAIL(err, BF_BAD_INPUT,
                         "unsupported operators: %s. Export the model without them; "
                         "docs/operators.md lists those that are supported",
                         bf_buffer_text(&list));
    bf_buffer_clear(&list);
    bf_arena_clear(&arena);
    return status;
}
