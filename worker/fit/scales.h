/* The weight grids that rounding tries: a range, shrunk by a factor, made legal for the style. */
#ifndef BF_SCALES_H
#define BF_SCALES_H

#include "common/quant/point.h"
#include "worker/kernels/kernels.h"

/* Of some weights, and of 0. */
typedef struct {
    float low, high;
} bf_range;

/* The codes that a width and style allow, and the factors worth trying. */
typedef struct {
    const bf_style *style;
    int32_t low, high;
    float least_factor, most_factor;
} bf_codes;

bf_codes bf_codes_for(const bf_style *style, int bits);
bf_range bf_range_of(const bf_kernels *kernels, size_t count, const float *weights);

/* At a factor of 1 the range ends half a step past the outermost code. */
bf_grid bf_codes_grid(const bf_codes *codes, bf_range range, float factor, float least_scale);

/* The one grid with the least squared error on all the weights. */
bf_grid bf_codes_shared_grid(const bf_codes *codes, const bf_kernels *kernels, size_t count,
                             const float *weights, float least_scale);

#endif
