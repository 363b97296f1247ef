/* The stored form of a net: a version, the packed graph, then the tables.
 *
 * Reading a model renumbers its values, so the tables name a value by the order in which the graph
 * first mentions it, which both sides can work out. */
#include "common/quant/net.h"

#include <limits.h>

#include "common/graph/packed.h"
#include "common/wire/pack.h"

enum { NET_VERSION = 2 };

static const char WHAT[] = "the prepared model";
static const bf_widths ALL_WIDTHS = (BF_WIDTH(9) - BF_WIDTH(2)) | BF_WIDTH(16) | BF_WIDTH(32);
static const int64_t MAX_AMOUNT = INT64_MAX >> 11; /* leaves room to multiply by two widths */

typedef struct {
    int count;
    int *value_at; /* by position */
    int *position; /* by value, counting from 1; 0 where it is never mentioned */
} numbering;

static void mention(numbering *numbers, const int *values, int count)
{
    for (int i = 0; i < count; i++) {
        if (values[i] != BF_NONE && !numbers->position[values[i]]) {
            numbers->value_at[numbers->count] = values[i];
            numbers->position[values[i]] = ++numbers->count;
        }
    }
}

static bf_status number_values(const bf_graph *graph, bf_arena *arena, numbering *out,
                               bf_error *err)
{
    BF_ALLOC(arena, out->value_at, graph->value_count, err);
    BF_ALLOC(arena, out->position, graph->value_count, err);
    mention(out, graph->inputs, graph->input_count);
    for (int i = 0; i < graph->node_count; i++) {
        mention(out, graph->nodes[i].inputs, graph->nodes[i].input_count);
        mention(out, graph->nodes[i].captures, graph->nodes[i].capture_count);
        mention(out, graph->nodes[i].outputs, graph->nodes[i].output_count);
    }
    mention(out, graph->outputs, graph->output_count);
    return BF_OK;
}

/* Packing */

typedef struct {
    const bf_net *net;
    bf_buffer *out;
    numbering numbers;
    bool for_jobs; /* fields that only the search reads get fixed values */
} packer;

static void pack_value(const packer *p, int value)
{
    bf_pack_int(p->out, value == BF_NONE ? BF_NONE : p->numbers.position[value] - 1);
}

static void pack_values(const packer *p, const int *values, int count)
{
    bf_pack_int(p->out, count);
    for (int i = 0; i < count; i++)
        pack_value(p, values[i]);
}

static void pack_site(const packer *p, int index)
{
    const bf_site *site = &p->net->sites[index];
    bf_pack_text(p->out, site->name);
    pack_value(p, site->value);
    bf_pack_int(p->out, site->axis);
    bf_pack_int(p->out, site->may_widen && !p->for_jobs);
    bf_pack_text(p->out, site->style.method);
    bf_pack_real(p->out, site->style.argument);
    bf_pack_int(p->out, site->style.symmetric);
    bf_pack_int(p->out, site->style.narrow);
    bf_pack_int(p->out, site->style.small_pairs);
    bf_pack_int(p->out, site->style.power_of_two);
    bf_pack_int(p->out, site->style.signed_16_bit);
    bf_pack_int(p->out, site->style.per_tensor);
    bf_pack_int(p->out, site->style.group);
    bf_pack_int(p->out, site->style.equalise && !p->for_jobs);
    bf_pack_int(p->out, site->style.grid);
    bf_pack_int(p->out, (int64_t)(p->for_jobs ? ALL_WIDTHS : p->net->space.widths[index]));
    bf_pack_int(p->out, p->net->space.elements[index]);
}

static void pack_layer(const packer *p, int index)
{
    const bf_layer *layer = &p->net->layers[index];
    const bf_product *product = &p->net->space.products[index];
    bf_pack_int(p->out, layer->node);
    bf_pack_int(p->out, layer->weight);
    bf_pack_int(p->out, layer->linear);
    pack_value(p, layer->input);
    pack_value(p, layer->bias);
    bf_pack_int(p->out, layer->bias_node);
    pack_value(p, layer->output);
    bf_pack_int(p->out, layer->depth);
    bf_pack_int(p->out, layer->accumulator_bits);
    bf_pack_int(p->out, product->sites[0]);
    bf_pack_int(p->out, product->sites[1]);
    bf_pack_int(p->out, product->macs);
}

