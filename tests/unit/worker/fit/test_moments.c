/* A convolution's covariances, from lags or from patches, against plain loops. */
#include <math.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "tests/unit/unit.h"
#include "worker/fit/coded_cross.h"
#include "worker/fit/lags.h"
#include "worker/fit/moments.h"

enum { COLUMNS = 3, BLOCK = 5, DEEPEST = 25 * 16 };

typedef struct {
    int height, width, channels, side, dilation, stride, pad, runs;
    bool lags;
} shape;

static const shape shapes[] = {
    {7, 7, 16, 3, 1, 1, 1, 11, true},   {2, 9, 17, 3, 1, 1, 1, 70, true},
    {6, 5, 16, 3, 2, 1, 2, 3, true},    {5, 6, 16, 5, 1, 1, 2, 2, true},
    {1, 1, 20, 3, 1, 1, 1, 9, true},    {9, 9, 16, 3, 1, 2, 1, 14, true},
    {17, 17, 16, 3, 1, 2, 1, 4, false}, {6, 6, 16, 3, 1, 1, 0, 21, false},
    {6, 6, 3, 3, 1, 1, 1, 9, false},    {8, 8, 16, 3, 1, 1, 1, 43, true}};

static bf_arena arena;

static void *room(size_t count, size_t size)
{
    void *memory = bf_arena_alloc(&arena, count + BF_SLACK, size);
    ck_assert_ptr_nonnull(memory);
    return memory;
}

static bf_im2col im2col_of(const shape *s)
{
    const int high = s->height + 2 * s->pad, wide = s->width + 2 * s->pad;
    const int reach = (s->side - 1) * s->dilation, taps = s->side * s->side;
    const int down = (high - reach - 1) / s->stride + 1,
              across = (wide - reach - 1) / s->stride + 1;
    const size_t channels = (size_t)s->channels, canvas = (size_t)high * (size_t)wide;
    bf_im2col p = {.rows = (size_t)down * (size_t)across,
                   .groups = 1,
                   .group_stride = channels,
                   .depth = (size_t)taps * channels,
                   .columns = COLUMNS,
                   .segment_count = (size_t)taps,
                   .segment = channels};
    int32_t *from = room(canvas, sizeof *from);
    for (int i = 0; i < high * wide; i++) {
        int y = i / wide - s->pad, x = i % wide - s->pad;
        from[i] = y < 0 || y >= s->height || x < 0 || x >= s->width ? -1 : y * s->width + x;
    }
    ASSERT_OK(bf_shuffle_create(from, canvas, channels,
                                (size_t)s->height * (size_t)s->width * channels, &arena, &p.padding,
                                ERR));
    p.row_offsets = room(p.rows * BLOCK, sizeof(int32_t));
    for (int i = 0; i < down * across * BLOCK; i++)
        p.row_offsets[i] = ((i / across / down * high + i / across % down * s->stride) * wide +
                            i % across * s->stride) *
                           s->channels;
    p.real_steps = room(p.depth, sizeof(int32_t));
    p.order = room(p.depth, sizeof(int32_t));
    for (int i = 0; i < taps * s->channels; i++) {
        int tap = i / s->channels, c = i % s->channels;
        p.real_steps[i] = (tap / s->side * wide + tap % s->side) * s->dilation * s->channels + c;
        p.order[i] = c * taps + tap;
    }
    return p;
}

/* Of a patch followed by its targets. */
static double sums[DEEPEST + COLUMNS], products[DEEPEST + COLUMNS][DEEPEST];

static void add_rows(const bf_im2col *p, size_t rows, const float *padded, const float *targets)
{
    for (size_t row = 0; row < rows; row++) {
        double x[DEEPEST + COLUMNS] = {0};
        for (size_t i = 0; i < p->depth; i++)
            x[p->order[i]] = padded[p->row_offsets[row] + p->real_steps[i]];
        for (size_t c = 0; c < COLUMNS; c++)
            x[p->depth + c] = targets[row * COLUMNS + c];
        for (size_t i = 0; i < p->depth + COLUMNS; i++) {
            sums[i] += x[i];
            for (size_t j = 0; j < p->depth; j++)
                products[i][j] += x[i] * x[j];
        }
    }
}

static void feed(const bf_im2col *p, int runs, const bf_rounding *grid, bool coded,
                 bf_random *random, bf_moments *moments)
{
    size_t inputs = p->padding.in_count * (size_t)runs, count = p->padding.out_count * (size_t)runs;
    size_t rows = bf_moments_pick(moments, runs)->count;
    uint8_t *drawn = room(inputs, 1), *codes = room(count, 1);
    float *reals = room(count, sizeof(float)), *targets = room(rows * COLUMNS, sizeof(float));
    for (size_t i = 0; i < inputs; i++)
        drawn[i] = (uint8_t)bf_random_next(random);
    for (size_t i = 0; i < rows * COLUMNS; i++)
        targets[i] = (float)bf_random_unit(random);
    bf_shuffle_codes(&p->padding, runs, drawn, (uint8_t)grid->zero, codes);
    for (size_t i = 0; i < count; i++)
        reals[i] = (float)(codes[i] - grid->zero) * grid->scale;
    bf_moments_add(moments, coded ? (void *)codes : reals, targets);
    add_rows(p, rows, reals, targets);
}

