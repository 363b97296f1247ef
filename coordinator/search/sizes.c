/* Stored sizes from the real codes, on a target that compresses them, and from real exports where
 * the size is that of the file. */
#include <math.h>

#include "common/base/util.h"
#include "coordinator/search/state.h"
#include "coordinator/target/storage.h"

/* What a refit may add to a point, even where the budget leaves more, is one part in so many. */
enum { MOST_GROWTH = 25 };

/* Beyond so many weights exports are dear, and the estimate is off by well under a hundredth. */
static const int64_t most_exported = 16 << 20;

static bool exports_to_measure(const bf_searching *s)
{
    return s->space.storage == BF_ONNXRUNTIME_FILE && s->weights <= most_exported;
}

static bf_status add_smallest(bf_searching *s, bf_candidates *list)
{
    uint8_t *plan;
    BF_ALLOC(s->arena, plan, s->space.site_count, s->err);
    BF_TRY(bf_solver_least(&s->space, BF_STORED_SIZE, plan, s->err));
    return bf_candidates_add_plan(s, list, plan);
}

/* Moves the estimate to where it is too low for none of some typical plans. */
static bf_status correct_estimate(bf_searching *s)
{
    bf_candidates probes = {0};
    int64_t shortfall = INT64_MIN;
    BF_TRY(bf_search_baselines(s, &probes));
    BF_TRY(add_smallest(s, &probes));
    for (int i = 0; i < probes.count; i++) {
        int64_t *size = &probes.items[i]->usage.of[BF_STORED_SIZE], estimate = *size;
        BF_TRY(bf_candidate_size(s, probes.items[i]));
        shortfall = BF_MAX(shortfall, *size - estimate);
    }
    s->space.fixed_stored_bits += shortfall;
    return BF_OK;
}

/* The widths offered to the inputs of the weight's layers. */
static bf_widths input_widths(const bf_searching *s, int site)
{
    const bf_net *net = s->net;
    bf_widths widths = 0;
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++)
        if (layer->weight == site && layer->linear && net->grid_of[layer->input] != BF_NONE)
            widths |= s->space.widths[net->grid_of[layer->input]];
    return widths;
}

static bf_status size_format(void *user, size_t index, bf_error *err)
{
    const bf_searching *s = user;
    const int site = (int)(index / BF_FORMAT_SLOTS), id = (int)(index % BF_FORMAT_SLOTS);
    const bf_blobs blobs = bf_store_blobs(s->in->store);
    if (!(bf_space_formats(&s->space, site) & BF_FORMAT(id)))
        return BF_OK;
    return bf_storage_of_weight(s->net, site, id, &s->sites[site].at[id].rounded.weight,
                                input_widths(s, site), &blobs, &s->space.stored[site].at[id], err);
}

bf_status bf_search_size_formats(bf_searching *s)
{
    bf_space *space = &s->space;
    if (exports_to_measure(s) && bf_search_limits_stored_size(s))
        return correct_estimate(s);
    if (!bf_storage_compresses(space->storage))
        return BF_OK;
    space->stored =
        bf_arena_copy(s->arena, space->stored, (size_t)space->site_count * sizeof *space->stored);
    if (!space->stored)
        return BF_NO_MEMORY(s->err);
    return bf_parallel_try(s->in->cores, (size_t)space->weight_count * BF_FORMAT_SLOTS, INFINITY,
                           size_format, s, s->err);
}

bf_status bf_candidate_size(bf_searching *s, bf_candidate *candidate)
{
    bf_blobs blobs = bf_store_blobs(s->in->store);
    blobs.parallel = s->in->cores;
    int64_t *size = &candidate->usage.of[BF_STORED_SIZE];
    if (!exports_to_measure(s))
        return bf_storage_of_point(s->net, &candidate->point, &blobs, size, s->err);
    BF_TRY(
        s->in->file_size(bf_search_portable(s), s->net, &candidate->point, &blobs, size, s->err));
    *size *= 8;
    return BF_OK;
}

bf_status bf_candidates_size(bf_searching *s, bf_candidates *list)
{
    if (!exports_to_measure(s) || !bf_search_limits_stored_size(s))
        return BF_OK;
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        BF_TRY(bf_candidate_size(s, list->items[i]));
        if (bf_usage_within(&list->items[i]->usage, &s->options->budgets))
            list->items[kept++] = list->items[i];
    }
    list->count = kept;
    if (kept == 0)
        BF_TRY(add_smallest(s, list));
    if (!bf_usage_within(&list->items[0]->usage, &s->options->budgets))
        return BF_FAIL(s->err, BF_INFEASIBLE,
                       "every plan within the other budgets exports to a little more than "
                       "--stored-size; raise one");
    return BF_OK;
}

bf_size_limit bf_candidate_size_limit(const bf_searching *s, const bf_candidate *candidate)
{
    if (!bf_storage_compresses(s->space.storage) || !bf_search_limits_stored_size(s))
        return (bf_size_limit){0};
    int64_t size = candidate->usage.of[BF_STORED_SIZE];
    return (bf_size_limit){s->space.storage, BF_MIN(s->options->budgets.of[BF_STORED_SIZE] - size,
                                                    size / MOST_GROWTH)};
}
