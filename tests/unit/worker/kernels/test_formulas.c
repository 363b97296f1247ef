/* The scalar set against the formulas of kernels.h, written out one element at a time. */
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "tests/unit/unit.h"
#include "tests/unit/worker/kernels/trials.h"
#include "worker/kernels/sets.h"

static float limited(float x, float low, float high)
{
    return x < low ? low : x > high ? high : x;
}

static int code_of(double scaled, int zero, double low, double high)
{
    return (int)(isnan(scaled) ? low : fmin(fmax(rint(scaled) + zero, low), high));
}

static uint8_t add_two_codes(int x, int y, const bf_code_sum *s)
{
    float real = fmaf((float)x, s->x_scale, fmaf((float)y, s->y_scale, s->offset));
    return (uint8_t)code_of(real, 0, s->low, s->high);
}

static void put_sum(const bf_int_output *out, size_t i, size_t j, int64_t sum)
{
    size_t at = i * out->stride + j;
    if (out->kind == BF_OUTPUT_SUMS) {
        ((int32_t *)out->c)[at] = (int32_t)(((int32_t *)out->c)[at] + sum);
        return;
    }
    float real = (float)(int32_t)(sum + out->bias[j]) * out->scales[j];
    int code = code_of(real, out->zero, 0, 255);
    code = (int)limited((float)code, out->low, out->high);
    if (out->kind == BF_OUTPUT_REALS)
        ((float *)out->c)[at] = limited(real, out->low, out->high);
    else if (out->residual)
        ((uint8_t *)out->c)[at] = add_two_codes(code, out->residual[at], &out->sum);
    else
        ((uint8_t *)out->c)[at] = (uint8_t)code;
}

/* Output column j reads A `spacing * j` elements further on. */
static void float_product(const bf_patches *a, size_t spacing, const bf_panels *b,
                          const bf_float_output *out)
{
    for (size_t i = 0; i < a->row_count; i++) {
        for (size_t j = 0; j < b->columns; j++) {
            const float *x = (const float *)a->a + a->rows[i] + spacing * j;
            const float *w = (const float *)b->b + j / BF_PANEL * b->panel_stride + j % BF_PANEL;
            float *c = &out->c[i * out->stride + j];
            float sum = out->accumulate ? *c : out->bias ? out->bias[j] : 0;
            for (size_t s = 0; s < a->step_count; s++)
                sum = fmaf(x[a->steps[s]], w[s * b->step_stride], sum);
            *c = limited(sum, out->low, out->high);
        }
    }
}

static void gemm_f32(const bf_patches *a, const bf_panels *b, const bf_float_output *out)
{
    float_product(a, 0, b, out);
}

static void depthwise_f32(const bf_patches *a, size_t channels, const float *weights,
                          const bf_float_output *out)
{
    float_product(a, 1, &(bf_panels){weights, channels, BF_PANEL, channels, 0}, out);
}

static void gemm_groups(const bf_patches *a, const bf_panels *b, const bf_groups *groups,
                        const bf_float_output *out)
{
    for (size_t at = 0; at < a->row_count * b->columns; at++) {
        const size_t i = at / b->columns, j = at % b->columns;
        const uint8_t *x = (const uint8_t *)a->a + a->rows[i];
        const int8_t *w =
            (const int8_t *)b->b + j / BF_PANEL * b->panel_stride + j % BF_PANEL * BF_QUAD;
        float *c = &out->c[i * out->stride + j];
        float total = out->accumulate ? *c : out->bias ? out->bias[j] : 0;
        for (size_t s = 0, g = 0; s < a->step_count; g++) {
            int32_t sum = 0;
            for (; s < BF_MIN((g + 1) * groups->steps, a->step_count); s++)
                for (size_t k = 0; k < BF_QUAD; k++)
                    sum += (x[(size_t)a->steps[s] + k] - groups->zero) * w[s * b->step_stride + k];
            float input = groups->input_scales[i * groups->row_step + g * groups->group_step];
            total = fmaf((float)sum, groups->scales[g * groups->pitch + j] * input, total);
        }
        *c = limited(total, out->low, out->high);
    }
}

static void gemm_u8(const bf_patches *a, const bf_panels *b, const bf_int_output *out)
{
    for (size_t i = 0; i < a->row_count; i++) {
        for (size_t j = 0; j < b->columns; j++) {
            const uint8_t *x = (const uint8_t *)a->a + a->rows[i];
            const int8_t *w =
                (const int8_t *)b->b + j / BF_PANEL * b->panel_stride + j % BF_PANEL * BF_QUAD;
            int64_t sum = 0;
            for (size_t s = 0; s < a->step_count; s++) {
                for (size_t k = 0; k < BF_QUAD; k++)
                    sum += (int64_t)x[a->steps[s] + k] * w[s * b->step_stride + k];
            }
            put_sum(out, i, j, sum);
        }
    }
}

