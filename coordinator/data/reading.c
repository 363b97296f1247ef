/* Reads samples in three steps: from their source, into the net's form, and into what is known of
 * the set. The second may run for several shards at once. */
#include <assert.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/filling.h"
#include "coordinator/data/state.h"

/* One input of one sample. */
typedef struct {
    bf_tensor row, values; /* as its source has it, and converted but not filled up */
    bf_feed own;           /* the input's feed as it would be for this sample alone */
    const char *file;
    bf_sample_range range;
    bool masked;
} item;

typedef struct {
    bf_data *data;
    const bf_net *net;
    const size_t *indices;
    int count;
    bf_error *err;
    bf_arena scratch;
    item *items; /* [sample][input] */
    bf_buffer converting;
    bf_shard shard;
} reading;

static bf_status read_row(bf_data *data, size_t sample, int input, item *out, bf_error *err)
{
    BF_TRY(data->source->read(data->source, sample, input, &out->row, &out->file, err));
    out->own = data->feeds[input];
    bf_data_layout layout = data->listing.has_images ? BF_LAYOUT_NHWC : data->preprocessing.layout;
    if (out->own.ragged)
        bf_feed_fit_other(&data->feeds[input], &out->row.shape, layout, &out->own);
    return BF_OK;
}

bf_status bf_data_shortest(bf_data *data, size_t *sample, const char **file, bf_shape *shapes,
                           bf_error *err)
{
    *sample = data->source->shortest;
    for (int i = 0; i < data->input_count; i++) {
        item it;
        shapes[i] = data->shapes[i];
        if (data->feeds[i].supplied)
            continue;
        BF_TRY(read_row(data, *sample, i, &it, err));
        *file = it.file;
        shapes[i] = bf_feed_run_shape(&it.own, data->batch);
    }
    return BF_OK;
}

static bf_status each_item(reading *r, bf_status (*step)(reading *r, size_t s, int input, item *it))
{
    item *it = r->items;
    for (size_t s = 0; s < (size_t)r->count; s++)
        for (int i = 0; i < r->data->input_count; i++, it++)
            if (!r->data->feeds[i].supplied)
                BF_TRY(step(r, s, i, it));
    return BF_OK;
}

static bf_status fetch(reading *r, size_t s, int input, item *it)
{
    assert(r->indices[s] < r->data->source->count);
    BF_TRY(read_row(r->data, r->indices[s], input, it, r->err));
    it->row.data = bf_arena_copy(&r->scratch, it->row.data, bf_tensor_bytes(&it->row));
    return it->row.data ? BF_OK : BF_NO_MEMORY(r->err);
}

static bf_status create_shard(reading *r, int64_t label_count, bf_arena *arena)
{
    assert(r->net->graph->input_count == r->data->input_count && r->net->batch == r->data->batch);
    BF_ALLOC(&r->scratch, r->items, (size_t)r->count * (size_t)r->data->input_count, r->err);
    return bf_shard_create(r->net, r->count, label_count, arena, &r->shard, r->err);
}

static bf_status fetch_all(reading *r)
{
    const int64_t width = r->shard.label_count;
    BF_TRY(each_item(r, fetch));
    for (int s = 0; width > 0 && s < r->count; s++)
        BF_TRY(bf_labels_read(r->data->labels, r->indices[s], r->shard.labels + s * width, r->err));
    return BF_OK;
}

/* Writes it at the net's shape, and its part of the sample's flags. */
static bf_status convert(reading *r, size_t s, int input, item *it)
{
    const bf_net *net = r->net;
    const bf_tensor *wanted = &net->graph->values[net->graph->inputs[input]].tensor;
    void *out = (char *)r->shard.inputs[input] + s * bf_shard_input_bytes(net, input);
    bf_feed full = r->data->feeds[input];
    for (int axis = 0; axis < full.sample.rank; axis++)
        full.sample.dims[axis] = wanted->shape.dims[axis + full.batched];
    bf_tensor *values = &it->values;
    *values = (bf_tensor){wanted->dtype, it->own.sample, out};
    const bool is_short = !bf_shape_equal(&it->own.sample, &full.sample);
    if (is_short && !(values->data = bf_arena_alloc(&r->scratch, bf_tensor_bytes(values), 1)))
        return BF_NO_MEMORY(r->err);
    bf_status status = bf_feed_convert(&it->own, &r->data->preprocessing, &it->row, values->dtype,
                                       values->data, &r->converting, &it->range, r->err);
    if (status != BF_OK) {
        bf_error_prefix(r->err, "%s, sample %zu", it->file, r->indices[s]);
        return status;
    }
    if (is_short)
        bf_filling_fill(&full, values, out);
    if (r->shard.flags)
        it->masked = bf_filling_flag(net, input, &full, &it->own.sample, out,
                                     r->shard.flags + s * (size_t)net->padding.flag_count) > 0;
    return BF_OK;
}

