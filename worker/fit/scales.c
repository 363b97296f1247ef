#include "worker/fit/scales.h"

#include <math.h>

#include "common/base/util.h"
#include "common/quant/methods.h"

enum { SHARED_TRIALS = 40, PIECE = 2048 };

bf_codes bf_codes_for(const bf_style *style, int bits)
{
    /* The fewer the codes, the more it pays to clip. */
    static const float least_factors[] = {[2] = 0.15F, 0.25F, 0.4F, 0.55F, 0.7F, 0.8F, 0.9F};
    int32_t half = 1 << (bits - 1);
    return (bf_codes){style, style->narrow - half, half - 1, bits > 8 ? 1 : least_factors[bits],
                      bits > 8 ? 1 : 1.15F};
}

bf_range bf_range_of(const bf_kernels *kernels, size_t count, const float *weights)
{
    bf_extent extent = {0};
    kernels->extent(count, weights, &extent);
    return (bf_range){extent.low, extent.high};
}

bf_grid bf_codes_grid(const bf_codes *codes, bf_range range, float factor, float least_scale)
{
    float span = range.high - range.low, steps = (float)(codes->high - codes->low);
    bf_grid grid = {BF_MAX(-range.low, range.high) / ((float)codes->high + 0.5F), 0};
    if (!codes->style->symmetric && span > 0) {
        grid.scale = span / (steps + 1);
        grid.zero = codes->low + (int32_t)rintf(-range.low / span * steps);
    }
    /* Trials that meet the limit still differ, since some scales happen to suit a short row. */
    grid.scale = BF_MAX(grid.scale * factor,
                        least_scale * (1 + BF_MAX(factor - codes->least_factor, 0) / 4));
    if (codes->style->power_of_two)
        grid.scale = bf_scale_to_power_of_two(grid.scale);
    return grid;
}

bf_grid bf_codes_shared_grid(const bf_codes *codes, const bf_kernels *kernels, size_t count,
                             const float *weights, float least_scale)
{
    bf_range range = bf_range_of(kernels, count, weights);
    bf_grid best = bf_codes_grid(codes, range, 1, least_scale);
    double least = INFINITY;
    /* A whole tensor has longer tails than one channel. */
    float lowest = codes->least_factor * codes->least_factor;
    for (int trial = 0; trial <= SHARED_TRIALS; trial++) {
        float factor = lowest + (codes->most_factor - lowest) * (float)trial / SHARED_TRIALS;
        bf_grid grid = bf_codes_grid(codes, range, factor, least_scale);
        bf_rounding rounding = {grid.scale, grid.zero - codes->low, 0, codes->high - codes->low};
        double error = 0;
        for (size_t first = 0; first < count; first += PIECE) {
            float snapped[PIECE];
            size_t n = BF_MIN((size_t)PIECE, count - first);
            kernels->snap(n, weights + first, &rounding, snapped);
            error += kernels->squared_distance(n, weights + first, snapped);
        }
        if (error < least) {
            least = error;
            best = grid;
        }
    }
    return best;
}
