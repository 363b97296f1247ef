/* Brings each Gemm to the form output = input x weight + bias. */
#include "coordinator/prepare/model/passes.h"

/* Multiplies a constant that only this node reads, and otherwise an operand at run time. */
static bf_status remove_alpha(bf_builder *b, const bf_uses *uses)
{
    bf_graph *graph = b->graph;
    float alpha = bf_node_float(bf_build_subject(b), "alpha", 1);
    bf_node_remove_attr(bf_build_subject(b), "alpha");
    if (alpha == 1)
        return BF_OK;
    const int *inputs = bf_build_subject(b)->inputs;
    int side = !bf_graph_constant(graph, inputs[0]);
    const bf_tensor *weight = bf_float_constant(graph, inputs[side]);
    if (!weight || !bf_value_is_private(graph, uses, inputs[side])) {
        int scaled = bf_build_binary(b, "Mul", inputs[!side], bf_build_float(b, "alpha", alpha));
        bf_build_set_input(b, b->node, !side, scaled);
        return b->status;
    }
    BF_TRY(bf_graph_set_constant(graph, inputs[side], weight, b->err));
    float *data = weight->data; /* the fresh copy */
    for (int64_t i = bf_shape_elements(&weight->shape); i-- > 0;)
        data[i] *= alpha;
    return BF_OK;
}

/* 0 unless the second operand is a weight. */
static int64_t channels_of(const bf_graph *graph, const bf_node *node)
{
    const bf_tensor *weight = bf_float_constant(graph, node->inputs[1]);
    return weight && weight->shape.rank == 2 ? weight->shape.dims[!bf_node_int(node, "transB", 0)]
                                             : 0;
}

static bool is_row(const bf_tensor *c, int64_t channels)
{
    int64_t count = bf_shape_elements(&c->shape);
    return c->shape.rank <= 2 &&
           (count == 1 || (count == channels && c->shape.dims[c->shape.rank - 1] == channels));
}

static bf_status make_bias(bf_builder *b, const bf_tensor *c, float beta, int64_t channels,
                           bf_arena *arena)
{
    if (beta == 1 && c->shape.rank == 1 && c->shape.dims[0] == channels)
        return BF_OK;
    float *data;
    BF_ALLOC(arena, data, channels, b->err);
    bool scalar = bf_shape_elements(&c->shape) == 1;
    for (int64_t i = 0; i < channels; i++)
        data[i] = beta * ((const float *)c->data)[scalar ? 0 : i];
    int bias = bf_build_constant(b, "bias", &(bf_tensor){BF_FLOAT, {1, {channels}}, data});
    bf_build_set_input(b, b->node, 2, bias);
    return b->status;
}

/* A C that is no bias is added by a node of its own. */
static bf_status split_off_c(bf_builder *b, float beta)
{
    int c = bf_build_subject(b)->inputs[2], output = bf_build_subject(b)->outputs[0];
    if (beta != 1)
        c = bf_build_binary(b, "Mul", c, bf_build_float(b, "beta", beta));
    int product = bf_build_constant(b, "product", NULL);
    bf_build_binary(b, "Add", product, c);
    BF_TRY(b->status);
    b->graph->nodes[bf_build_last(b)].outputs[0] = output;
    bf_build_subject(b)->outputs[0] = product;
    bf_build_subject(b)->input_count = 2;
    return BF_OK;
}

static bf_status remove_beta(bf_builder *b, bf_arena *arena)
{
    bf_node *node = bf_build_subject(b);
    float beta = bf_node_float(node, "beta", 1);
    bf_node_remove_attr(node, "beta");
    if (beta == 0 || bf_node_input(node, 2) == BF_NONE) {
        node->input_count = 2;
        return BF_OK;
    }
    int64_t channels = channels_of(b->graph, node);
    const bf_tensor *c = bf_float_constant(b->graph, node->inputs[2]);
    if (channels > 0 && c && is_row(c, channels))
        return make_bias(b, c, beta, channels, arena);
    return split_off_c(b, beta);
}

/* The Transpose that a shared weight keeps can be the Gemm's own. */
static void take_transpose(bf_builder *b, const bf_uses *uses)
{
    bf_node *node = bf_build_subject(b);
    if (uses[node->inputs[1]].producer == BF_NONE)
        return;
    const bf_node *source = &b->graph->nodes[uses[node->inputs[1]].producer];
    const bf_attr *order = bf_node_attr(source, "perm", BF_ATTR_INTS);
    if (!bf_node_is(source, "Transpose") ||
        !bf_float_constant(b->graph, bf_node_input(source, 0)) ||
        (order && (order->count != 2 || order->ints[0] != 1)))
        return;
    node->inputs[1] = source->inputs[0];
    bf_build_set_int(b, b->node, "transB", !bf_node_int(node, "transB", 0));
}

static bf_status make_plain(bf_builder *b, const bf_uses *uses, bf_arena *arena)
{
    /* First, while `uses` still describes the operands. */
    take_transpose(b, uses);
    BF_TRY(remove_alpha(b, uses));
    BF_TRY(remove_beta(b, arena));
    bf_node *node = bf_build_subject(b);
    if (bf_node_int(node, "transA", 0) && channels_of(b->graph, node) > 0) {
        bf_node_remove_attr(node, "transA");
        int rows = bf_build_transpose(b, node->inputs[0], 2, (int64_t[]){1, 0});
        bf_build_set_input(b, b->node, 0, rows);
    }
    return b->status;
}

static bool is_float_gemm(const bf_graph *graph, const bf_node *node)
{
    if (!bf_node_is(node, "Gemm") || !bf_node_is_complete(node, 2))
        return false;
    return graph->values[node->inputs[0]].tensor.dtype == BF_FLOAT ||
           graph->values[node->inputs[1]].tensor.dtype == BF_FLOAT;
}

static bf_status run(bf_graph *graph, bf_arena *arena, bf_error *err)
{
    bf_uses *uses;
    BF_TRY(bf_graph_uses(graph, arena, &uses, err));
    for (int n = 0, end = graph->node_count; n < end; n++) {
        if (is_float_gemm(graph, &graph->nodes[n]))
            BF_TRY(make_plain(&(bf_builder){graph, n, BF_OK, err}, uses, arena));
    }
    return bf_graph_tidy(graph, err);
}

bf_status bf_pass_plain_gemms(bf_graph *graph, bf_error *err)
{
    bf_arena arena = {0};
    bf_status status = run(graph, &arena, err);
    bf_arena_clear(&arena);
    return status;
}
