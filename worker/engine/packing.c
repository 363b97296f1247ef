#include "worker/engine/packing.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "common/base/row_loop.h"
#include "common/base/util.h"

/* Deeper sums of 8-bit products could overflow 32 bits. */
enum { DEEPEST_INTEGER = 1 << 16 };

/* Of one channel's codes. */
typedef struct {
    int pair, sum;
} extremes;

/* A weight being packed, by pieces of its channels. */
typedef struct {
    const bf_packing_task *task;
    const bf_im2col *p;
    bf_weight_key key;
    size_t channels;
    bf_qweight weight;       /* without codes where the float weights are packed */
    bf_arena arena, scratch; /* for what lasts, and for the rest */
    void *data;
    size_t bytes;        /* of the data */
    bf_mapping *mapping; /* of that, if it is large */
    extremes *largest;
    atomic_bool unbounded;
    bf_packed packed;
    bf_error *err;
} entry;

static bf_status each_piece(entry *e, bf_status (*piece)(void *user, bf_row_piece *rows))
{
    return bf_row_loop_run(e->task->parallel, e->channels, e->p->depth, piece, e, e->err);
}

/* As [channel][depth]. */
static bf_status read_reals(const entry *e, bf_row_piece *rows, float **out)
{
    const size_t count = (rows->end - rows->first) * e->p->depth;
    BF_ALLOC(&rows->scratch, *out, count, rows->err);
    if (!e->weight.codes)
        bf_site_rows(e->task->net, e->key.site, rows->first, rows->end, *out);
    for (size_t c = rows->first; e->weight.codes && c < rows->end; c++)
        bf_qweight_row(&e->weight, (int64_t)c, *out + (c - rows->first) * e->p->depth);
    if (e->key.form != BF_FORM_HALF)
        return BF_OK;
    uint16_t *halves;
    BF_ALLOC(&rows->scratch, halves, count, rows->err);
    bf_dtype_convert(count, BF_FLOAT, *out, BF_FLOAT16, halves);
    bf_dtype_convert(count, BF_FLOAT16, halves, BF_FLOAT, *out);
    return BF_OK;
}

static bf_status place_reals(void *user, bf_row_piece *rows)
{
    entry *e = user;
    const bf_im2col *p = e->p;
    const size_t panel = p->depthwise ? p->groups : BF_PANEL;
    float *row;
    bf_extent extent = {0};
    BF_TRY(read_reals(e, rows, &row));
    e->task->kernels->extent((rows->end - rows->first) * p->depth, row, &extent);
    if (extent.nans || extent.infinities)
        e->unbounded = true;
    for (size_t c = rows->first; c < rows->end; c++, row += p->depth) {
        const size_t column = c % p->columns;
        float *to = (float *)e->data + c / p->columns * e->packed.group_size +
                    column / panel * panel * p->depth + column % panel;
        for (size_t i = 0; i < p->depth; i++)
            to[i * panel] = row[p->order[i]];
    }
    return BF_OK;
}

static bf_status make_room(entry *e, size_t bytes)
{
    e->bytes = bytes;
    if (bytes >= BF_MAPPED_BYTES)
        BF_TRY(bf_mapping_create(bytes, &e->mapping, e->err));
    e->data = e->mapping ? (void *)bf_mapping_bytes(e->mapping).data
                         : bf_arena_alloc(&e->arena, bytes + BF_SLACK, 1);
    return e->data ? BF_OK : BF_NO_MEMORY(e->err);
}

static bf_status pack_reals(entry *e)
{
    const bf_im2col *p = e->p;
    e->packed.group_size = p->depthwise ? 1 : BF_ROUND_UP(p->columns, BF_PANEL) * p->depth;
    BF_TRY(
        make_room(e, p->groups * (p->depthwise ? p->depth : e->packed.group_size) * sizeof(float)));
    BF_TRY(each_piece(e, place_reals));
    e->packed.finite = !e->unbounded;
    return BF_OK;
}

static int largest_pair(const int8_t *codes, size_t count)
{
    int16_t largest = 0; /* as narrow as it can be, for wider vectors */
    for (size_t i = 0; i < count; i += 2) {
        int16_t above = (int16_t)(BF_MAX(codes[i], 0) + BF_MAX(codes[i + 1], 0));
        int16_t below = (int16_t)(above - codes[i] - codes[i + 1]);
        largest = (int16_t)BF_MAX(largest, BF_MAX(above, below));
    }
    return largest;
}

