#include "common/quant/space.h"

#include <string.h>

#include "common/base/util.h"

const char *bf_figure_name(bf_figure figure)
{
    static const char *const names[] = {"weights_memory", "activation_memory", "total_memory",
                                        "bops", "stored_size"};
    return names[figure];
}

double bf_figure_value(bf_figure figure, int64_t amount)
{
    return figure == BF_BOPS ? (double)amount : (double)amount / 8;
}

bf_formats bf_space_formats(const bf_space *space, int site)
{
    return bf_formats_within(space->formats ? space->formats[site] : BF_PLAIN_FORMATS,
                             space->widths[site]);
}

int64_t bf_cut_bits(const bf_cut *cut, const uint8_t *plan)
{
    int64_t bits = cut->fixed_bits;
    for (int i = 0; i < cut->term_count; i++)
        bits += cut->terms[i].elements * bf_format_bits(plan[cut->terms[i].site]);
    return bits;
}

int bf_space_peak(const bf_space *space, const uint8_t *plan)
{
    int peak = -1;
    int64_t largest = -1;
    for (int i = 0; i < space->cut_count; i++) {
        int64_t bits = bf_cut_bits(&space->cuts[i], plan);
        if (bits > largest) {
            largest = bits;
            peak = i;
        }
    }
    return peak;
}

static int operand_bits(int site, const uint8_t *plan)
{
    return site < 0 ? BF_FLOAT_BITS : bf_format_bits(plan[site]);
}

bf_usage bf_space_usage(const bf_space *space, const uint8_t *plan)
{
    bf_usage usage = {{[BF_WEIGHTS_MEMORY] = space->fixed_weight_bits,
                       [BF_STORED_SIZE] = space->fixed_stored_bits}};
    for (int i = 0; i < space->weight_count; i++)
        usage.of[BF_WEIGHTS_MEMORY] += space->elements[i] * bf_format_bits(plan[i]);
    for (int i = 0; i < space->site_count; i++)
        usage.of[BF_STORED_SIZE] += bf_space_stored(space, i, plan[i]);
    int peak = bf_space_peak(space, plan);
    if (peak >= 0)
        usage.of[BF_ACTIVATION_MEMORY] = bf_cut_bits(&space->cuts[peak], plan);
    usage.of[BF_TOTAL_MEMORY] = usage.of[BF_WEIGHTS_MEMORY] + usage.of[BF_ACTIVATION_MEMORY];
    for (int i = 0; i < space->product_count; i++) {
        const bf_product *product = &space->products[i];
        usage.of[BF_BOPS] += product->macs * operand_bits(product->sites[0], plan) *
                             operand_bits(product->sites[1], plan);
    }
    return usage;
}

void bf_space_uniform(const bf_space *space, int weight_bits, int activation_bits, uint8_t *plan)
{
    for (int i = 0; i < space->site_count; i++)
        plan[i] = (uint8_t)(i < space->weight_count ? weight_bits : activation_bits);
}

bool bf_link_holds(const bf_link *link, const uint8_t *plan)
{
    uint8_t chosen[BF_MAX_LINKED];
    for (int i = 0; i < link->site_count; i++)
        chosen[i] = (uint8_t)bf_format_bits(plan[link->sites[i]]);
    for (int i = 0; i < link->tuple_count; i++)
        if (memcmp(link->tuples[i], chosen, (size_t)link->site_count) == 0)
            return true;
    return false;
}

bool bf_space_allows(const bf_space *space, const uint8_t *plan)
{
    for (int i = 0; i < space->site_count; i++)
        if (!(bf_space_formats(space, i) & BF_FORMAT(plan[i])))
            return false;
    for (int i = 0; i < space->link_count; i++)
        if (!bf_link_holds(&space->links[i], plan))
            return false;
    return true;
}

bool bf_usage_within(const bf_usage *usage, const bf_usage *budgets)
{
    for (int i = 0; i < BF_FIGURE_COUNT; i++)
        if (usage->of[i] > budgets->of[i])
            return false;
    return true;
}

int bf_usage_compare(const bf_usage *a, const bf_usage *b)
{
    for (int i = 0; i <= BF_BOPS; i++)
        if (a->of[i] != b->of[i])
            return BF_COMPARE(a->of[i], b->of[i]);
    return 0;
}
