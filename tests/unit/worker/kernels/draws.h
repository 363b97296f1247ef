/* What the trials draw their shapes and values with. */
#ifndef BF_DRAWS_H
#define BF_DRAWS_H

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/util.h"
#include "tests/unit/worker/kernels/trials.h"

enum { MOST_ARRAYS = 12, ARRAY_BYTES = 1 << 24, GUARD_BYTES = 1 << 16, INPUT_SPAN = 3000 };

static inline size_t below(bf_trial *t, size_t bound)
{
    return bf_random_below(&t->random, bound);
}

static inline bool one_in(bf_trial *t, size_t odds)
{
    return below(t, odds) == 0;
}

static inline float between(bf_trial *t, float low, float high)
{
    return low + (high - low) * (float)bf_random_unit(&t->random);
}

static inline void *array(bf_trial *t, size_t size)
{
    static char *slots[MOST_ARRAYS];
    if (t->arrays == MOST_ARRAYS || size > ARRAY_BYTES)
        abort();
    char **slot = &slots[t->arrays++];
    if (!*slot) {
        *slot =
            mmap(NULL, ARRAY_BYTES + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (*slot == MAP_FAILED || mprotect(*slot, ARRAY_BYTES, PROT_READ | PROT_WRITE) != 0)
            abort();
    }
    return *slot + ARRAY_BYTES - size;
}

/* Bytes from `low` to `high`: spread evenly, or at the ends, or all at the end of most magnitude.
 */
static inline void *bytes_within(bf_trial *t, size_t n, int low, int high)
{
    uint8_t *x = array(t, n);
    size_t style = below(t, 4);
    for (size_t i = 0; i < n; i++) {
        int drawn =
            low + (int)((bf_random_next(&t->random) >> 48) * (size_t)(high - low + 1) >> 16);
        if (style == 0)
            drawn = drawn & 1 ? low : high;
        else if (style == 1)
            drawn = -low > high ? low : high;
        x[i] = (uint8_t)drawn;
    }
    return x;
}

static inline uint8_t *any_bytes(bf_trial *t, size_t n)
{
    uint8_t *x = array(t, n);
    for (size_t i = 0; i < n; i++)
        x[i] = (uint8_t)bf_random_next(&t->random);
    return x;
}

static inline float *floats_within(bf_trial *t, size_t n, float low, float high)
{
    float *x = array(t, n * sizeof *x);
    for (size_t i = 0; i < n; i++)
        x[i] = between(t, low, high);
    return x;
}

/* Ordinary values and ties, and in some trials special values and arbitrary bits too. */
static inline float *awkward_floats(bf_trial *t, size_t n)
{
    static const float special[] = {0,      -0.0F,   INFINITY, -INFINITY, NAN,
                                    1e-42F, -1e-42F, 3e38F,    -3e38F};
    float *x = floats_within(t, n, -40, 40);
    bool wild = one_in(t, 2);
    for (size_t i = 0; i < n; i++) {
        uint32_t bits = (uint32_t)bf_random_next(&t->random);
        if (bits % 7 == 0)
            x[i] = rintf(x[i]) / 2;
        else if (wild && bits % 7 == 1)
            x[i] = special[below(t, BF_COUNT(special))];
        else if (wild && bits % 7 == 2)
            memcpy(&x[i], &bits, sizeof bits);
    }
    return x;
}

static inline void digest(bf_trial *t, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        t->digest = (t->digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
}

static inline void digest_floats(bf_trial *t, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        digest(t, &(float){isnan(x[i]) ? NAN : x[i]}, sizeof *x);
}

/* Every length up to 199 in turn, and now and then a long one. */
static inline size_t length(bf_trial *t)
{
    return t->seed % 200 + (t->seed >= 400 && one_in(t, 4) ? 1000 : 0);
}

/* Offsets below INPUT_SPAN, in runs that go up by `gap`. */
static inline int32_t *offsets(bf_trial *t, size_t n, size_t gap)
{
    int32_t *at = array(t, n * sizeof *at);
    size_t odds = one_in(t, 4) ? 1 : 12, next = 0;
    for (size_t i = 0; i < n; i++, next += gap) {
        if (next >= INPUT_SPAN || one_in(t, odds))
            next = below(t, INPUT_SPAN);
        at[i] = (int32_t)next;
    }
    return at;
}

/* Leaves `a` unset. */
static inline void draw_patches(bf_trial *t, bf_patches *a, size_t steps, size_t row_gap,
                                size_t step_gap)
{
    a->row_count = below(t, one_in(t, 20) ? 300 : one_in(t, 3) ? 100 : 20);
    a->step_count = steps;
    a->rows = offsets(t, a->row_count, row_gap);
    a->steps = offsets(t, steps, step_gap);
}

static inline size_t last_offset(const bf_patches *a)
{
    int32_t row = 0, step = 0;
    for (size_t i = 0; i < a->row_count; i++)
        row = BF_MAX(row, a->rows[i]);
    for (size_t s = 0; s < a->step_count; s++)
        step = BF_MAX(step, a->steps[s]);
    return (size_t)row + (size_t)step;
}

static inline size_t draw_columns(bf_trial *t)
{
    return one_in(t, 3) ? (size_t)8 << below(t, 5) : t->seed % 150;
}

static inline size_t draw_depth(bf_trial *t)
{
    return below(t, one_in(t, 60) ? 1400 : one_in(t, 8) ? 200 : 20);
}

static inline size_t draw_taps(bf_trial *t)
{
    return one_in(t, 2) ? 9 : below(t, 27);
}

/* Packed or row-major. Leaves `b` unset, and returns its number of elements. */
static inline size_t draw_panels(bf_trial *t, bf_panels *b, size_t steps, size_t step_size)
{
    b->columns = draw_columns(t);
    size_t panels = BF_CEIL_DIV(b->columns, BF_PANEL);
    bool packed = one_in(t, 2);
    b->step_stride = packed ? step_size : panels * step_size + below(t, 3) * 333;
    b->panel_stride = packed ? steps * step_size : step_size;
    if (panels == 0 || steps == 0)
        return 0;
    return (panels - 1) * b->panel_stride + (steps - 1) * b->step_stride + step_size;
}

static inline size_t draw_stride(bf_trial *t, size_t rows, size_t columns, size_t *stride)
{
    *stride = columns + (one_in(t, 3) ? below(t, 20) : 0);
    return rows ? (rows - 1) * *stride + columns : 0;
}

static inline size_t draw_float_output(bf_trial *t, bf_float_output *out, size_t rows,
                                       size_t columns, size_t slack)
{
    size_t count = draw_stride(t, rows, columns, &out->stride);
    out->c = floats_within(t, count, -1, 1);
    out->bias = one_in(t, 3) ? NULL : floats_within(t, columns + slack, -1, 1);
    out->accumulate = one_in(t, 3);
    out->low = one_in(t, 2) ? -INFINITY : 0;
    out->high = one_in(t, 2) ? INFINITY : 6;
    return count;
}

static inline bf_code_sum draw_code_sum(bf_trial *t)
{
    bf_code_sum sum = {.x_scale = 0.5F, .y_scale = 0.25F};
    if (one_in(t, 2)) {
        sum.x_scale = between(t, 0, one_in(t, 10) ? 1e9F : 1.5F);
        sum.y_scale = between(t, 0, 1.5F);
        sum.offset = between(t, one_in(t, 10) ? -1e11F : -150, 20);
    }
    sum.low = one_in(t, 2) ? 0 : (int32_t)below(t, 60);
    sum.high = one_in(t, 2) ? 255 : 63;
    return sum;
}

/* Returns the size of the output in bytes. Scales put sums near `typical` among the codes. */
static inline size_t draw_int_output(bf_trial *t, bf_int_output *out, size_t rows, size_t columns,
                                     size_t readable, float typical)
{
    *out = (bf_int_output){.kind = one_in(t, 2) ? BF_OUTPUT_CODES : (bf_output_kind)below(t, 3)};
    size_t size = draw_stride(t, rows, columns, &out->stride);
    size *= out->kind == BF_OUTPUT_CODES ? 1 : 4;
    out->c = any_bytes(t, size);
    if (out->kind == BF_OUTPUT_SUMS)
        return size;
    int32_t *bias = array(t, readable * sizeof *bias);
    float *scales = floats_within(t, readable, -10 / typical, 200 / typical);
    float odd_scale = one_in(t, 2) ? 0.5F : one_in(t, 2) ? 1 : 1e6F;
    for (size_t j = 0; j < readable; j++) {
        bias[j] = (int32_t)between(t, -typical, typical);
        if (one_in(t, 16))
            bias[j] = one_in(t, 2) ? INT32_MAX : INT32_MIN;
        if (one_in(t, 8))
            scales[j] = one_in(t, 4) ? -odd_scale : odd_scale;
    }
    out->bias = bias;
    out->scales = scales;
    out->zero = (int32_t)below(t, 256);
    out->low = one_in(t, 2) ? 0 : (float)below(t, 100);
    out->high = one_in(t, 2) ? 255 : 127;
    if (out->kind == BF_OUTPUT_REALS && one_in(t, 2)) {
        out->low = -INFINITY;
        out->high = INFINITY;
    }
    return size;
}

static inline float *draw_float_input(bf_trial *t, size_t n)
{
    return one_in(t, 8) ? awkward_floats(t, n) : floats_within(t, n, -2, 2);
}

#endif
