/* The steps themselves, for engine.c. */
#ifndef BF_STEPS_H
#define BF_STEPS_H

#include "worker/engine/engine.h"

/* One step in progress. Starts with the first five members set. */
typedef struct {
    bf_engine *engine;
    const bf_binding *binding;
    bf_frame *frame;
    const bf_step *step;
    bf_error *err;
    bf_block *held[4]; /* temporaries, which the engine releases after the step */
    int held_count;
} bf_stepping;

/* Puts a new block in the slot: codes, or else elements of the slot's own type. */
bf_status bf_step_allocate(bf_stepping *s, int slot, bool codes, void **data);

/* Puts the floats that a step left in the slot on the slot's grid. */
bf_status bf_step_quantize(bf_stepping *s, int slot);

/* A temporary, held until the step ends. */
bf_status bf_step_borrow(bf_stepping *s, size_t bytes, void **data);

/* A dense layer's input, quantized in parts of that length: codes with a scale for each part, or
 * their real values. Held until the step ends. */
bf_status bf_step_dynamic_codes(bf_stepping *s, size_t part, const uint8_t **codes,
                                const float **scales);
bf_status bf_step_dynamic_reals(bf_stepping *s, size_t part, const float **data);

/* The values of a constant as the plan has them; NULL for any other slot. */
void *bf_step_constant(const bf_stepping *s, int slot);

/* The slot's real values, held until the step ends. */
bf_status bf_step_reals(bf_stepping *s, int slot, const float **data);

/* `in`, which is laid out like the step's input, padded. It holds codes if `codes`. */
bf_status bf_step_pad(bf_stepping *s, const void *in, bool codes, const void **data);

/* A real bound as a code of the slot. */
int32_t bf_step_bound(const bf_binding *binding, int slot, float bound);

/* False unless a SUM's operands and result are all codes. */
bool bf_step_code_sum(const bf_binding *binding, const bf_step *sum, bf_code_sum *out);

/* `sum` is the SUM that follows and should be done too, or NULL. */
bool bf_step_can_fuse(const bf_binding *binding, const bf_step *linear);
bf_status bf_step_linear(bf_stepping *s, const bf_step *sum);

/* How many steps from `first` on, of at most so many, bf_step_chain can do at once. May be 0. */
int bf_step_chain_length(const bf_step *first, int most);
bf_status bf_step_chain(bf_stepping *s, int length);

bf_status bf_step_input(bf_stepping *s);
bf_status bf_step_sum(bf_stepping *s);
bf_status bf_step_move(bf_stepping *s);
bf_status bf_step_max_pool(bf_stepping *s);
bf_status bf_step_mean(bf_stepping *s);
bf_status bf_step_operator(bf_stepping *s);

#endif
