/* The device's forms of fitting against the CPU's, bit for bit. They need an OpenCL device, such as
 * PoCL's; tests/e2e/test_device.py has the engine's steps and whole searches. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "tests/unit/unit.h"
#include "worker/fit/coded_cross.h"
#include "worker/fit/moments.h"
#include "worker/fit/rounding.h"
#include "worker/fit/sweep.h"

static bf_device *device;
static bf_device_queue *queue;
static bf_arena arena;
static bf_random draws = {7};

/* LeakSanitizer asks this at exit. Drivers never free their compilers. */
int __lsan_is_turned_off(void); /* NOLINT */
int __lsan_is_turned_off(void)  /* NOLINT */
{
    return device != NULL;
}

static void open_device(int64_t memory)
{
    ASSERT_OK(bf_device_open(&(bf_device_request){"opencl:0", memory}, NULL, &device, ERR));
    ASSERT_OK(bf_device_queue_create(device, &queue, ERR));
}

static void close_device(void)
{
    ck_assert(bf_device_settle(queue, BF_DEVICE_KEEPS_NONE));
    bf_device_queue_free(queue);
    bf_device_close(device);
    bf_arena_clear(&arena);
}

/* Neighbours are correlated. */
static float *draw(size_t count)
{
    float *values = bf_arena_alloc(&arena, count + BF_SLACK, sizeof *values), last = 0;
    for (size_t i = 0; i < count; i++)
        values[i] = last = 0.6F * last + (float)bf_random_unit(&draws) - 0.5F;
    return values;
}

/* At the least depth, and either side of a strip, a tile, a block of a sweep and a group's lanes.
 */
static const struct {
    size_t depth, channels;
} shapes[] = {{16, 1}, {33, 5}, {96, 64}, {97, 65}, {203, 131}};

/* With the second, the targets of codes are rounded to 8 bits. */
enum { FEW_ROWS = 301, MANY_ROWS = 203 * BF_CODED_CROSS_ROWS + 1 };

static bf_statistics gather(bf_device_queue *on, const bf_im2col *p, const bf_rounding *codes,
                            const float *inputs, const float *targets)
{
    bf_moments_options options = {
        .im2col = p, .runs = 1, .codes = codes, .covariance = true, .targets = true, .device = on};
    bf_moments *moments;
    bf_statistics out;
    ASSERT_OK(bf_moments_create(&options, bf_kernels_at(0), &moments, ERR));
    bf_moments_pick(moments, 1);
    bf_moments_add(moments, inputs, targets);
    ASSERT_OK(bf_moments_finish(moments, &arena, &out, ERR));
    bf_moments_free(moments);
    return out;
}

static bf_statistics gather_on_both(int shape, int rows, const bf_rounding *codes)
{
    const size_t depth = shapes[shape].depth, channels = shapes[shape].channels;
    const float *inputs = draw((size_t)rows * depth), *targets = draw((size_t)rows * channels);
    bf_im2col p;
    ASSERT_OK(bf_im2col_for_rows(rows, (int64_t)depth, (int64_t)channels, 1, &arena, &p, ERR));
    bf_statistics cpu = gather(NULL, &p, codes, inputs, targets);
    bf_statistics got = gather(queue, &p, codes, inputs, targets);
    ASSERT_SAME_BYTES(cpu.covariance, got.covariance, depth * depth * sizeof(float));
    ASSERT_SAME_BYTES(cpu.cross, got.cross, depth * channels * sizeof(float));
    return cpu;
}

static bf_qweight round_with(const bf_objective *objective, const float *rows, size_t channels,
                             const bf_style *style, int bits, double *loss)
{
    const size_t depth = objective->depth;
    bf_qweight out = {.bits = bits,
                      .channels = (int64_t)channels,
                      .length = (int64_t)depth,
                      .group = (int64_t)depth,
                      .codes = bf_arena_alloc(&arena, channels * depth, sizeof(int16_t)),
                      .scales = bf_arena_alloc(&arena, channels, sizeof(float)),
                      .zeros = bf_arena_alloc(&arena, channels, sizeof(int16_t))};
    bf_rounding_task task = {objective, bf_codes_for(style, bits), rows,
                             bf_arena_alloc(&arena, channels, sizeof(float)), .count = channels};
    *loss = 0;
    ASSERT_OK(bf_rounding_run(&task, &out, loss, ERR));
    return out;
}

static void round_on_both(const bf_objective both[2], const float *rows, size_t channels,
                          bf_weight_grid grid, int bits)
{
    const bf_style style = {.symmetric = true, .grid = grid};
    double losses[2];
    bf_qweight cpu = round_with(&both[0], rows, channels, &style, bits, &losses[0]);
    bf_qweight got = round_with(&both[1], rows, channels, &style, bits, &losses[1]);
    ASSERT_SAME_BYTES(cpu.codes, got.codes, channels * both->depth * sizeof *cpu.codes);
    ASSERT_SAME_BYTES(cpu.scales, got.scales, channels * sizeof *cpu.scales);
    ASSERT_SAME_BYTES(cpu.zeros, got.zeros, channels * sizeof *cpu.zeros);
    ck_assert(losses[0] > 0 && losses[0] == losses[1]);
}