/* With floats, with codes, and with codes in parts. */
enum { WAYS = 3, PARTS = 3 };

static bf_statistics gather(const bf_moments_options *options, const bf_rounding *grid, int seed)
{
    const int part_count = options->part_runs ? PARTS : 1, runs = (int)options->runs;
    bf_moments *parts[PARTS];
    bf_statistics found;
    bf_random random = {(uint64_t)seed};
    memset(sums, 0, sizeof sums);
    memset(products, 0, sizeof products);
    for (int i = 0; i < part_count; i++)
        ASSERT_OK(bf_moments_create(options, bf_kernels_at(0), &parts[i], ERR));
    for (int first = 0; first < runs; first += BLOCK) {
        bf_moments *part = parts[first / BLOCK % part_count];
        bf_moments_seek(part, (size_t)first);
        feed(options->im2col, BF_MIN(runs - first, BLOCK), grid, options->codes, &random, part);
    }
    bf_moments_merge(parts, (size_t)part_count);
    ASSERT_OK(bf_moments_finish(parts[0], &arena, &found, ERR));
    for (int i = 0; i < part_count; i++)
        bf_moments_free(parts[i]);
    return found;
}

START_TEST(covariances_match_plain_loops)
{
    const shape *s = &shapes[_i / WAYS];
    const bf_rounding grid = {0.01F, 37, 0, 255};
    const bf_im2col p = im2col_of(s);
    const bf_moments_options options = {.im2col = &p,
                                        .runs = (size_t)s->runs,
                                        .codes = _i % WAYS ? &grid : NULL,
                                        .covariance = true,
                                        .targets = true,
                                        .part_runs = _i % WAYS == 2 ? (size_t)s->runs : 0};
    bf_lags *lags;
    ASSERT_OK(
        bf_lags_create(&p, options.runs, options.codes, bf_kernels_at(0), &arena, &lags, ERR));
    ck_assert_int_eq(lags != NULL, s->lags);
    const bf_statistics found = gather(&options, &grid, _i);
    ck_assert_uint_eq(found.rows, p.rows * options.runs);

    /* Targets of 8 bits here are off by 0.0013 on average, and inputs spread by 0.74. */
    const double rows = (double)found.rows, exact = 2e-5, rounded = 5 * 0.0013 * 0.74 / sqrt(rows);
    const bool coded = options.codes && found.rows >= BF_CODED_CROSS_ROWS * p.depth;
    size_t wrong = 0;
    for (size_t i = 0; i < p.depth + COLUMNS; i++) {
        const float *row =
            i < p.depth ? found.covariance + i * p.depth : found.cross + (i - p.depth) * p.depth;
        const double allowed = coded && i >= p.depth ? rounded : exact;
        for (size_t j = 0; j < p.depth; j++)
            wrong += !(fabs(row[j] - (products[i][j] - sums[i] * sums[j] / rows) / rows) < allowed);
    }
    ck_assert_uint_eq(wrong, 0);
    bf_arena_clear(&arena);
}
END_TEST

START_TEST(rows_are_picked_alike_in_any_order)
{
    bf_random random = {(uint64_t)_i};
    const size_t runs = 30 + bf_random_below(&random, 200);
    const bf_im2col p = {.rows = 1 + bf_random_below(&random, 1500), .depth = 9, .groups = 1};
    bf_picker whole, single;
    ASSERT_OK(bf_picker_start(_i, &p, runs, _i % 2, &arena, &whole, ERR));
    ASSERT_OK(bf_picker_start(_i, &p, runs, _i % 2, &arena, &single, ERR));
    bf_picker_advance(&whole, (int)runs);
    ck_assert_uint_eq(whole.count, whole.wanted);

    size_t left = whole.count, wrong = 0;
    for (size_t run = runs; run-- > 0;) {
        single.run = run;
        bf_picker_advance(&single, 1);
        left -= single.count;
        for (size_t i = 0; i < single.count; i++)
            wrong +=
                single.rows[i] >= p.rows || single.rows[i] + run * p.rows != whole.rows[left + i];
    }
    ck_assert_uint_eq(left + wrong, 0);
    bf_arena_clear(&arena);
}
END_TEST

BF_SUITE(moments)
{
    tcase_add_loop_test(tests, covariances_match_plain_loops, 0, WAYS * (int)BF_COUNT(shapes));
    tcase_add_loop_test(tests, rows_are_picked_alike_in_any_order, 0, 20);
}
