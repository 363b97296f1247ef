/* Finds the layers, their weights and their biases. */
#include "common/base/util.h"
#include "coordinator/prepare/place/placer.h"

/* Beyond this, bit operations at float widths no longer fit in 64 bits. */
static const int64_t MAX_MACS = INT64_MAX >> 11;

typedef struct {
    int operand; /* which of the node's inputs */
    int value;   /* the constant, or BF_NONE */
    int axis;
    bool transposed;
} weight_use;

static const bf_shape *input_shape(const bf_placer *placer, const bf_node *node, int index)
{
    return &bf_place_tensor(placer, node->inputs[index])->shape;
}

/* The axis of an operand along which the node's outputs differ. */
static int channel_axis(const bf_placer *placer, const bf_node *node, int operand)
{
    int rank = input_shape(placer, node, operand)->rank;
    if (bf_node_is(node, "Gather"))
        return bf_place_axis(placer, node, node->inputs[0], 0);
    if (bf_node_is(node, "MatMul"))
        return BF_MAX(rank - 2 + operand, 0);
    if (bf_node_is(node, "Gemm"))
        return operand ? !bf_node_int(node, "transB", 0) : bf_node_int(node, "transA", 0) != 0;
    return operand == 1 && bf_node_is(node, "ConvTranspose");
}

static weight_use find_weight(const bf_placer *placer, const bf_node *node)
{
    weight_use use = {.operand = bf_place_varies(placer, node->inputs[0])};
    use.value = node->inputs[use.operand];
    use.axis = channel_axis(placer, node, use.operand);
    const bf_node *source;
    while ((source = bf_place_producer(placer, use.value)) && bf_node_is(source, "Transpose")) {
        use.axis = bf_place_source_axis(placer, source, use.axis);
        use.value = source->inputs[0];
        use.transposed = true;
    }
    const bf_tensor *weight = bf_graph_constant(placer->graph, use.value);
    if (!weight || weight->dtype != BF_FLOAT || bf_shape_elements(&weight->shape) == 0)
        use.value = BF_NONE;
    return use;
}

static bool is_layer(const bf_placer *placer, int index)
{
    const bf_node *node = &placer->graph->nodes[index];
    if (placer->operator_of[index] == BF_NONE)
        return false;
    if (bf_node_is(node, "Gather"))
        return !bf_place_varies(placer, node->inputs[0]) &&
               input_shape(placer, node, 0)->rank >= 2 &&
               find_weight(placer, node).value != BF_NONE;
    return bf_place_kind(node) == BF_OP_PRODUCT &&
           bf_place_tensor(placer, node->outputs[0])->dtype == BF_FLOAT;
}

static int weight_site(bf_placer *placer, const bf_node *node, const weight_use *use)
{
    if (use->value == BF_NONE)
        return BF_NONE;
    if (placer->net->grid_of[use->value] != BF_NONE)
        return placer->net->grid_of[use->value];
    const bf_shape *shape = &bf_place_tensor(placer, use->value)->shape;
    int site = bf_place_add_site(placer, node->name, use->value, bf_shape_elements(shape));
    placer->net->sites[site].axis = use->axis;
    return site;
}

