/* Products of codes with targets, made by the integer kernels.
 *
 * Each chunk's targets are rounded to 8 bits, with a scale for each channel. That error is noise,
 * of which a regression fits about depth / rows: far less than any plan's own error. */
#ifndef BF_CODED_CROSS_H
#define BF_CODED_CROSS_H

#include "worker/fit/products.h"

/* A layer with fewer rows than this for each input multiplies its targets as floats. */
enum { BF_CODED_CROSS_ROWS = 16 };

typedef struct {
    const bf_products *products; /* of the codes */
    int32_t zero;                /* of the codes */
    size_t depth, channels, pitch;
    const uint8_t *left; /* a chunk's interleaved codes */
    float *cross;        /* [depth][pitch]: the sums of the products */
    size_t steps;        /* of the latest chunk */
    float *scales;       /* for each channel of that chunk */
    int32_t *sums;       /* of each channel's rounded targets */
    int8_t *right;       /* those, in fours */
    uint8_t *spare;      /* 8 rows */
    float *factors, *scaled;
} bf_coded_cross;

/* Targets and `cross` have rows of bf_products_pitch(channels). Borrows `left` and `cross`, and
 * allocates in `arena`. */
bf_status bf_coded_cross_prepare(const bf_products *products, int32_t zero, size_t depth,
                                 size_t channels, const uint8_t *left, float *cross,
                                 bf_arena *arena, bf_coded_cross *out, bf_error *err);

/* Rounds a chunk's targets less `origin`, and adds them up by channel. */
void bf_coded_cross_round(bf_coded_cross *cross, size_t rows, const float *targets,
                          const float *origin, double *totals);

/* In this loop, cross[i][j] gains (code i - zero) * rounded target j for each of the chunk's rows.
 */
bf_loop bf_coded_cross_loop(bf_coded_cross *cross);

/* The same on a device, which has mirrors of `left` and `cross`. */
void bf_coded_cross_add_mirrored(const bf_coded_cross *cross, const bf_mirrors *mirrors);

#endif
