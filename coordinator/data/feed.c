#include "coordinator/data/feed.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/prepare/kv_cache.h"

enum { IMAGE_RANK = 3, MAX_IMAGE_CHANNELS = 4, BYTE_VALUES = 256 };

static const bf_sample_range empty_range = {.low = FLT_MAX, .high = -FLT_MAX};

static bool could_be_channels(int64_t size)
{
    return size >= 1 && size <= MAX_IMAGE_CHANNELS;
}

/* ONNX's Conv wants channels first, so a model that takes them last transposes before it. */
static bool transposes_before_convolving(const bf_graph *graph, int value)
{
    for (int n = 0; n < graph->node_count; n++) {
        const bf_node *node = &graph->nodes[n];
        if (bf_node_input(node, 0) != value || node->output_count == 0 || bf_node_is(node, "Shape"))
            continue;
        if (bf_node_is(node, "Transpose") || bf_node_is(node, "Conv"))
            return bf_node_is(node, "Transpose");
        value = node->outputs[0];
    }
    return false;
}

bf_feed bf_feed_describe(const bf_graph *graph, int input)
{
    const bf_value *value = &graph->values[graph->inputs[input]];
    const bf_shape *shape = &value->tensor.shape;
    bf_feed feed = {.name = value->name,
                    .is_float = bf_dtype_is_float(value->tensor.dtype),
                    .has_shape = value->has_shape,
                    .declared = *shape};
    feed.optional = bf_kv_cache_is_optional(graph, input);
    feed.channels_last = transposes_before_convolving(graph, graph->inputs[input]);
    if (value->has_shape && shape->rank >= IMAGE_RANK) {
        bool last = could_be_channels(shape->dims[shape->rank - 1]);
        if (last != could_be_channels(shape->dims[shape->rank > IMAGE_RANK]))
            feed.channels_last = last;
    }
    return feed;
}

static bf_shape without_axis(const bf_shape *shape, int axis)
{
    bf_shape result = {0};
    for (int i = 0; i < shape->rank; i++) {
        if (i != axis)
            result.dims[result.rank++] = shape->dims[i];
    }
    return result;
}

static bf_shape with_axis(const bf_shape *shape, int axis, int64_t size)
{
    bf_shape result = {.rank = shape->rank + 1};
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = i == axis ? size : shape->dims[i - (i > axis)];
    return result;
}

static bf_shape moved(const bf_shape *shape, bf_channel_move move)
{
    int last = shape->rank - 1;
    if (move == BF_MOVE_NONE)
        return *shape;
    int from = move == BF_MOVE_TO_FIRST ? last : 0;
    bf_shape rest = without_axis(shape, from);
    return with_axis(&rest, last - from, shape->dims[from]);
}

static bool fits(const bf_shape *shape, const bf_shape *wanted)
{
    bool all = shape->rank == wanted->rank;
    for (int i = 0; all && i < shape->rank; i++)
        all = wanted->dims[i] < 0 || wanted->dims[i] == shape->dims[i];
    return all;
}

static bool fits_moved(const bf_shape *row, const bf_shape *wanted, bf_channel_move move,
                       bf_data_layout layout)
{
    bf_data_layout excluded = move == BF_MOVE_TO_FIRST ? BF_LAYOUT_NCHW : BF_LAYOUT_NHWC;
    if (row->rank < 2 || layout == excluded)
        return false;
    bf_shape shape = moved(row, move);
    return fits(&shape, wanted);
}

/* Where both readings fit, the data stays as it is unless `layout` says otherwise. */
static bool fit_channels(bf_feed *feed, const bf_shape *row, const bf_shape *wanted,
                         bf_data_layout layout)
{
    bf_channel_move likely = feed->channels_last ? BF_MOVE_TO_LAST : BF_MOVE_TO_FIRST;
    bf_channel_move unlikely = feed->channels_last ? BF_MOVE_TO_FIRST : BF_MOVE_TO_LAST;
    bool as_is = fits(row, wanted), movable = fits_moved(row, wanted, likely, layout);
    if (as_is && (layout == BF_LAYOUT_AUTO || !movable))
        feed->move = BF_MOVE_NONE;
    else if (movable)
        feed->move = likely;
    else if (fits_moved(row, wanted, unlikely, layout))
        feed->move = unlikely;
    else
        return false;
    feed->ambiguous = as_is && movable && layout == BF_LAYOUT_AUTO && row->rank == IMAGE_RANK &&
                      row->dims[feed->channels_last ? 0 : IMAGE_RANK - 1] == 3;
    feed->sample = moved(row, feed->move);
    return true;
}

