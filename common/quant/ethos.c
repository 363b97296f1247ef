/* The NPU reads weights in bricks, and Vela fills with zeros the bricks that a layer's shape leaves
 * partly empty. The figures are those of ethos-u55-128, and of ethos-u85-256 with weights in DRAM.
 */
#include "common/quant/ethos.h"

#include "common/base/util.h"
#include "common/quant/golomb_stream.h"

enum {
    BRICK = 8, /* outputs, and inputs */
    SLAB = 16, /* channels of a feature map */
    CHANNEL_BITS = 80,
    ALIGNMENT = 128,
    /* The U85's other decoder takes codes of 2 bits as they are, after a header. */
    FAST_CODES = 4,
    FAST_HEADER_BITS = 256,
    FAST_FROM = 11000, /* weights; with fewer, it saves less time than memory takes to answer */
};

/* A stream goes through the outputs, the inputs and the taps, by these steps. */
typedef struct {
    int64_t outputs, inputs, taps;
} brick;

bf_ethos_layer bf_ethos_layer_of(bf_storage npu, const bf_net *net, int layer, bool wide)
{
    const bf_node *node = &net->graph->nodes[net->layers[layer].node];
    int site = net->layers[layer].weight;
    const bf_shape *shape = &net->graph->values[net->sites[site].value].tensor.shape;
    bf_qweight outline = bf_qweight_outline(net, site);
    bool convolves = bf_node_is(node, "Conv") || bf_node_is(node, "ConvTranspose");
    int64_t taps = convolves ? bf_shape_span(shape, 2, shape->rank) : 1;
    int64_t groups = bf_node_is(node, "Conv") ? BF_MAX(bf_node_int(node, "group", 1), 1) : 1;
    bool depthwise = groups > 1 && outline.length == taps;
    groups = depthwise ? 1 : groups;
    int64_t phases = 1;
    const bf_attr *strides = bf_node_attr(node, "strides", BF_ATTR_INTS);
    if (npu == BF_ETHOS_U85 && bf_node_is(node, "ConvTranspose"))
        for (int i = 0; strides && i < strides->count; i++)
            phases *= strides->ints[i];
    return (bf_ethos_layer){
        npu,       groups, outline.channels / groups, outline.length / taps, taps, phases,
        depthwise, wide};
}

bf_ethos_layer bf_ethos_layer_at(bf_storage npu, const bf_net *net, int layer,
                                 const bf_point *point)
{
    int input = net->layers[layer].linear ? net->grid_of[net->layers[layer].input] : BF_NONE;
    return bf_ethos_layer_of(npu, net, layer, input != BF_NONE && point->bits[input] == 16);
}

/* Each NPU goes through many inputs for each tap, or through a few inputs' whole kernels: whichever
 * leaves fewer of its multipliers idle. */
static brick u55_brick(const bf_ethos_layer *l)
{
    if (l->depthwise)
        return (brick){SLAB, 1, 4};
    brick deep = {BRICK, l->wide ? 16 : 32, 1}, shallow = {BRICK, BRICK, l->wide ? 2 : 4};
    bool few =
        l->inputs <= BRICK || BF_ROUND_UP(l->inputs, BRICK) * BF_ROUND_UP(l->taps, shallow.taps) <
                                  BF_ROUND_UP(l->inputs, deep.inputs) * l->taps;
    return few ? shallow : deep;
}

static brick u85_brick(const bf_ethos_layer *l)
{
    if (l->depthwise)
        return (brick){SLAB, 1, 10};
    int64_t cycles = l->taps / 5 * 5 + BF_MAX(l->taps % 5, 2);
    if (BF_ROUND_UP(l->inputs, 16) * cycles > BF_ROUND_UP(l->inputs, 64) * l->taps)
        return (brick){BRICK, 64, 1};
    return l->wide ? (brick){BRICK, BRICK, 10} : (brick){BRICK, 16, 5};
}

/* `tally` may be NULL. */
static void add_tap(const bf_ethos_layer *l, const int16_t *codes, brick step, brick at,
                    bf_golomb_tally *tally, bf_golomb_stream *stream)
{
    int64_t depth = BF_MIN(step.inputs, BRICK);
    for (int64_t first = at.inputs; first < at.inputs + step.inputs; first += depth)
        for (int64_t o = at.outputs; o < at.outputs + step.outputs; o++)
            for (int64_t i = first; i < first + depth; i++) {
                bool real = o < l->outputs && i < l->inputs && at.taps < l->taps;
                int8_t code = (int8_t)(real ? codes[(o * l->inputs + i) * l->taps + at.taps] : 0);
                if (tally)
                    bf_golomb_add(tally, code);
                bf_golomb_stream_add(stream, code);
            }
}

/* Vela takes the fast decoder where the usual one would hold the layer up, unless the bytes that it
 * adds would take longer still. That leaves layers of 2 bits that are not sparse. */
static int64_t u85_bits(const bf_golomb_tally *tally, int64_t compressed)
{
    int64_t all = 0;
    int distinct = 0;
    for (int i = 0; i < BF_GOLOMB_CODES; i++) {
        all += tally->counts[i];
        distinct += tally->counts[i] > 0;
    }
    bool fast = distinct <= FAST_CODES && all >= FAST_FROM && !bf_golomb_has_runs(tally);
    return fast ? 2 * all + FAST_HEADER_BITS : compressed;
}

static int64_t group_bits(const bf_ethos_layer *l, const int16_t *codes, bf_golomb_stream *stream)
{
    brick step = l->npu == BF_ETHOS_U55 ? u55_brick(l) : u85_brick(l), at;
    const bool has_two_decoders = l->npu != BF_ETHOS_U55 && !l->depthwise;
    bf_golomb_tally tally = {0};
    for (int64_t slab = 0; slab < l->outputs; slab += SLAB) {
        const int64_t end = BF_MIN(slab + SLAB, l->outputs);
        for (at.inputs = 0; at.inputs < l->inputs; at.inputs += step.inputs)
            for (at.outputs = slab; at.outputs < end; at.outputs += step.outputs)
                for (at.taps = 0; at.taps < BF_ROUND_UP(l->taps, step.taps); at.taps++)
                    add_tap(l, codes, step, at, has_two_decoders ? &tally : NULL, stream);
    }
    const int64_t compressed = bf_golomb_stream_end(stream);
    return has_two_decoders ? u85_bits(&tally, compressed) : compressed;
}

int64_t bf_ethos_code_bits(const bf_ethos_layer *layer, const int16_t *codes)
{
    const int64_t group_size = layer->outputs * layer->inputs * layer->taps;
    bf_golomb_stream stream = {0};
    int64_t bits = 0;
    for (int64_t group = 0; group < layer->groups; group++)
        bits += group_bits(layer, codes + group * group_size, &stream);
    return bits;
}

int64_t bf_ethos_channel_bits(const bf_ethos_layer *layer)
{
    int64_t channels = BF_ROUND_UP(layer->outputs, layer->npu == BF_ETHOS_U85 ? SLAB : 1);
    return layer->groups * layer->phases * BF_ROUND_UP(channels * CHANNEL_BITS, ALIGNMENT);
}
