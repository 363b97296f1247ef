#include "tests/unit/worker/kernels/trials.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/util.h"

enum { MOST_ARRAYS = 12, ARRAY_BYTES = 1 << 24, GUARD_BYTES = 1 << 16, INPUT_SPAN = 3000 };

static size_t below(bf_trial *t, size_t bound)
{
    return bf_random_below(&t->random, bound);
}

static bool one_in(bf_trial *t, size_t odds)
{
    return below(t, odds) == 0;
}

static float between(bf_trial *t, float low, float high)
{
    return low + (high - low) * (float)bf_random_unit(&t->random);
}

static void *array(bf_trial *t, size_t size)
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
static void *bytes_within(bf_trial *t, size_t n, int low, int high)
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

static uint8_t *any_bytes(bf_trial *t, size_t n)
{
    uint8_t *x = array(t, n);
    for (size_t i = 0; i < n; i++)
        x[i] = (uint8_t)bf_random_next(&t->random);
    return x;
}

static float *floats_within(bf_trial *t, size_t n, float low, float high)
{
    float *x = array(t, n * sizeof *x);
    for (size_t i = 0; i < n; i++)
        x[i] = between(t, low, high);
    return x;
}

/* Ordinary values and ties, and in some trials special values and arbitrary bits too. */
static float *awkward_floats(bf_trial *t, size_t n)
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

