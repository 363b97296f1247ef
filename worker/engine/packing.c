#include "worker/engine/packing.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"

/* Deeper sums of 8-bit products could overflow 32 bits. */
enum { DEEPEST_INTEGER = 1 << 16, SPARE_CHANNELS = BF_SLACK / sizeof(float) };

/* A weight being packed. Its data is made in a scratch arena, and moved to its home at the end. */
typedef struct {
    bf_weight_key key;
    bf_arena arena; /* for all but the data */
    size_t bytes;   /* of the data */
    bf_packed packed;
} entry;

/* `rows` is [channel][depth]. */
static bf_status pack_reals(const bf_kernels *kernels, const bf_im2col *p, const float *rows,
                            bf_arena *arena, entry *e, bf_error *err)
{
    bf_extent extent = {0};
    kernels->extent(p->groups * p->columns * p->depth, rows, &extent);
    e->packed.finite = extent.nans + extent.infinities == 0;
    size_t panel = p->depthwise ? p->groups : BF_PANEL;
    size_t group_size = p->depthwise ? 1 : BF_ROUND_UP(p->columns, panel) * p->depth;
    size_t count = p->depthwise ? p->groups * p->depth : p->groups * group_size;
    float *data;
    BF_ALLOC(arena, data, count + SPARE_CHANNELS, err);
    for (size_t c = 0; c < p->groups * p->columns; c++, rows += p->depth) {
        size_t column = c % p->columns;
        float *to =
            data + c / p->columns * group_size + column / panel * panel * p->depth + column % panel;
        for (size_t i = 0; i < p->depth; i++)
            to[i * panel] = rows[p->order[i]];
    }
    e->packed.data = data;
    e->packed.group_size = group_size;
    e->bytes = count * sizeof *data;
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

static bf_status pack_panels(const bf_im2col *p, const bf_qweight *weight, bf_arena *scratch,
                             entry *e, bf_error *err)
{
    const size_t steps = p->segment_count * p->quads, panel_size = steps * BF_STEP_BYTES;
    size_t group_size = BF_CEIL_DIV(p->columns, BF_PANEL) * panel_size;
    int8_t *data, *line;
    BF_ALLOC(scratch, data, p->groups * group_size, err);
    BF_ALLOC(scratch, line, steps * BF_QUAD, err);
    for (size_t c = 0; c < p->groups * p->columns; c++) {
        size_t column = c % p->columns;
        int8_t *to = data + c / p->columns * group_size + column / BF_PANEL * panel_size +
                     column % BF_PANEL * BF_QUAD;
        /* A panel outgrows the fastest cache, so it is written whole quads at a time. */
        line_up(p, weight->codes + c * p->depth, line);
        for (size_t i = 0; i < steps; i++)
            memcpy(to + i * BF_STEP_BYTES, line + i * BF_QUAD, BF_QUAD);
        const int sum = p->images.count ? largest_sum(line, steps * BF_QUAD) : 0;
        e->packed.largest_sum = BF_MAX(e->packed.largest_sum, sum);
    }
    e->packed.data = data;
    e->packed.group_size = group_size;
    e->bytes = p->groups * group_size;
    e->packed.largest_pair = largest_pair(data, e->bytes);
    return BF_OK;
}

static bf_status pack_depthwise(const bf_kernels *kernels, const bf_im2col *p,
                                const bf_qweight *weight, bf_arena *scratch, entry *e,
                                bf_error *err)
{
    int8_t *taps, *data;
    BF_ALLOC(&e->arena, taps, p->depth * p->groups + BF_SLACK, err);
    e->packed.for_device = (bf_span){(const uint8_t *)taps, p->depth * p->groups};
    for (size_t c = 0; c < p->groups; c++)
        for (size_t t = 0; t < p->depth; t++)
            taps[t * p->groups + c] = (int8_t)weight->codes[c * p->depth + (size_t)p->order[t]];
    e->bytes = kernels->pack_depthwise(p->depth, p->groups, taps, NULL);
    BF_ALLOC(scratch, data, e->bytes + BF_SLACK, err);
    kernels->pack_depthwise(p->depth, p->groups, taps, data);
    e->packed.data = data;
    return BF_OK;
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

/* Changes the weight's codes. */
static bf_status pack_codes(const bf_kernels *kernels, const bf_im2col *p, const bf_qweight *weight,
                            bf_arena *scratch, entry *e, bf_error *err)
{
    const size_t channels = (size_t)weight->channels, pitch = BF_ROUND_UP(channels, BF_PANEL);
    const size_t groups = (size_t)bf_qweight_groups(weight);
    e->packed.integer = true;
    BF_ALLOC(&e->arena, e->packed.sums, groups * pitch, err);
    centre_codes(weight, pitch, e->packed.sums);
    if (groups > 1) {
        float *scales;
        BF_ALLOC(&e->arena, scales, groups * pitch, err);
        kernels->transpose(channels, groups, weight->scales, groups, scales, pitch);
        e->packed.groups = (bf_groups){.steps = (size_t)weight->group / BF_QUAD,
                                       .pitch = pitch,
                                       .scales = scales,
                                       .sums = e->packed.sums};
    }
    return p->depthwise ? pack_depthwise(kernels, p, weight, scratch, e, err)
                        : pack_panels(p, weight, scratch, e, err);
}

static bf_status copy_channels(const float *from, size_t count, entry *e, float **out,
                               bf_error *err)
{
    BF_ALLOC(&e->arena, *out, count + SPARE_CHANNELS, err);
    if (from)
        memcpy(*out, from, count * sizeof *from);
    return BF_OK;
}

static bf_status pack_nearest(const bf_kernels *kernels, const bf_im2col *p, const float *rows,
                              bf_arena *scratch, entry *e, bf_error *err)
{
    const size_t channels = p->groups * p->columns;
    bf_qweight weight = {8, (int64_t)channels, .length = (int64_t)p->depth,
                         .group = (int64_t)p->depth};
    uint8_t *row;
    BF_ALLOC(scratch, row, p->depth, err);
    BF_ALLOC(scratch, weight.codes, channels * p->depth, err);
    BF_ALLOC(scratch, weight.zeros, channels, err);
    BF_TRY(copy_channels(NULL, channels, e, &e->packed.scales, err));
    for (size_t c = 0; c < channels; c++, rows += p->depth) {
        bf_extent extent = {0};
        kernels->extent(p->depth, rows, &extent);
        float scale = e->packed.scales[c] = fmaxf(-extent.low, extent.high) / INT8_MAX;
        kernels->quantize(p->depth, rows, &(bf_rounding){scale, -INT8_MIN, 1, UINT8_MAX}, row);
        for (size_t i = 0; i < p->depth; i++)
            weight.codes[c * p->depth + i] = (int16_t)(row[i] + INT8_MIN);
    }
    return pack_codes(kernels, p, &weight, scratch, e, err);
}

static bf_status fill_float(const bf_packing_task *task, const bf_im2col *p, bf_arena *scratch,
                            entry *e, bf_error *err)
{
    const bf_net *net = task->net;
    const bf_tensor *bias = bf_graph_constant(net->graph, net->layers[e->key.layer].bias);
    size_t channels = p->groups * p->columns;
    float *rows;
    BF_ALLOC(scratch, rows, channels * p->depth, err);
    bf_site_rows(net, e->key.site, rows);
    BF_TRY(copy_channels(bias ? bias->data : NULL, channels, e, &e->packed.bias, err));
    if (e->key.form == BF_FORM_NEAREST && p->depth <= DEEPEST_INTEGER)
        return pack_nearest(task->kernels, p, rows, scratch, e, err);
    if (e->key.form == BF_FORM_HALF) {
        uint16_t *halves;
        BF_ALLOC(scratch, halves, channels * p->depth, err);
        bf_dtype_convert(channels * p->depth, BF_FLOAT, rows, BF_FLOAT16, halves);
        bf_dtype_convert(channels * p->depth, BF_FLOAT16, halves, BF_FLOAT, rows);
    }
    return pack_reals(task->kernels, p, rows, scratch, e, err);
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

static bf_status fill_quantized(const bf_packing_task *task, const bf_im2col *p,
                                const bf_qweight *weight, bf_arena *scratch, entry *e,
                                bf_error *err)
{
    size_t channels = (size_t)weight->channels;
    bool one_scale = bf_qweight_groups(weight) == 1;
    BF_TRY(copy_channels(bf_qweight_bias(weight, e->key.layer), channels, e, &e->packed.bias, err));
    if (one_scale)
        BF_TRY(copy_channels(weight->scales, channels, e, &e->packed.scales, err));
    if (e->key.form != BF_FORM_REALS && fits_kernels(p, weight))
        return pack_codes(task->kernels, p, weight, scratch, e, err);
    float *rows;
    BF_ALLOC(scratch, rows, channels * p->depth, err);
    for (size_t c = 0; c < channels; c++)
        bf_qweight_row(weight, (int64_t)c, rows + c * p->depth);
    return pack_reals(task->kernels, p, rows, scratch, e, err);
}

static bf_status fill(const bf_packing_task *task, const bf_im2col *p, const bf_blobs *blobs,
                      bf_arena *scratch, entry *e, bf_error *err)
{
    const bf_net *net = task->net;
    if (e->key.form == BF_FORM_FLOAT || e->key.form == BF_FORM_HALF ||
        e->key.form == BF_FORM_NEAREST)
        return fill_float(task, p, scratch, e, err);
    bf_qweight weight;
    BF_TRY(bf_qweight_load(net, e->key.site, blobs, &e->key.hash, scratch, &weight, err));
    if (e->key.form == BF_FORM_BLOCKS && bf_qweight_groups(&weight) == 1)
        BF_TRY(cut_into_blocks(&weight, scratch, err));
    if (p)
        return fill_quantized(task, p, &weight, scratch, e, err);

    const bf_site *site = &net->sites[e->key.site];
    float *data;
    BF_ALLOC(scratch, data, weight.channels * weight.length + SPARE_CHANNELS, err);
    bf_qweight_dequantize(&weight, &net->graph->values[site->value].tensor.shape, site->axis, data);
    e->packed.data = data;
    e->bytes = (size_t)(weight.channels * weight.length) * sizeof *data;
    return BF_OK;
}

static bf_status move_home(const bf_packing_task *task, entry *e, bf_cached_weight *out,
                           bf_error *err)
{
    bool floats = e->key.form == BF_FORM_FLOAT || e->key.form == BF_FORM_HALF;
    if (e->bytes >= BF_MAPPED_BYTES) {
        BF_TRY(bf_mapping_copy((bf_span){e->packed.data, e->bytes},
                               floats ? task->float_home : task->quantized_home, task->folder,
                               &out->mapping, err));
        e->packed.mapping = out->mapping;
        e->packed.data = bf_mapping_bytes(out->mapping).data;
    } else {
        char *data;
        BF_ALLOC(&e->arena, data, e->bytes + BF_SLACK, err);
        e->packed.data = memcpy(data, e->packed.data, e->bytes);
    }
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
    return out->packed ? BF_OK : BF_NO_MEMORY(err);
}

bf_status bf_packing_run(void *user, bf_cached_weight *out, bf_error *err)
{
    const bf_packing_task *task = user;
    entry e = {.key = out->key};
    bf_arena scratch = {0};
    bf_status status = fill(task, task->im2col, task->blobs, &scratch, &e, err);
    if (status == BF_OK)
        status = move_home(task, &e, out, err);
    bf_arena_clear(&scratch);
    out->arena = e.arena;
    return status;
}