/* Rows that lack an axis which the model fixes at 1, as grey images often do. */
static bool fit_single_channel(bf_feed *feed, const bf_shape *row, const bf_shape *wanted)
{
    const int axes[] = {0, row->rank};
    for (size_t i = 0; i < BF_COUNT(axes); i++) {
        bf_shape shape = with_axis(row, axes[i], 1);
        if (wanted->dims[axes[i]] == 1 && fits(&shape, wanted)) {
            feed->sample = shape;
            return true;
        }
    }
    return false;
}

/* Rows of the input's own rank: each is a whole run. */
static bool fit_whole_input(bf_feed *feed, const bf_shape *row, bf_data_layout layout)
{
    const bf_shape *declared = &feed->declared;
    feed->batch = 1;
    if (row->rank > 0 && row->dims[0] == 1 && declared->dims[0] <= 1) {
        bf_shape inner = without_axis(row, 0), wanted = without_axis(declared, 0);
        if (declared->dims[0] != 0 && fit_channels(feed, &inner, &wanted, layout))
            return true;
    }
    feed->batched = false;
    feed->sample = *row;
    return row->rank == IMAGE_RANK ? fit_channels(feed, row, declared, layout)
                                   : fits(row, declared);
}

bool bf_feed_fit(bf_feed *feed, const bf_shape *row, bf_data_layout layout)
{
    feed->batched = true;
    feed->move = BF_MOVE_NONE;
    feed->ambiguous = false;
    if (!feed->has_shape) {
        feed->declared.rank = row->rank + 1;
        for (int i = 0; i <= row->rank; i++)
            feed->declared.dims[i] = -1;
    }
    const bf_shape *declared = &feed->declared;
    if (row->rank == declared->rank)
        return fit_whole_input(feed, row, layout);
    if (row->rank > declared->rank || declared->dims[0] == 0 || declared->dims[0] > INT_MAX)
        return false;
    feed->batch = (int)BF_MAX(declared->dims[0], 0);
    bf_shape wanted = without_axis(declared, 0);
    return row->rank == wanted.rank - 1 ? fit_single_channel(feed, row, &wanted)
                                        : fit_channels(feed, row, &wanted, layout);
}

static bool differ_only_in_length(const bf_feed *a, const bf_feed *b)
{
    return a->batched == b->batched && a->batch == b->batch && a->sample.rank == b->sample.rank;
}

bool bf_feed_fit_other(const bf_feed *feed, const bf_shape *row, bf_data_layout layout,
                       bf_feed *own)
{
    *own = *feed;
    own->has_shape = true; /* the first samples have settled its rank */
    own->ragged = 0;
    return bf_feed_fit(own, row, layout) && own->move == feed->move &&
           differ_only_in_length(feed, own);
}

bool bf_feed_admit(bf_feed *feed, const bf_feed *other)
{
    if (!differ_only_in_length(feed, other))
        return false;
    feed->ragged |= other->ragged;
    for (int axis = 0; axis < feed->sample.rank; axis++) {
        feed->ragged |= (unsigned)(feed->sample.dims[axis] != other->sample.dims[axis])
                        << (axis + feed->batched);
        feed->sample.dims[axis] = BF_MAX(feed->sample.dims[axis], other->sample.dims[axis]);
    }
    return bf_shape_valid(&feed->sample);
}

bf_shape bf_feed_run_shape(const bf_feed *feed, int batch)
{
    return feed->batched ? with_axis(&feed->sample, 0, batch) : feed->sample;
}

/* The axis of the sample that has `channels` channels, or BF_NONE. */
static int find_channel_axis(const bf_feed *feed, int channels)
{
    int rank = feed->sample.rank, last = rank - 1;
    if (rank == 0)
        return BF_NONE;
    /* A whole run of several images has its channels after their count. */
    int first = !feed->batched && rank > IMAGE_RANK;
    bool at_first = feed->move != BF_MOVE_TO_LAST && feed->sample.dims[first] == channels;
    bool at_last = feed->move != BF_MOVE_TO_FIRST && feed->sample.dims[last] == channels;
    if (at_first && at_last)
        return feed->channels_last ? last : first;
    return at_first ? first : at_last ? last : BF_NONE;
}

