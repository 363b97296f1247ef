/* The Gram matrix of all of a convolution's patches, from products of pixels.
 *
 * Neighbouring patches overlap, so the matrix holds the product of the same two pixels many times,
 * for every pair of taps that far apart. Here each is made once, and added to the sum for its
 * *lag*: that distance, and the pairs of taps that see it there. Padding takes no work. For 3 x 3
 * taps this is 3 to 5 times less. */
#ifndef BF_LAGS_H
#define BF_LAGS_H

#include "common/base/thread_pool.h"
#include "worker/device/queue.h"
#include "worker/engine/im2col.h"

typedef struct bf_lags bf_lags;

/* For at most `runs` runs, of 65,536 rows in all. `codes` is NULL for floats. *out is in `arena`,
 * or NULL where this would not halve the work. */
bf_status bf_lags_create(const bf_im2col *im2col, size_t runs, const bf_rounding *codes,
                         const bf_kernels *kernels, bf_arena *arena, bf_lags **out, bf_error *err);

/* Moves the sums to a device, before any run is added. Release them before clearing the arena. */
bf_status bf_lags_use(bf_lags *lags, bf_device_queue *device, bf_error *err);
void bf_lags_release(bf_lags *lags);

/* `padded` is one run's padded input. `parallel` may be NULL. */
void bf_lags_add(bf_lags *lags, const void *padded, bf_parallel *parallel);
void bf_lags_close(bf_lags *lags, bf_parallel *parallel);

/* After closing. Only the lags of codes can be merged. */
void bf_lags_merge(bf_lags *into, const bf_lags *from);
void bf_lags_finish(bf_lags *lags);

/* After finishing: out[j] is the sum over all patches of x[i] * x[j], for j <= i. Codes count from
 * their zero point. */
void bf_lags_row(const bf_lags *lags, size_t i, double *out);

#endif
