/* What fitting needs to know of a linear layer's inputs. */
#ifndef BF_STATISTICS_H
#define BF_STATISTICS_H

#include "common/base/thread_pool.h"
#include "worker/engine/im2col.h"

/* A deeper covariance keeps only blocks on its diagonal, so errors are spread within each. It is
 * [depth][span], a row holding the columns of its own block:
 *
 *     A . .        A
 *     . B .   as   B
 *     . . c        c.
 */
enum { BF_DEEPEST_COVARIANCE = 8192 };

/* The depth, or for a deeper layer a power of two that keeps the matrix small. */
size_t bf_covariance_span(size_t depth);

/* All that objective.h makes of a covariance for one scale a channel, under its names. */
typedef struct {
    float damping;
    float *variances; /* in the inputs' own order */
    float *matrix;    /* H below the diagonal, D on it and F above it; NULL if there is none */
} bf_factor;

/* Elements of a patch are in the order of a row of the weights. */
typedef struct {
    int layer;
    size_t groups, depth, columns;
    size_t rows;       /* that were finite */
    double *mean;      /* [groups][depth] */
    float *covariance; /* [groups][depth][span], or NULL */
    double *target;    /* [channels], the mean of the wanted output; or NULL */
    float *cross;      /* [channels][depth], its covariance with the patch; or NULL */
    bf_factor factor;  /* if that was worth keeping */
} bf_statistics;

/* Empty, in the layer's shape. */
bf_statistics bf_statistics_outline(int layer, const bf_im2col *im2col);

/* Completes a square matrix from its lower triangle. Row i lies at row order[i], or at row i where
 * `order` is NULL. */
void bf_statistics_mirror(float *matrix, size_t size, size_t pitch, const int32_t *order,
                          bf_parallel *parallel);

#endif