static bf_status place_statistic(bf_feed *feed, const char *option, int count, bf_error *err)
{
    if (count <= 1)
        return BF_OK;
    int axis = find_channel_axis(feed, count);
    if (axis == BF_NONE || (feed->channel_axis != BF_NONE && feed->channel_axis != axis))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s has %d values, but a sample of input \"%s\" has shape %s; give one "
                       "value, or one for each channel",
                       option, count, feed->name, bf_shape_format(&feed->sample).text);
    feed->channel_axis = axis;
    return BF_OK;
}

static bf_status prepare_one(bf_feed *feed, const bf_preprocessing *preprocessing, bool arithmetic,
                             bf_error *err)
{
    feed->channel_axis = preprocessing->bgr ? find_channel_axis(feed, 3) : BF_NONE;
    feed->swap_channels = feed->channel_axis != BF_NONE;
    if (feed->move != BF_MOVE_NONE)
        feed->channel_axis = feed->move == BF_MOVE_TO_FIRST ? 0 : feed->sample.rank - 1;
    feed->normalise = feed->is_float && arithmetic;
    if (!feed->normalise)
        return BF_OK;
    BF_TRY(place_statistic(feed, "--mean", preprocessing->mean_count, err));
    return place_statistic(feed, "--std", preprocessing->std_count, err);
}

bf_status bf_feed_prepare(bf_feed *feeds, int count, const bf_preprocessing *preprocessing,
                          bf_error *err)
{
    for (int i = 0; i < preprocessing->std_count; i++) {
        if (preprocessing->std[i] == 0)
            return BF_FAIL(err, BF_BAD_INPUT, "--std divides the samples, so no value may be 0");
    }
    bool arithmetic =
        preprocessing->scale != 0 || preprocessing->mean_count > 0 || preprocessing->std_count > 0;
    bool normalised = false, swapped = false;
    for (int i = 0; i < count; i++) {
        if (feeds[i].supplied)
            continue;
        BF_TRY(prepare_one(&feeds[i], preprocessing, arithmetic, err));
        normalised |= feeds[i].normalise;
        swapped |= feeds[i].swap_channels;
    }
    if (arithmetic && !normalised)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--scale, --mean and --std apply to float inputs, and the model has none; "
                       "leave them out");
    if (preprocessing->bgr && !swapped)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--bgr swaps three channels, and no input has three; leave it out");
    return BF_OK;
}

/* The model's sample as [outer, channels, inner], and the strides of those axes in the data. */
typedef struct {
    int64_t outer, channels, inner;
    int64_t outer_stride, channel_stride, inner_stride;
} walk;

static walk plan_walk(const bf_feed *feed)
{
    const bf_shape *shape = &feed->sample;
    int axis = feed->channel_axis;
    if (axis == BF_NONE)
        return (walk){1, 1, bf_shape_elements(shape), 0, 0, 1};
    int64_t outer = bf_shape_span(shape, 0, axis), channels = shape->dims[axis];
    int64_t inner = bf_shape_span(shape, axis + 1, shape->rank);
    if (feed->move == BF_MOVE_TO_FIRST)
        return (walk){outer, channels, inner, 0, 1, channels};
    if (feed->move == BF_MOVE_TO_LAST)
        return (walk){outer, channels, inner, 1, outer, 0};
    return (walk){outer, channels, inner, channels * inner, inner, 1};
}

static int64_t channel_start(const bf_feed *feed, const walk *w, int64_t channel)
{
    return (feed->swap_channels ? w->channels - 1 - channel : channel) * w->channel_stride;
}

static double statistic(const double *values, int count, int64_t channel, double fallback)
{
    return count == 0 ? fallback : values[count == 1 ? 0 : channel];
}

typedef struct {
    double scale, mean, std;
} formula;

static formula formula_of(const bf_preprocessing *options, int64_t channel)
{
    return (formula){options->scale != 0 ? options->scale : 1,
                     statistic(options->mean, options->mean_count, channel, 0),
                     statistic(options->std, options->std_count, channel, 1)};
}

/* In double, so that the result is rounded once. */
static float apply(formula f, double value)
{
    return (float)((value * f.scale - f.mean) / f.std);
}

static void arrange_floats(const bf_feed *feed, const bf_preprocessing *options, const double *in,
                           float *out)
{
    walk w = plan_walk(feed);
    for (int64_t c = 0; c < w.channels; c++) {
        formula f = formula_of(options, c);
        const double *channel = in + channel_start(feed, &w, c);
        for (int64_t o = 0; o < w.outer; o++) {
            const double *from = channel + o * w.outer_stride;
            float *to = out + (o * w.channels + c) * w.inner;
            for (int64_t i = 0; i < w.inner; i++)
                to[i] = apply(f, from[i * w.inner_stride]);
        }
    }
}

