#include "coordinator/data/data.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/state.h"
#include "coordinator/prepare/kv_cache.h"

/* Normalised pixels stay far below this, and 0..255 pictures pass it. */
static const float RAW_PIXEL_THRESHOLD = 16;

static bf_status describe_inputs(bf_data *data, const bf_graph *graph, bf_error *err)
{
    if ((data->input_count = graph->input_count) == 0)
        return BF_FAIL(err, BF_BAD_INPUT, "the model has no inputs for the data to feed");
    BF_ALLOC(&data->arena, data->feeds, data->input_count, err);
    BF_ALLOC(&data->arena, data->shapes, data->input_count, err);
    BF_ALLOC(&data->arena, data->ragged, data->input_count, err);
    BF_ALLOC(&data->arena, data->seen, data->input_count, err);
    BF_ALLOC(&data->arena, data->variations, data->input_count, err);
    for (int i = 0; i < data->input_count; i++) {
        bf_feed *feed = &data->feeds[i];
        *feed = bf_feed_describe(graph, i);
        if (!(feed->name = bf_arena_printf(&data->arena, "%s", feed->name)))
            return BF_NO_MEMORY(err);
    }
    return BF_OK;
}

static void settle_shapes(bf_data *data)
{
    bool ragged_past = false;
    for (int i = 0; i < data->input_count; i++)
        ragged_past |= data->feeds[i].optional && data->feeds[i].ragged;
    for (int i = 0; i < data->input_count; i++) {
        bf_feed *feed = &data->feeds[i];
        if (!feed->supplied)
            data->shapes[i] = bf_feed_run_shape(feed, data->batch);
        data->ragged[i] = feed->ragged;
        feed->filled_before = ragged_past && (feed->optional || strcasestr(feed->name, "mask"));
    }
}

static void supply_inputs(bf_data *data, const bf_graph *graph)
{
    int pasts = 0;
    for (int i = 0; i < data->input_count; i++) {
        if (data->feeds[i].supplied)
            data->shapes[i] = bf_kv_cache_empty_shape(graph, i, data->batch);
        pasts += data->feeds[i].supplied && data->feeds[i].is_float;
    }
    if (pasts > 0)
        bf_log_say(&data->log, BF_LOG_NOTE,
                   "%s holds no past, so the model's %d input%s for it stay%s empty",
                   data->listing.path, pasts, pasts == 1 ? "" : "s", pasts == 1 ? "s" : "");
}

static bf_status settle_batch(bf_data *data, bf_error *err)
{
    const bf_feed *fixed = NULL;
    for (int i = 0; i < data->input_count; i++) {
        const bf_feed *feed = &data->feeds[i];
        if (fixed && feed->batch != 0 && feed->batch != fixed->batch)
            return BF_FAIL(err, BF_BAD_INPUT,
                           "%s: a run takes %d of the samples of \"%s\" but %d of \"%s\"; give "
                           "each input's whole shape as a sample, after an axis that counts them",
                           data->listing.path, fixed->batch, fixed->name, feed->batch, feed->name);
        fixed = feed->batch != 0 ? feed : fixed;
    }
    data->batch = fixed ? fixed->batch : 1;
    settle_shapes(data);
    return BF_OK;
}

static void explain_layouts(const bf_data *data)
{
    bool has_channels = false;
    for (int i = 0; i < data->input_count; i++) {
        const bf_feed *feed = &data->feeds[i];
        has_channels |= feed->sample.rank >= 2;
        if (feed->ambiguous)
            bf_log_say(&data->log, BF_LOG_WARNING,
                       "samples of \"%s\" could have their channels first or last, and are taken "
                       "as they are; give --layout to say which",
                       feed->name);
        else if (feed->move != BF_MOVE_NONE && feed->sample.rank == 2)
            bf_log_say(&data->log, BF_LOG_NOTE, "transposing the samples of \"%s\" to %s",
                       feed->name, bf_shape_format(&feed->sample).text);
    }
    if (data->preprocessing.layout != BF_LAYOUT_AUTO && !has_channels)
        bf_log_say(&data->log, BF_LOG_WARNING,
                   "--layout has no effect: no input's samples have an axis of channels to move");
}

static bf_status open_parts(bf_data *data, const char *path, const char *labels,
                            const bf_graph *graph, bf_error *err)
{
    BF_TRY(bf_listing_make(path, labels, &data->log, &data->arena, &data->listing, err));
    BF_TRY(describe_inputs(data, graph, err));
    bf_source_request request = {&data->listing,       data->feeds, data->input_count,
                                 &data->preprocessing, &data->log,  &data->arena};
    BF_TRY(data->listing.has_images ? bf_source_open_images(&request, &data->source, err)
                                    : bf_source_open_arrays(&request, &data->source, err));
    BF_TRY(settle_batch(data, err));
    supply_inputs(data, graph);
    BF_TRY(bf_feed_prepare(data->feeds, data->input_count, &data->preprocessing, err));
    explain_layouts(data);
    return bf_labels_open(labels, &data->listing, data->source->count, graph, &data->log,
                          &data->labels, err);
}

