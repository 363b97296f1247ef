/* Fixes the order of the fused operators, on which activation memory depends.
 *
 * The best order is NP-hard to find. Three cheap ones are tried (the file's, a greedy one and a
 * depth-first one) and the first with the least peak of live elements is kept. Widths play no part,
 * so one order serves every plan. */
#include <string.h>

#include "common/base/util.h"
#include "coordinator/prepare/place/placer.h"

typedef struct {
    int count;
    int *items;
} list;

typedef struct {
    list nodes;
    list inputs;    /* varying values from outside, each once */
    list followers; /* the operators that read its outputs, once for each value */
    int64_t made;   /* elements of the outputs that outlive it */
} task;

typedef struct {
    bf_placer *placer;
    int count;
    task *tasks;
    int *readers; /* for each value, how many operators await it; the caller awaits an output */
    int *left;    /* the same, partway through an order */
} scheduler;

static bf_status push(bf_arena *arena, list *to, int item, bf_error *err)
{
    BF_APPEND(arena, to->items, to->count, item, err);
    return BF_OK;
}

static int maker_of(const bf_placer *placer, int value)
{
    int node = placer->uses[value].producer;
    return node == BF_NONE ? BF_NONE : placer->operator_of[node];
}

/* Numbers the operators by their last nodes. Only that node's values leave an operator, so they can
 * run in this order. */
static bf_status number_operators(scheduler *s, bf_error *err)
{
    bf_placer *placer = s->placer;
    int node_count = placer->graph->node_count;
    int *last, *number;
    BF_ALLOC(&placer->scratch, last, node_count, err);
    BF_ALLOC(&placer->scratch, number, node_count, err);
    BF_ALLOC(&placer->scratch, s->tasks, node_count, err);
    int *operator_of = placer->operator_of;
    for (int i = 0; i < node_count; i++)
        if (operator_of[i] != BF_NONE)
            last[operator_of[i]] = i;
    for (int i = 0; i < node_count; i++)
        if (operator_of[i] != BF_NONE && last[operator_of[i]] == i)
            number[operator_of[i]] = s->count++;
    for (int i = 0; i < node_count; i++) {
        if (operator_of[i] != BF_NONE) {
            operator_of[i] = number[operator_of[i]];
            BF_TRY(push(&placer->scratch, &s->tasks[operator_of[i]].nodes, i, err));
        }
    }
    return BF_OK;
}

static bf_status connect_tasks(scheduler *s, bf_error *err)
{
    bf_placer *placer = s->placer;
    int value_count = placer->graph->value_count;
    BF_ALLOC(&placer->scratch, s->readers, value_count, err);
    BF_ALLOC(&placer->scratch, s->left, value_count, err);
    for (int value = 0; value < value_count; value++) {
        if (!bf_place_varies(placer, value))
            continue;
        const bf_uses *uses = &placer->uses[value];
        int maker = maker_of(placer, value);
        s->readers[value] = uses->is_output;
        for (int i = 0; i < uses->user_count; i++) {
            int reader = placer->operator_of[uses->users[i]];
            list *inputs = &s->tasks[reader].inputs;
            if (reader == maker || (inputs->count && inputs->items[inputs->count - 1] == value))
                continue;
            s->readers[value]++;
            BF_TRY(push(&placer->scratch, inputs, value, err));
            if (maker != BF_NONE)
                BF_TRY(push(&placer->scratch, &s->tasks[maker].followers, reader, err));
        }
        if (maker != BF_NONE && s->readers[value])
            s->tasks[maker].made += bf_place_elements(placer, value);
    }
    return BF_OK;
}

static void restart(const scheduler *s)
{
    memcpy(s->left, s->readers, (size_t)s->placer->graph->value_count * sizeof *s->left);
}

/* How many more elements are alive after the task than before it. */
static int64_t growth(const scheduler *s, const task *t)
{
    int64_t change = t->made;
    for (int i = 0; i < t->inputs.count; i++)
        if (s->left[t->inputs.items[i]] == 1)
            change -= bf_place_elements(s->placer, t->inputs.items[i]);
    return change;
}

static void consume_inputs(const scheduler *s, const task *t)
{
    for (int i = 0; i < t->inputs.count; i++)
        s->left[t->inputs.items[i]]--;
}

/* Above the graph's inputs, with which every order starts. */
static int64_t peak_of(const scheduler *s, const int *order)
{
    int64_t live = 0, peak = 0;
    restart(s);
    for (int i = 0; i < s->count; i++) {
        const task *t = &s->tasks[order[i]];
        peak = BF_MAX(peak, live + t->made);
        live += growth(s, t);
        consume_inputs(s, t);
    }
    return peak;
}

static bf_status order_as_written(const scheduler *s, int *order, bf_error *err)
{
    (void)err;
    for (int i = 0; i < s->count; i++)
        order[i] = i;
    return BF_OK;
}

/* Always runs the operator that leaves the least alive. */
static bf_status order_greedily(const scheduler *s, int *order, bf_error *err)
{
    int *waiting;
    BF_ALLOC(&s->placer->scratch, waiting, s->count, err);
    for (int i = 0; i < s->count; i++)
        for (int j = 0; j < s->tasks[i].followers.count; j++)
            waiting[s->tasks[i].followers.items[j]]++;
    int end = 0; /* order[done..end) are ready to run */
    for (int i = 0; i < s->count; i++)
        if (!waiting[i])
            order[end++] = i;

    restart(s);
    for (int done = 0; done < s->count; done++) {
        int best = done;
        int64_t least = INT64_MAX;
        for (int i = done; i < end; i++) {
            int64_t change = growth(s, &s->tasks[order[i]]);
            if (change < least || (change == least && order[i] < order[best])) {
                least = change;
                best = i;
            }
        }
        int chosen = order[best];
        order[best] = order[done];
        order[done] = chosen;
        const task *t = &s->tasks[chosen];
        consume_inputs(s, t);
        for (int i = 0; i < t->followers.count; i++)
            if (--waiting[t->followers.items[i]] == 0)
                order[end++] = t->followers.items[i];
    }
    return BF_OK;
}

