/* The products and window kernels in plain C: what the vector sets must equal. Each works on a row
 * of up to BF_PANEL outputs, in loops simple enough for a compiler to vectorise. */
#ifndef BF_REFERENCE_H
#define BF_REFERENCE_H

#include "worker/kernels/portable/table.h"

enum { ROWS_AT_ONCE = 6 };

/* A loop over a panel. Unrolling it early would keep GCC from vectorising it. */
#define EACH_COLUMN(j, width) _Pragma("GCC unroll 2") for (size_t j = 0; (j) < (width); (j)++)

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

/* Several rows at once, because each sum must wait for its last step. */
BF_INLINE void multiply_rows(const bf_patches *a, const bf_panels *b, const bf_float_output *out,
                             size_t column, size_t row, size_t rows)
{
    const float *panel = (const float *)b->b + column / BF_PANEL * b->panel_stride;
    size_t width = BF_MIN(b->columns - column, BF_PANEL);
    float sums[ROWS_AT_ONCE][BF_PANEL] = {{0}};
    for (size_t r = 0; r < rows; r++)
        start_floats(out, row + r, column, width, sums[r]);
    for (size_t s = 0; s < a->step_count; s++) {
        const float *weights = panel + s * b->step_stride, *x = (const float *)a->a + a->steps[s];
        EACH_COLUMN (j, BF_PANEL) {
            for (size_t r = 0; r < rows; r++)
                sums[r][j] = fmaf(x[a->rows[row + r]], weights[j], sums[r][j]);
        }
    }
    for (size_t r = 0; r < rows; r++)
        finish_floats(out, row + r, column, width, sums[r]);
}

static void gemm_f32(const bf_patches *a, const bf_panels *b, const bf_float_output *out)
{
    for (size_t column = 0; column < b->columns; column += BF_PANEL) {
        size_t row = 0;
        for (; row + ROWS_AT_ONCE <= a->row_count; row += ROWS_AT_ONCE)
            multiply_rows(a, b, out, column, row, ROWS_AT_ONCE);
        for (; row < a->row_count; row++)
            multiply_rows(a, b, out, column, row, 1);
    }
}

/* The integer product works on blocks of both operands, widened and laid out along the steps. That
 * makes each sum a plain dot product of 16-bit arrays, which every vector unit has help for. */
enum { BLOCK_ROWS = 256, BLOCK_STEPS = 96, BLOCK_DEPTH = BLOCK_STEPS * BF_QUAD, DOTS = 8 };

typedef struct {
    size_t first, count; /* steps */
    int16_t columns[BF_PANEL][BLOCK_DEPTH];
} weight_block;

static void widen_weights(const int8_t *panel, size_t step_stride, weight_block *block)
{
    for (size_t s = 0; s < block->count; s++) {
        int16_t step[BF_PANEL * BF_QUAD];
        EACH (k, BF_COUNT(step))
            step[k] = (int16_t)panel[(block->first + s) * step_stride + k];
        for (size_t j = 0; j < BF_PANEL; j++)
            memcpy(&block->columns[j][s * BF_QUAD], &step[j * BF_QUAD], sizeof(int16_t[BF_QUAD]));
    }
}

static void add_block(const bf_patches *a, size_t row, const weight_block *block, uint32_t *sums)
{
    uint8_t codes[BLOCK_DEPTH];
    for (size_t s = 0; s < block->count; s++)
        memcpy(codes + s * BF_QUAD,
               (const uint8_t *)a->a + a->rows[row] + a->steps[block->first + s], BF_QUAD);
    int16_t x[BLOCK_DEPTH];
    const size_t depth = block->count * BF_QUAD;
    EACH (k, depth)
        x[k] = codes[k];
    for (size_t column = 0; column < BF_PANEL; column += DOTS) {
        int32_t dots[DOTS] = {0};
        for (size_t k = 0; k < depth; k++) {
            for (size_t j = 0; j < DOTS; j++)
                dots[j] += x[k] * block->columns[column + j][k];
        }
        for (size_t j = 0; j < DOTS; j++)
            sums[column + j] += (uint32_t)dots[j];
    }
}

