/* What moments.c, which adds up rows, hands to covariances.c, which makes statistics of the sums.
 */
#ifndef BF_MOMENT_SUMS_H
#define BF_MOMENT_SUMS_H

#include "worker/fit/coded_cross.h"
#include "worker/fit/lags.h"
#include "worker/fit/moments.h"

enum { CHUNK = BF_PRODUCT_ROWS };

struct bf_moments {
    bf_arena arena;
    bf_moments_options options;
    const bf_kernels *kernels;
    bf_rounding grid;
    bf_picker picker;
    size_t width, channels;         /* of a whole row's patches, and of its targets */
    size_t span;                    /* of the covariance */
    size_t pitch, target_pitch;     /* of the chunk's rows */
    size_t gram_pitch, cross_pitch; /* of the products' rows */
    size_t count, held;             /* rows that were finite, and that are in the chunk */
    double weight;                  /* of the rows so far */
    float roots[CHUNK];             /* of the chunk's rows' weights, by which they are scaled */
    float heaviest_x, heaviest_y;
    bf_products of_reals, of_codes;
    /* Floats have an early row taken off, which keeps their products from cancelling. */
    float *x, *y, *x_origin, *y_origin, *partial;
    uint8_t *codes, *left;
    int32_t *code_sums;
    int8_t *right;
    double *x_sums, *y_sums;
    void *gram;    /* int32 where the rows are exact, else float */
    bf_lags *lags; /* in its place, where every row is sampled and they overlap */
    float *cross;
    bf_coded_cross coded_cross; /* has `right` if `cross` is made that way */
    bool closed;
    bf_mirrors mirrors; /* on a device, where the sums then stay until the end */
};

/* Its patches are put in the order of the weights at once, since blocks are made in that. */
static inline bool is_deep(const bf_moments *m)
{
    return m->span < m->options.im2col->depth;
}

/* The rows are codes that keep their weight and their order, so integers can hold their sums. */
static inline bool is_exact(const bf_moments *m)
{
    return m->options.codes && !m->options.tokens && !is_deep(m);
}

#endif
