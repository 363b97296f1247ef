#include "coordinator/equalise/rewrite.h"

#include <string.h>

#include "common/base/util.h"
#include "common/graph/cursor.h"
#include "coordinator/prepare/multiplies.h"

typedef struct {
    bf_graph *graph;
    const bf_channels *channels;
    const float *scales;
    bf_parallel *cores;
    bf_arena scratch;
    bf_error *err;
} rewriter;

static bool is_pinned(const rewriter *r, bf_class_map labels)
{
    return !labels.ids || bf_class_map_all_pinned(&r->channels->classes, labels);
}

enum { SHARED_ELEMENTS = 1 << 16 };

typedef struct {
    const bf_scaled_constant *labels;
    const bf_tensor *tensor;
    const float *scales;
    bf_parallel *cores;
    float *scaled;
    bf_shape runs; /* of elements that share a factor */
    size_t run;
} scaling;

static void scale_runs(void *user, size_t first, size_t end)
{
    const scaling *s = user;
    const bf_scaled_constant *own = s->labels;
    bf_cursor reads = bf_cursor_start(&s->runs, &own->reads.shape);
    bf_cursor writes = bf_cursor_start(&s->runs, &own->writes.shape);
    bf_cursor_seek(&reads, (int64_t)first);
    bf_cursor_seek(&writes, (int64_t)first);
    memcpy(s->scaled + first * s->run,
           (const char *)s->tensor->data + first * s->run * sizeof(float),
           (end - first) * s->run * sizeof(float));
    for (float *at = s->scaled + first * s->run; first < end; first++) {
        const float factor = s->scales[own->reads.ids[bf_cursor_next(&reads)]] /
                             s->scales[own->writes.ids[bf_cursor_next(&writes)]];
        for (size_t i = 0; i < s->run; i++)
            *at++ *= factor;
    }
}

static void write_scaled(void *user, void *data)
{
    scaling *s = user;
    const double cost = BF_ELEMENT_COST * (double)bf_shape_elements(&s->tensor->shape);
    s->scaled = data;
    s->runs = s->tensor->shape;
    s->run =
        (size_t)bf_cursor_take_runs(&s->runs, &s->labels->reads.shape, &s->labels->writes.shape);
    bf_parallel_for(s->cores, &(bf_loop){(size_t)bf_shape_elements(&s->runs),
                                         BF_CEIL_DIV((size_t)SHARED_ELEMENTS, BF_MAX(s->run, 1)),
                                         cost, scale_runs, s});
}

static bf_status scale_constant(rewriter *r, int index)
{
    const bf_scaled_constant *own = &r->channels->constants[index];
    if (is_pinned(r, own->reads) && is_pinned(r, own->writes))
        return BF_OK;
    int value = bf_graph_find_value(r->graph, r->channels->net->graph->values[index].name);
    scaling s = {own, &r->graph->values[value].tensor, r->scales, .cores = r->cores};
    return bf_graph_rewrite_constant(r->graph, value, write_scaled, &s, r->err);
}

/* Appends a Mul of `input` by the scales or their reciprocals. */
static bf_status add_multiply(rewriter *r, const bf_extra_multiply *multiply, int input, int output)
{
    bf_class_map labels = multiply->labels;
    bool divides = multiply->stage == BF_NONE;
    float *factors;
    BF_ALLOC(&r->scratch, factors, bf_shape_elements(&labels.shape), r->err);
    for (int64_t i = 0; i < bf_shape_elements(&labels.shape); i++)
        factors[i] = divides ? 1 / r->scales[labels.ids[i]] : r->scales[labels.ids[i]];
    const char *name = bf_arena_printf(&r->scratch, "%s%s",
                                       divides ? BF_EQUALISING_MULTIPLY : BF_RESTORING_MULTIPLY,
                                       r->channels->net->graph->values[multiply->value].name);
    if (!name)
        return BF_NO_MEMORY(r->err);
    int inputs[2] = {input, BF_NONE};
    BF_TRY(bf_graph_add_value(r->graph, name, &(bf_tensor){BF_FLOAT, labels.shape, factors},
                              &inputs[1], r->err));
    bf_node node = {.name = name,
                    .op = "Mul",
                    .input_count = 2,
                    .inputs = inputs,
                    .output_count = 1,
                    .outputs = &output};
    return bf_graph_add_node(r->graph, &node, r->err);
}

