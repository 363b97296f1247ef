/* The products and window kernels in plain C: what the vector sets must equal. Each works on a row
 * of up to BF_PANEL outputs, in loops simple enough for a compiler to vectorise. */
#ifndef BF_REFERENCE_H
#define BF_REFERENCE_H

#include "worker/kernels/portable/table.h"

/* A loop over a panel. Unrolling it early would keep GCC from vectorising it. */
#define EACH_COLUMN(j, width) _Pragma("GCC unroll 4") for (size_t j = 0; (j) < (width); (j)++)

BF_INLINE void start_floats(const bf_float_output *out, size_t row, size_t column, size_t width,
                            float *sums)
{
    if (out->accumulate)
        memcpy(sums, out->c + row * out->stride + column, width * sizeof *sums);
    else if (out->bias)
        memcpy(sums, out->bias + column, width * sizeof *sums);
}

BF_INLINE void finish_floats(const bf_float_output *out, size_t row, size_t column, size_t width,
                             const float *sums)
{
    clamp(width, sums, out->low, out->high, out->c + row * out->stride + column);
}

/* The sums are unsigned so that they may wrap around. */
static void finish_integers(const bf_int_output *output, size_t row, size_t column, size_t width,
                            const uint32_t *sums)
{
    const bf_int_output out = *output;
    size_t at = row * out.stride + column;
    if (out.kind == BF_OUTPUT_SUMS) {
        EACH (j, width)
            ((uint32_t *)out.c)[at + j] += sums[j];
        return;
    }
    float reals[BF_PANEL];
    EACH (j, width) {
        int32_t biased = (int32_t)(sums[j] + (uint32_t)out.bias[column + j]);
        reals[j] = (float)biased * out.scales[column + j];
    }
    if (out.kind == BF_OUTPUT_REALS) {
        clamp(width, reals, out.low, out.high, (float *)out.c + at);
        return;
    }
    uint8_t codes[BF_PANEL];
    int32_t low = (int32_t)out.low, high = (int32_t)out.high;
    EACH (j, width)
        codes[j] = code_of(reals[j], out.zero, low, high);
    if (out.residual)
        add_codes(width, codes, out.residual + at, &out.sum, codes);
    memcpy((uint8_t *)out.c + at, codes, width);
}

static void gemm_f32(const bf_patches *a, const bf_panels *b, const bf_float_output *out)
{
    for (size_t column = 0; column < b->columns; column += BF_PANEL) {
        const float *panel = (const float *)b->b + column / BF_PANEL * b->panel_stride;
        size_t width = BF_MIN(b->columns - column, BF_PANEL);
        for (size_t i = 0; i < a->row_count; i++) {
            float sums[BF_PANEL] = {0};
            start_floats(out, i, column, width, sums);
            for (size_t s = 0; s < a->step_count; s++) {
                float x = ((const float *)a->a)[(ptrdiff_t)a->rows[i] + a->steps[s]];
                const float *weights = panel + s * b->step_stride;
                EACH_COLUMN (j, BF_PANEL)
                    sums[j] = fmaf(x, weights[j], sums[j]);
            }
            finish_floats(out, i, column, width, sums);
        }
    }
}

static void gemm_u8(const bf_patches *a, const bf_panels *b, const bf_int_output *out)
{
    for (size_t column = 0; column < b->columns; column += BF_PANEL) {
        const int8_t *panel = (const int8_t *)b->b + column / BF_PANEL * b->panel_stride;
        for (size_t i = 0; i < a->row_count; i++) {
            uint32_t sums[BF_PANEL] = {0};
            for (size_t s = 0; s < a->step_count; s++) {
                const uint8_t *x = (const uint8_t *)a->a + a->rows[i] + a->steps[s];
                const int8_t *weights = panel + s * b->step_stride;
                EACH_COLUMN (j, BF_PANEL) {
                    const int8_t *w = weights + BF_QUAD * j;
                    sums[j] += (uint32_t)(x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3]);
                }
            }
            finish_integers(out, i, column, BF_MIN(b->columns - column, BF_PANEL), sums);
        }
    }
}

static void depthwise_f32(const bf_patches *a, size_t channels, const float *weights,
                          const bf_float_output *out)
{
    for (size_t i = 0; i < a->row_count; i++) {
        for (size_t channel = 0; channel < channels; channel += BF_PANEL) {
            size_t width = BF_MIN(channels - channel, BF_PANEL);
            float sums[BF_PANEL] = {0};
            start_floats(out, i, channel, width, sums);
            for (size_t s = 0; s < a->step_count; s++) {
                const float *x = (const float *)a->a + a->rows[i] + a->steps[s] + channel;
                EACH_COLUMN (j, width)
                    sums[j] = fmaf(x[j], weights[s * channels + channel + j], sums[j]);
            }
            finish_floats(out, i, channel, width, sums);
        }
    }
}

static size_t pack_depthwise(size_t taps, size_t channels, const int8_t *weights, void *packed)
{
    if (packed)
        memcpy(packed, weights, taps * channels);
    return taps * channels;
}

static void depthwise_u8(const bf_patches *a, size_t channels, const void *packed,
                         const bf_int_output *out)
{
    for (size_t i = 0; i < a->row_count; i++) {
        for (size_t channel = 0; channel < channels; channel += BF_PANEL) {
            size_t width = BF_MIN(channels - channel, BF_PANEL);
            uint32_t sums[BF_PANEL] = {0};
            for (size_t s = 0; s < a->step_count; s++) {
                const uint8_t *x = (const uint8_t *)a->a + a->rows[i] + a->steps[s] + channel;
                const int8_t *w = (const int8_t *)packed + s * channels + channel;
                EACH_COLUMN (j, width)
                    sums[j] += (uint32_t)(x[j] * w[j]);
            }
            finish_integers(out, i, channel, width, sums);
        }
    }
}

static void max_pool_f32(const bf_patches *a, size_t channels, float *out)
{
    for (size_t i = 0; i < a->row_count; i++, out += channels) {
        EACH (j, channels)
            out[j] = -INFINITY;
        for (size_t s = 0; s < a->step_count; s++) {
            const float *x = (const float *)a->a + a->rows[i] + a->steps[s];
            EACH (j, channels)
                out[j] = greatest_of(out[j], x[j]);
        }
    }
}

static void max_pool_u8(const bf_patches *a, size_t channels, uint8_t *out)
{
    for (size_t i = 0; i < a->row_count; i++, out += channels) {
        memset(out, 0, channels);
        for (size_t s = 0; s < a->step_count; s++) {
            const uint8_t *x = (const uint8_t *)a->a + a->rows[i] + a->steps[s];
            EACH (j, channels)
                out[j] = BF_MAX(out[j], x[j]);
        }
    }
}

static void transpose(size_t rows, size_t columns, const void *in, size_t in_stride, void *out,
                      size_t out_stride)
{
    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < columns; j++)
            memcpy((char *)out + 4 * (j * out_stride + i),
                   (const char *)in + 4 * (i * in_stride + j), 4);
    }
}

#endif