static void pack_stage(const packer *p, int index)
{
    const bf_stage *stage = &p->net->stages[index];
    const bf_cut *cut = &p->net->space.cuts[index];
    bf_pack_int(p->out, stage->node_count);
    pack_values(p, stage->live, stage->live_count);
    bf_pack_int(p->out, cut->fixed_bits);
    bf_pack_int(p->out, cut->term_count);
    for (int i = 0; i < cut->term_count; i++) {
        bf_pack_int(p->out, cut->terms[i].site);
        bf_pack_int(p->out, cut->terms[i].elements);
    }
}

static void pack_link(const packer *p, const bf_link *link)
{
    bf_pack_int(p->out, link->site_count);
    for (int i = 0; i < link->site_count; i++)
        bf_pack_int(p->out, link->sites[i]);
    bf_pack_int(p->out, link->tuple_count);
    for (int i = 0; i < link->tuple_count; i++)
        for (int j = 0; j < link->site_count; j++)
            bf_pack_int(p->out, link->tuples[i][j]);
}

/* Only for the plain formats: a stored run has the sizes of its own points. */
static void pack_stored_sizes(const packer *p)
{
    const bf_space *space = &p->net->space;
    bool known = space->stored && !p->for_jobs;
    bf_pack_int(p->out, known);
    if (!known)
        return;
    bf_pack_int(p->out, space->fixed_stored_bits);
    for (int site = 0; site < space->site_count; site++)
        for (int id = 0; (id = bf_formats_next(BF_PLAIN_FORMATS, id));)
            bf_pack_int(p->out, space->stored[site].at[id]);
}

static void pack_tables(const packer *p)
{
    const bf_net *net = p->net;
    const bf_space *space = &net->space;
    bf_pack_int(p->out, net->batch);
    bf_pack_int(p->out, p->for_jobs ? BF_SAVE_FLOAT : net->resources.float_weights);
    bf_pack_int(p->out, net->resources.half_precision);
    bf_pack_int(p->out, p->for_jobs ? 0 : space->fixed_weight_bits);
    bf_pack_int(p->out, p->for_jobs ? 0 : net->constant_bytes);
    bf_pack_int(p->out, p->for_jobs ? 0 : net->source_bytes);
    bf_pack_int(p->out, net->integer_only && !p->for_jobs);
    bf_pack_int(p->out, net->packs_int4 && !p->for_jobs);
    bf_pack_int(p->out, space->site_count);
    bf_pack_int(p->out, space->weight_count);
    for (int i = 0; i < space->site_count; i++)
        pack_site(p, i);
    pack_stored_sizes(p);
    for (int i = 0; i < p->numbers.count; i++)
        bf_pack_int(p->out, net->grid_of[p->numbers.value_at[i]]);
    bf_pack_int(p->out, net->layer_count);
    for (int i = 0; i < net->layer_count; i++)
        pack_layer(p, i);
    bf_pack_int(p->out, space->cut_count);
    for (int i = 0; i < space->cut_count; i++)
        pack_stage(p, i);
    int link_count = p->for_jobs ? 0 : space->link_count;
    bf_pack_int(p->out, link_count);
    for (int i = 0; i < link_count; i++)
        pack_link(p, &space->links[i]);
    bf_pack_int(p->out, net->target_count);
    for (int i = 0; i < net->target_count; i++) {
        pack_value(p, net->targets[i].value);
        bf_pack_int(p->out, net->targets[i].class_axis);
        pack_values(p, net->targets[i].parts, net->targets[i].part_count);
        bf_pack_int(p->out, net->targets[i].output);
        bf_pack_int(p->out, net->targets[i].ignored);
    }
    bf_padding_pack(&net->padding, p->numbers.value_at, p->numbers.count, p->out);
}