static void digest(bf_trial *t, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        t->digest = (t->digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3U;
}

static void digest_floats(bf_trial *t, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        digest(t, &(float){isnan(x[i]) ? NAN : x[i]}, sizeof *x);
}

/* Every length up to 199 in turn, and now and then a long one. */
static size_t length(bf_trial *t)
{
    return t->seed % 200 + (t->seed >= 400 && one_in(t, 4) ? 1000 : 0);
}

/* Offsets below INPUT_SPAN, in runs that go up by `gap`. */
static int32_t *offsets(bf_trial *t, size_t n, size_t gap)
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
static void draw_patches(bf_trial *t, bf_patches *a, size_t steps, size_t row_gap, size_t step_gap)
{
    a->row_count = below(t, one_in(t, 20) ? 300 : one_in(t, 3) ? 100 : 20);
    a->step_count = steps;
    a->rows = offsets(t, a->row_count, row_gap);
    a->steps = offsets(t, steps, step_gap);
}

static size_t last_offset(const bf_patches *a)
{
    int32_t row = 0, step = 0;
    for (size_t i = 0; i < a->row_count; i++)
        row = BF_MAX(row, a->rows[i]);
    for (size_t s = 0; s < a->step_count; s++)
        step = BF_MAX(step, a->steps[s]);
    return (size_t)row + (size_t)step;
}

static size_t draw_columns(bf_trial *t)
{
    return one_in(t, 3) ? (size_t)8 << below(t, 5) : t->seed % 150;
}

static size_t draw_depth(bf_trial *t)
{
    return below(t, one_in(t, 60) ? 1400 : one_in(t, 8) ? 200 : 20);
}

static size_t draw_taps(bf_trial *t)
{
    return one_in(t, 2) ? 9 : below(t, 27);
}

/* Packed or row-major. Leaves `b` unset, and returns its number of elements. */
static size_t draw_panels(bf_trial *t, bf_panels *b, size_t steps, size_t step_size)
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

static size_t draw_stride(bf_trial *t, size_t rows, size_t columns, size_t *stride)
{
    *stride = columns + (one_in(t, 3) ? below(t, 20) : 0);
    return rows ? (rows - 1) * *stride + columns : 0;
}

static size_t draw_float_output(bf_trial *t, bf_float_output *out, size_t rows, size_t columns,
                                size_t slack)
{
    size_t count = draw_stride(t, rows, columns, &out->stride);
    out->c = floats_within(t, count, -1, 1);
    out->bias = one_in(t, 3) ? NULL : floats_within(t, columns + slack, -1, 1);
    out->accumulate = one_in(t, 3);
    out->low = one_in(t, 2) ? -INFINITY : 0;
    out->high = one_in(t, 2) ? INFINITY : 6;
    return count;
}

static bf_code_sum draw_code_sum(bf_trial *t)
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
static size_t draw_int_output(bf_trial *t, bf_int_output *out, size_t rows, size_t columns,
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

static float *draw_float_input(bf_trial *t, size_t n)
{
    return one_in(t, 8) ? awkward_floats(t, n) : floats_within(t, n, -2, 2);
}

static void try_gemm_f32(bf_trial *t)
{
    bf_patches a;
    bf_panels b;
    bf_float_output out;
    draw_patches(t, &a, draw_depth(t), 16, 1);
    a.a = draw_float_input(t, last_offset(&a) + 1);
    b.b = floats_within(t, draw_panels(t, &b, a.step_count, BF_PANEL), -2, 2);
    size_t count = draw_float_output(t, &out, a.row_count, b.columns, 0);
    t->kernels->gemm_f32(&a, &b, &out);
    digest_floats(t, out.c, count);
}

/* A convolution's steps: runs of neighbours, all of one length. */
static void regular_steps(bf_trial *t, bf_patches *a)
{
    int32_t *steps = array(t, a->step_count * sizeof *steps);
    size_t run = 2 + below(t, 12);
    for (size_t s = 0; s < a->step_count; s++)
        steps[s] = (int32_t)(s / run % 30 * 70 + s % run * BF_QUAD);
    a->steps = steps;
}

static void try_gemm_groups(bf_trial *t)
{
    int bottom = one_in(t, 2) ? -128 : -8;
    bf_patches a;
    bf_panels b;
    bf_float_output out;
    draw_patches(t, &a, below(t, one_in(t, 20) ? 200 : 20), 16, BF_QUAD);
    a.a = bytes_within(t, last_offset(&a) + BF_QUAD, 0, 255);
    size_t size = draw_panels(t, &b, a.step_count, (size_t)BF_PANEL * BF_QUAD);
    const int8_t *weights = b.b = bytes_within(t, size, bottom, -bottom - 1);
    bf_groups groups = {.steps = 1 + below(t, one_in(t, 8) ? 150 : 9),
                        .pitch = BF_ROUND_UP(b.columns, BF_PANEL)};
    const size_t count = BF_CEIL_DIV(a.step_count, groups.steps);
    int32_t *sums = array(t, count * groups.pitch * sizeof *sums);
    memset(sums, 0, count * groups.pitch * sizeof *sums);
    for (size_t s = 0; s < a.step_count; s++)
        for (size_t i = 0; i < groups.pitch * BF_QUAD; i++)
            sums[s / groups.steps * groups.pitch + i / BF_QUAD] +=
                weights[i / BF_QUAD / BF_PANEL * b.panel_stride + s * b.step_stride +
                        i % ((size_t)BF_PANEL * BF_QUAD)];
    groups.sums = sums;
    groups.scales = floats_within(t, count * groups.pitch, 0, 0.01F);
    groups.input_scales = floats_within(t, a.row_count * count + 1, 0, 0.1F);
    groups.group_step = below(t, 2);
    groups.row_step = groups.group_step * count;
    groups.zero = (int32_t)below(t, 256);
    groups.largest_pair = one_in(t, 4) ? 0 : 2 * 255 * -bottom;
    size_t outputs = draw_float_output(t, &out, a.row_count, b.columns, 0);
    t->kernels->gemm_groups(&a, &b, &groups, &out);
    digest_floats(t, out.c, outputs);
}

static void try_gemm_u8(bf_trial *t)
{
    int top = one_in(t, 2) ? 255 : (4 << below(t, 7)) - 1;
    int bottom = one_in(t, 2) ? -128 : -(2 << below(t, 7));
    bf_patches a;
    bf_panels b;
    bf_int_output out;
    draw_patches(t, &a, draw_depth(t), 16, BF_QUAD);
    if (one_in(t, 2))
        regular_steps(t, &a);
    a.a = bytes_within(t, last_offset(&a) + BF_QUAD, 0, top);
    size_t weights = draw_panels(t, &b, a.step_count, (size_t)BF_PANEL * BF_QUAD);
    b.b = bytes_within(t, weights, bottom, -bottom - 1);
    size_t size = draw_int_output(t, &out, a.row_count, b.columns, BF_ROUND_UP(b.columns, BF_PANEL),
                                  (float)(top * -bottom) * (float)(a.step_count + 1));
    out.largest_pair = one_in(t, 10) ? 0 : 2 * top * -bottom;
    if (out.kind == BF_OUTPUT_CODES && one_in(t, 2)) {
        out.residual = any_bytes(t, size);
        out.sum = draw_code_sum(t);
    }
    t->kernels->gemm_u8(&a, &b, &out);
    digest(t, out.c, size);
}

/* Now and then it leaves one byte. */
static void blank_border(bf_trial *t, const bf_images *in, uint8_t *codes)
{
    const size_t width = in->width + 2, height = in->height + 2;
    const size_t count = in->count * height * width;
    for (size_t i = 0; i < count; i++)
        if ((i + 1) % width < 2 || (i / width + 1) % height < 2)
            memset(codes + i * in->channels, 0, in->channels);
    const size_t size = count * in->channels;
    if (size > 0 && one_in(t, 3))
        codes[below(t, size)] = 1;
}

/* Sets without a kernel for it, the scalar one among them, multiply the patches. */
static void try_convolve_3x3(bf_trial *t)
{
    bool deep = one_in(t, 60), wide = !deep && one_in(t, 3);
    bf_images in = {NULL, 1 + below(t, 3), 1 + below(t, wide ? 24 : 9), 1 + below(t, wide ? 24 : 9),
                    deep            ? 512
                    : one_in(t, 10) ? 20
                                    : 16 + 16 * below(t, 6)};
    const size_t line = (in.width + 2) * in.channels, quads = 3 * in.channels / BF_QUAD;
    bf_patches a = {.row_count = in.count * in.height * in.width, .step_count = 3 * quads};
    int32_t *rows = array(t, a.row_count * sizeof *rows);
    int32_t *steps = array(t, a.step_count * sizeof *steps);
    for (size_t i = 0; i < a.row_count; i++)
        rows[i] = (int32_t)((i / in.width + i / in.width / in.height * 2) * line +
                            i % in.width * in.channels);
    for (size_t s = 0; s < a.step_count; s++)
        steps[s] = (int32_t)(s / quads * line + s % quads * BF_QUAD);
    a.rows = rows;
    a.steps = steps;
    /* Extreme codes take the sums to either side of what Winograd's method keeps exact. */
    const bool extreme = one_in(t, 3);
    const int most = deep && !one_in(t, 4) ? 28 : 128, least = extreme ? most - 1 : -most;
    uint8_t *codes = bytes_within(t, in.count * (in.height + 2) * line, extreme ? 254 : 0, 255);
    if (one_in(t, 2))
        blank_border(t, &in, codes);
    a.a = in.codes = codes;

    const size_t step_size = (size_t)BF_PANEL * BF_QUAD;
    bf_panels b = {NULL,
                   one_in(t, 10)  ? 24
                   : one_in(t, 3) ? 64 + 64 * below(t, 2)
                                  : 16 + 16 * below(t, 4),
                   a.step_count * step_size, step_size, 0};
    b.b = bytes_within(t, BF_CEIL_DIV(b.columns, BF_PANEL) * b.panel_stride, least, most - 1);
    bf_int_output out;
    size_t size = draw_int_output(t, &out, a.row_count, b.columns, BF_ROUND_UP(b.columns, BF_PANEL),
                                  255 * 128 * (float)a.step_count);
    if (out.kind == BF_OUTPUT_CODES && one_in(t, 2)) {
        out.residual = any_bytes(t, size);
        out.sum = draw_code_sum(t);
    }
    out.largest_sum = (int64_t)a.step_count * BF_QUAD * 255 * most;
    if (!t->kernels->convolve_3x3 ||
        !t->kernels->convolve_3x3(&in, &b, &out, array(t, BF_SCRATCH_BYTES)))
        t->kernels->gemm_u8(&a, &b, &out);
    digest(t, out.c, size);
}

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
    t->kernels->interleave(n, rows, a, (int8_t *)b);
    digest(t, a, BF_QUAD * n);
    digest(t, b, BF_QUAD * n);
}

const bf_trial_kind bf_trial_kinds[BF_TRIAL_KINDS] = {
    {"gemm_f32", try_gemm_f32, false},
    {"gemm_u8", try_gemm_u8, false},
    {"gemm_groups", try_gemm_groups, false},
    {"convolve_3x3", try_convolve_3x3, false},
    {"depthwise_f32", try_depthwise_f32, false},
    {"depthwise_u8", try_depthwise_u8, false},
    {"max_pool", try_max_pool, false},
    {"codes", try_codes, false},
    {"arithmetic", try_arithmetic, false},
    {"statistics", try_statistics, false},
    {"round_row", try_round_row, false},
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
