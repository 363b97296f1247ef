/* A fixed rearrangement of elements, worked out once and then applied to codes or to floats. It
 * serves every operator that only moves data, changes of layout, and padding. */
#ifndef BF_SHUFFLE_H
#define BF_SHUFFLE_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/arena.h"

typedef struct {
    int32_t from; /* negative for padding */
    int32_t length;
} bf_stretch;

typedef struct {
    size_t in_count, out_count; /* elements */
    size_t stretch_count;
    bf_stretch *stretches;
    int32_t *sources; /* instead, where the stretches are too short to copy one by one */
    bool colours; /* it takes three planes to channels last, which is quicker without the table */
} bf_shuffle;

/* Output item i is input item from[i], or padding where that is negative. An item is `unit`
 * elements. */
bf_status bf_shuffle_create(const int32_t *from, size_t count, size_t unit, size_t in_count,
                            bf_arena *arena, bf_shuffle *out, bf_error *err);

/* The number of stretches that `from` would need. */
size_t bf_shuffle_cost(const int32_t *from, size_t count);
bool bf_shuffle_is_identity(const bf_shuffle *shuffle);

void bf_shuffle_codes(const bf_shuffle *shuffle, int runs, const uint8_t *in, uint8_t padding,
                      uint8_t *out);
void bf_shuffle_reals(const bf_shuffle *shuffle, int runs, const float *in, float padding,
                      float *out);

#endif
