#include "common/quant/pairs.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"

static bool multiplies_in_pairs(const bf_net *net, const bf_layer *layer, const bf_shape *weight)
{
    const bf_node *node = &net->graph->nodes[layer->node];
    if (!layer->linear || bf_node_is(node, "ConvTranspose"))
        return false;
    int64_t groups = bf_node_int(node, "group", 1);
    bool depthwise = groups > 1 && groups == weight->dims[0] && weight->dims[1] == 1;
    /* Whatever widths the input is offered, so that a plan rounds alike in any search. */
    return !depthwise && net->grid_of[layer->input] != BF_NONE;
}

bf_pairing bf_pairing_of(const bf_net *net, int site)
{
    const bf_shape *shape = &net->graph->values[net->sites[site].value].tensor.shape;
    int64_t taps = bf_shape_span(shape, 2, shape->rank);
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->weight == site && multiplies_in_pairs(net, layer, shape))
            return (bf_pairing){(size_t)(bf_qweight_outline(net, site).length / taps),
                                (size_t)taps};
    return (bf_pairing){0};
}

/* Goes through a row's places with the inputs running fastest. */
typedef struct {
    bf_pairing pairing;
    size_t input, tap;
} cursor;

static bool next_pair(cursor *c, size_t places[2])
{
    for (int i = 0; i < 2; i++) {
        if (c->tap == c->pairing.taps)
            return false;
        places[i] = c->input * c->pairing.taps + c->tap;
        if (++c->input == c->pairing.inputs) {
            c->input = 0;
            c->tap++;
        }
    }
    return true;
}

float bf_pairs_largest(bf_pairing pairing, const float *row)
{
    float largest = 0;
    size_t at[2];
    for (cursor c = {pairing, 0, 0}; next_pair(&c, at);)
        largest = BF_MAX(largest, fabsf(row[at[0]] + row[at[1]]));
    return largest;
}

bool bf_pairs_fit(bf_pairing pairing, const bf_qweight *weight)
{
    size_t at[2];
    for (int64_t channel = 0; channel < weight->channels; channel++) {
        const int16_t *row = weight->codes + channel * weight->length;
        for (cursor c = {pairing, 0, 0}; next_pair(&c, at);)
            if (abs(row[at[0]] + row[at[1]]) > BF_PAIR_LIMIT)
                return false;
    }
    return true;
}

void bf_pairs_clip(bf_pairing pairing, bf_qweight *weight)
{
    size_t at[2];
    for (int64_t channel = 0; channel < weight->channels; channel++) {
        int16_t *row = weight->codes + channel * weight->length;
        for (cursor c = {pairing, 0, 0}; next_pair(&c, at);) {
            int sum = row[at[0]] + row[at[1]];
            int excess = sum - BF_CLAMP(sum, -BF_PAIR_LIMIT, BF_PAIR_LIMIT);
            row[at[0]] = (int16_t)(row[at[0]] - excess / 2);
            row[at[1]] = (int16_t)(row[at[1]] - (excess - excess / 2));
        }
    }
}
