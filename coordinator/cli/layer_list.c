#include "coordinator/cli/layer_list.h"

#include <inttypes.h>

#include "common/base/text.h"

static void add_count(bf_table *table, int64_t count)
{
    bf_table_add(table, "%s", count ? bf_format_exact((double)count).text : "");
}

static void add_width(bf_table *table, int bits)
{
    if (bits == BF_FLOAT_BITS)
        bf_table_add(table, "float");
    else
        add_count(table, bits);
}

void bf_layer_cells(bf_table *table, const bf_layer_view *layer)
{
    bf_table_add(table, "%s", layer->name);
    bf_table_add(table, "%s", layer->op);
    add_count(table, layer->weights);
    add_count(table, layer->macs);
    add_width(table, layer->weight_bits);
    add_width(table, layer->input_bits);
    add_count(table, layer->accumulator_bits);
    add_count(table, layer->worst_accumulator_bits);
}

static void add_unless_zero(bf_json *json, const char *key, int value)
{
    if (value)
        bf_json_number(json, key, value);
}

void bf_layer_members(bf_json *json, const bf_layer_view *layer)
{
    bf_json_text(json, "name", layer->name);
    bf_json_text(json, "type", layer->op);
    bf_json_number(json, "weights", (double)layer->weights);
    bf_json_number(json, "macs", (double)layer->macs);
    bf_json_number(json, "weight_bits", layer->weight_bits);
    add_unless_zero(json, "input_bits", layer->input_bits);
    add_unless_zero(json, "accumulator_bits", layer->accumulator_bits);
    add_unless_zero(json, "worst_accumulator_bits", layer->worst_accumulator_bits);
}

void bf_layers_csv(const bf_layer_view *layers, int count, bf_buffer *out)
{
    bf_buffer_printf(out, "name,type,weights,macs,weight_bits,input_bits,accumulator_bits,"
                          "worst_accumulator_bits\n");
    for (const bf_layer_view *layer = layers; layer < layers + count; layer++) {
        bf_text_csv(out, layer->name);
        /* A precision of 0 prints nothing for a zero. */
        bf_buffer_printf(out, ",%s,%" PRId64 ",%" PRId64 ",%d,%.0d,%.0d,%.0d\n", layer->op,
                         layer->weights, layer->macs, layer->weight_bits, layer->input_bits,
                         layer->accumulator_bits, layer->worst_accumulator_bits);
    }
}
