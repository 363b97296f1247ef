/* What rounding minimises for one group of a layer: e'He, for an error e in a row of weights and H
 * the damped covariance of the inputs.
 *
 * With H = F'DF, F unit upper triangular, that is the sum over i of D[i] (e[i] + carry[i])^2, where
 * carry[i] depends only on the errors after i. So rounding from the last input to the first can
 * cancel each carry, and one Cholesky factor serves both rounding and ridge regression. */
#ifndef BF_OBJECTIVE_H
#define BF_OBJECTIVE_H

#include "common/base/arena.h"
#include "common/base/thread_pool.h"
#include "worker/fit/on_device.h"
#include "worker/fit/statistics.h"
#include "worker/kernels/kernels.h"

/* Inputs are in order of rising variance, except that those of a block stay together, and so do
 * those that share a scale. H is scaled to a mean diagonal of about 1. */
typedef struct {
    const bf_kernels *kernels;
    bf_parallel *parallel; /* may be NULL */
    size_t depth, span, pitch;
    int32_t *order;        /* for each position, the input */
    float *variances;      /* in the inputs' own order */
    double unit;           /* what H was divided by */
    float damping;         /* what was added to its diagonal */
    float *diagonal;       /* of H */
    float *pivots;         /* D */
    float *feedback;       /* F without its diagonal; NULL when H is the identity */
    float *off_diagonal;   /* each row of H over its diagonal element, without that element */
    int32_t *along, *down; /* offsets of a matrix's columns, and of its rows */
    bf_device_factor device;
} bf_objective;

/* `covariance` is [depth][span], or NULL for plain squared error. Each `group` neighbouring inputs
 * share a scale. `damping` is a share of the mean diagonal, and is raised if rounding errors leave
 * H indefinite. Allocates in `arena`. */
bf_status bf_objective_create(const float *covariance, size_t depth, size_t group, double damping,
                              const bf_kernels *kernels, bf_parallel *parallel, bf_arena *arena,
                              bf_objective *out, bf_error *err);

/* The same on a device, which may be NULL. If the factor suits the device, it stays there too, for
 * regression and rounding, until the caller clears out->device. `known` is NULL, or stands in for
 * the covariance and the damping, and must outlive the objective. */
bf_status bf_objective_create_on(bf_device_queue *device, const bf_factor *known,
                                 const float *covariance, size_t depth, size_t group,
                                 double damping, const bf_kernels *kernels, bf_parallel *parallel,
                                 bf_arena *arena, bf_objective *out, bf_error *err);

/* The factor alone, for one scale a channel. Leaves *out as it is unless there is one, in one
 * block. Allocates in `arena`. */
bf_status bf_objective_factor(bf_device_queue *device, const float *covariance, size_t depth,
                              double damping, const bf_kernels *kernels, bf_parallel *parallel,
                              bf_arena *arena, bf_factor *out, bf_error *err);

/* Whole panels, and an odd number of them, so that a column does not keep to a few cache sets. */
size_t bf_objective_pitch(size_t columns);

/* C += A x B, with B and C row-major. */
void bf_objective_accumulate(const bf_objective *objective, const bf_patches *a, const float *b,
                             size_t b_pitch, size_t columns, float *c, size_t c_pitch);

#endif