static void gemm_u8(const bf_patches *a, const bf_panels *b, const bf_int_output *out)
{
    uint32_t sums[BLOCK_ROWS][BF_PANEL];
    weight_block block;
    for (size_t column = 0; column < b->columns; column += BF_PANEL) {
        const int8_t *panel = (const int8_t *)b->b + column / BF_PANEL * b->panel_stride;
        size_t width = BF_MIN(b->columns - column, BF_PANEL);
        for (size_t row = 0; row < a->row_count; row += BLOCK_ROWS) {
            size_t rows = BF_MIN(a->row_count - row, BLOCK_ROWS);
            memset(sums, 0, rows * sizeof sums[0]);
            for (block.first = 0; block.first < a->step_count; block.first += BLOCK_STEPS) {
                block.count = BF_MIN(a->step_count - block.first, BLOCK_STEPS);
                widen_weights(panel, b->step_stride, &block);
                for (size_t i = 0; i < rows; i++)
                    add_block(a, row + i, &block, sums[i]);
            }
            for (size_t i = 0; i < rows; i++)
                finish_integers(out, row + i, column, width, sums[i]);
        }
    }
}

/* Adds group g's share to the totals of so many rows. */
static void add_group(const bf_patches *a, const bf_panels *b, const bf_groups *groups, size_t g,
                      size_t column, size_t row, size_t rows, float (*totals)[BF_PANEL])
{
    const int8_t *panel = (const int8_t *)b->b + column / BF_PANEL * b->panel_stride;
    const size_t end = BF_MIN((g + 1) * groups->steps, a->step_count);
    const size_t at = g * groups->pitch + column;
    uint32_t sums[BLOCK_ROWS][BF_PANEL];
    weight_block block;
    memset(sums, 0, rows * sizeof sums[0]);
    for (block.first = g * groups->steps; block.first < end; block.first += BLOCK_STEPS) {
        block.count = BF_MIN(end - block.first, BLOCK_STEPS);
        widen_weights(panel, b->step_stride, &block);
        for (size_t i = 0; i < rows; i++)
            add_block(a, row + i, &block, sums[i]);
    }
    for (size_t i = 0; i < rows; i++) {
        float input = groups->input_scales[(row + i) * groups->row_step + g * groups->group_step];
        for (size_t j = 0; j < BF_PANEL; j++) {
            uint32_t sum = sums[i][j] - (uint32_t)groups->zero * (uint32_t)groups->sums[at + j];
            totals[i][j] = fmaf((float)(int32_t)sum, groups->scales[at + j] * input, totals[i][j]);
        }
    }
}

static void gemm_groups(const bf_patches *a, const bf_panels *b, const bf_groups *groups,
                        const bf_float_output *out)
{
    for (size_t column = 0; column < b->columns; column += BF_PANEL) {
        size_t width = BF_MIN(b->columns - column, BF_PANEL);
        for (size_t row = 0; row < a->row_count; row += BLOCK_ROWS) {
            size_t rows = BF_MIN(a->row_count - row, BLOCK_ROWS);
            float totals[BLOCK_ROWS][BF_PANEL] = {{0}};
            for (size_t i = 0; i < rows; i++)
                start_floats(out, row + i, column, width, totals[i]);
            for (size_t g = 0; g * groups->steps < a->step_count; g++)
                add_group(a, b, groups, g, column, row, rows, totals);
            for (size_t i = 0; i < rows; i++)
                finish_floats(out, row + i, column, width, totals[i]);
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
                EACH (j, width)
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
                EACH (j, width)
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

static void interleave(size_t n, const uint8_t *const rows[BF_QUAD], uint8_t *a, int8_t *b,
                       int32_t *sums)
{
    const uint8_t *from[BF_QUAD] = {rows[0], rows[1], rows[2], rows[3]};
    EACH (j, n) {
        for (size_t r = 0; r < BF_QUAD; r++)
            a[BF_QUAD * j + r] = from[r][j];
    }
    EACH (i, BF_QUAD * n)
        b[i] = (int8_t)(a[i] - 128);
    if (!sums)
        return;
    EACH (j, n)
        sums[j] += from[0][j] + from[1][j] + from[2][j] + from[3][j];
}

#endif
