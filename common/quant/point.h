/* A point: a plan, with the grids and the integer weights that make it a quantized model. */
#ifndef BF_POINT_H
#define BF_POINT_H

#include "common/quant/net.h"
#include "common/wire/blobs.h"

/* An activation's quantizer: real = scale * (code - zero), with codes 0 to 2^bits - 1. */
typedef struct {
    float scale;
    int32_t zero;
} bf_grid;

/* The bias that goes with some integer weights in one linear layer. */
typedef struct {
    int layer;
    float *values; /* one for each channel */
} bf_bias;

/* A weight tensor at one width, as a matrix: a row for each index of the site's axis, holding the
 * other axes in their own order. real = scale * (code - zero), with signed codes. */
typedef struct {
    int bits;
    int64_t channels, length;
    int64_t group; /* neighbours in a row that share a scale; the last group may be short */
    int16_t *codes;
    float *scales;  /* [channels][groups]; a per-tensor scale is repeated */
    int16_t *zeros; /* the same shape; 0 when symmetric */
    int bias_count;
    bf_bias *biases; /* one for each linear layer that uses the weight */
} bf_qweight;

/* Arrays have an item for each site, and are zero where they do not apply. */
typedef struct {
    uint8_t *formats; /* the plan */
    uint8_t *bits;    /* those formats' widths */
    bf_grid *grids;   /* of quantized activations */
    bf_hash *weights; /* of quantized weights: blobs that hold a bf_qweight */
} bf_point;

/* Whatever these allocate is in `arena`. */
bf_status bf_point_create(const bf_net *net, bf_arena *arena, bf_point *out, bf_error *err);
void bf_point_pack(const bf_net *net, const bf_point *point, bf_buffer *out);
bf_status bf_point_unpack(const bf_net *net, bf_span bytes, bf_arena *arena, bf_point *out,
                          bf_error *err);

/* A dynamic activation is held in float, which is what `bits` says of it. */
static inline void bf_point_set(bf_point *point, int site, int format)
{
    point->formats[site] = (uint8_t)format;
    point->bits[site] =
        (uint8_t)(bf_format_of(format).dynamic ? BF_FLOAT_BITS : bf_format_bits(format));
}

/* Orders two points by one site; 0 where they quantize it alike. */
int bf_point_compare_site(const bf_point *a, const bf_point *b, int site);

bf_status bf_qweight_save(const bf_qweight *weight, const bf_blobs *blobs, bf_hash *hash,
                          bf_error *err);
bf_status bf_qweight_load(const bf_net *net, int site, const bf_blobs *blobs, const bf_hash *hash,
                          bf_arena *arena, bf_qweight *out, bf_error *err);

/* The site's `channels`, `length` and `group`, with nothing else set. */
bf_qweight bf_qweight_outline(const bf_net *net, int site);
/* The same in a format, which may have a group of its own. It sets `bits` too. */
bf_qweight bf_qweight_outline_as(const bf_net *net, int site, int format);
int64_t bf_qweight_groups(const bf_qweight *weight);

/* A view of channels [first, end), without the biases. */
bf_qweight bf_qweight_slice(const bf_qweight *weight, size_t first, size_t end);

/* Writes rows [first, end) of the site's float weights as that matrix. Once all are read, the
 * second lets go of their pages. */
void bf_site_rows(const bf_net *net, int site, size_t first, size_t end, float *rows);
void bf_site_page_out(const bf_net *net, int site);

/* Writes the real values of one row. */
void bf_qweight_row(const bf_qweight *weight, int64_t channel, float *out);

/* Where element `index` of row `channel` lies in a tensor whose channels run along `axis`. */
int64_t bf_qweight_offset(const bf_shape *shape, int axis, int64_t channel, int64_t index);

/* Writes the real values in the order of the original tensor. */
void bf_qweight_dequantize(const bf_qweight *weight, const bf_shape *shape, int axis, float *out);

/* NULL where `layer` is not a linear layer of this weight. */
const float *bf_qweight_bias(const bf_qweight *weight, int layer);

/* A bias is an int32 where its layer's input and weight are both quantized, with one weight scale
 * a channel; else it stays float. Its scale is input_scale * weight_scale, as a float. */
int32_t bf_bias_code(float bias, float scale);

/* The signed width that holds any sum of these weights times `input_bits`-bit unsigned codes. */
int bf_qweight_accumulator_bits(const bf_qweight *weight, int input_bits);

/* The same in two steps: the largest sums of positive, and of negated negative, codes that share a
 * scale, and the width that they need. */
typedef struct {
    int64_t above, below;
} bf_reach;

bf_reach bf_qweight_reach(const bf_qweight *weight);
int bf_reach_bits(bf_reach reach, int input_bits);

#endif