static void arrange_integers(const bf_feed *feed, size_t size, const uint8_t *in, uint8_t *out)
{
    walk w = plan_walk(feed);
    for (int64_t o = 0; o < w.outer; o++) {
        for (int64_t c = 0; c < w.channels; c++) {
            int64_t start = o * w.outer_stride + channel_start(feed, &w, c);
            for (int64_t i = 0; i < w.inner; i++, out += size)
                memcpy(out, in + (size_t)(start + i * w.inner_stride) * size, size);
        }
    }
}

static bf_sample_range widen(bf_sample_range range, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = values[i];
        if (isfinite(value)) {
            range.low = BF_MIN(range.low, value);
            range.high = BF_MAX(range.high, value);
        } else {
            range.nan |= isnan(value) != 0;
            range.plus_infinity |= value > 0;
            range.minus_infinity |= value < 0;
        }
    }
    return range;
}

/* Widens `ends`, the least and the greatest byte. */
static void look_up(const float *table, const uint8_t *from, int64_t from_step, int64_t count,
                    float *to, int64_t to_step, unsigned ends[2])
{
    unsigned least = ends[0], greatest = ends[1];
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        const unsigned value = from[i * from_step];
        to[i * to_step] = table[value];
        least = BF_MIN(least, value);
        greatest = BF_MAX(greatest, value);
    }
    ends[0] = least;
    ends[1] = greatest;
}

/* Pixels take only 256 values, so each is converted once a channel. The formula is monotonic. */
static bf_sample_range arrange_bytes(const bf_feed *feed, const bf_preprocessing *options,
                                     const uint8_t *in, float *out)
{
    const walk w = plan_walk(feed);
    bf_sample_range range = empty_range;
    for (int64_t c = 0; c < w.channels; c++) {
        const formula f = formula_of(options, c);
        const uint8_t *from = in + channel_start(feed, &w, c);
        float table[BYTE_VALUES];
        unsigned ends[2] = {UINT8_MAX, 0};
        for (int value = 0; value < BYTE_VALUES; value++)
            table[value] = apply(f, value);
        if (w.inner == 1)
            look_up(table, from, w.outer_stride, w.outer, out + c, w.channels, ends);
        for (int64_t o = 0; w.inner > 1 && o < w.outer; o++)
            look_up(table, from + o * w.outer_stride, w.inner_stride, w.inner,
                    out + (o * w.channels + c) * w.inner, 1, ends);
        if (ends[0] <= ends[1])
            range = widen(range, (float[]){table[ends[0]], table[ends[1]]}, 2);
    }
    return range;
}

static bf_status check_exact(const bf_feed *feed, const bf_tensor *row, const bf_tensor *converted,
                             bf_error *err)
{
    for (int64_t i = 0, count = bf_shape_elements(&row->shape); i < count; i++) {
        double value = bf_tensor_real(row, i);
        if (value != bf_tensor_real(converted, i))
            return BF_FAIL(err, BF_BAD_INPUT,
                           "input \"%s\" is %s and cannot hold the value %.10g; save the data in "
                           "the input's type",
                           feed->name, bf_dtype_name(converted->dtype), value);
    }
    return BF_OK;
}

bf_status bf_feed_convert(const bf_feed *feed, const bf_preprocessing *preprocessing,
                          const bf_tensor *row, bf_dtype dtype, void *out, bf_buffer *scratch,
                          bf_sample_range *range, bf_error *err)
{
    if (row->dtype == BF_UINT8 && dtype == BF_FLOAT) {
        *range = arrange_bytes(feed, preprocessing, row->data, out);
        return BF_OK;
    }
    size_t count = (size_t)bf_shape_elements(&row->shape);
    bf_tensor converted = {dtype == BF_FLOAT ? BF_DOUBLE : dtype, row->shape, NULL};
    scratch->size = 0;
    if (!(converted.data = bf_buffer_extend(scratch, bf_tensor_bytes(&converted))))
        return BF_NO_MEMORY(err);
    bf_dtype_convert(count, row->dtype, row->data, converted.dtype, converted.data);
    *range = (bf_sample_range){0};
    if (dtype == BF_FLOAT) {
        arrange_floats(feed, preprocessing, converted.data, out);
        *range = widen(empty_range, out, count);
        return BF_OK;
    }
    if (row->dtype != dtype)
        BF_TRY(check_exact(feed, row, &converted, err));
    arrange_integers(feed, bf_dtype_size(dtype), converted.data, out);
    return BF_OK;
}