static void fit_on_both(const bf_statistics *s)
{
    const size_t depth = s->depth, bytes = s->columns * depth * sizeof(float);
    float *rows[2] = {draw(s->columns * depth)};
    rows[1] = bf_arena_copy(&arena, rows[0], bytes);
    bf_objective both[2];
    for (int i = 0; i < 2; i++) {
        ASSERT_OK(bf_objective_create_on(i ? queue : NULL, NULL, s->covariance, depth, depth, 0.01,
                                         bf_kernels_at(0), NULL, &arena, &both[i], ERR));
        ASSERT_OK(bf_objective_regress(&both[i], s->cross, s->columns, rows[i], ERR));
    }
    ck_assert_ptr_nonnull(both[1].device.queue);
    ASSERT_SAME_BYTES(both[0].pivots, both[1].pivots, depth * sizeof(float));
    for (size_t i = 0, at = 1; i < depth; i++, at += both->pitch + 1)
        ASSERT_SAME_BYTES(both[0].feedback + at, both[1].feedback + at,
                          (depth - i - 1) * sizeof(float));
    ASSERT_SAME_BYTES(rows[0], rows[1], bytes);
    round_on_both(both, rows[0], s->columns, BF_GRID_SYMMETRIC, 4);
    if (depth < 100)
        round_on_both(both, rows[0], s->columns, BF_GRID_FREE, 2);
    bf_device_factor_clear(&both[1].device);

    /* A survey's factor is the same from either, and serves either. */
    bf_factor factors[2];
    for (int i = 0; i < 2; i++)
        ASSERT_OK(bf_objective_factor(i ? queue : NULL, s->covariance, depth, 0.01,
                                      bf_kernels_at(0), NULL, &arena, &factors[i], ERR));
    for (size_t at = 0; at < depth * both->pitch; at += both->pitch)
        ASSERT_SAME_BYTES(factors[0].matrix + at, factors[1].matrix + at, depth * sizeof(float));
    ASSERT_OK(bf_objective_create_on(queue, factors, NULL, depth, depth, 0, bf_kernels_at(0), NULL,
                                     &arena, &both[1], ERR));
    round_on_both(both, rows[0], s->columns, BF_GRID_SYMMETRIC, 4);
    bf_device_factor_clear(&both[1].device);
}

/* One test for all the shapes, since each process has to build the kernels. */
START_TEST(fitting_gives_the_bits_of_the_cpu)
{
    open_device(0);
    for (int i = 0; i < (int)BF_COUNT(shapes); i++) {
        gather_on_both(i, FEW_ROWS, &(bf_rounding){0.02F, 117, 0, 255});
        gather_on_both(i, MANY_ROWS, &(bf_rounding){0.02F, 117, 0, 255});
        bf_statistics statistics = gather_on_both(i, FEW_ROWS, NULL);
        fit_on_both(&statistics);
    }

    /* Not positive definite until the damping has been raised. */
    enum { DEPTH = 40 };
    float *covariance = bf_arena_alloc(&arena, (size_t)DEPTH * DEPTH, sizeof(float));
    for (int i = 0; i < DEPTH * DEPTH; i++)
        covariance[i] = i % (DEPTH + 1) ? 1.1F : 1;
    fit_on_both(&(bf_statistics){
        .depth = DEPTH, .columns = 1, .covariance = covariance, .cross = draw(DEPTH)});
    close_device();
}
END_TEST

START_TEST(a_job_that_does_not_fit_leaves_the_queue_to_the_next)
{
    int32_t sent[4] = {1, 2, 3, 4}, got[4] = {9};
    open_device(1000);
    bf_device_buffer *small = bf_device_upload(queue, sent, sizeof sent);
    ck_assert_ptr_null(bf_device_take(queue, 1000));
    bf_device_read(queue, small, got, sizeof got);
    ck_assert(bf_device_failed(queue) && got[0] == 0);
    bf_device_release(small);
    ck_assert(!bf_device_settle(queue, BF_DEVICE_KEEPS_ALL));

    ck_assert_ptr_eq(bf_device_if_usable(queue), queue);
    bf_device_buffer *all = bf_device_take(queue, 1000);
    bf_device_write(queue, all, sent, sizeof sent);
    bf_device_read(queue, all, got, sizeof got);
    ASSERT_SAME_BYTES(sent, got, sizeof sent);
    bf_device_release(all);
    close_device();
}
END_TEST

BF_SUITE(device)
{
    tcase_add_test(tests, fitting_gives_the_bits_of_the_cpu);
    tcase_add_test(tests, a_job_that_does_not_fit_leaves_the_queue_to_the_next);
}
