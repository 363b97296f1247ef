/* The mean and covariance of a linear layer's patches, gathered from a seeded sample of its rows,
 * and for refit their covariance with what the layer should put out. */
#ifndef BF_MOMENTS_H
#define BF_MOMENTS_H

#include "common/quant/point.h"
#include "worker/engine/patching.h"

/* Deeper layers keep only their means, and are rounded to nearest. */
enum { BF_DEEPEST_COVARIANCE = 8192 };

/* Elements of a patch are in the order of a row of the weights. */
typedef struct {
    int layer;
    size_t groups, depth, columns;
    size_t rows;       /* that were finite */
    double *mean;      /* [groups][depth] */
    float *covariance; /* [groups][depth][depth], or NULL */
    double *target;    /* [channels], the mean of the wanted output; or NULL */
    float *cross;      /* [channels][depth], its covariance with the patch; or NULL */
} bf_statistics;

typedef struct {
    int layer;
    const bf_patching *patching;
    size_t runs;              /* that will be added in all */
    const bf_rounding *codes; /* NULL when the input is float */
    bool covariance, targets;
} bf_moments_options;

typedef struct bf_moments bf_moments;

/* The caller owns *out. */
bf_status bf_moments_create(const bf_moments_options *options, const bf_kernels *kernels,
                            bf_moments **out, bf_error *err);
void bf_moments_free(bf_moments *moments);

/* Samples the rows of the next so many runs. They depend only on the layer and the number of runs,
 * and stay valid until the next call. `rows` may be NULL. */
size_t bf_moments_pick(bf_moments *moments, int runs, const uint32_t **rows);

/* Adds the rows just picked. `padded` is the layer's padded input, and `targets` has the wanted
 * output of each picked row. */
void bf_moments_add(bf_moments *moments, const void *padded, const float *targets);

/* Whatever it allocates is in `arena`. */
bf_status bf_moments_finish(bf_moments *moments, bf_arena *arena, bf_statistics *out,
                            bf_error *err);

/* How many of its rows a layer samples. */
size_t bf_moments_rows(size_t depth, size_t groups, size_t available);

#endif
