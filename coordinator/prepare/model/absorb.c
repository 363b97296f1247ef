/* Folds what follows a layer into it, for as long as that is y = scale * x + shift with constants
 * of one element a channel: batch normalisation, Add, Sub, Mul and Div. */
#include <math.h>

#include "coordinator/prepare/model/passes.h"

typedef struct {
    double scale, shift;
} affine;

typedef struct {
    bf_graph *graph;
    const bf_uses *uses;
    int node;
    int64_t channels;
    int rank, trailing; /* of the output: its axes, or -1, and those after the channels */
    bool may_scale;     /* the weight is its alone */
    /* What has been taken in so far: */
    affine *total, *next;
    int output;
    int bias;      /* a constant that may be overwritten with the bias, or BF_NONE */
    int bias_node; /* the first node that shifts, or BF_NONE */
    bool scaled;
} layer;

/* A MatMul's weight may be a shared one, behind a Transpose. */
static const bf_tensor *find_weight(const layer *l, const bf_node *node, bool *transposed)
{
    int value = node->inputs[1], producer = l->uses[value].producer;
    *transposed = false;
    if (producer == BF_NONE)
        return bf_float_constant(l->graph, value);
    const bf_node *source = &l->graph->nodes[producer];
    const bf_attr *order = bf_node_attr(source, "perm", BF_ATTR_INTS);
    if (!bf_node_is(node, "MatMul") || !bf_node_is(source, "Transpose"))
        return NULL;
    *transposed = !order || (order->count == 2 && order->ints[0] == 1);
    return bf_float_constant(l->graph, bf_node_input(source, 0));
}

static bool describe(layer *l)
{
    const bf_node *node = &l->graph->nodes[l->node];
    if (!bf_node_is_product(node) || !bf_node_is_complete(node, 2))
        return false;
    bool transposed;
    const bf_tensor *weight = find_weight(l, node, &transposed);
    bool convolves = bf_node_is_any(node, "Conv ConvTranspose");
    if (!weight || (convolves ? weight->shape.rank < 3 : weight->shape.rank != 2))
        return false;
    l->output = node->outputs[0];
    l->rank = bf_node_is(node, "MatMul") ? bf_value_rank(l->graph, l->output) : weight->shape.rank;
    l->trailing = weight->shape.rank - 2;
    l->may_scale = bf_graph_constant(l->graph, node->inputs[1]) &&
                   bf_value_is_private(l->graph, l->uses, node->inputs[1]);
    bool leading = bf_node_is(node, "Conv") || transposed ||
                   (bf_node_is(node, "Gemm") && bf_node_int(node, "transB", 0));
    l->channels = weight->shape.dims[!leading];
    if (bf_node_is(node, "ConvTranspose")) {
        int64_t groups = bf_node_int(node, "group", 1);
        if (groups < 1 || weight->shape.dims[0] % groups != 0)
            return false;
        l->channels *= groups;
    }
    return true;
}

/* Whether broadcasting gives each channel one element of the constant, and adds no axis. */
static bool is_per_channel(const layer *l, const bf_tensor *constant)
{
    const bf_shape *shape = &constant->shape;
    if (shape->rank > (l->rank < 0 ? 1 : l->rank))
        return false;
    int axis = shape->rank - 1 - l->trailing;
    int64_t count = bf_shape_elements(shape);
    return count == 1 || (count == l->channels && axis >= 0 && shape->dims[axis] == count);
}

static bool read_arithmetic(layer *l, const bf_node *node)
{
    if (node->input_count != 2)
        return false;
    bool first = node->inputs[0] == l->output;
    const bf_tensor *constant = bf_float_constant(l->graph, node->inputs[first]);
    if (!constant || !is_per_channel(l, constant) || (!first && bf_node_is(node, "Div")))
        return false;
    bool scalar = bf_shape_elements(&constant->shape) == 1;
    for (int64_t c = 0; c < l->channels; c++) {
        double x = bf_tensor_real(constant, scalar ? 0 : c);
        if (bf_node_is(node, "Add"))
            l->next[c] = (affine){1, x};
        else if (bf_node_is(node, "Sub"))
            l->next[c] = first ? (affine){1, -x} : (affine){-1, x};
        else
            l->next[c] = (affine){bf_node_is(node, "Mul") ? x : 1 / x, 0};
    }
    return true;
}

static const float *channel_list(const layer *l, int value)
{
    const bf_tensor *list = bf_float_constant(l->graph, value);
    return list && list->shape.rank == 1 && list->shape.dims[0] == l->channels ? list->data : NULL;
}

static bool read_batch_norm(layer *l, const bf_node *node)
{
    if (node->input_count != 5 || l->rank != l->trailing + 2 ||
        bf_node_int(node, "training_mode", 0))
        return false;
    const float *scale = channel_list(l, node->inputs[1]), *bias = channel_list(l, node->inputs[2]);
    const float *mean = channel_list(l, node->inputs[3]),
                *variance = channel_list(l, node->inputs[4]);
    if (!scale || !bias || !mean || !variance)
        return false;
    double epsilon = bf_node_float(node, "epsilon", 1e-5F);
    for (int64_t c = 0; c < l->channels; c++) {
        double factor = scale[c] / sqrt(variance[c] + epsilon);
        l->next[c] = (affine){factor, bias[c] - factor * mean[c]};
    }
    return true;
}

static bool read_step(layer *l, const bf_node *node)
{
    if (!bf_node_is_complete(node, 2) || node->output_count != 1)
        return false;
    if (bf_node_is(node, "BatchNormalization"))
        return read_batch_norm(l, node);
    return bf_node_is_any(node, "Add Sub Mul Div") && read_arithmetic(l, node);
}

