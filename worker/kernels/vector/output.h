/* From sums in registers to outputs in memory. */
#ifndef BF_VECTOR_OUTPUT_H
#define BF_VECTOR_OUTPUT_H

#include "worker/kernels/vector/types.h"

BF_INLINE floats clamp_floats(floats x, floats low, floats high)
{
    return lesser(high, greater(low, x));
}

BF_INLINE floats start_floats(const bf_float_output *out, const float *c, size_t column,
                              size_t count)
{
    if (out->accumulate)
        return (floats)load_some(c, count);
    return out->bias ? (floats)load_some(out->bias + column, count) : (floats){0};
}

/* The constants that turn scaled sums into codes. */
typedef struct {
    floats least, most; /* the bounds less the zero point */
    bytes low, high;
    int32_t zero;
    bool may_overflow; /* whether a value might exceed INT32_MAX */
} coder;

BF_INLINE coder coder_of(float low, float high, int32_t zero)
{
    return (coder){.least = all_floats(low - (float)zero),
                   .most = all_floats(high - (float)zero),
                   .low = (uint8_t)low + (bytes){0},
                   .high = (uint8_t)high + (bytes){0},
                   .zero = zero};
}

/* Whether scaling a 32-bit sum might take it out of range. */
BF_INLINE bool any_enlarges(const float *scales, size_t count)
{
    int32_t found = 0;
    for (size_t i = 0; i < count; i++)
        found |= fabsf(scales[i]) >= 1;
    return found;
}

/* In the order of `narrow`. Narrowing saturates, so the bounds can wait until each takes one
 * instruction for all four vectors. */
BF_INLINE bytes encode(const coder *to, floats reals[4])
{
    if (__builtin_expect(to->may_overflow, 0)) {
        UNROLLED (k, 4)
            reals[k] = lesser(reals[k], to->most);
    }
    ints levels[4];
    UNROLLED (k, 4)
        levels[k] = to_ints(reals[k]);
    return lesser_bytes(greater_bytes(narrow(levels, to->zero), to->low), to->high);
}

/* What add_dots leaves out, negated, where it shifts its first operand. */
BF_INLINE ints add_shift(ints shift, ints weights)
{
    return add_dots(shift, (ints){0}, weights);
}

#endif
