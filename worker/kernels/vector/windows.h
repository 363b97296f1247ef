/* Float depthwise convolution and pooling. They load whole vectors, which BF_SLACK allows. */
#ifndef BF_VECTOR_WINDOWS_H
#define BF_VECTOR_WINDOWS_H

#include "worker/kernels/vector/tiles.h"

BF_INLINE void depthwise_tile(const bf_patches *a, size_t channels, const float *weights,
                              const bf_float_output *out, size_t row, size_t rows)
{
    for (size_t channel = 0; channel < channels; channel += LANES) {
        size_t count = BF_MIN(channels - channel, LANES);
        float *c = out->c + row * out->stride + channel;
        floats sums[MOST_ROWS];
        UNROLLED (r, rows)
            sums[r] = start_floats(out, c + r * out->stride, channel, count);
        for (size_t s = 0; s < a->step_count; s++) {
            const float *tap = (const float *)a->a + a->steps[s] + channel;
            floats weight = (floats)load(weights + s * channels + channel);
            UNROLLED (r, rows)
                sums[r] = fused((floats)load(tap + a->rows[row + r]), weight, sums[r]);
        }
        UNROLLED (r, rows) {
            floats y = clamp_floats(sums[r], all_floats(out->low), all_floats(out->high));
            store_some(c + r * out->stride, (ints)y, count);
        }
    }
}

static void depthwise_f32(const bf_patches *a, size_t channels, const float *weights,
                          const bf_float_output *out)
{
    const bf_patches patches = *a;
    const bf_float_output output = *out;
    FOR_TILES(patches.row_count, 4, depthwise_tile, &patches, channels, weights, &output);
}

static void max_pool_f32(const bf_patches *a, size_t channels, float *out)
{
    for (size_t i = 0; i < a->row_count; i++) {
        for (size_t channel = 0; channel < channels; channel += LANES) {
            const float *from = (const float *)a->a + a->rows[i] + channel;
            floats most = all_floats(-INFINITY);
            ints nans = {0}; /* a lane of all ones is a NaN */
            for (size_t s = 0; s < a->step_count; s++) {
                floats x = (floats)load(from + a->steps[s]);
                most = greater(x, most);
                nans |= x != x; // NOLINT(misc-redundant-expression)
            }
            store_some(out + i * channels + channel, (ints)most | nans,
                       BF_MIN(channels - channel, LANES));
        }
    }
}

static void max_pool_u8(const bf_patches *a, size_t channels, uint8_t *out)
{
    const bf_patches p = *a;
    for (size_t i = 0; i < p.row_count; i++) {
        for (size_t channel = 0; channel < channels; channel += VECTOR_BYTES) {
            const uint8_t *from = (const uint8_t *)p.a + p.rows[i] + channel;
            bytes most = {0};
            for (size_t s = 0; s < p.step_count; s++)
                most = greater_bytes(most, (bytes)load(from + p.steps[s]));
            store_piece(out + i * channels + channel, most, VECTOR_BYTES, 0,
                        BF_MIN(channels - channel, VECTOR_BYTES));
        }
    }
}

#endif
