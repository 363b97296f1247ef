/* A point bound to a program: each step's weights and requantization, ready to run. */
#ifndef BF_BINDING_H
#define BF_BINDING_H

#include "worker/engine/weights.h"

typedef struct {
    const bf_packed *weights;
    const float *bias;   /* float layers: as the export holds it */
    int32_t *bias_codes; /* integer layers: less the input's zero times the sum of the weights */
    float *scales;       /* integer layers: from a sum to the output's reals or codes */
    size_t dynamic_part; /* as bf_dynamic_part gives it; 0 unless the input is dynamic */
} bf_bound_layer;

typedef struct {
    const bf_program *program;
    const bf_point *point; /* NULL for the float model */
    bf_bound_layer *layers;
    const float **tensors; /* for each weight site that operators read, its real values */
} bf_binding;

/* Whatever it allocates is in `arena`. It lasts until `weights` is next trimmed. */
bf_status bf_binding_create(const bf_program *program, const bf_point *point, bf_weights *weights,
                            const bf_blobs *blobs, bf_arena *arena, bf_binding *out, bf_error *err);

/* Follows a change to the point's weights or grids for one LINEAR step. */
bf_status bf_binding_update(bf_binding *binding, const bf_step *step, bf_weights *weights,
                            const bf_blobs *blobs, bf_arena *arena, bf_error *err);

/* Gives a LINEAR step another bias than its weights came with. That must last as long as the
 * binding, and have BF_SLACK bytes to spare. */
bf_status bf_binding_set_bias(bf_binding *binding, const bf_step *step, const float *bias,
                              bf_arena *arena, bf_error *err);

/* The width of the grid that the slot lies on; BF_FLOAT_BITS for none. */
static inline int bf_binding_bits(const bf_binding *binding, int slot)
{
    int site = binding->program->slots[slot].grid;
    return binding->point && site != BF_NONE ? binding->point->bits[site] : BF_FLOAT_BITS;
}

/* Up to 8 bits a slot holds codes. Otherwise it holds floats, which at 16 bits lie on its grid. */
static inline bool bf_binding_coded(const bf_binding *binding, int slot)
{
    return bf_binding_bits(binding, slot) <= 8;
}

/* Requires a quantized slot. */
static inline bf_rounding bf_binding_rounding(const bf_binding *binding, int slot)
{
    bf_grid grid = binding->point->grids[binding->program->slots[slot].grid];
    int32_t top = (int32_t)((INT64_C(1) << bf_binding_bits(binding, slot)) - 1);
    return (bf_rounding){grid.scale, grid.zero, 0, top};
}

/* The first step at which two points differ; the number of steps if none. */
int bf_binding_divergence(const bf_binding *a, const bf_binding *b);

#endif