/* Finishes each branch before it starts the next, and computes nothing before it is needed. */
static bf_status order_depth_first(const scheduler *s, int *order, bf_error *err)
{
    bf_arena *scratch = &s->placer->scratch;
    int *stack, *next_input;
    bool *seen;
    BF_ALLOC(scratch, stack, s->count, err);
    BF_ALLOC(scratch, next_input, s->count, err);
    BF_ALLOC(scratch, seen, s->count, err);
    int done = 0;
    for (int root = 0; root < s->count; root++) {
        int depth = 0;
        if (s->tasks[root].followers.count == 0)
            stack[depth++] = root;
        while (depth) {
            int top = stack[depth - 1];
            const list *inputs = &s->tasks[top].inputs;
            if (next_input[top] == inputs->count) {
                order[done++] = stack[--depth];
                continue;
            }
            int maker = maker_of(s->placer, inputs->items[next_input[top]++]);
            if (maker != BF_NONE && !seen[maker]) {
                seen[maker] = true;
                stack[depth++] = maker;
            }
        }
    }
    return BF_OK;
}

static bf_status choose_order(const scheduler *s, int **out, bf_error *err)
{
    static bf_status (*const ways[])(const scheduler *, int *, bf_error *) = {
        order_as_written, order_greedily, order_depth_first};
    int64_t least = 0;
    for (size_t i = 0; i < BF_COUNT(ways); i++) {
        int *order;
        BF_ALLOC(&s->placer->scratch, order, s->count, err);
        BF_TRY(ways[i](s, order, err));
        int64_t peak = peak_of(s, order);
        if (i == 0 || peak < least) {
            least = peak;
            *out = order;
        }
    }
    return BF_OK;
}

/* The first stage to read a fixed node's results; the last stage where only the caller does. */
static int first_reader(const bf_placer *placer, const bf_node *node, const int *stage_of)
{
    int first = placer->net->space.cut_count - 1;
    for (int i = 0; i < node->output_count; i++) {
        const bf_uses *uses = node->outputs[i] == BF_NONE ? NULL : &placer->uses[node->outputs[i]];
        for (int j = 0; uses && j < uses->user_count; j++)
            first = BF_MIN(first, stage_of[uses->users[j]]);
    }
    return first;
}

static bf_status assign_stages(const scheduler *s, const int *order, int **out, bf_error *err)
{
    bf_placer *placer = s->placer;
    const bf_graph *graph = placer->graph;
    int *stage_of;
    BF_ALLOC(&placer->scratch, stage_of, graph->node_count, err);
    for (int i = 0; i < s->count; i++)
        for (int j = 0; j < s->tasks[order[i]].nodes.count; j++)
            stage_of[s->tasks[order[i]].nodes.items[j]] = i;
    for (int i = graph->node_count - 1; i >= 0; i--)
        if (placer->operator_of[i] == BF_NONE)
            stage_of[i] = first_reader(placer, &graph->nodes[i], stage_of);
    *out = stage_of;
    return BF_OK;
}

/* A stable sort by stage, with each stage's fixed nodes first. */
static bf_status reorder_nodes(bf_placer *placer, const int *stage_of, bf_error *err)
{
    bf_graph *graph = placer->graph;
    bf_net *net = placer->net;
    bf_node *nodes;
    int *operator_of, *next;
    BF_ALLOC(placer->arena, net->stages, net->space.cut_count, err);
    BF_ALLOC(&placer->scratch, next, net->space.cut_count, err);
    BF_ALLOC(&placer->scratch, nodes, graph->node_count, err);
    BF_ALLOC(&placer->scratch, operator_of, graph->node_count, err);
    for (int i = 0; i < graph->node_count; i++)
        net->stages[stage_of[i]].node_count++;
    for (int i = 1; i < net->space.cut_count; i++)
        next[i] = net->stages[i].first_node = next[i - 1] + net->stages[i - 1].node_count;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < graph->node_count; i++) {
            bool fixed = placer->operator_of[i] == BF_NONE;
            if (fixed != (pass == 0))
                continue;
            int place = next[stage_of[i]]++;
            nodes[place] = graph->nodes[i];
            operator_of[place] = fixed ? BF_NONE : stage_of[i];
        }
    }
    memcpy(graph->nodes, nodes, (size_t)graph->node_count * sizeof *nodes);
    placer->operator_of = operator_of;
    return bf_graph_uses(graph, &placer->scratch, &placer->uses, err);
}

bf_status bf_place_schedule(bf_placer *placer, bf_error *err)
{
    scheduler s = {.placer = placer};
    BF_TRY(number_operators(&s, err));
    if (s.count == 0)
        return BF_FAIL(err, BF_BAD_INPUT, "the model computes nothing from its inputs");
    placer->net->space.cut_count = s.count;
    BF_TRY(connect_tasks(&s, err));
    int *order = NULL, *stage_of;
    BF_TRY(choose_order(&s, &order, err));
    BF_TRY(assign_stages(&s, order, &stage_of, err));
    return reorder_nodes(placer, stage_of, err);
}
