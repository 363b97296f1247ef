/* Kernels in which each output depends on one position of the inputs. */
#ifndef BF_ELEMENTWISE_H
#define BF_ELEMENTWISE_H

#include "worker/kernels/portable/transcendental.h"

/* A loop with independent iterations, even where its output is one of its inputs. */
#if defined(__clang__)
#define EACH(i, n) for (size_t i = 0; (i) < (n); (i)++)
#else
#define EACH(i, n) _Pragma("GCC ivdep") for (size_t i = 0; (i) < (n); (i)++)
#endif

BF_INLINE float clamped(float x, float low, float high)
{
    return at_most(at_least(x, low), high);
}

/* A NaN gives `low`, so the result is safe to convert to an integer. */
BF_INLINE float confined(float x, float low, float high)
{
    x = x > low ? x : low;
    return x < high ? x : high;
}

BF_INLINE float least_of(float a, float b)
{
    return isnan(b) ? b : at_most(a, b);
}

BF_INLINE float greatest_of(float a, float b)
{
    return isnan(b) ? b : at_least(a, b);
}

/* The code less its zero point. */
BF_INLINE float level_of(float scaled, int32_t zero, int32_t low, int32_t high)
{
    return rintf(confined(scaled, (float)(low - zero), (float)(high - zero)));
}

BF_INLINE uint8_t code_of(float scaled, int32_t zero, int32_t low, int32_t high)
{
    return (uint8_t)((int32_t)level_of(scaled, zero, low, high) + zero);
}

BF_INLINE uint8_t sum_of_codes(uint8_t x, uint8_t y, bf_code_sum sum)
{
    float real = fmaf((float)x, sum.x_scale, fmaf((float)y, sum.y_scale, sum.offset));
    return code_of(real, 0, sum.low, sum.high);
}

static void quantize(size_t n, const float *x, const bf_rounding *rounding, uint8_t *codes)
{
    const bf_rounding r = *rounding;
    EACH (i, n)
        codes[i] = code_of(x[i] / r.scale, r.zero, r.low, r.high);
}

static void dequantize(size_t n, const uint8_t *codes, float scale, int32_t zero, float *y)
{
    EACH (i, n)
        y[i] = (float)(codes[i] - zero) * scale;
}

static void snap(size_t n, const float *x, const bf_rounding *rounding, float *y)
{
    const bf_rounding r = *rounding;
    /* Adding 0 turns -0 into 0. So should a conversion to an integer and back, but GCC 12 drops
     * that under -fno-trapping-math. */
    EACH (i, n)
        y[i] = (level_of(x[i] / r.scale, r.zero, r.low, r.high) + 0.0F) * r.scale;
}

static void add_codes(size_t n, const uint8_t *x, const uint8_t *y, const bf_code_sum *sum,
                      uint8_t *codes)
{
    const bf_code_sum s = *sum;
    EACH (i, n)
        codes[i] = sum_of_codes(x[i], y[i], s);
}

#define UNARY(name, function)                                                                      \
    static void name(size_t n, const float *x, float *y)                                           \
    {                                                                                              \
        EACH (i, n)                                                                                \
            y[i] = function(x[i]);                                                                 \
    }

UNARY(unary_exp, exp_of)
UNARY(unary_log, log_of)
UNARY(unary_sqrt, sqrtf)
UNARY(unary_tanh, tanh_of)
UNARY(unary_sigmoid, sigmoid_of)
UNARY(unary_erf, erf_of)
UNARY(unary_sin, sin_of)
UNARY(unary_cos, cos_of)

BF_INLINE float apply(bf_binary operation, float a, float b)
{
    switch (operation) {
    case BF_ADD:
        return a + b;
    case BF_SUB:
        return a - b;
    case BF_MUL:
        return a * b;
    case BF_DIV:
        return a / b;
    case BF_LEAST:
        return least_of(a, b);
    default:
        return greatest_of(a, b);
    }
}

BF_INLINE void combine(bf_binary operation, size_t n, const float *a, size_t a_step, const float *b,
                       size_t b_step, float *y)
{
    if (n == 0)
        return;
    const float first_a = a[0], first_b = b[0];
    if (a_step && b_step) {
        EACH (i, n)
            y[i] = apply(operation, a[i], b[i]);
    } else if (a_step) {
        EACH (i, n)
            y[i] = apply(operation, a[i], first_b);
    } else if (b_step) {
        EACH (i, n)
            y[i] = apply(operation, first_a, b[i]);
    } else {
        EACH (i, n)
            y[i] = apply(operation, first_a, first_b);
    }
}

#define BINARY(name, operation)                                                                    \
    static void name(size_t n, const float *a, size_t a_step, const float *b, size_t b_step,       \
                     float *y)                                                                     \
    {                                                                                              \
        combine(operation, n, a, a_step, b, b_step, y);                                            \
    }

BINARY(binary_add, BF_ADD)
BINARY(binary_sub, BF_SUB)
BINARY(binary_mul, BF_MUL)
BINARY(binary_div, BF_DIV)
BINARY(binary_least, BF_LEAST)
BINARY(binary_greatest, BF_GREATEST)

static void clamp(size_t n, const float *x, float low, float high, float *y)
{
    EACH (i, n)
        y[i] = clamped(x[i], low, high);
}

static void add_scaled(size_t n, const float *x, float factor, float *y)
{
    EACH (i, n)
        y[i] = fmaf(x[i], factor, y[i]);
}

static void round_row(size_t columns, const bf_round_row *row)
{
    const bf_round_row r = *row;
    EACH (j, columns) {
        float weight = r.weights[j], scale = r.scales[j], wanted = weight + r.carry[j];
        float half = fabsf(r.low[j] - rintf(r.low[j]));
        float code = clamped(rintf(wanted / scale - half) + half, r.low[j], r.high[j]);
        float real = code * scale, d = wanted - real;
        r.codes[j] = code;
        r.errors[j] = weight - real;
        r.losses[j] += r.importance * (d * d);
    }
}

static void relax(size_t rows, size_t columns, const bf_relaxing *relaxing, float *targets)
{
    const bf_relaxing r = *relaxing;
    for (size_t at = 0; at < rows * columns; at += columns) {
        EACH (j, columns) {
            const float wanted = targets[at + j], branch = r.branch[at + j];
            const float given = r.outputs[at + j] + r.bias[j] + branch;
            const float below = given < r.low ? given : r.low;
            const float above = given > r.high ? given : r.high;
            targets[at + j] = (wanted <= r.low    ? below
                               : wanted >= r.high ? above
                                                  : wanted) -
                              branch;
        }
    }
}

#endif
