/* Passes over an objective's inputs, in which each is told what the others' values carry to it. */
#ifndef BF_SWEEP_H
#define BF_SWEEP_H

#include "worker/fit/objective.h"

enum { BF_MOST_COLUMNS = 128 }; /* swept together */

typedef enum {
    BF_SWEEP_FEEDBACK, /* last to first: carry[i] is the sum over j > i of F[i][j] values[j] */
    BF_SWEEP_FORWARD,  /* first to last: the sum over j < i of F[j][i] values[j] */
    BF_SWEEP_DESCENT,  /* last to first: the sum over j != i of H[i][j] / H[i][i] values[j] */
} bf_sweep;

/* How many of a layer's channels to sweep together, so that they make several pieces of a loop,
 * each still wide enough for a kernel. */
size_t bf_objective_tile(size_t channels);

/* `values` is [depth][pitch], for up to BF_MOST_COLUMNS columns. `visit` may change row i, and
 * later visits see that. */
void bf_objective_sweep(const bf_objective *objective, bf_sweep sweep, const float *values,
                        size_t columns, size_t pitch,
                        void (*visit)(void *user, size_t i, const float *carry), void *user);

/* Rows [first, end) of a feedback sweep, so that they can be tried in several ways. */
typedef struct {
    size_t first, end;
    const float *values;
    size_t columns, pitch;
    float *carries; /* [end - first][pitch] */
} bf_sweep_part;

/* Sets the carries to what the rows from `end` on give them. */
void bf_objective_carry(const bf_objective *objective, const bf_sweep_part *part);

/* Starts from such carries, and uses them up. */
void bf_objective_sweep_part(const bf_objective *objective, const bf_sweep_part *part,
                             void (*visit)(void *user, size_t i, const float *carry), void *user);

/* Ridge regression, pulled towards the weights that `rows` holds. `cross` is each row's covariance
 * of its target with the inputs. Both are [count][depth] in the inputs' own order. */
bf_status bf_objective_regress(const bf_objective *objective, const float *cross, size_t count,
                               float *rows, bf_error *err);

#endif
