#include "worker/fit/coded_cross.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/device/launch.h"

enum { SHARED_INPUTS = 48, MIDDLE = -INT8_MIN };

static const float one = 1;

bf_status bf_coded_cross_prepare(const bf_products *products, int32_t zero, size_t depth,
                                 size_t channels, const uint8_t *left, float *cross,
                                 bf_arena *arena, bf_coded_cross *out, bf_error *err)
{
    const size_t pitch = bf_products_pitch(channels);
    *out = (bf_coded_cross){products, zero, depth, channels, pitch, left, .cross = cross};
    BF_ALLOC(arena, out->scales, pitch, err);
    BF_ALLOC(arena, out->sums, pitch, err);
    BF_ALLOC(arena, out->right, BF_PRODUCT_ROWS * pitch, err);
    BF_ALLOC(arena, out->spare, 2 * pitch * BF_QUAD, err);
    BF_ALLOC(arena, out->factors, pitch, err);
    BF_ALLOC(arena, out->scaled, BF_QUAD * pitch, err);
    return BF_OK;
}

static void choose_scales(const bf_coded_cross *c, size_t rows, const float *targets,
                          const float *restrict origin)
{
    const size_t channels = c->channels;
    float *restrict largest = memset(c->scales, 0, channels * sizeof *c->scales);
    for (size_t i = 0; i < rows; i++, targets += c->pitch) {
        for (size_t j = 0; j < channels; j++) {
            float size = fabsf(targets[j] - origin[j]);
            largest[j] = size > largest[j] ? size : largest[j];
        }
    }
    for (size_t j = 0; j < channels; j++) {
        largest[j] = BF_MAX(largest[j] / INT8_MAX, FLT_MIN);
        c->factors[j] = 1 / largest[j];
    }
}

/* Up to four rows, from which one step is made. */
static void round_step(const bf_coded_cross *c, size_t rows, const float *restrict targets,
                       const float *restrict origin, int8_t *right)
{
    const size_t channels = c->channels, all = BF_QUAD * channels;
    const float *restrict factors = c->factors;
    float *restrict scaled = c->scaled;
    for (size_t i = 0; i < rows; i++)
        for (size_t j = 0; j < channels; j++)
            scaled[i * channels + j] = (targets[i * c->pitch + j] - origin[j]) * factors[j];
    memset(scaled + rows * channels, 0, (BF_QUAD - rows) * channels * sizeof *scaled);
    const uint8_t *codes = c->spare;
    const uint8_t *const four[] = {codes, codes + channels, codes + 2 * channels,
                                   codes + 3 * channels};
    c->products->kernels->quantize(all, scaled, &(bf_rounding){1, MIDDLE, 0, UINT8_MAX}, c->spare);
    c->products->kernels->interleave(channels, four, c->spare + all, right, c->sums);
}

void bf_coded_cross_round(bf_coded_cross *c, size_t rows, const float *targets, const float *origin,
                          double *totals)
{
    choose_scales(c, rows, targets, origin);
    c->steps = BF_CEIL_DIV(rows, BF_QUAD);
    for (size_t j = 0; j < c->channels; j++)
        c->sums[j] = -MIDDLE * BF_QUAD * (int32_t)c->steps;
    for (size_t i = 0; i < rows; i += BF_QUAD)
        round_step(c, BF_MIN(rows - i, (size_t)BF_QUAD), targets + i * c->pitch, origin,
                   c->right + i * c->pitch);
    for (size_t j = 0; j < c->channels; j++)
        totals[j] += (double)c->sums[j] * c->scales[j];
}

static void add_inputs(void *user, size_t first, size_t end)
{
    const bf_coded_cross *c = user;
    const bf_products *p = c->products;
    p->kernels->gemm_groups(
        &(bf_patches){c->left, end - first, c->steps, p->columns + first, p->steps},
        &(bf_panels){c->right, c->channels, (size_t)BF_PANEL * BF_QUAD, c->pitch * BF_QUAD, 0},
        &(bf_groups){c->steps, c->pitch, c->scales, c->sums, &one, 0, 0, c->zero,
                     2 * p->highest * MIDDLE},
        &(bf_float_output){c->cross + first * c->pitch, c->pitch, NULL, true, -INFINITY, INFINITY});
}

bf_loop bf_coded_cross_loop(bf_coded_cross *c)
{
    const double cost = (double)(c->depth * c->channels * c->steps);
    return (bf_loop){c->depth, SHARED_INPUTS, cost, add_inputs, c};
}

void bf_coded_cross_add_mirrored(const bf_coded_cross *c, const bf_mirrors *mirrors)
{
    bf_device_queue *queue = mirrors->queue;
    const bf_groups_args args = {{(int)c->depth, (int)c->channels, (int)c->steps, .a_row = BF_QUAD,
                                  .a_step = BF_QUAD * (int)c->products->pitch, .b_panel = BF_PANEL,
                                  .b_step = (int)c->pitch, .c_row = (int)c->pitch,
                                  .ending = bf_device_accumulate},
                                 (int)c->steps,
                                 (int)c->pitch,
                                 .zero = c->zero};
    bf_device_buffer *own[] = {bf_device_upload(queue, c->right, c->steps * c->pitch * BF_QUAD),
                               bf_device_upload(queue, c->scales, c->pitch * sizeof *c->scales),
                               bf_device_upload(queue, c->sums, c->pitch * sizeof *c->sums),
                               bf_device_upload(queue, &one, sizeof one)};
    int start;
    bf_device_operands of = {.a = bf_mirrors_find(mirrors, c->left, &start),
                             .b = own[0],
                             .scales = own[1],
                             .c = bf_mirrors_find(mirrors, c->cross, &start)};
    bf_device_multiply_groups(queue, &args, &of, own[2], own[3]);
    for (size_t i = 0; i < BF_COUNT(own); i++)
        bf_device_release(own[i]);
}
