#include "common/base/util.h"
#include "common/cli/values.h"
#include "common/quant/space.h"
#include "tests/unit/unit.h"

static const struct {
    bf_option_parser *parse;
    const char *text;
    bf_amount_kind kind;
    int64_t factor, expected;
} amounts[] = {
    {bf_parse_memory, "1000", BF_AMOUNT_ABSOLUTE, 1, 8000},
    {bf_parse_memory, "83776.375", BF_AMOUNT_ABSOLUTE, 1, 670211},
    {bf_parse_memory, "1.5KB", BF_AMOUNT_ABSOLUTE, 1, 12000},
    {bf_parse_memory, "2 kib", BF_AMOUNT_ABSOLUTE, 1, 16384},
    {bf_parse_memory, ".5MiB", BF_AMOUNT_ABSOLUTE, 1, 4194304},
    {bf_parse_memory, "1e30MB", BF_AMOUNT_ABSOLUTE, 1, INT64_MAX - 1},
    {bf_parse_memory, "29%", BF_AMOUNT_SHARE, 100, 29}, /* 0.29 * 100 is 28.999... in doubles */
    {bf_parse_memory, "33.3333333333333333333333%", BF_AMOUNT_SHARE, 300, 99},
    {bf_parse_weights_memory, "2.5bit", BF_AMOUNT_WIDTH, 268336, 670840},
    {bf_parse_weights_memory, "2.3bits", BF_AMOUNT_WIDTH, 11, 25},
    {bf_parse_operations, "1.2G", BF_AMOUNT_ABSOLUTE, 1, 1200000000},
    {bf_parse_operations, "6.5e8", BF_AMOUNT_ABSOLUTE, 1, 650000000},
};

START_TEST(amounts_are_exact_and_round_down)
{
    bf_amount amount;
    ASSERT_OK(amounts[_i].parse(NULL, amounts[_i].text, &amount, ERR));
    ck_assert_int_eq(amount.kind, amounts[_i].kind);
    ck_assert_int_eq(bf_amount_times(&amount, amounts[_i].factor), amounts[_i].expected);
}
END_TEST

static const struct {
    bf_option_parser *parse;
    const char *text;
    double expected;
} reals[] = {
    {bf_parse_real, "1/255", 1.0 / 255}, {bf_parse_real, "-1e-3", -0.001},
    {bf_parse_duration, "90", 90},       {bf_parse_duration, "0.5s", 0.5},
    {bf_parse_duration, "10m", 600},     {bf_parse_duration, "1h30min", 5400},
    {bf_parse_duration, "250ms", 0.25},
};

START_TEST(reals_and_durations_are_read)
{
    double value;
    ASSERT_OK(reals[_i].parse(NULL, reals[_i].text, &value, ERR));
    ck_assert_double_eq(value, reals[_i].expected);
}
END_TEST

static const struct {
    bf_option_parser *parse;
    const char *text;
} refused[] = {
    {bf_parse_memory, "4bit"},
    {bf_parse_memory, "-1"},
    {bf_parse_memory, "1,5KB"},
    {bf_parse_memory, "KB"},
    {bf_parse_memory, "1.2.3"},
    {bf_parse_memory, "nan"},
    {bf_parse_size, "40%"},
    {bf_parse_operations, "1KB"},
    {bf_parse_real, "1/0"},
    {bf_parse_real, "1/"},
    {bf_parse_real, "inf"},
    {bf_parse_real, "0,5"},
    {bf_parse_duration, "0"},
    {bf_parse_duration, "-5m"},
    {bf_parse_duration, "1h30"},
    {bf_parse_duration, "5x"},
    {bf_parse_widths, "1,2"},
    {bf_parse_widths, "4,"},
    {bf_parse_widths, "12"},
    {bf_parse_uint64, "-1"},
    {bf_parse_uint64, "18446744073709551616"},
};

START_TEST(malformed_values_are_refused)
{
    union {
        bf_amount amount;
        double real;
    } field;
    ck_assert_msg(refused[_i].parse(NULL, refused[_i].text, &field, ERR) == BF_BAD_INPUT, "%s",
                  refused[_i].text);
}
END_TEST

START_TEST(widths_form_a_set)
{
    bf_widths widths;
    ASSERT_OK(bf_parse_widths(NULL, "8, 2,32,8", &widths, ERR));
    ck_assert_uint_eq(widths, BF_WIDTH(2) | BF_WIDTH(8) | BF_WIDTH(32));
}
END_TEST

BF_SUITE(values)
{
    tcase_add_loop_test(tests, amounts_are_exact_and_round_down, 0, BF_COUNT(amounts));
    tcase_add_loop_test(tests, reals_and_durations_are_read, 0, BF_COUNT(reals));
    tcase_add_loop_test(tests, malformed_values_are_refused, 0, BF_COUNT(refused));
    tcase_add_test(tests, widths_form_a_set);
}
