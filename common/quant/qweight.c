#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/quant/point.h"
#include "common/wire/pack.h"

enum { QWEIGHT_FORMAT = 1, SHARED_CODES = 1 << 17 };

int64_t bf_qweight_groups(const bf_qweight *weight)
{
    return BF_CEIL_DIV(weight->length, weight->group);
}

/* Codes of up to 8 bits are stored a byte each. */
typedef struct {
    int16_t *codes;
    int8_t *bytes;
} conversion;

static void narrow(void *user, size_t first, size_t end)
{
    const conversion c = *(const conversion *)user;
    for (size_t i = first; i < end; i++)
        c.bytes[i] = (int8_t)c.codes[i];
}

static void widen(void *user, size_t first, size_t end)
{
    const conversion c = *(const conversion *)user;
    for (size_t i = first; i < end; i++)
        c.codes[i] = (int16_t)(((uint8_t)c.bytes[i] ^ 0x80) - 0x80);
}

static void convert(void (*piece)(void *, size_t, size_t), conversion c, size_t count,
                    bf_parallel *parallel)
{
    if (c.codes && c.bytes)
        bf_parallel_for(parallel, &(bf_loop){count, SHARED_CODES,
                                             BF_ELEMENT_COST * (double)count / 4, piece, &c});
}

static void pack_codes(const bf_qweight *weight, bf_parallel *parallel, bf_buffer *out)
{
    size_t count = (size_t)(weight->channels * weight->length);
    if (weight->bits > 8)
        bf_pack_bytes(out, weight->codes, count * sizeof *weight->codes);
    else
        convert(narrow, (conversion){weight->codes, bf_pack_room(out, count)}, count, parallel);
}

static int16_t *unpack_codes(bf_reader *in, const bf_qweight *weight, bf_parallel *parallel,
                             bf_arena *arena)
{
    size_t count = (size_t)(weight->channels * weight->length);
    if (weight->bits > 8)
        return bf_unpack_array(in, arena, count, sizeof(int16_t));
    bf_span bytes = bf_unpack_bytes(in);
    int16_t *codes = bytes.size == count ? bf_arena_alloc(arena, count, sizeof *codes) : NULL;
    in->failed |= !codes;
    convert(widen, (conversion){codes, (int8_t *)bytes.data}, count, parallel);
    return codes;
}

bf_status bf_qweight_save(const bf_qweight *weight, const bf_blobs *blobs, bf_hash *hash,
                          bf_error *err)
{
    size_t scales = (size_t)(weight->channels * bf_qweight_groups(weight));
    bf_buffer out = {0};
    bf_pack_int(&out, QWEIGHT_FORMAT);
    bf_pack_int(&out, weight->bits);
    bf_pack_int(&out, weight->group);
    pack_codes(weight, blobs->parallel, &out);
    bf_pack_bytes(&out, weight->scales, scales * sizeof *weight->scales);
    bf_pack_bytes(&out, weight->zeros, scales * sizeof *weight->zeros);
    bf_pack_int(&out, weight->bias_count);
    for (int i = 0; i < weight->bias_count; i++) {
        bf_pack_int(&out, weight->biases[i].layer);
        bf_pack_bytes(&out, weight->biases[i].values, (size_t)weight->channels * sizeof(float));
    }
    return bf_blobs_put_buffer(blobs, &out, hash, err);
}

static bf_status unpack(const bf_net *net, int site, bf_span bytes, bf_parallel *parallel,
                        bf_arena *arena, bf_qweight *out, bf_error *err)
{
    *out = bf_qweight_outline(net, site);
    bf_reader in = {.rest = bytes};
    bf_unpack_int(&in, QWEIGHT_FORMAT, QWEIGHT_FORMAT);
    out->bits = (int)bf_unpack_int(&in, 2, 16);
    out->group = bf_unpack_int(&in, 1, out->length);
    out->codes = unpack_codes(&in, out, parallel, arena);
    size_t scales = (size_t)(out->channels * bf_qweight_groups(out));
    out->scales = bf_unpack_array(&in, arena, scales, sizeof *out->scales);
    out->zeros = bf_unpack_array(&in, arena, scales, sizeof *out->zeros);
    out->bias_count = (int)bf_unpack_int(&in, 0, net->layer_count);
    BF_ALLOC(arena, out->biases, out->bias_count, err);
    for (int i = 0; i < out->bias_count; i++) {
        out->biases[i].layer = (int)bf_unpack_int(&in, 0, net->layer_count - 1);
        out->biases[i].values = bf_unpack_array(&in, arena, (size_t)out->channels, sizeof(float));
    }
    for (int i = 0; i < net->layer_count; i++)
        if (net->layers[i].linear && net->layers[i].weight == site)
            in.failed |= !bf_qweight_bias(out, i);
    return bf_unpack_end(&in, "a stored weight", err);
}

bf_status bf_qweight_load(const bf_net *net, int site, const bf_blobs *blobs, const bf_hash *hash,
                          bf_arena *arena, bf_qweight *out, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, err);
    if (status == BF_OK)
        status = unpack(net, site, bf_buffer_span(&bytes), blobs->parallel, arena, out, err);
    bf_buffer_clear(&bytes);
    return status;
}

