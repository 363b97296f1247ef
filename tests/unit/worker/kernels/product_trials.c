#include "tests/unit/worker/kernels/draws.h"

void bf_try_gemm_f32(bf_trial *t)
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

void bf_try_gemm_groups(bf_trial *t)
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

void bf_try_gemm_u8(bf_trial *t)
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
void bf_try_convolve_3x3(bf_trial *t)
{
    bool deep = one_in(t, 60), wide = !deep && one_in(t, 3);
    bf_images in = {NULL, 1 + below(t, 3), 1 + below(t, wide ? 24 : 9), 1 + below(t, wide ? 24 : 9),
                    deep            ? 512
                    : one_in(t, 10) ? 20
                                    : 16 + 16 * below(t, 6)};
    const bool narrow = !deep && !wide && one_in(t, 4); /* in columns, with lines to slide along */
    in.width += narrow ? 12 + 12 * below(t, 2) : 0;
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
                   narrow          ? 16 + 16 * below(t, 2)
                   : one_in(t, 10) ? 24
                   : one_in(t, 3)  ? 64 + 64 * below(t, 2)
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

/* Steps in whole vectors, as the sparse products need, and all but a few of them zero. */
static void draw_sparse_patches(bf_trial *t, bf_patches *a, size_t unit)
{
    const size_t run = 16 * (1 + below(t, 6)), per_step = BF_QUAD / unit, odds = 4 + below(t, 9);
    a->row_count = 16 + below(t, one_in(t, 8) ? 200 : 30);
    a->step_count = BF_ROUND_UP(64 + below(t, 100), run);
    a->rows = offsets(t, a->row_count, 16 * per_step);
    int32_t *steps = array(t, a->step_count * sizeof *steps);
    for (size_t s = 0; s < a->step_count; s++)
        steps[s] = (int32_t)((s + s / run * 5) * per_step);
    a->steps = steps;
    const size_t size = last_offset(a) * unit + BF_QUAD;
    uint8_t *bytes =
        unit == 1 ? bytes_within(t, size, 0, 127) : (void *)floats_within(t, size / unit, -2, 2);
    const size_t stretch = (size_t)8 * BF_QUAD;
    const bool blank = one_in(t, 10);
    for (size_t i = 0; i < size; i += stretch)
        if (blank || !one_in(t, odds))
            memset(bytes + i, 0, BF_MIN(stretch, size - i));
    for (size_t i = 0; i + BF_QUAD <= size; i += BF_QUAD * (1 + below(t, 4)))
        memset(bytes + i, 0, BF_QUAD);
    a->a = bytes;
}

static bf_panels sparse_panels(bf_trial *t, size_t steps, size_t step_size)
{
    return (bf_panels){NULL, BF_SPARSE_COLUMNS + (one_in(t, 2) ? 0 : below(t, 150)),
                       steps * step_size, step_size, NULL};
}

/* A set that has the kernels must want them here. */
static bool takes_sparse(bf_trial *t, const bf_patches *a, size_t columns, const bf_int_output *out)
{
    const bool taken = t->kernels->is_sparse && t->kernels->is_sparse(a, columns, out);
    t->digest += t->kernels->is_sparse && !taken;
    return taken;
}

void bf_try_sparse_f32(bf_trial *t)
{
    bf_patches a;
    bf_float_output out;
    draw_sparse_patches(t, &a, sizeof(float));
    bf_panels b = sparse_panels(t, a.step_count, BF_PANEL);
    b.b = floats_within(t, BF_CEIL_DIV(b.columns, BF_PANEL) * b.panel_stride, -2, 2);
    size_t count = draw_float_output(t, &out, a.row_count, b.columns, 0);
    /* The products of a blank row turn this into 0. */
    if (out.bias)
        ((float *)out.bias)[below(t, b.columns)] = -0.0F;
    out.c[below(t, b.columns)] = -0.0F;
    (takes_sparse(t, &a, b.columns, NULL) ? t->kernels->sparse_f32 : t->kernels->gemm_f32)(&a, &b,
                                                                                           &out);
    digest_floats(t, out.c, count);
}

void bf_try_sparse_u8(bf_trial *t)
{
    bf_patches a;
    bf_int_output out;
    draw_sparse_patches(t, &a, 1);
    bf_panels b = sparse_panels(t, a.step_count, (size_t)BF_PANEL * BF_QUAD);
    b.b = bytes_within(t, BF_CEIL_DIV(b.columns, BF_PANEL) * b.panel_stride, -128, 127);
    size_t size =
        draw_int_output(t, &out, a.row_count, b.columns, BF_ROUND_UP(b.columns, BF_PANEL), 1e5F);
    out.largest_pair = 2 * 127 * 128;
    if (out.kind == BF_OUTPUT_CODES && one_in(t, 2)) {
        out.residual = any_bytes(t, size);
        out.sum = draw_code_sum(t);
    }
    (takes_sparse(t, &a, b.columns, &out) ? t->kernels->sparse_u8 : t->kernels->gemm_u8)(&a, &b,
                                                                                         &out);
    digest(t, out.c, size);
}