bf_status bf_data_open(const char *path, const char *labels, const bf_preprocessing *preprocessing,
                       const bf_graph *graph, const bf_log *log, bf_data **out, bf_error *err)
{
    bf_data *data = calloc(1, sizeof *data);
    if (!data)
        return BF_NO_MEMORY(err);
    data->preprocessing = *preprocessing;
    if (log)
        data->log = *log;
    bf_status status = open_parts(data, path, labels, graph, err);
    if (status == BF_OK)
        *out = data;
    else
        bf_data_close(data);
    return status;
}

void bf_data_close(bf_data *data)
{
    if (!data)
        return;
    if (data->source && data->source->close)
        data->source->close(data->source);
    bf_labels_close(data->labels);
    bf_arena_clear(&data->arena);
    free(data);
}

size_t bf_data_count(const bf_data *data)
{
    return data->source->count;
}

int bf_data_batch(const bf_data *data)
{
    return data->batch;
}

const bf_shape *bf_data_shapes(const bf_data *data)
{
    return data->shapes;
}

const unsigned *bf_data_ragged(const bf_data *data)
{
    return data->ragged;
}

bool bf_data_is_ragged(const bf_data *data)
{
    bool any = false;
    for (int i = 0; i < data->input_count; i++)
        any |= data->ragged[i] != 0;
    return any;
}

void bf_data_match(bf_data *a, bf_data *b)
{
    for (int i = 0; i < a->input_count; i++) {
        bf_feed first = a->feeds[i], second = b->feeds[i];
        if (!first.supplied && !second.supplied && bf_feed_admit(&first, &b->feeds[i]) &&
            bf_feed_admit(&second, &a->feeds[i])) {
            a->feeds[i] = first;
            b->feeds[i] = second;
        }
    }
    settle_shapes(a);
    settle_shapes(b);
}

int64_t bf_data_label_count(const bf_data *data)
{
    return data->labels ? bf_labels_width(data->labels) : 0;
}

void bf_data_require_finite(bf_data *data)
{
    data->refuse_non_finite = true;
}

bf_status bf_data_remember(bf_data *data, bf_parallel *cores, bf_error *err)
{
    return data->source->remember ? data->source->remember(data->source, cores, err) : BF_OK;
}

void bf_data_forget(bf_data *data)
{
    if (data->source->forget)
        data->source->forget(data->source);
}

/* Values are compared, since minus zero is zero too. */
static bool is_all_zero(const bf_data *data, int input)
{
    return data->feeds[input].is_float && data->seen[input].low == 0 && data->seen[input].high == 0;
}

void bf_data_remark(const bf_data *data)
{
    if (data->mask)
        bf_log_say(&data->log, BF_LOG_NOTE,
                   "the padding that \"%s\" hides counts in no range, covariance or error",
                   data->mask);
    bool any_varies = false;
    for (int i = 0; i < data->input_count; i++)
        any_varies |= data->variations[i].varies;
    for (int i = 0; data->several_read && i < data->input_count; i++) {
        const bf_feed *feed = &data->feeds[i];
        bool zero = is_all_zero(data, i) && !data->seen[i].minus_infinity;
        if (data->variations[i].size == 0 || (data->variations[i].varies && !zero))
            continue;
        /* Masks, positions and token types are often the same throughout, and have no range. */
        if (!feed->is_float && any_varies)
            bf_log_say(&data->log, BF_LOG_NOTE, "input \"%s\" is the same in every sample",
                       feed->name);
        else
            bf_log_say(&data->log, BF_LOG_WARNING,
                       "%s: input \"%s\" does not vary: it is %s in every sample, so ranges and "
                       "errors hold for that value alone; give samples as the model will get them, "
                       "and a recurrent state as it is in use",
                       data->listing.path, feed->name, zero ? "zero" : "the same");
    }
}

bool bf_data_looks_raw(const bf_data *data)
{
    for (int i = 0; i < data->input_count; i++) {
        const bf_sample_range *seen = &data->seen[i];
        if (!data->feeds[i].normalise && seen->low >= 0 && seen->high > RAW_PIXEL_THRESHOLD &&
            seen->high <= UINT8_MAX)
            return true;
    }
    return false;
}

void bf_data_warn_if_raw(const bf_data *data, const bf_net *net, double top1, const bf_log *log)
{
    if (net->target_count == 0 || !bf_data_looks_raw(data))
        return;
    const bf_shape *scores = &net->graph->values[net->targets->value].tensor.shape;
    double chance = 1 / (double)scores->dims[net->targets->class_axis];
    if (top1 < chance + 0.2 * (1 - chance))
        bf_log_say(log, BF_LOG_WARNING,
                   "top-1 is %.1f%%, near chance, and 0..255 data went in with no preprocessing; "
                   "the model probably expects --scale 1/255, and perhaps --mean and --std",
                   100 * top1);
}