static bf_status put(packer p, bf_span graph, const bf_blobs *blobs, bf_hash *hash, bf_error *err)
{
    bf_buffer bytes = {0};
    p.out = &bytes;
    bf_pack_int(p.out, NET_VERSION);
    bf_pack_bytes(p.out, graph.data, graph.size);
    pack_tables(&p);
    return bf_blobs_put_buffer(blobs, &bytes, hash, err);
}

bf_status bf_net_save(const bf_net *net, const bf_blobs *blobs, bf_net_hashes *out, bf_error *err)
{
    bf_arena scratch = {0};
    bf_buffer graph = {0};
    packer p = {.net = net};
    bf_status status = number_values(net->graph, &scratch, &p.numbers, err);
    if (status == BF_OK)
        status = bf_graph_pack(net->graph, true, blobs, &graph, err);
    if (status == BF_OK)
        status = put(p, bf_buffer_span(&graph), blobs, &out->whole, err);
    p.for_jobs = true;
    if (status == BF_OK)
        status = put(p, bf_buffer_span(&graph), blobs, &out->for_jobs, err);
    bf_buffer_clear(&graph);
    bf_arena_clear(&scratch);
    return status;
}

/* Unpacking */

typedef struct {
    bf_net *net;
    bf_arena *arena;
    bf_reader in;
    int64_t version;
    numbering numbers;
} unpacker;

static void require(unpacker *u, bool holds)
{
    u->in.failed |= !holds;
}

static bool unpack_flag(unpacker *u)
{
    return bf_unpack_int(&u->in, 0, 1);
}

/* In [first, end). */
static int unpack_index(unpacker *u, int first, int end)
{
    return (int)bf_unpack_int(&u->in, first, end - 1);
}

static int unpack_optional_value(unpacker *u)
{
    int position = unpack_index(u, BF_NONE, u->numbers.count);
    return position == BF_NONE ? BF_NONE : u->numbers.value_at[position];
}

/* Always a value of the graph, even after a failure. */
static int unpack_value(unpacker *u)
{
    return u->numbers.value_at[unpack_index(u, 0, u->numbers.count)];
}

static bf_status unpack_values(unpacker *u, int **values, int *count, bf_error *err)
{
    *count = bf_unpack_count(&u->in);
    BF_ALLOC(u->arena, *values, *count, err);
    for (int i = 0; i < *count; i++)
        (*values)[i] = unpack_value(u);
    return BF_OK;
}

static const bf_tensor *tensor_of(const unpacker *u, int value)
{
    return &u->net->graph->values[value].tensor;
}

static void unpack_site(unpacker *u, int index)
{
    bf_space *space = &u->net->space;
    bf_site *site = &u->net->sites[index];
    bool weight = index < space->weight_count;
    site->name = bf_unpack_text(&u->in, u->arena);
    site->value = unpack_value(u);
    const bf_tensor *tensor = tensor_of(u, site->value);
    require(u, tensor->dtype == BF_FLOAT && (tensor->data != NULL) == weight);
    site->axis = unpack_index(u, 0, weight ? tensor->shape.rank : 1);
    site->may_widen = unpack_flag(u);
    site->style.method = bf_unpack_text(&u->in, u->arena);
    site->style.argument = bf_unpack_real(&u->in);
    site->style.symmetric = unpack_flag(u);
    site->style.narrow = unpack_flag(u);
    site->style.small_pairs = unpack_flag(u);
    site->style.power_of_two = unpack_flag(u);
    site->style.signed_16_bit = unpack_flag(u);
    site->style.per_tensor = unpack_flag(u);
    site->style.group = bf_unpack_int(&u->in, 0, BF_MAX_ELEMENTS);
    site->style.equalise = u->version > 1 ? unpack_flag(u) : !weight;
    if (u->version > 1)
        site->style.grid = (bf_weight_grid)bf_unpack_int(&u->in, 0, BF_GRID_FREE);
    space->widths[index] = (bf_widths)bf_unpack_int(&u->in, 1, INT64_MAX);
    require(u, !(space->widths[index] & ~ALL_WIDTHS));
    space->elements[index] = bf_unpack_int(&u->in, 1, BF_MAX_ELEMENTS);
}