static int largest_sum(const int8_t *codes, size_t count)
{
    int above = 0, all = 0;
    for (size_t i = 0; i < count; i++) {
        above += BF_MAX(codes[i], 0);
        all += codes[i];
    }
    return BF_MAX(above, above - all);
}

/* One channel's codes in the order of the patches. Those that pad a segment are left alone. */
static void line_up(const bf_im2col *p, const int16_t *codes, int8_t *restrict line)
{
    const int32_t *order = p->order;
    for (size_t s = 0; s < p->segment_count; s++, order += p->segment) {
        int8_t *to = line + s * p->quads * BF_QUAD + bf_im2col_lead(p, s);
        for (size_t i = 0; i < p->segment; i++)
            to[i] = (int8_t)codes[order[i]];
    }
}

static size_t code_steps(const bf_im2col *p)
{
    return p->segment_count * p->quads;
}

static bf_status place_in_panels(const entry *e, const int16_t *codes, bf_row_piece *rows)
{
    const bf_im2col *p = e->p;
    const size_t steps = code_steps(p);
    int8_t *line;
    BF_ALLOC(&rows->scratch, line, steps * BF_QUAD, rows->err);
    for (size_t c = rows->first; c < rows->end; c++, codes += p->depth) {
        const size_t column = c % p->columns;
        int8_t *to = (int8_t *)e->data + c / p->columns * e->packed.group_size +
                     column / BF_PANEL * steps * BF_STEP_BYTES + column % BF_PANEL * BF_QUAD;
        /* A panel outgrows the fastest cache, so it is written whole quads at a time. */
        line_up(p, codes, line);
        for (size_t i = 0; i < steps; i++)
            memcpy(to + i * BF_STEP_BYTES, line + i * BF_QUAD, BF_QUAD);
        e->largest[c] = (extremes){largest_pair(line, steps * BF_QUAD),
                                   p->images.count ? largest_sum(line, steps * BF_QUAD) : 0};
    }
    return BF_OK;
}

/* As [tap][channel]. */
static void place_taps(const entry *e, const int16_t *codes, const bf_row_piece *rows)
{
    const bf_im2col *p = e->p;
    for (size_t c = rows->first; c < rows->end; c++, codes += p->depth)
        for (size_t t = 0; t < p->depth; t++)
            ((int8_t *)e->data)[t * p->groups + c] = (int8_t)codes[p->order[t]];
}

/* Whether the codes, less their zero points, suit the integer kernels. */
static bool fits_kernels(const bf_im2col *p, const bf_qweight *weight)
{
    const int64_t groups = bf_qweight_groups(weight);
    if (weight->bits > 8 || weight->group > DEEPEST_INTEGER ||
        (groups > 1 && (weight->group % BF_QUAD || p->segment_count > 1)))
        return false;
    for (int64_t g = 0; weight->bits == 8 && g < weight->channels * groups; g++) {
        const int64_t first = g % groups * weight->group;
        const int16_t *codes = weight->codes + g / groups * weight->length + first;
        for (int64_t i = 0; weight->zeros[g] && i < BF_MIN(weight->group, weight->length - first);
             i++)
            if (codes[i] - weight->zeros[g] < INT8_MIN || codes[i] - weight->zeros[g] > INT8_MAX)
                return false;
    }
    return true;
}

/* Takes the zero points off the codes, and sums those of each group into `sums`: [groups][pitch].
 */
static void centre_codes(const bf_qweight *weight, size_t pitch, int32_t *sums)
{
    const size_t groups = (size_t)bf_qweight_groups(weight);
    int16_t *codes = weight->codes;
    for (size_t c = 0; c < (size_t)weight->channels; c++) {
        for (size_t g = 0; g < groups; g++) {
            const int64_t count =
                BF_MIN(weight->group, weight->length - (int64_t)g * weight->group);
            const int16_t zero = weight->zeros[c * groups + g];
            int32_t sum = 0;
            for (int64_t i = 0; i < count; i++) {
                codes[i] = (int16_t)(codes[i] - zero);
                sum += codes[i];
            }
            sums[g * pitch + c] = sum;
            codes += count;
        }
    }
}