static bf_status add_unscaled(rewriter *r, int like, int *out)
{
    const char *name = bf_arena_printf(&r->scratch, "%s_unscaled", r->graph->values[like].name);
    if (!name)
        return BF_NO_MEMORY(r->err);
    BF_TRY(bf_graph_add_value(r->graph, name, NULL, out, r->err));
    bf_value *values = r->graph->values;
    values[*out].tensor = values[like].tensor;
    values[*out].has_shape = values[like].has_shape;
    return BF_OK;
}

/* The Mul takes over the value, so that its site keeps its name. */
static bf_status multiply_after(rewriter *r, const bf_extra_multiply *multiply)
{
    int value =
        bf_graph_find_value(r->graph, r->channels->net->graph->values[multiply->value].name);
    int unscaled;
    BF_TRY(add_unscaled(r, value, &unscaled));
    int maker = 0;
    while (r->graph->nodes[maker].output_count == 0 || r->graph->nodes[maker].outputs[0] != value)
        maker++;
    r->graph->nodes[maker].outputs[0] = unscaled;
    BF_TRY(add_multiply(r, multiply, unscaled, value));
    /* The schedule goes by where each operator's last node stands. */
    bf_node *next = r->graph->nodes + maker + 1, *last = r->graph->nodes + r->graph->node_count - 1;
    bf_node added = *last;
    memmove(next + 1, next, (size_t)(last - next) * sizeof *next);
    *next = added;
    return BF_OK;
}

static bf_status multiply_before(rewriter *r, const bf_extra_multiply *multiply)
{
    const bf_net *net = r->channels->net;
    const bf_stage *stage = &net->stages[multiply->stage];
    int unscaled = BF_NONE;
    for (int n = stage->first_node; n < stage->first_node + stage->node_count; n++) {
        const bf_node *node = &net->graph->nodes[n];
        int twin = bf_graph_find_node(r->graph, node->name);
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != multiply->value)
                continue;
            if (unscaled == BF_NONE) {
                int scaled = r->graph->nodes[twin].inputs[i];
                BF_TRY(add_unscaled(r, scaled, &unscaled));
                BF_TRY(add_multiply(r, multiply, scaled, unscaled));
            }
            r->graph->nodes[twin].inputs[i] = unscaled;
        }
    }
    return BF_OK;
}

static bf_status rewrite(rewriter *r)
{
    const bf_channels *channels = r->channels;
    for (int value = 0; value < channels->net->graph->value_count; value++)
        BF_TRY(scale_constant(r, value));
    /* In this order, since nodes that have moved cannot be found by name until the graph is tidy.
     */
    const bf_extra_multiply *first = channels->multiplies;
    for (int i = 0; i < channels->multiply_count; i++)
        if (first[i].stage != BF_NONE && !is_pinned(r, first[i].labels))
            BF_TRY(multiply_before(r, &first[i]));
    for (int i = 0; i < channels->multiply_count; i++)
        if (first[i].stage == BF_NONE && !is_pinned(r, first[i].labels))
            BF_TRY(multiply_after(r, &first[i]));
    return bf_graph_tidy(r->graph, r->err);
}

bf_status bf_equalise_graph(const bf_graph *portable, const bf_channels *channels,
                            const float *scales, bf_parallel *cores, bf_graph **out, bf_error *err)
{
    rewriter r = {.channels = channels, .scales = scales, .cores = cores, .err = err};
    BF_TRY(bf_graph_clone(portable, &r.graph, err));
    bf_status status = rewrite(&r);
    bf_arena_clear(&r.scratch);
    if (status == BF_OK)
        *out = r.graph;
    else
        bf_graph_free(r.graph);
    return status;
}
