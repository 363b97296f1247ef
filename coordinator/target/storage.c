#include "coordinator/target/storage.h"

#include <math.h>

#include "common/base/util.h"
#include "coordinator/target/flash.h"
#include "coordinator/target/onnx_size.h"
#include "worker/fit/scales.h"

const char *const bf_storage_names[] = {"packed",    "litert",      "ethos-u55",
                                        "ethos-u85", "onnxruntime", NULL};

enum { FLOAT = BF_FLOAT_BITS, HALF = 16 };

static bool is_transposed_convolution(const bf_net *net, int site)
{
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->weight == site && bf_node_is(&net->graph->nodes[layer->node], "ConvTranspose"))
            return true;
    return false;
}

static int container_bits(const bf_net *net, int site, int bits)
{
    if (net->space.storage == BF_PACKED || bits > 8)
        return bits;
    return bits <= 4 && !is_transposed_convolution(net, site) ? 4 : 8;
}

static int64_t weight_bits(const bf_net *net, int site, int id)
{
    const bf_style *style = &net->sites[site].style;
    bf_format format = bf_format_of(id);
    bf_qweight outline = bf_qweight_outline_as(net, site, id);
    int64_t codes = net->space.elements[site] * container_bits(net, site, format.bits);
    if (format.bits == FLOAT)
        return codes;
    int64_t grids = style->per_tensor ? 1 : outline.channels * bf_qweight_groups(&outline);
    return codes + grids * ((format.group ? HALF : FLOAT) + bf_codes_zero_bits(style, format.bits));
}

/* Rounding gives a bias to a linear layer that had none. In LiteRT it has a scale of its own. */
static void add_bias(const bf_net *net, const bf_layer *layer)
{
    int64_t channels = bf_qweight_outline(net, layer->weight).channels;
    for (int id = 0; id < BF_FORMAT_SLOTS; id++)
        if (id != FLOAT || layer->bias != BF_NONE)
            net->space.stored[layer->weight].at[id] +=
                channels * (net->space.storage == BF_LITERT_FILE ? 2 * FLOAT : FLOAT);
}

/* Of the float constants that are neither weights nor their biases, such as a norm's gains. */
static bf_status count_other_constants(const bf_net *net, bf_arena *scratch, int64_t *elements,
                                       bf_error *err)
{
    const bf_graph *graph = net->graph;
    bool *counted;
    BF_ALLOC(scratch, counted, graph->value_count, err);
    for (int i = 0; i < net->space.weight_count; i++)
        counted[net->sites[i].value] = true;
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->linear && layer->bias != BF_NONE)
            counted[layer->bias] = true;
    for (const bf_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < bf_node_read_count(node); i++) {
            int value = bf_node_read(node, i);
            const bf_tensor *constant = bf_graph_constant(graph, value);
            if (!constant || constant->dtype != BF_FLOAT || counted[value])
                continue;
            counted[value] = true;
            *elements += bf_shape_elements(&constant->shape);
        }
    }
    return BF_OK;
}

static bf_status weigh_packed(bf_net *net, bf_arena *scratch, bf_error *err)
{
    bf_space *space = &net->space;
    for (int site = 0; site < space->weight_count; site++)
        for (int id = 0; id < BF_FORMAT_SLOTS; id++)
            space->stored[site].at[id] = bf_format_is_known(id) ? weight_bits(net, site, id) : 0;
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->linear)
            add_bias(net, layer);
    int64_t others = 0;
    BF_TRY(count_other_constants(net, scratch, &others, err));
    space->fixed_stored_bits = others * FLOAT + space->fixed_weight_bits;
    return BF_OK;
}

bf_status bf_storage_weigh(bf_net *net, const bf_graph *portable, bf_error *err)
{
    bf_space *space = &net->space;
    BF_ALLOC(&net->graph->arena, space->stored, space->site_count, err);
    if (space->storage == BF_ONNXRUNTIME_FILE) {
        bf_onnx_size_sites(net);
        return bf_onnx_size_graph(net, portable, err);
    }
    bf_arena scratch = {0};
    bf_status status = bf_storage_compresses(space->storage) ? bf_flash_estimate(net, &scratch, err)
                                                             : weigh_packed(net, &scratch, err);
    bf_arena_clear(&scratch);
    return status;
}

bf_status bf_storage_of_weight(const bf_net *net, int site, int format, const bf_hash *weight,
                               bf_widths inputs, const bf_blobs *blobs, int64_t *bits,
                               bf_error *err)
{
    *bits = net->space.stored[site].at[format];
    if (!bf_storage_compresses(net->space.storage) || format == FLOAT)
        return BF_OK;
    bf_arena scratch = {0};
    bf_qweight codes;
    bf_status status = bf_qweight_load(net, site, blobs, weight, &scratch, &codes, err);
    if (status == BF_OK)
        *bits = bf_flash_of_weight(net, site, &codes, inputs);
    bf_arena_clear(&scratch);
    return status;
}

typedef struct {
    const bf_net *net;
    const bf_point *point;
    const bf_blobs *blobs;
    _Atomic int64_t bits;
} weighing;

static bf_status correct_site(void *user, size_t index, bf_error *err)
{
    weighing *w = user;
    const bf_net *net = w->net;
    const int site = (int)index, format = w->point->formats[site];
    bf_widths inputs = 0;
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->weight == site && layer->linear && net->grid_of[layer->input] != BF_NONE)
            inputs |= BF_WIDTH(w->point->bits[net->grid_of[layer->input]]);
    int64_t real;
    BF_TRY(bf_storage_of_weight(net, site, format, &w->point->weights[site], inputs, w->blobs,
                                &real, err));
    w->bits += real - net->space.stored[site].at[format];
    return BF_OK;
}

bf_status bf_storage_of_point(const bf_net *net, const bf_point *point, const bf_blobs *blobs,
                              int64_t *bits, bf_error *err)
{
    weighing w = {net, point, blobs,
                  bf_space_usage(&net->space, point->formats).of[BF_STORED_SIZE]};
    if (bf_storage_compresses(net->space.storage))
        BF_TRY(bf_parallel_try(blobs->parallel, (size_t)net->space.weight_count, INFINITY,
                               correct_site, &w, err));
    *bits = w.bits;
    return BF_OK;
}