static size_t pack_depthwise(size_t taps, size_t channels, const int8_t *weights, void *packed)
{
    if (packed)
        memcpy(packed, weights, taps * channels);
    return taps * channels;
}

static void depthwise_u8(const bf_patches *a, size_t channels, const void *packed,
                         const bf_int_output *out)
{
    for (size_t i = 0; i < a->row_count; i++) {
        for (size_t j = 0; j < channels; j++) {
            const uint8_t *x = (const uint8_t *)a->a + a->rows[i] + j;
            int64_t sum = 0;
            for (size_t s = 0; s < a->step_count; s++)
                sum += (int64_t)x[a->steps[s]] * ((const int8_t *)packed)[s * channels + j];
            put_sum(out, i, j, sum);
        }
    }
}

static void max_pool_f32(const bf_patches *a, size_t channels, float *out)
{
    for (size_t i = 0; i < a->row_count * channels; i++) {
        out[i] = -INFINITY;
        for (size_t s = 0; s < a->step_count; s++) {
            float x = ((const float *)a->a)[i % channels + a->rows[i / channels] + a->steps[s]];
            if (x > out[i] || isnan(x))
                out[i] = x;
        }
    }
}

static void max_pool_u8(const bf_patches *a, size_t channels, uint8_t *out)
{
    for (size_t i = 0; i < a->row_count * channels; i++) {
        out[i] = 0;
        for (size_t s = 0; s < a->step_count; s++) {
            uint8_t x = ((const uint8_t *)a->a)[i % channels + a->rows[i / channels] + a->steps[s]];
            out[i] = BF_MAX(out[i], x);
        }
    }
}

static void quantize(size_t n, const float *x, const bf_rounding *r, uint8_t *codes)
{
    for (size_t i = 0; i < n; i++)
        codes[i] = (uint8_t)code_of(x[i] / r->scale, r->zero, r->low, r->high);
}

static void dequantize(size_t n, const uint8_t *codes, float scale, int32_t zero, float *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = (float)((codes[i] - zero) * (double)scale);
}

static void snap(size_t n, const float *x, const bf_rounding *r, float *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = (float)(code_of(x[i] / r->scale, r->zero, r->low, r->high) - r->zero) * r->scale;
}

static void add_codes(size_t n, const uint8_t *x, const uint8_t *y, const bf_code_sum *sum,
                      uint8_t *codes)
{
    for (size_t i = 0; i < n; i++)
        codes[i] = add_two_codes(x[i], y[i], sum);
}

#define FORMULA(name, expression)                                                                  \
    static void name(size_t n, const float *as, size_t a_step, const float *bs, size_t b_step,     \
                     float *y)                                                                     \
    {                                                                                              \
        for (size_t i = 0; i < n; i++) {                                                           \
            float a = as[i * a_step], b = bs[i * b_step];                                          \
            y[i] = isnan(a) || isnan(b) ? NAN : (expression);                                      \
        }                                                                                          \
    }

FORMULA(add, (a + b))
FORMULA(subtract, (a - b))
FORMULA(multiply, (a * b))
FORMULA(divide, (a / b))
FORMULA(least, (b < a ? b : a))
FORMULA(greatest, (b > a ? b : a))

static void clamp(size_t n, const float *x, float low, float high, float *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = limited(x[i], low, high);
}

static void add_scaled(size_t n, const float *x, float factor, float *y)
{
    for (size_t i = 0; i < n; i++)
        y[i] = fmaf(x[i], factor, y[i]);
}

static void extent(size_t n, const float *x, bf_extent *e)
{
    for (size_t i = 0; i < n; i++) {
        e->nans += isnan(x[i]) != 0;
        e->infinities += isinf(x[i]) != 0;
        if (isfinite(x[i]) && (x[i] < e->low || (x[i] == e->low && signbit(x[i]))))
            e->low = x[i];
        if (isfinite(x[i]) && (x[i] > e->high || (x[i] == e->high && !signbit(x[i]))))
            e->high = x[i];
    }
}

static void histogram(size_t n, const float *x, float low, float per_unit, size_t bins,
                      uint32_t *counts)
{
    for (size_t i = 0; i < n; i++) {
        if (isfinite(x[i]) && x[i] != 0)
            counts[(size_t)limited((x[i] - low) * per_unit, 0, (float)bins - 1)]++;
    }
}

