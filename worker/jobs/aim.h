/* Suits a layer's targets to the point being refitted.
 *
 * The other branch of a sum is taken off, as the point has it. And where a Relu or Clip will cut
 * the target off, any output beyond that bound is as good, so the target becomes what the float
 * weights make of the point's input there. Errors that nothing sees would otherwise shift those
 * that count.
 */
#ifndef BF_AIM_H
#define BF_AIM_H

#include "worker/jobs/targets.h"

typedef struct {
    const bf_binding *quantized;
    int branch; /* a slot, or BF_NONE */
    float low, high;
    const bf_packed
        *weights;     /* the float ones, at 8 bits if the input is codes; NULL if unbounded */
    int32_t *offsets; /* with `scales`, from sums of codes to reals */
    float *scales;
} bf_aim;

/* For a LINEAR step. Allocates in `arena`. */
bf_status bf_aim_prepare(bf_engine *engine, const bf_binding *quantized, int step, bf_arena *arena,
                         bf_aim *out, bf_error *err);

static inline bool bf_aim_adjusts(const bf_aim *aim)
{
    return aim->branch != BF_NONE || aim->weights;
}

/* `frame` is the point's, at that step, and `padded` is its padded input. */
bf_status bf_aim_adjust(const bf_aim *aim, const bf_targets *targets, const bf_frame *frame,
                        const void *padded, bf_error *err);

#endif
