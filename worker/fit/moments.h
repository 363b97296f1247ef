/* The mean and covariance of a linear layer's patches, gathered from a seeded sample of its rows,
 * and for refit their covariance with what the layer should put out. */
#ifndef BF_MOMENTS_H
#define BF_MOMENTS_H

#include "common/quant/point.h"
#include "worker/device/queue.h"
#include "worker/fit/picker.h"
#include "worker/fit/statistics.h"

typedef struct {
    int layer;
    const bf_im2col *im2col;
    size_t runs;              /* that will be added in all */
    const bf_rounding *codes; /* NULL when the input is float */
    bool covariance, targets; /* past BF_DEEPEST_COVARIANCE, targets rule out a covariance */
    bf_parallel *parallel;    /* may be NULL */
    bool tokens; /* rows are a sequence's, of which a few may be huge; those then count for less */
    bf_device_queue *device; /* may be NULL */
    size_t part_runs; /* of those runs, the most that this gets if it is one of several parts */
} bf_moments_options;

typedef struct bf_moments bf_moments;

enum { BF_MOST_PARTS = 8 };

/* Into how many parts the runs may be divided. Each has moments of its own, to which any thread can
 * add, and they are merged in the end. The division changes the last bits; the threads do not. */
int bf_moments_parts(const bf_moments_options *options);

/* The caller owns *out. */
bf_status bf_moments_create(const bf_moments_options *options, const bf_kernels *kernels,
                            bf_moments **out, bf_error *err);
void bf_moments_free(bf_moments *moments);

/* Makes that run the next. */
void bf_moments_seek(bf_moments *moments, size_t run);

/* Samples the rows of the next so many runs. */
const bf_picker *bf_moments_pick(bf_moments *moments, int runs);

/* Adds the rows just picked. `padded` is the layer's padded input, and `targets` has the wanted
 * output of each picked row. */
void bf_moments_add(bf_moments *moments, const void *padded, const float *targets);

/* Ends the adding, as the next two would. */
void bf_moments_close(bf_moments *moments);

/* Adds the others to the first, in order. */
void bf_moments_merge(bf_moments *const *parts, size_t count);

/* Whatever it allocates is in `arena`. */
bf_status bf_moments_finish(bf_moments *moments, bf_arena *arena, bf_statistics *out,
                            bf_error *err);

#endif