static bf_status round_to_nearest(const entry *e, bf_row_piece *rows, bf_qweight *out)
{
    const bf_kernels *kernels = e->task->kernels;
    const size_t count = rows->end - rows->first, depth = e->p->depth;
    *out = (bf_qweight){8, (int64_t)count, .length = (int64_t)depth, .group = (int64_t)depth};
    float *reals;
    uint8_t *row;
    BF_TRY(read_reals(e, rows, &reals));
    BF_ALLOC(&rows->scratch, row, depth, rows->err);
    BF_ALLOC(&rows->scratch, out->codes, count * depth, rows->err);
    BF_ALLOC(&rows->scratch, out->zeros, count, rows->err);
    for (size_t c = 0; c < count; c++, reals += depth) {
        bf_extent extent = {0};
        kernels->extent(depth, reals, &extent);
        const float scale = fmaxf(-extent.low, extent.high) / INT8_MAX;
        e->packed.scales[rows->first + c] = scale;
        kernels->quantize(depth, reals, &(bf_rounding){scale, -INT8_MIN, 1, UINT8_MAX}, row);
        for (size_t i = 0; i < depth; i++)
            out->codes[c * depth + i] = (int16_t)(row[i] + INT8_MIN);
    }
    return BF_OK;
}

/* Changes the weight's codes. */
static bf_status place_codes(void *user, bf_row_piece *rows)
{
    const entry *e = user;
    bf_qweight own;
    if (e->weight.codes)
        own = bf_qweight_slice(&e->weight, rows->first, rows->end);
    else
        BF_TRY(round_to_nearest(e, rows, &own));
    centre_codes(&own, BF_ROUND_UP(e->channels, BF_PANEL), e->packed.sums + rows->first);
    if (!e->p->depthwise)
        return place_in_panels(e, own.codes, rows);
    place_taps(e, own.codes, rows);
    return BF_OK;
}

static bf_status pack_panels(entry *e)
{
    const bf_im2col *p = e->p;
    e->packed.group_size = BF_CEIL_DIV(p->columns, BF_PANEL) * code_steps(p) * BF_STEP_BYTES;
    BF_TRY(make_room(e, p->groups * e->packed.group_size));
    BF_ALLOC(&e->scratch, e->largest, e->channels, e->err);
    BF_TRY(each_piece(e, place_codes));
    for (const extremes *own = e->largest; own < e->largest + e->channels; own++) {
        e->packed.largest_pair = BF_MAX(e->packed.largest_pair, own->pair);
        e->packed.largest_sum = BF_MAX(e->packed.largest_sum, own->sum);
    }
    return BF_OK;
}

static bf_status pack_depthwise(entry *e)
{
    const bf_im2col *p = e->p;
    const bf_kernels *kernels = e->task->kernels;
    int8_t *taps;
    BF_ALLOC(&e->arena, taps, p->depth * p->groups + BF_SLACK, e->err);
    e->packed.for_device = (bf_span){(const uint8_t *)taps, p->depth * p->groups};
    e->data = taps;
    BF_TRY(each_piece(e, place_codes));
    BF_TRY(make_room(e, kernels->pack_depthwise(p->depth, p->groups, taps, NULL)));
    kernels->pack_depthwise(p->depth, p->groups, taps, e->data);
    return BF_OK;
}

/* `groups` counts the scales of a channel. */
static bf_status pack_codes(entry *e, size_t groups)
{
    const size_t pitch = BF_ROUND_UP(e->channels, BF_PANEL);
    e->packed.integer = true;
    BF_ALLOC(&e->arena, e->packed.sums, groups * pitch, e->err);
    if (groups > 1) {
        float *scales;
        BF_ALLOC(&e->arena, scales, groups * pitch, e->err);
        e->task->kernels->transpose(e->channels, groups, e->weight.scales, groups, scales, pitch);
        e->packed.groups = (bf_groups){.steps = (size_t)e->weight.group / BF_QUAD,
                                       .pitch = pitch,
                                       .scales = scales,
                                       .sums = e->packed.sums};
    }
    return e->p->depthwise ? pack_depthwise(e) : pack_panels(e);
}

static bf_status copy_channels(entry *e, const float *from, float **out)
{
    BF_ALLOC(&e->arena, *out, e->channels + BF_SPARE_CHANNELS, e->err);
    if (from)
        memcpy(*out, from, e->channels * sizeof *from);
    return BF_OK;
}