static bf_status convert_all(reading *r)
{
    BF_TRY(each_item(r, convert));
    bf_shard_fill(r->net, &r->shard);
    return BF_OK;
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
    bf_variation *seen = &data->variations[input];
    if (!seen->first) {
        *seen = (bf_variation){.size = size, .first = bf_arena_copy(&data->arena, values, size)};
        data->first_read = sample;
        return seen->first ? BF_OK : BF_NO_MEMORY(err);
    }
    data->several_read |= sample != data->first_read;
    seen->varies = seen->varies || size != seen->size || memcmp(seen->first, values, size) != 0;
    return BF_OK;
}

static bf_status note(reading *r, size_t s, int input, item *it)
{
    bf_data *data = r->data;
    BF_TRY(note_variation(data, r->indices[s], input, it->values.data, bf_tensor_bytes(&it->values),
                          r->err));
    if (it->masked)
        data->mask = it->own.name;
    return note_range(data, r->indices[s], input, it->file, &it->range, r->err);
}

static bf_status end_reading(reading *r, bf_status status)
{
    bf_arena_clear(&r->scratch);
    bf_buffer_clear(&r->converting);
    return status;
}

static bf_status read_alone(reading *r, int64_t label_count, bf_arena *arena, bf_shard *out)
{
    BF_TRY(create_shard(r, label_count, arena));
    BF_TRY(fetch_all(r));
    BF_TRY(convert_all(r));
    *out = r->shard;
    return each_item(r, note);
}

static bf_status check_labels(const bf_data *data, const bf_net *net, bf_error *err)
{
    return data->labels ? bf_labels_check(data->labels, net, err) : BF_OK;
}

bf_status bf_data_read(bf_data *data, const bf_net *net, const size_t *indices, int count,
                       bf_arena *arena, bf_shard *out, bf_error *err)
{
    reading r = {data, net, indices, count, .err = err};
    BF_TRY(check_labels(data, net, err));
    return end_reading(&r, read_alone(&r, bf_data_label_count(data), arena, out));
}

bf_status bf_data_read_inputs(bf_data *data, const bf_net *net, const size_t *indices, int count,
                              bf_arena *arena, bf_shard *out, bf_error *err)
{
    reading r = {data, net, indices, count, .err = err};
    return end_reading(&r, read_alone(&r, 0, arena, out));
}

static bf_status read_in_turns(reading *r, const bf_shard_stream *stream, size_t index,
                               bf_turns *turns)
{
    BF_TRY(create_shard(r, bf_data_label_count(r->data), &r->scratch));
    BF_TRY(bf_turns_begin(turns, r->err));
    BF_TRY(stream->announce(stream->user, index * stream->shard_size, r->err));
    BF_TRY(fetch_all(r));
    bf_turns_end(turns);
    BF_TRY(convert_all(r));
    BF_TRY(bf_turns_begin(turns, r->err));
    BF_TRY(each_item(r, note));
    bf_turns_end(turns);
    return stream->visit(stream->user, index, &r->shard, r->err);
}

static bf_status read_streamed(void *user, size_t index, bf_turns *turns, bf_error *err)
{
    const bf_shard_stream *stream = user;
    const size_t first = index * stream->shard_size;
    reading r = {stream->data, stream->net, stream->indices + first,
                 (int)BF_MIN(stream->shard_size, stream->count - first), .err = err};
    return end_reading(&r, read_in_turns(&r, stream, index, turns));
}

bf_status bf_data_stream(bf_shard_stream stream, bf_parallel *cores, bf_error *err)
{
    BF_TRY(check_labels(stream.data, stream.net, err));
    return bf_parallel_try_in_turns(cores, BF_CEIL_DIV(stream.count, stream.shard_size),
                                    read_streamed, &stream, err);
}
