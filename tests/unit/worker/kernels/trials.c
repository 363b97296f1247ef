#include "tests/unit/worker/kernels/draws.h"

/* Rows as a stride of 1 or 2 spaces them. Returns the elements of input. */
static size_t draw_windows(bf_trial *t, bf_patches *a, size_t channels)
{
    size_t taps = draw_taps(t), stride = one_in(t, 3) ? 2 : 1;
    draw_patches(t, a, taps, stride * channels, channels);
    return last_offset(a) + channels;
}

static void try_depthwise_f32(bf_trial *t)
{
    const size_t channels = draw_columns(t), slack = BF_SLACK / sizeof(float);
    bf_patches a;
    bf_float_output out;
    a.a = draw_float_input(t, draw_windows(t, &a, channels) + slack);
    const float *weights = floats_within(t, a.step_count * channels + slack, -2, 2);
    size_t count = draw_float_output(t, &out, a.row_count, channels, slack);
    t->kernels->depthwise_f32(&a, channels, weights, &out);
    digest_floats(t, out.c, count);
}

static void try_depthwise_u8(bf_trial *t)
{
    size_t channels = draw_columns(t);
    bf_patches a;
    bf_int_output out;
    a.a = bytes_within(t, draw_windows(t, &a, channels) + BF_SLACK, 0, 255);
    const int8_t *weights = bytes_within(t, a.step_count * channels, -128, 127);
    void *packed = array(t, t->kernels->pack_depthwise(a.step_count, channels, weights, NULL));
    t->kernels->pack_depthwise(a.step_count, channels, weights, packed);
    size_t size = draw_int_output(t, &out, a.row_count, channels, channels + BF_SLACK / 4, 1e5F);
    t->kernels->depthwise_u8(&a, channels, packed, &out);
    digest(t, out.c, size);
}

static void try_max_pool(bf_trial *t)
{
    size_t channels = draw_columns(t);
    bf_patches a;
    size_t inputs = draw_windows(t, &a, channels), count = a.row_count * channels;
    if (one_in(t, 2)) {
        float *out = floats_within(t, count, 0, 1);
        a.a = awkward_floats(t, inputs + BF_SLACK / sizeof(float));
        t->kernels->max_pool_f32(&a, channels, out);
        digest_floats(t, out, count);
    } else {
        uint8_t *out = any_bytes(t, count);
        a.a = any_bytes(t, inputs + BF_SLACK);
        t->kernels->max_pool_u8(&a, channels, out);
        digest(t, out, count);
    }
}

static bf_rounding draw_rounding(bf_trial *t, size_t most_bits)
{
    bf_rounding rounding = {.high = (4 << below(t, most_bits - 1)) - 1};
    rounding.scale = one_in(t, 2) ? 1 : between(t, 0.001F, 2);
    rounding.zero = (int32_t)below(t, (size_t)rounding.high + 1);
    rounding.low = one_in(t, 3) ? rounding.zero : 0;
    return rounding;
}

static void try_codes(bf_trial *t)
{
    size_t n = length(t);
    float *x = awkward_floats(t, n), *y = floats_within(t, n, 0, 1);
    uint8_t *codes = any_bytes(t, n), *others = any_bytes(t, n);
    bf_rounding narrow = draw_rounding(t, 8), wide = draw_rounding(t, 16);
    bf_code_sum sum = draw_code_sum(t);
    t->kernels->dequantize(n, codes, narrow.scale, narrow.zero, y);
    digest_floats(t, y, n);
    t->kernels->add_codes(n, codes, others, &sum, others);
    digest(t, others, n);
    t->kernels->quantize(n, x, &narrow, codes);
    digest(t, codes, n);
    t->kernels->snap(n, x, &wide, x);
    digest_floats(t, x, n);
}

static void try_unary(bf_trial *t)
{
    size_t n = length(t);
    for (size_t f = 0; f < BF_UNARY_COUNT; f++, t->arrays = 0) {
        float *x = awkward_floats(t, n), *y = one_in(t, 2) ? x : floats_within(t, n, 0, 1);
        t->kernels->unary[f](n, x, y);
        digest_floats(t, y, n);
    }
}

static void try_arithmetic(bf_trial *t)
{
    size_t n = length(t);
    for (size_t f = 0; f < BF_BINARY_COUNT; f++, t->arrays = 0) {
        size_t a_step = below(t, 2), b_step = below(t, 2);
        float *a = awkward_floats(t, a_step ? n : 1), *b = awkward_floats(t, b_step ? n : 1);
        float *y = a_step && one_in(t, 2) ? a : floats_within(t, n, 0, 1);
        t->kernels->binary[f](n, a, a_step, b, b_step, y);
        digest_floats(t, y, n);
    }
    float *x = awkward_floats(t, n), *y = awkward_floats(t, n);
    t->kernels->add_scaled(n, x, between(t, -2, 2), y);
    digest_floats(t, y, n);
    t->kernels->clamp(n, x, 0, 6, x);
    digest_floats(t, x, n);
}

