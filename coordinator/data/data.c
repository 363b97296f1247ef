#include "coordinator/data/data.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/filling.h"
#include "coordinator/data/labels.h"
#include "coordinator/data/source.h"
#include "coordinator/prepare/kv_cache.h"

/* Normalised pixels stay far below this, and 0..255 pictures pass it. */
static const float RAW_PIXEL_THRESHOLD = 16;

/* Whether an input has been the same in every sample that was read. */
typedef struct {
    bool varies;
    size_t size;
    void *first; /* NULL until a sample is read */
} variation;

struct bf_data {
    bf_arena arena;
    bf_log log;
    bf_preprocessing preprocessing;
    bf_listing listing;
    bf_source *source;
    bf_labels *labels;
    int input_count, batch;
    bf_feed *feeds;
    bf_shape *shapes;
    unsigned *ragged;
    const char *mask;      /* the name of one that has hidden a position */
    bf_sample_range *seen; /* for each input, over all that has been read */
    variation *variations;
    size_t first_read;
    bool several_read;
    bf_buffer scratch, unfilled;
    bool refuse_non_finite, warned_non_finite;
};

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
    bf_buffer_clear(&data->scratch);
    bf_buffer_clear(&data->unfilled);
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

/* *own is the input's feed as it would be for this sample alone. */
static bf_status read_row(bf_data *data, size_t sample, int input, bf_tensor *row, bf_feed *own,
                          const char **file, bf_error *err)
{
    BF_TRY(data->source->read(data->source, sample, input, row, file, err));
    *own = data->feeds[input];
    bf_data_layout layout = data->listing.has_images ? BF_LAYOUT_NHWC : data->preprocessing.layout;
    if (own->ragged)
        bf_feed_fit_other(&data->feeds[input], &row->shape, layout, own);
    return BF_OK;
}

bf_status bf_data_shortest(bf_data *data, size_t *sample, const char **file, bf_shape *shapes,
                           bf_error *err)
{
    *sample = data->source->shortest;
    for (int i = 0; i < data->input_count; i++) {
        bf_feed own;
        shapes[i] = data->shapes[i];
        if (data->feeds[i].supplied)
            continue;
        BF_TRY(read_row(data, *sample, i, &(bf_tensor){0}, &own, file, err));
        shapes[i] = bf_feed_run_shape(&own, data->batch);
    }
    return BF_OK;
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

static bf_status note_range(bf_data *data, size_t sample, int input, const char *file,
                            const bf_sample_range *range, bf_error *err)
{
    bf_sample_range *seen = &data->seen[input];
    seen->low = BF_MIN(seen->low, range->low);
    seen->high = BF_MAX(seen->high, range->high);
    seen->minus_infinity |= range->minus_infinity;

    const char *name = data->feeds[input].name;
    const char *found = range->nan              ? "NaN"
                        : range->plus_infinity  ? "infinity"
                        : range->minus_infinity ? "minus infinity"
                                                : NULL;
    if (data->refuse_non_finite && (range->nan || range->plus_infinity))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s: sample %zu of input \"%s\" holds %s, and no error can be measured on "
                       "values that are not finite; remove or repair the sample",
                       file, sample, name, found);
    if (found && !data->warned_non_finite)
        bf_log_say(&data->log, BF_LOG_WARNING,
                   "%s: sample %zu of input \"%s\" holds %s, so its outputs may not be finite",
                   file, sample, name, found);
    data->warned_non_finite |= found != NULL;
    return BF_OK;
}

static bf_status note_variation(bf_data *data, size_t sample, int input, const void *values,
                                size_t size, bf_error *err)
{
    variation *seen = &data->variations[input];
    if (!seen->first) {
        *seen = (variation){.size = size, .first = bf_arena_copy(&data->arena, values, size)};
        data->first_read = sample;
        return seen->first ? BF_OK : BF_NO_MEMORY(err);
    }
    data->several_read |= sample != data->first_read;
    seen->varies = seen->varies || size != seen->size || memcmp(seen->first, values, size) != 0;
    return BF_OK;
}

/* Writes one sample of one input at the net's shape, and its part of the sample's flags. */
static bf_status read_input(bf_data *data, const bf_net *net, size_t sample, int input, void *out,
                            uint8_t *flags, bf_error *err)
{
    const bf_tensor *wanted = &net->graph->values[net->graph->inputs[input]].tensor;
    bf_feed own, full = data->feeds[input];
    for (int axis = 0; axis < full.sample.rank; axis++)
        full.sample.dims[axis] = wanted->shape.dims[axis + full.batched];
    bf_tensor row;
    const char *file;
    BF_TRY(read_row(data, sample, input, &row, &own, &file, err));
    bf_tensor values = {wanted->dtype, own.sample, out};
    bool is_short = !bf_shape_equal(&own.sample, &full.sample);
    data->unfilled.size = 0;
    if (is_short && !(values.data = bf_buffer_extend(&data->unfilled, bf_tensor_bytes(&values))))
        return BF_NO_MEMORY(err);
    bf_sample_range range;
    bf_status status = bf_feed_convert(&own, &data->preprocessing, &row, values.dtype, values.data,
                                       &data->scratch, &range, err);
    if (status != BF_OK) {
        bf_error_prefix(err, "%s, sample %zu", file, sample);
        return status;
    }
    BF_TRY(note_variation(data, sample, input, values.data, bf_tensor_bytes(&values), err));
    if (is_short)
        bf_filling_fill(&full, &values, out);
    if (flags && bf_filling_flag(net, input, &full, &own.sample, out, flags) > 0)
        data->mask = full.name;
    return note_range(data, sample, input, file, &range, err);
}

static bf_status read_shard(bf_data *data, const bf_net *net, const size_t *indices, int count,
                            int64_t label_count, bf_arena *arena, bf_shard *out, bf_error *err)
{
    assert(net->graph->input_count == data->input_count && net->batch == data->batch);
    bf_shard shard;
    BF_TRY(bf_shard_create(net, count, label_count, arena, &shard, err));
    for (int s = 0; s < count; s++) {
        assert(indices[s] < data->source->count);
        uint8_t *flags = shard.flags ? shard.flags + (size_t)s * net->padding.flag_count : NULL;
        for (int i = 0; i < data->input_count; i++) {
            size_t size = bf_shard_input_bytes(net, i);
            if (!data->feeds[i].supplied)
                BF_TRY(read_input(data, net, indices[s], i, (char *)shard.inputs[i] + s * size,
                                  flags, err));
        }
        if (label_count > 0)
            BF_TRY(bf_labels_read(data->labels, indices[s], shard.labels + s * label_count, err));
    }
    bf_shard_fill(net, &shard);
    *out = shard;
    return BF_OK;
}

bf_status bf_data_read(bf_data *data, const bf_net *net, const size_t *indices, int count,
                       bf_arena *arena, bf_shard *out, bf_error *err)
{
    if (data->labels)
        BF_TRY(bf_labels_check(data->labels, net, err));
    return read_shard(data, net, indices, count, bf_data_label_count(data), arena, out, err);
}

bf_status bf_data_read_inputs(bf_data *data, const bf_net *net, const size_t *indices, int count,
                              bf_arena *arena, bf_shard *out, bf_error *err)
{
    return read_shard(data, net, indices, count, 0, arena, out, err);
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