/* Beyond this a constant is a mask, which would swamp the grid of a weight or a bias. */
static const double LARGEST_FACTOR = 1e20;

static bool absorb_next(layer *l)
{
    if (!bf_value_is_private(l->graph, l->uses, l->output))
        return false;
    int index = l->uses[l->output].users[0];
    bf_node *node = &l->graph->nodes[index];
    if (!read_step(l, node))
        return false;
    bool scales = false;
    for (int64_t c = 0; c < l->channels; c++) {
        affine step = l->next[c], before = l->total[c];
        l->next[c] = (affine){step.scale * before.scale, step.scale * before.shift + step.shift};
        if (!(fabs(l->next[c].scale) < LARGEST_FACTOR && fabs(l->next[c].shift) < LARGEST_FACTOR))
            return false;
        scales |= step.scale != 1;
    }
    if (scales && !l->may_scale)
        return false;
    affine *spare = l->total;
    l->total = l->next;
    l->next = spare;
    l->scaled |= scales;
    if (l->bias_node == BF_NONE && !bf_node_is_any(node, "Mul Div")) {
        l->bias_node = index;
        int constant = node->inputs[node->input_count == 5 ? 2 : node->inputs[0] == l->output];
        if (l->bias == BF_NONE && bf_value_is_private(l->graph, l->uses, constant))
            l->bias = constant;
    }
    l->output = node->outputs[0];
    node->output_count = 0;
    return true;
}

static bf_status scale_weight(const layer *l, bf_error *err)
{
    const bf_node *node = &l->graph->nodes[l->node];
    const bf_tensor *weight = &l->graph->values[node->inputs[1]].tensor;
    BF_TRY(bf_graph_set_constant(l->graph, node->inputs[1], weight, err));
    float *data = weight->data; /* the fresh copy */
    const bf_shape *shape = &weight->shape;
    bool leading =
        bf_node_is(node, "Conv") || (bf_node_is(node, "Gemm") && bf_node_int(node, "transB", 0));
    int64_t taps = bf_shape_span(shape, 2, shape->rank);
    int64_t rows_in_group = leading ? 1 : shape->dims[0] / (l->channels / shape->dims[1]);
    for (int64_t row = 0; row < shape->dims[0]; row++) {
        for (int64_t column = 0; column < shape->dims[1]; column++) {
            int64_t channel = leading ? row : row / rows_in_group * shape->dims[1] + column;
            for (int64_t tap = 0; tap < taps; tap++, data++)
                *data = (float)(*data * l->total[channel].scale);
        }
    }
    return BF_OK;
}

static bf_status store_bias(layer *l, bf_arena *arena, bf_error *err)
{
    float *data;
    BF_ALLOC(arena, data, l->channels, err);
    for (int64_t c = 0; c < l->channels; c++)
        data[c] = (float)l->total[c].shift;
    bf_tensor bias = {BF_FLOAT, {1, {l->channels}}, data};
    if (l->bias != BF_NONE)
        return bf_graph_set_constant(l->graph, l->bias, &bias, err);
    bf_builder b = {l->graph, l->node, BF_OK, err};
    l->bias = bf_build_constant(&b, "bias", &bias);
    return b.status;
}

static bf_status rewrite(layer *l, bf_arena *arena, bf_error *err)
{
    bf_node *node = &l->graph->nodes[l->node];
    bool biased = l->bias_node != BF_NONE || bf_node_input(node, 2) != BF_NONE;
    if (l->scaled)
        BF_TRY(scale_weight(l, err));
    if (biased)
        BF_TRY(store_bias(l, arena, err));
    if (l->bias_node == BF_NONE || !bf_node_is(node, "MatMul")) {
        node->outputs[0] = l->output;
        return biased ? bf_graph_set_input(l->graph, l->node, 2, l->bias, err) : BF_OK;
    }
    bf_node *add = &l->graph->nodes[l->bias_node];
    add->op = "Add";
    add->attr_count = 0;
    add->input_count = 2;
    add->inputs[0] = node->outputs[0];
    add->inputs[1] = l->bias;
    add->output_count = 1;
    add->outputs[0] = l->output;
    return BF_OK;
}

static bf_status absorb_into(layer *l, bf_arena *arena, bf_error *err)
{
    const bf_node *node = &l->graph->nodes[l->node];
    int given = bf_node_input(node, 2);
    const float *bias = channel_list(l, given);
    if (given != BF_NONE && !bias)
        return BF_OK;
    l->bias = bias && bf_value_is_private(l->graph, l->uses, given) ? given : BF_NONE;
    l->bias_node = BF_NONE;
    BF_ALLOC(arena, l->total, l->channels, err);
    BF_ALLOC(arena, l->next, l->channels, err);
    for (int64_t c = 0; c < l->channels; c++)
        l->total[c] = (affine){1, bias ? bias[c] : 0};
    while (absorb_next(l))
        continue;
    return l->output == node->outputs[0] ? BF_OK : rewrite(l, arena, err);
}

bf_status bf_pass_absorb(bf_graph *graph, bf_error *err)
{
    bf_arena arena = {0}, scratch = {0};
    bf_uses *uses;
    bf_status status = bf_graph_uses(graph, &arena, &uses, err);
    for (int n = 0; n < graph->node_count && status == BF_OK; n++) {
        layer l = {.graph = graph, .uses = uses, .node = n};
        if (describe(&l))
            status = absorb_into(&l, &scratch, err);
        bf_arena_clear(&scratch);
    }
    bf_arena_clear(&arena);
    return status == BF_OK ? bf_graph_tidy(graph, err) : status;
}