static bf_status unpack_stored_sizes(unpacker *u, bf_error *err)
{
    bf_space *space = &u->net->space;
    if (u->version == 1 || !unpack_flag(u))
        return BF_OK;
    space->fixed_stored_bits = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
    BF_ALLOC(u->arena, space->stored, space->site_count, err);
    for (int site = 0; site < space->site_count; site++)
        for (int id = 0; (id = bf_formats_next(BF_PLAIN_FORMATS, id));)
            space->stored[site].at[id] = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
    return BF_OK;
}

static bf_status unpack_sites(unpacker *u, bf_error *err)
{
    bf_net *net = u->net;
    bf_space *space = &net->space;
    space->site_count = unpack_index(u, 0, u->numbers.count + 1);
    space->weight_count = unpack_index(u, 0, space->site_count + 1);
    BF_ALLOC(u->arena, net->sites, space->site_count, err);
    BF_ALLOC(u->arena, space->widths, space->site_count, err);
    BF_ALLOC(u->arena, space->elements, space->site_count, err);
    for (int i = 0; i < space->site_count; i++)
        unpack_site(u, i);
    BF_TRY(unpack_stored_sizes(u, err));

    BF_ALLOC(u->arena, net->grid_of, net->graph->value_count, err);
    for (int i = 0; i < net->graph->value_count; i++)
        net->grid_of[i] = BF_NONE;
    for (int i = 0; i < u->numbers.count; i++)
        net->grid_of[u->numbers.value_at[i]] = unpack_index(u, BF_NONE, space->site_count);
    for (int i = 0; i < space->site_count; i++)
        require(u, net->grid_of[net->sites[i].value] == i);
    return BF_OK;
}

static bool linear_layer_is_whole(const unpacker *u, const bf_layer *layer)
{
    if (layer->weight == BF_NONE || layer->input == BF_NONE)
        return false;
    if (layer->bias == BF_NONE)
        return layer->bias_node == BF_NONE;
    const bf_site *site = &u->net->sites[layer->weight];
    const bf_tensor *bias = tensor_of(u, layer->bias);
    return bias->data && bias->dtype == BF_FLOAT &&
           bf_shape_elements(&bias->shape) == tensor_of(u, site->value)->shape.dims[site->axis];
}

static bf_status unpack_layers(unpacker *u, bf_error *err)
{
    bf_net *net = u->net;
    int node_count = net->graph->node_count;
    net->layer_count = net->space.product_count = bf_unpack_count(&u->in);
    BF_ALLOC(u->arena, net->layers, net->layer_count, err);
    BF_ALLOC(u->arena, net->space.products, net->layer_count, err);
    for (int i = 0; i < net->layer_count; i++) {
        bf_layer *layer = &net->layers[i];
        bf_product *product = &net->space.products[i];
        layer->node = unpack_index(u, i ? layer[-1].node : 0, node_count);
        layer->weight = unpack_index(u, BF_NONE, net->space.weight_count);
        layer->linear = unpack_flag(u);
        layer->input = unpack_optional_value(u);
        layer->bias = unpack_optional_value(u);
        layer->bias_node = unpack_index(u, BF_NONE, node_count);
        layer->output = unpack_value(u);
        layer->depth = bf_unpack_int(&u->in, 0, BF_MAX_ELEMENTS);
        layer->accumulator_bits = (int)bf_unpack_int(&u->in, 0, INT_MAX);
        require(u, !layer->linear || linear_layer_is_whole(u, layer));
        product->sites[0] = unpack_index(u, BF_NONE, net->space.site_count);
        product->sites[1] = unpack_index(u, BF_NONE, net->space.site_count);
        product->macs = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
    }
    return BF_OK;
}