static void try_sums(bf_trial *t)
{
    size_t n = length(t);
    const float *x = awkward_floats(t, n), *y = floats_within(t, n, -2, 2);
    const float results[] = {t->kernels->sum(n, x), t->kernels->dot(n, x, y),
                             t->kernels->squared_distance(n, x, y), t->kernels->largest(n, x)};
    digest_floats(t, results, BF_COUNT(results));
}

static void try_statistics(bf_trial *t)
{
    size_t n = length(t), bins = 1 + below(t, 400);
    const float *x = awkward_floats(t, n);
    bf_extent extent = {INFINITY, -INFINITY, 3, 4};
    t->kernels->extent(n / 3, x, &extent);
    t->kernels->extent(n - n / 3, x + n / 3, &extent);
    digest(t, &extent, sizeof extent);
    uint32_t *counts = (void *)any_bytes(t, bins * sizeof *counts);
    t->kernels->histogram(n, x, -30, (float)bins / 60, bins, counts);
    digest(t, counts, bins * sizeof *counts);
}

static void try_round_row(bf_trial *t)
{
    size_t n = length(t);
    float *low = floats_within(t, n, -128, -1), *high = floats_within(t, n, 1, 127);
    for (size_t j = 0; j < n; j++) {
        float half = one_in(t, 3) ? 0.5F : 0;
        low[j] = rintf(low[j]) + half;
        high[j] = rintf(high[j]) + half;
    }
    bf_round_row row = {.low = low, .high = high, .importance = between(t, 0, 2)};
    row.weights = floats_within(t, n, -4, 4);
    row.carry = floats_within(t, n, -1, 1);
    row.scales = floats_within(t, n, 0.01F, 0.3F);
    row.codes = floats_within(t, n, 0, 1);
    row.errors = floats_within(t, n, 0, 1);
    row.losses = floats_within(t, n, 0, 1);
    t->kernels->round_row(n, &row);
    digest_floats(t, row.codes, n);
    digest_floats(t, row.errors, n);
    digest_floats(t, row.losses, n);
}

static void try_relax(bf_trial *t)
{
    const size_t rows = below(t, 4), columns = length(t), n = rows * columns;
    bf_relaxing r = {.low = one_in(t, 4) ? -INFINITY : -1};
    r.high = one_in(t, 2) ? INFINITY : 2;
    r.outputs = floats_within(t, n, -3, 3);
    r.bias = floats_within(t, columns, -1, 1);
    r.branch = floats_within(t, n, -1, 1);
    float *targets = floats_within(t, n, -3, 3);
    for (size_t i = 0; i < n; i++)
        targets[i] = one_in(t, 20) ? NAN : one_in(t, 4) ? rintf(targets[i]) : targets[i];
    t->kernels->relax(rows, columns, &r, targets);
    digest_floats(t, targets, n);
}

static void try_transpose(bf_trial *t)
{
    size_t rows = one_in(t, 8) ? 3 : t->seed % 50, columns = below(t, 50), in_stride, out_stride;
    const void *in = any_bytes(t, 4 * draw_stride(t, rows, columns, &in_stride));
    size_t size = 4 * draw_stride(t, columns, rows, &out_stride);
    void *out = any_bytes(t, size);
    t->kernels->transpose(rows, columns, in, in_stride, out, out_stride);
    digest(t, out, size);
}

static void try_interleave(bf_trial *t)
{
    size_t n = length(t);
    const uint8_t *rows[BF_QUAD];
    for (size_t r = 0; r < BF_QUAD; r++)
        rows[r] = any_bytes(t, n);
    uint8_t *a = any_bytes(t, BF_QUAD * n), *b = any_bytes(t, BF_QUAD * n);
    int32_t *sums = one_in(t, 3) ? NULL : bytes_within(t, n * sizeof *sums, 0, 100);
    t->kernels->interleave(n, rows, a, (int8_t *)b, sums);
    if (sums)
        digest(t, sums, n * sizeof *sums);
    digest(t, a, BF_QUAD * n);
    digest(t, b, BF_QUAD * n);
}

const bf_trial_kind bf_trial_kinds[BF_TRIAL_KINDS] = {
    {"gemm_f32", bf_try_gemm_f32, false},
    {"gemm_u8", bf_try_gemm_u8, false},
    {"gemm_groups", bf_try_gemm_groups, false},
    {"convolve_3x3", bf_try_convolve_3x3, false},
    {"sparse_f32", bf_try_sparse_f32, false},
    {"sparse_u8", bf_try_sparse_u8, false},
    {"depthwise_f32", try_depthwise_f32, false},
    {"depthwise_u8", try_depthwise_u8, false},
    {"max_pool", try_max_pool, false},
    {"codes", try_codes, false},
    {"arithmetic", try_arithmetic, false},
    {"statistics", try_statistics, false},
    {"round_row", try_round_row, false},
    {"relax", try_relax, false},
    {"transpose", try_transpose, false},
    {"interleave", try_interleave, false},
    {"unary", try_unary, true},
    {"sums", try_sums, true},
};

uint64_t bf_trial_run(const bf_trial_kind *kind, const bf_kernels *kernels, uint64_t seed)
{
    bf_trial trial = {.kernels = kernels, .random = {seed}, .seed = seed, .digest = 1};
    kind->run(&trial);
    return trial.digest;
}