bf_qweight bf_qweight_outline(const bf_net *net, int site)
{
    const bf_site *own = &net->sites[site];
    const bf_shape *shape = &net->graph->values[own->value].tensor.shape;
    int64_t length =
        bf_shape_span(shape, 0, own->axis) * bf_shape_span(shape, own->axis + 1, shape->rank);
    int64_t group = own->style.group > 0 ? BF_MIN(own->style.group, length) : length;
    return (bf_qweight){.channels = shape->dims[own->axis], .length = length, .group = group};
}

bf_qweight bf_qweight_outline_as(const bf_net *net, int site, int format)
{
    bf_qweight outline = bf_qweight_outline(net, site);
    outline.bits = bf_format_bits(format);
    if (bf_format_of(format).group)
        outline.group = BF_MIN(bf_format_of(format).group, outline.length);
    return outline;
}

bf_qweight bf_qweight_slice(const bf_qweight *weight, size_t first, size_t end)
{
    const size_t groups = (size_t)bf_qweight_groups(weight);
    return (bf_qweight){.bits = weight->bits,
                        .channels = (int64_t)(end - first),
                        .length = weight->length,
                        .group = weight->group,
                        .codes = weight->codes + first * (size_t)weight->length,
                        .scales = weight->scales + first * groups,
                        .zeros = weight->zeros + first * groups};
}

static const bf_tensor *site_tensor(const bf_net *net, int site)
{
    return &net->graph->values[net->sites[site].value].tensor;
}

void bf_site_rows(const bf_net *net, int site, size_t first, size_t end, float *rows)
{
    const int axis = net->sites[site].axis;
    const bf_shape *shape = &site_tensor(net, site)->shape;
    const size_t outer = (size_t)bf_shape_span(shape, 0, axis),
                 channels = (size_t)shape->dims[axis];
    const size_t inner = (size_t)bf_shape_span(shape, axis + 1, shape->rank);
    const float *in = site_tensor(net, site)->data;
    for (size_t o = 0; o < outer; o++)
        for (size_t c = first; c < end; c++)
            for (size_t i = 0; i < inner; i++)
                rows[((c - first) * outer + o) * inner + i] = in[(o * channels + c) * inner + i];
}

void bf_site_page_out(const bf_net *net, int site)
{
    bf_graph_page_out(net->graph, site_tensor(net, site));
}

int64_t bf_qweight_offset(const bf_shape *shape, int axis, int64_t channel, int64_t index)
{
    int64_t inner = bf_shape_span(shape, axis + 1, shape->rank);
    return (index / inner * shape->dims[axis] + channel) * inner + index % inner;
}

void bf_qweight_row(const bf_qweight *weight, int64_t channel, float *out)
{
    const int16_t *codes = weight->codes + channel * weight->length;
    int64_t group = channel * bf_qweight_groups(weight);
    for (int64_t first = 0; first < weight->length; first += weight->group, group++) {
        int64_t end = BF_MIN(first + weight->group, weight->length);
        for (int64_t i = first; i < end; i++)
            out[i] = (float)(codes[i] - weight->zeros[group]) * weight->scales[group];
    }
}

void bf_qweight_dequantize(const bf_qweight *weight, const bf_shape *shape, int axis, float *out)
{
    int64_t groups = bf_qweight_groups(weight);
    for (int64_t c = 0; c < weight->channels; c++) {
        if (axis == 0) {
            bf_qweight_row(weight, c, out + c * weight->length);
            continue;
        }
        for (int64_t i = 0; i < weight->length; i++) {
            int64_t group = c * groups + i / weight->group;
            int code = weight->codes[c * weight->length + i] - weight->zeros[group];
            out[bf_qweight_offset(shape, axis, c, i)] = (float)code * weight->scales[group];
        }
    }
}

const float *bf_qweight_bias(const bf_qweight *weight, int layer)
{
    for (int i = 0; i < weight->bias_count; i++)
        if (weight->biases[i].layer == layer)
            return weight->biases[i].values;
    return NULL;
}

int32_t bf_bias_code(float bias, float scale)
{
    double code = rint((double)bias / scale);
    return isnan(code) ? 0 : (int32_t)BF_CLAMP(code, -(double)INT32_MAX, (double)INT32_MAX);
}

bf_reach bf_qweight_reach(const bf_qweight *weight)
{
    bf_reach reach = {0};
    int64_t groups = bf_qweight_groups(weight);
    for (int64_t g = 0; g < weight->channels * groups; g++) {
        int64_t first = g % groups * weight->group, above = 0, below = 0;
        int64_t count = BF_MIN(weight->group, weight->length - first);
        const int16_t *codes = weight->codes + g / groups * weight->length + first;
        for (int64_t i = 0; i < count; i++) {
            int code = codes[i] - weight->zeros[g];
            above += BF_MAX(code, 0);
            below += BF_MAX(-code, 0);
        }
        reach.above = BF_MAX(reach.above, above);
        reach.below = BF_MAX(reach.below, below);
    }
    return reach;
}

int bf_reach_bits(bf_reach reach, int input_bits)
{
    double top = ldexp(1, input_bits) - 1;
    double needed = BF_MAX((double)reach.above * top + 1, (double)reach.below * top);
    int bits = 1;
    while (ldexp(1, bits - 1) < needed)
        bits++;
    return bits;
}

int bf_qweight_accumulator_bits(const bf_qweight *weight, int input_bits)
{
    return bf_reach_bits(bf_qweight_reach(weight), input_bits);
}