static void round_row(size_t columns, const bf_round_row *r)
{
    for (size_t j = 0; j < columns; j++) {
        float wanted = r->weights[j] + r->carry[j];
        float half = r->low[j] - floorf(r->low[j]);
        r->codes[j] = limited(rintf(wanted / r->scales[j] - half) + half, r->low[j], r->high[j]);
        r->errors[j] = r->weights[j] - r->codes[j] * r->scales[j];
        float d = wanted - r->codes[j] * r->scales[j];
        r->losses[j] += r->importance * (d * d);
    }
}

static void relax(size_t rows, size_t columns, const bf_relaxing *r, float *targets)
{
    for (size_t i = 0; i < rows * columns; i++) {
        const float given = r->outputs[i] + r->bias[i % columns] + r->branch[i];
        if (targets[i] <= r->low)
            targets[i] = fminf(given, r->low);
        else if (targets[i] >= r->high)
            targets[i] = fmaxf(given, r->high);
        targets[i] -= r->branch[i];
    }
}

static void transpose(size_t rows, size_t columns, const void *in, size_t in_stride, void *out,
                      size_t out_stride)
{
    for (size_t j = 0; j < columns; j++) {
        for (size_t i = 0; i < rows; i++)
            ((uint32_t *)out)[j * out_stride + i] = ((const uint32_t *)in)[i * in_stride + j];
    }
}

static void interleave(size_t n, const uint8_t *const rows[BF_QUAD], uint8_t *a, int8_t *b,
                       int32_t *sums)
{
    for (size_t i = 0; i < BF_QUAD * n; i++) {
        a[i] = rows[i % BF_QUAD][i / BF_QUAD];
        b[i] = (int8_t)(a[i] - 128);
        if (sums)
            sums[i / BF_QUAD] += a[i];
    }
}

static const bf_kernels formulas = {
    .gemm_f32 = gemm_f32,
    .gemm_u8 = gemm_u8,
    .gemm_groups = gemm_groups,
    .depthwise_f32 = depthwise_f32,
    .pack_depthwise = pack_depthwise,
    .depthwise_u8 = depthwise_u8,
    .max_pool_f32 = max_pool_f32,
    .max_pool_u8 = max_pool_u8,
    .quantize = quantize,
    .dequantize = dequantize,
    .snap = snap,
    .add_codes = add_codes,
    .binary = {add, subtract, multiply, divide, least, greatest},
    .clamp = clamp,
    .add_scaled = add_scaled,
    .extent = extent,
    .histogram = histogram,
    .round_row = round_row,
    .relax = relax,
    .transpose = transpose,
    .interleave = interleave,
};

START_TEST(scalar_follows_the_formulas)
{
    const bf_trial_kind *kind = &bf_trial_kinds[_i];
    for (uint64_t seed = 0; seed < BF_TRIAL_SEEDS / 3; seed++) {
        if (bf_trial_run(kind, &formulas, seed) != bf_trial_run(kind, &bf_kernels_scalar, seed))
            ck_abort_msg("%s differs at seed %d", kind->name, (int)seed);
    }
}
END_TEST

START_TEST(sums_are_near_those_in_double)
{
    enum { LONGEST = 300 };
    const bf_kernels *k = &bf_kernels_scalar;
    bf_random random = {1};
    float x[LONGEST] = {0}, y[LONGEST] = {0}, most = -INFINITY;
    double sum = 0, dot = 0, distance = 0;
    for (size_t n = 0; n < LONGEST; n++) {
        ck_assert(fabs(k->sum(n, x) - sum) <= 4e-7 * sum);
        ck_assert(fabs(k->dot(n, x, y) - dot) <= 4e-7 * dot);
        ck_assert(fabs(k->squared_distance(n, x, y) - distance) <= 4e-7 * distance);
        ck_assert(k->largest(n, x) == most);
        x[n] = (float)(bf_random_unit(&random) * (double)n);
        y[n] = (float)bf_random_unit(&random);
        sum += x[n];
        dot += (double)x[n] * y[n];
        distance += ((double)x[n] - y[n]) * ((double)x[n] - y[n]);
        most = fmaxf(most, x[n]);
    }
    ck_assert(k->largest(3, (const float[]){NAN, -5, NAN}) == -5);
    ck_assert(k->largest(1, (const float[]){NAN}) == -INFINITY);
    ck_assert(isnan(k->sum(3, (const float[]){1, NAN, 2})));
}
END_TEST

BF_SUITE(kernel_formulas)
{
    for (int i = 0; i < BF_TRIAL_KINDS; i++) {
        if (!bf_trial_kinds[i].approximate)
            tcase_add_loop_test(tests, scalar_follows_the_formulas, i, i + 1);
    }
    tcase_add_test(tests, sums_are_near_those_in_double);
}