static bf_status unpack_cut(unpacker *u, bf_cut *cut, bf_error *err)
{
    const bf_space *space = &u->net->space;
    cut->fixed_bits = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
    cut->term_count = unpack_index(u, 0, space->site_count + 1);
    BF_ALLOC(u->arena, cut->terms, cut->term_count, err);
    for (int i = 0; i < cut->term_count; i++) {
        cut->terms[i].site = unpack_index(u, space->weight_count, space->site_count);
        cut->terms[i].elements = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
    }
    return BF_OK;
}

static bf_status unpack_stages(unpacker *u, bf_error *err)
{
    bf_net *net = u->net;
    int node_count = net->graph->node_count, next_node = 0;
    net->space.cut_count = unpack_index(u, 0, node_count + 1);
    BF_ALLOC(u->arena, net->stages, net->space.cut_count, err);
    BF_ALLOC(u->arena, net->space.cuts, net->space.cut_count, err);
    for (int i = 0; i < net->space.cut_count; i++) {
        bf_stage *stage = &net->stages[i];
        stage->first_node = next_node;
        stage->node_count = unpack_index(u, 1, node_count - next_node + 1);
        next_node += stage->node_count;
        BF_TRY(unpack_values(u, &stage->live, &stage->live_count, err));
        BF_TRY(unpack_cut(u, &net->space.cuts[i], err));
    }
    require(u, next_node == node_count);
    return BF_OK;
}

static bf_status unpack_links(unpacker *u, bf_error *err)
{
    bf_space *space = &u->net->space;
    space->link_count = bf_unpack_count(&u->in);
    BF_ALLOC(u->arena, space->links, space->link_count, err);
    for (int i = 0; i < space->link_count; i++) {
        bf_link *link = &space->links[i];
        link->site_count = unpack_index(u, 2, BF_MAX_LINKED + 1);
        for (int j = 0; j < link->site_count; j++)
            link->sites[j] = unpack_index(u, 0, space->site_count);
        link->tuple_count = bf_unpack_count(&u->in);
        BF_ALLOC(u->arena, link->tuples, link->tuple_count, err);
        for (int j = 0; j < link->tuple_count; j++)
            for (int k = 0; k < link->site_count; k++)
                link->tuples[j][k] = (uint8_t)unpack_index(u, 2, BF_WIDTH_SLOTS);
    }
    return BF_OK;
}

/* Version 1 has a target for each float output, or else for the first outputs. */
static int find_output(const bf_graph *graph, int target)
{
    for (int i = 0, floats = 0; i < graph->output_count; i++)
        if (graph->values[graph->outputs[i]].tensor.dtype == BF_FLOAT && floats++ == target)
            return i;
    return target;
}

static bf_status unpack_targets(unpacker *u, bf_error *err)
{
    bf_net *net = u->net;
    net->target_count = unpack_index(u, 0, net->graph->output_count + 1);
    BF_ALLOC(u->arena, net->targets, net->target_count, err);
    for (int i = 0; i < net->target_count; i++) {
        bf_target *target = &net->targets[i];
        target->value = unpack_value(u);
        const bf_tensor *tensor = tensor_of(u, target->value);
        target->class_axis = unpack_index(u, 0, tensor->shape.rank ? tensor->shape.rank : 1);
        BF_TRY(unpack_values(u, &target->parts, &target->part_count, err));
        target->output = u->version > 1 ? unpack_index(u, 0, net->graph->output_count)
                                        : find_output(net->graph, i);
        target->ignored = u->version > 1 && unpack_flag(u);
        require(u, tensor->dtype == BF_FLOAT && target->part_count > 0);
        for (int j = 0; j < target->part_count; j++)
            require(u, tensor_of(u, target->parts[j])->dtype == BF_FLOAT);
    }
    return BF_OK;
}

