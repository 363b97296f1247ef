/* A seeded sample of a linear layer's rows: one at random from each of so many equal strata. It
 * depends only on the layer and the number of runs in all. */
#ifndef BF_PICKER_H
#define BF_PICKER_H

#include "worker/engine/im2col.h"

typedef struct {
    int layer;
    size_t run_rows, total, wanted; /* rows in a run, in all, and to be sampled */
    size_t run;                     /* the next; callers may move it */
    uint32_t *rows;                 /* of the latest runs, counted from their first */
    size_t count;
} bf_picker;

/* How many of its rows a layer samples for a covariance. */
size_t bf_picker_wanted(size_t depth, size_t groups, size_t available);

/* Without `covariance`, the rows need only give means. Allocates in `arena`. */
bf_status bf_picker_start(int layer, const bf_im2col *im2col, size_t runs, bool covariance,
                          bf_arena *arena, bf_picker *out, bf_error *err);

/* How many of the sampled rows lie before a run. */
size_t bf_picker_before(const bf_picker *picker, size_t run);

/* Moves on by so many runs. */
void bf_picker_advance(bf_picker *picker, int runs);

#endif
