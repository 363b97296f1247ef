#include "coordinator/prepare/place.h"

#include "coordinator/prepare/place/placer.h"

static const bf_widths DEFAULT_ACTIVATION_BITS =
    BF_WIDTH(3) | BF_WIDTH(4) | BF_WIDTH(5) | BF_WIDTH(6) | BF_WIDTH(8);

static void trace_node(bf_placer *placer, const bf_node *node)
{
    bf_value_facts made = {.fixed = true};
    for (int i = 0; i < node->input_count; i++) {
        if (bf_place_varies(placer, node->inputs[i])) {
            made.fixed = false;
            made.after_layer |= placer->facts[node->inputs[i]].after_layer;
        }
    }
    made.after_layer |= !made.fixed && bf_place_kind(node) == BF_OP_PRODUCT;
    for (int i = 0; i < node->output_count; i++)
        if (node->outputs[i] != BF_NONE)
            placer->facts[node->outputs[i]] = made;
}

static bf_status start(bf_placer *placer, bf_error *err)
{
    const bf_graph *graph = placer->graph;
    bf_net *net = placer->net;
    BF_TRY(bf_graph_uses(graph, &placer->scratch, &placer->uses, err));
    BF_ALLOC(&placer->scratch, placer->facts, graph->value_count, err);
    BF_ALLOC(placer->arena, net->grid_of, graph->value_count, err);
    BF_ALLOC(placer->arena, net->sites, graph->value_count, err);
    BF_ALLOC(placer->arena, net->space.elements, graph->value_count, err);
    BF_ALLOC(placer->arena, net->space.widths, graph->value_count, err);
    for (int i = 0; i < graph->value_count; i++) {
        net->grid_of[i] = BF_NONE;
        placer->facts[i].fixed = true;
    }
    for (int i = 0; i < graph->input_count; i++)
        placer->facts[graph->inputs[i]].fixed = false;
    for (int i = 0; i < graph->node_count; i++)
        trace_node(placer, &graph->nodes[i]);
    return BF_OK;
}

static void offer_widths(const bf_placer *placer, const bf_place_options *options)
{
    bf_net *net = placer->net;
    for (int i = 0; i < net->space.site_count; i++) {
        bf_site *site = &net->sites[i];
        bool weight = i < net->space.weight_count;
        bf_widths given = weight ? options->weight_bits : options->activation_bits;
        site->may_widen = !given;
        site->style = (bf_style){.method = weight ? "compensated" : "mse", .symmetric = weight};
        site->style.per_tensor = weight && bf_place_tensor(placer, site->value)->shape.rank == 1;
        net->space.widths[i] = given ? given : DEFAULT_ACTIVATION_BITS | (weight ? BF_WIDTH(2) : 0);
    }
    for (int i = 0; i < net->layer_count; i++)
        net->layers[i].accumulator_bits = net->layers[i].depth ? options->max_accumulator_bits : 0;
    net->resources.float_weights = BF_SAVE_FLOAT;
}

static bf_status place(bf_placer *placer, const bf_place_options *options, bf_error *err)
{
    if (options->target || options->config)
        return BF_FAIL(err, BF_BAD_INPUT, "--target and --config are not available in this build");
    BF_TRY(start(placer, err));
    BF_TRY(bf_place_fuse(placer, err));
    BF_TRY(bf_place_schedule(placer, err));
    BF_TRY(bf_place_layers(placer, err));
    BF_TRY(bf_place_outputs(placer, err));
    BF_TRY(bf_place_activations(placer, err));
    BF_TRY(bf_place_cuts(placer, err));
    offer_widths(placer, options);
    return BF_OK;
}

bf_status bf_net_place(bf_graph *specialised, int batch, const bf_place_options *options,
                       const bf_log *log, bf_net **out, bf_error *err)
{
    bf_placer placer = {.graph = specialised, .arena = &specialised->arena, .log = log};
    placer.net = bf_arena_copy(placer.arena, &(bf_net){.graph = specialised, .batch = batch},
                               sizeof *placer.net);
    bf_status status = placer.net ? place(&placer, options, err) : BF_NO_MEMORY(err);
    bf_arena_clear(&placer.scratch);
    if (status == BF_OK)
        *out = placer.net;
    else
        bf_graph_free(specialised);
    return status;
}