static bf_status fill_float(entry *e)
{
    assert(e->p);
    const bf_net *net = e->task->net;
    const bf_tensor *bias = bf_graph_constant(net->graph, net->layers[e->key.layer].bias);
    const bool nearest = e->key.form == BF_FORM_NEAREST && e->p->depth <= DEEPEST_INTEGER;
    BF_TRY(copy_channels(e, bias ? bias->data : NULL, &e->packed.bias));
    if (nearest)
        BF_TRY(copy_channels(e, NULL, &e->packed.scales));
    BF_TRY(nearest ? pack_codes(e, 1) : pack_reals(e));
    bf_site_page_out(net, e->key.site);
    return BF_OK;
}

static bf_status cut_into_blocks(bf_qweight *weight, bf_arena *scratch, bf_error *err)
{
    const bf_qweight whole = *weight;
    weight->group = bf_format_of(BF_DYNAMIC_BLOCKS).block;
    int64_t blocks = bf_qweight_groups(weight);
    BF_ALLOC(scratch, weight->scales, weight->channels * blocks, err);
    BF_ALLOC(scratch, weight->zeros, weight->channels * blocks, err);
    for (int64_t i = 0; i < weight->channels * blocks; i++) {
        weight->scales[i] = whole.scales[i / blocks];
        weight->zeros[i] = whole.zeros[i / blocks];
    }
    return BF_OK;
}

static bf_status fill_quantized(entry *e)
{
    const size_t groups = (size_t)bf_qweight_groups(&e->weight);
    BF_TRY(copy_channels(e, bf_qweight_bias(&e->weight, e->key.layer), &e->packed.bias));
    if (groups == 1)
        BF_TRY(copy_channels(e, e->weight.scales, &e->packed.scales));
    if (e->key.form != BF_FORM_REALS && fits_kernels(e->p, &e->weight))
        return pack_codes(e, groups);
    return pack_reals(e);
}

static bf_status fill(entry *e)
{
    const bf_net *net = e->task->net;
    if (e->key.form == BF_FORM_FLOAT || e->key.form == BF_FORM_HALF ||
        e->key.form == BF_FORM_NEAREST)
        return fill_float(e);
    bf_qweight *weight = &e->weight;
    BF_TRY(bf_qweight_load(net, e->key.site, e->task->blobs, &e->key.hash, &e->scratch, weight,
                           e->err));
    if (e->key.form == BF_FORM_BLOCKS && bf_qweight_groups(weight) == 1)
        BF_TRY(cut_into_blocks(weight, &e->scratch, e->err));
    if (e->p)
        return fill_quantized(e);

    const bf_site *site = &net->sites[e->key.site];
    BF_TRY(make_room(e, (size_t)(weight->channels * weight->length) * sizeof(float)));
    bf_qweight_dequantize(weight, &net->graph->values[site->value].tensor.shape, site->axis,
                          e->data);
    return BF_OK;
}

static bf_status move_home(entry *e, bf_cached_weight *out)
{
    const bf_packing_task *task = e->task;
    bool floats = e->key.form == BF_FORM_FLOAT || e->key.form == BF_FORM_HALF;
    if (e->mapping)
        BF_TRY(bf_mapping_settle(e->mapping, floats ? task->float_home : task->quantized_home,
                                 task->folder, e->err));
    e->packed.mapping = e->mapping;
    e->packed.data = e->data;
    if (!e->packed.for_device.data)
        e->packed.for_device = (bf_span){e->packed.data, e->bytes};
    e->packed.kind = !floats                        ? BF_QUANTIZED_WEIGHTS
                     : e->key.form == BF_FORM_FLOAT ? BF_FLOAT_WEIGHTS
                                                    : BF_FLOATS_AS_HALVES;
    e->packed.on_device = &out->on_device;
    /* Nearly every job needs the float weights, so they are never trimmed. */
    out->bytes = e->key.form == BF_FORM_FLOAT ? 0 : e->bytes;
    if (e->packed.groups.steps)
        out->bytes +=
            e->bytes / (e->packed.groups.steps * BF_QUAD) * (sizeof(float) + sizeof(int32_t));
    out->packed = bf_arena_copy(&e->arena, &e->packed, sizeof e->packed);
    return out->packed ? BF_OK : BF_NO_MEMORY(e->err);
}

bf_status bf_packing_run(void *user, bf_cached_weight *out, bf_error *err)
{
    const bf_packing_task *task = user;
    const bf_im2col *p = task->im2col;
    entry e = {task, p, out->key, p ? p->groups * p->columns : 0, .err = err};
    bf_status status = fill(&e);
    if (status == BF_OK)
        status = move_home(&e, out);
    bf_arena_clear(&e.scratch);
    out->arena = e.arena;
    out->mapping = e.mapping;
    return status;
}
