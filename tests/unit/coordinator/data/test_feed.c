#include "common/base/util.h"
#include "coordinator/data/feed.h"
#include "tests/unit/coordinator/data/fixtures.h"

static bf_feed feed_for(bf_shape declared)
{
    bf_value value = {.name = "x", .tensor = {BF_FLOAT, declared, NULL}, .has_shape = true};
    bf_graph graph = {.values = &value, .inputs = (int[]){0}};
    return bf_feed_describe(&graph, 0);
}

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that reads best */
static const struct {
    bf_shape declared, row;
    bf_data_layout layout;
    const char *run; /* NULL where the rows do not fit */
    bf_channel_move move;
} FITS[] = {
    {{4, {-1, 3, 8, 8}}, {3, {3, 8, 8}}, BF_LAYOUT_AUTO, "[1,3,8,8]", BF_MOVE_NONE},
    {{4, {-1, 3, 8, 8}}, {3, {8, 8, 3}}, BF_LAYOUT_AUTO, "[1,3,8,8]", BF_MOVE_TO_FIRST},
    {{4, {-1, 3, 8, 8}}, {3, {8, 8, 3}}, BF_LAYOUT_NCHW, NULL, BF_MOVE_NONE},
    {{4, {-1, 8, 8, 3}}, {3, {3, 8, 8}}, BF_LAYOUT_AUTO, "[1,8,8,3]", BF_MOVE_TO_LAST},
    {{4, {-1, 3, -1, -1}}, {4, {1, 6, 8, 3}}, BF_LAYOUT_AUTO, "[1,3,6,8]", BF_MOVE_TO_FIRST},
    {{4, {-1, 3, 3, 3}}, {3, {3, 3, 3}}, BF_LAYOUT_AUTO, "[1,3,3,3]", BF_MOVE_NONE},
    {{4, {-1, 3, 3, 3}}, {3, {3, 3, 3}}, BF_LAYOUT_NCHW, "[1,3,3,3]", BF_MOVE_NONE},
    {{4, {-1, 3, 3, 3}}, {3, {3, 3, 3}}, BF_LAYOUT_NHWC, "[1,3,3,3]", BF_MOVE_TO_FIRST},
    {{4, {4, 1, 8, 8}}, {2, {8, 8}}, BF_LAYOUT_AUTO, "[4,1,8,8]", BF_MOVE_NONE},
    {{4, {-1, 8, 8, 1}}, {2, {8, 8}}, BF_LAYOUT_AUTO, "[1,8,8,1]", BF_MOVE_NONE},
    {{4, {-1, 3, 8, 8}}, {2, {8, 8}}, BF_LAYOUT_AUTO, NULL, BF_MOVE_NONE},
    {{2, {4, 5}}, {1, {5}}, BF_LAYOUT_AUTO, "[4,5]", BF_MOVE_NONE},
    {{2, {4, 5}}, {2, {4, 5}}, BF_LAYOUT_AUTO, "[4,5]", BF_MOVE_NONE},
    {{2, {4, 5}}, {2, {5, 4}}, BF_LAYOUT_AUTO, NULL, BF_MOVE_NONE},
    {{2, {0, 5}}, {2, {0, 5}}, BF_LAYOUT_AUTO, "[0,5]", BF_MOVE_NONE},
    {{0, {0}}, {0, {0}}, BF_LAYOUT_AUTO, "[]", BF_MOVE_NONE},
    {{0, {0}}, {1, {2}}, BF_LAYOUT_AUTO, NULL, BF_MOVE_NONE},
};

START_TEST(rows_are_read_the_way_that_fits)
{
    bf_feed feed = feed_for(FITS[_i].declared);
    ck_assert_int_eq(bf_feed_fit(&feed, &FITS[_i].row, FITS[_i].layout), FITS[_i].run != NULL);
    if (!FITS[_i].run)
        return;
    bf_shape run = bf_feed_run_shape(&feed, BF_MAX(feed.batch, 1));
    bf_shape_text text = bf_shape_format(&run);
    ck_assert_str_eq(text.text, FITS[_i].run);
    ck_assert_int_eq(feed.move, FITS[_i].move);
}
END_TEST

START_TEST(statistics_are_in_the_models_channel_order)
{
    bf_preprocessing options = {0.5, 3, 1, {1, 2, 3}, {2}, .bgr = true};
    bf_tensor row = {BF_UINT8, SHAPE(1, 2, 3), (uint8_t[]){10, 20, 30, 40, 50, 60}};
    bf_feed feed = feed_for(SHAPE(-1, 3, 1, 2));
    ck_assert(bf_feed_fit(&feed, &row.shape, BF_LAYOUT_AUTO));
    ASSERT_OK(bf_feed_prepare(&feed, 1, &options, ERR));

    float got[6], expected[6] = {7, 14.5F, 4, 11.5F, 1, 8.5F};
    bf_buffer scratch = {0};
    bf_sample_range range;
    ASSERT_OK(bf_feed_convert(&feed, &options, &row, BF_FLOAT, got, &scratch, &range, ERR));
    ASSERT_SAME_BYTES(got, expected, sizeof got);
    ck_assert(range.low == 1 && range.high == 14.5F && !range.nan);
    bf_buffer_clear(&scratch);
}
END_TEST

/* The last scale takes the brighter pixels past the largest float. */
static const double SCALES[] = {1.0 / 255, -3, 1e36};

START_TEST(bytes_convert_as_the_same_floats_do)
{
    enum { COUNT = 5 * 7 * 3 };
    bf_preprocessing options = {SCALES[_i], 3, 3, {0.4, 0.5, 0.6}, {0.2, 0.3, 0.7}, .bgr = _i % 2};
    uint8_t bytes[COUNT];
    float reals[COUNT], got[2][COUNT];
    for (int i = 0; i < COUNT; i++)
        reals[i] = bytes[i] = (uint8_t)(9 + i * 37 % 240);
    const bf_tensor rows[] = {{BF_UINT8, SHAPE(5, 7, 3), bytes}, {BF_FLOAT, SHAPE(5, 7, 3), reals}};
    bf_feed feed = feed_for(_i ? SHAPE(-1, 3, 5, 7) : SHAPE(-1, 5, 7, 3));
    ck_assert(bf_feed_fit(&feed, &rows->shape, BF_LAYOUT_AUTO));
    ASSERT_OK(bf_feed_prepare(&feed, 1, &options, ERR));

    bf_buffer scratch = {0};
    bf_sample_range range[2];
    for (int i = 0; i < 2; i++)
        ASSERT_OK(
            bf_feed_convert(&feed, &options, &rows[i], BF_FLOAT, got[i], &scratch, &range[i], ERR));
    ASSERT_SAME_BYTES(got[0], got[1], sizeof *got);
    ck_assert(range[0].low == range[1].low && range[0].high == range[1].high);
    ck_assert_int_eq(range[0].plus_infinity, _i == 2);
    bf_buffer_clear(&scratch);
}
END_TEST

BF_SUITE(feed)
{
    tcase_add_loop_test(tests, rows_are_read_the_way_that_fits, 0, BF_COUNT(FITS));
    tcase_add_test(tests, statistics_are_in_the_models_channel_order);
    tcase_add_loop_test(tests, bytes_convert_as_the_same_floats_do, 0, BF_COUNT(SCALES));
}
