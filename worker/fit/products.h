/* Sums of products between the columns of two sets of rows, of which Gram matrices are made. */
#ifndef BF_PRODUCTS_H
#define BF_PRODUCTS_H

#include "common/base/arena.h"
#include "common/base/thread_pool.h"
#include "worker/device/mirrors.h"
#include "worker/kernels/kernels.h"

enum { BF_PRODUCT_ROWS = 256 }; /* multiplied at a time */

/* Rows `pitch` elements apart: floats, or codes that the `interleave` kernel has put in fours. */
typedef struct {
    const bf_kernels *kernels;
    bool coded;
    int32_t highest; /* code */
    size_t pitch;
    int32_t *columns, *steps;
} bf_products;

/* Has room for a last panel to read past the end, and is no multiple of the cache's way size. */
size_t bf_products_pitch(size_t width);

/* For rows of `width` elements. `codes` is NULL for floats. Allocates in `arena`. */
bf_status bf_products_prepare(const bf_kernels *kernels, const bf_rounding *codes, size_t width,
                              bf_arena *arena, bf_products *out, bf_error *err);

typedef struct {
    const void *left, *right; /* the first row's first column */
    size_t left_columns, right_columns, right_pitch;
    size_t rows; /* for codes a multiple of BF_QUAD */
    bool lower;  /* only the lower triangle is wanted */
    void *sums;  /* int32 for codes, else float */
    size_t sums_pitch;
    /* NULL, or a loop over the left columns whose pieces run with this one's, so that there is one
     * long loop to share instead of two short ones. Only for one batch of rows, on the CPU. */
    const bf_loop *along;
} bf_operands;

/* sums[i][j] gains left[i] * right[j] for each row. `parallel` may be NULL. */
void bf_products_add(const bf_products *products, const bf_operands *product,
                     bf_parallel *parallel);

/* The same on a device, between the mirrors of the operands and of the sums. With `segments` (see
 * bf_product_args) it is a batch of such products, whose sums follow one another. */
void bf_products_add_mirrored(const bf_products *products, const bf_operands *product,
                              const bf_mirrors *mirrors, const int32_t *segments, size_t batch);

/* As a bf_loop counts it. */
double bf_products_cost(const bf_products *products, double multiplications);

/* Interleaving takes 128 off the right side's codes. From such a sum over `count` rows, this gives
 * the sum of products of the codes less `zero`, whose own sums are `left` and `right`. */
static inline double bf_products_centre(int32_t sum, double zero, double count, double left,
                                        double right)
{
    return sum + (128 - zero) * (left + zero * count) - zero * right;
}

#endif