static bf_status unpack_tables(unpacker *u, bf_arena *scratch, bf_error *err)
{
    bf_net *net = u->net;
    BF_TRY(number_values(net->graph, scratch, &u->numbers, err));
    require(u, u->numbers.count > 0);
    for (int i = 0; i < u->numbers.count; i++) {
        const bf_value *value = &net->graph->values[u->numbers.value_at[i]];
        require(u, value->has_shape && bf_shape_valid(&value->tensor.shape) &&
                       bf_dtype_size(value->tensor.dtype));
    }
    BF_TRY(bf_unpack_check(&u->in, WHAT, err));

    net->batch = unpack_index(u, 1, INT_MAX);
    net->resources.float_weights = (bf_float_weights)unpack_index(u, 0, BF_KEEP_ALL + 1);
    net->resources.half_precision = unpack_flag(u);
    if (u->version > 1) {
        net->space.fixed_weight_bits = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
        net->constant_bytes = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
        net->source_bytes = bf_unpack_int(&u->in, 0, MAX_AMOUNT);
    }
    net->integer_only = u->version > 1 && unpack_flag(u);
    net->packs_int4 = u->version > 1 && unpack_flag(u);
    BF_TRY(unpack_sites(u, err));
    BF_TRY(unpack_layers(u, err));
    BF_TRY(unpack_stages(u, err));
    BF_TRY(unpack_links(u, err));
    BF_TRY(unpack_targets(u, err));
    if (u->version > 1)
        BF_TRY(bf_padding_unpack(&u->in, net->graph, u->numbers.value_at, u->numbers.count,
                                 &net->padding, err));
    return bf_unpack_end(&u->in, WHAT, err);
}

/* Any constant but a weight may be read as soon as the net is compiled. */
static bf_status fetch_all_but_weights(const bf_net *net, const bf_blobs *blobs, bf_error *err)
{
    for (int value = 0; value < net->graph->value_count; value++) {
        int site = net->grid_of[value];
        if (site == BF_NONE || net->sites[site].value != value)
            BF_TRY(bf_graph_fetch(net->graph, value, blobs, err));
    }
    return BF_OK;
}

static bf_status unpack(bf_span bytes, const bf_blobs *blobs, bf_net **out, bf_error *err)
{
    unpacker u = {.in = {.rest = bytes}};
    u.version = bf_unpack_int(&u.in, 1, INT64_MAX);
    if (u.version > NET_VERSION)
        return BF_FAIL(err, BF_BAD_INPUT, "%s was written by a newer bitfront; upgrade this one",
                       WHAT);
    bf_span model = bf_unpack_bytes(&u.in);
    BF_TRY(bf_unpack_check(&u.in, WHAT, err));
    bf_graph *graph;
    BF_TRY(bf_graph_unpack(model, blobs, &graph, err));

    bf_arena scratch = {0};
    u.arena = &graph->arena;
    u.net = bf_arena_copy(u.arena, &(bf_net){.graph = graph}, sizeof *u.net);
    bf_status status = u.net ? unpack_tables(&u, &scratch, err) : BF_NO_MEMORY(err);
    bf_arena_clear(&scratch);
    if (status == BF_OK)
        status = fetch_all_but_weights(u.net, blobs, err);
    if (status == BF_OK)
        *out = u.net;
    else
        bf_graph_free(graph);
    return status;
}

bf_status bf_net_load(const bf_blobs *blobs, const bf_hash *hash, bf_net **out, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, err);
    if (status == BF_OK)
        status = unpack(bf_buffer_span(&bytes), blobs, out, err);
    bf_buffer_clear(&bytes);
    return status;
}

bf_status bf_net_fetch(const bf_net *net, int site, const bf_blobs *blobs, bf_error *err)
{
    return site == BF_NONE ? bf_graph_fetch_all(net->graph, blobs, err)
                           : bf_graph_fetch(net->graph, net->sites[site].value, blobs, err);
}

void bf_net_free(bf_net *net)
{
    if (net)
        bf_graph_free(net->graph);
}