static int64_t spatial_attribute(const bf_node *node, const char *name, int axis)
{
    const bf_attr *attr = bf_node_attr(node, name, BF_ATTR_INTS);
    return attr && axis < attr->count ? BF_MAX(attr->ints[axis], 1) : 1;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* With a stride, only every so-manyth tap of a transposed convolution meets a given output. */
static int64_t transposed_depth(const bf_node *node, const bf_shape *weight)
{
    int64_t depth = weight->dims[0] / BF_MAX(bf_node_int(node, "group", 1), 1);
    for (int axis = 2; axis < weight->rank; axis++) {
        int64_t stride = spatial_attribute(node, "strides", axis - 2);
        int64_t period =
            stride / common_divisor(stride, spatial_attribute(node, "dilations", axis - 2));
        depth *= BF_CEIL_DIV(weight->dims[axis], period);
    }
    return depth;
}

static int64_t layer_depth(const bf_placer *placer, const bf_node *node)
{
    const bf_shape *first = input_shape(placer, node, 0), *second = input_shape(placer, node, 1);
    if (bf_node_is(node, "Gather"))
        return 0;
    if (bf_node_is(node, "MatMul"))
        return first->dims[first->rank - 1];
    if (bf_node_is(node, "Gemm"))
        return first->dims[!bf_node_int(node, "transA", 0)];
    if (bf_node_is(node, "ConvTranspose"))
        return transposed_depth(node, second);
    return bf_shape_span(second, 1, second->rank);
}

/* A transposed convolution counts as the plain one over its zero-filled input. */
static int64_t layer_macs(const bf_placer *placer, const bf_layer *layer)
{
    const bf_node *node = &placer->graph->nodes[layer->node];
    const bf_shape *output = &bf_place_tensor(placer, node->outputs[0])->shape;
    int64_t macs = layer->depth * bf_shape_elements(output);
    if (bf_node_is(node, "ConvTranspose"))
        macs = bf_shape_elements(input_shape(placer, node, 1)) * output->dims[0] *
               bf_shape_span(output, 2, output->rank);
    return bf_place_share(placer, macs);
}

/* A constant that is also a weight reaches its readers dequantized, so it cannot be a bias. */
static bool is_bias(const bf_placer *placer, int value, int64_t channels)
{
    const bf_tensor *bias = bf_graph_constant(placer->graph, value);
    return bias && bias->dtype == BF_FLOAT && placer->net->grid_of[value] == BF_NONE &&
           bf_shape_elements(&bias->shape) == channels &&
           (channels == 1 || bias->shape.dims[bias->shape.rank - 1] == channels);
}

static void take_bias_add(const bf_placer *placer, bf_layer *layer, int64_t channels)
{
    int user = bf_place_sole_user(placer, layer->output);
    if (user == BF_NONE || placer->operator_of[user] != placer->operator_of[layer->node])
        return;
    const bf_node *add = &placer->graph->nodes[user];
    if (!bf_node_is(add, "Add"))
        return;
    int bias = add->inputs[add->inputs[0] == layer->output];
    if (!is_bias(placer, bias, channels) ||
        !bf_shape_equal(&bf_place_tensor(placer, layer->output)->shape,
                        &bf_place_tensor(placer, add->outputs[0])->shape))
        return;
    layer->bias = bias;
    layer->bias_node = user;
    layer->output = add->outputs[0];
}

static bool has_linear_form(const bf_placer *placer, const bf_node *node, const weight_use *use)
{
    if (use->operand != 1)
        return false;
    if (bf_node_is(node, "MatMul"))
        return input_shape(placer, node, 1)->rank == 2;
    if (use->transposed || !bf_place_varies(placer, node->inputs[0]))
        return false;
    if (bf_node_is(node, "Gemm"))
        return bf_node_float(node, "alpha", 1) == 1 && bf_node_float(node, "beta", 1) == 1 &&
               !bf_node_int(node, "transA", 0);
    return bf_node_is(node, "Conv") || bf_node_int(node, "group", 1) == 1;
}

static void make_linear_if_possible(const bf_placer *placer, bf_layer *layer)
{
    const bf_node *node = &placer->graph->nodes[layer->node];
    weight_use use = find_weight(placer, node);
    if (use.value == BF_NONE || use.axis != placer->net->sites[layer->weight].axis ||
        !has_linear_form(placer, node, &use))
        return;
    int64_t channels = bf_place_tensor(placer, use.value)->shape.dims[use.axis];
    int bias = bf_node_input(node, 2);
    if (bias != BF_NONE && !is_bias(placer, bias, channels))
        return;
    layer->linear = true;
    layer->input = node->inputs[0];
    layer->bias = bias;
    if (bf_node_is(node, "MatMul"))
        take_bias_add(placer, layer, channels);
}

bf_status bf_place_layers(bf_placer *placer, bf_error *err)
{
    bf_net *net = placer->net;
    for (int i = 0; i < placer->graph->node_count; i++) {
        if (!is_layer(placer, i))
            continue;
        const bf_node *node = &placer->graph->nodes[i];
        weight_use use = find_weight(placer, node);
        bf_layer layer = {.node = i,
                          .weight = weight_site(placer, node, &use),
                          .input = BF_NONE,
                          .bias = BF_NONE,
                          .bias_node = BF_NONE,
                          .output = node->outputs[0],
                          .depth = layer_depth(placer, node)};
        BF_APPEND(placer->arena, net->layers, net->layer_count, layer, err);
    }
    net->space.weight_count = net->space.site_count;
    net->space.product_count = net->layer_count;

    BF_ALLOC(placer->arena, net->space.products, net->layer_count, err);
    int64_t total = 0;
    for (int i = 0; i < net->layer_count; i++) {
        make_linear_if_possible(placer, &net->layers[i]);
        net->space.products[i].macs = layer_macs(placer, &net->layers[i]);
        total += net->space.products[i].macs;
        if (total > MAX_MACS)
            return BF_FAIL(err, BF_BAD_INPUT,
                           "one sample takes over 2^52 multiplications; use a smaller input");
    }
    return BF_OK;
}
