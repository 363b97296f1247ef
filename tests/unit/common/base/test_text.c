#include <math.h>
#include <stdlib.h>

#include "common/base/nearest.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/base/util.h"
#include "tests/unit/unit.h"

static const struct {
    void (*append)(bf_buffer *, const char *);
    const char *text, *expected;
} cases[] = {
    {bf_text_printable, "/conv1/卷积 é", "/conv1/卷积 é"},
    {bf_text_printable, "a\033[2J\r\n", "a\\x1b[2J\\x0d\\x0a"},
    {bf_text_printable, "\xc2\x9b", "\\xc2\\x9b"},          /* the one-character CSI */
    {bf_text_printable, "\xc0\xaf\xe5", "\\xc0\\xaf\\xe5"}, /* overlong, then cut short */
    {bf_text_printable, "\xed\xa0\x80", "\\xed\\xa0\\x80"}, /* a surrogate */
    {bf_text_shell, "runs/a-1.onnx", "runs/a-1.onnx"},
    {bf_text_shell, "", "''"},
    {bf_text_shell, "it's $(x)", "'it'\\''s $(x)'"},
    {bf_text_shell, "a\n'\\", "$'a\\x0a\\'\\\\'"},
    {bf_text_csv, "conv", "conv"},
    {bf_text_csv, " =1+1", "' =1+1"},
    {bf_text_csv, "@a,\"b\"", "\"'@a,\"\"b\"\"\""},
    {bf_text_json, "</script>\"\\\n\xff", "\"\\u003c/script>\\\"\\\\\\u000a\\\\xff\""},
};

START_TEST(text_stays_text)
{
    bf_buffer out = {0};
    cases[_i].append(&out, cases[_i].text);
    ck_assert_str_eq(bf_buffer_text(&out), cases[_i].expected);
    bf_buffer_clear(&out);
}
END_TEST

START_TEST(numbers_are_short_and_read_back)
{
    ck_assert_str_eq(bf_text_number(2595266560.0).text, "2595266560");
    ck_assert_str_eq(bf_text_number(0.91).text, "0.91");
    ck_assert_str_eq(bf_text_number(83776.375).text, "83776.375");
    bf_random random = {1};
    for (int power = -100; power < 100; power++) {
        double value = ldexp(bf_random_unit(&random), power);
        ck_assert_double_eq(strtod(bf_text_number(value).text, NULL), value);
    }
}
END_TEST

static const char *suggest(const char *word)
{
    static const char *const names[] = {"search", "show", "status", "weights-memory",
                                        "weight-bits"};
    bf_nearest nearest = {.word = word};
    for (size_t i = 0; i < BF_COUNT(names); i++)
        bf_nearest_offer(&nearest, names[i]);
    return bf_nearest_is_close(&nearest) ? nearest.name : "";
}

START_TEST(only_near_names_are_suggested)
{
    ck_assert_str_eq(suggest("serach"), "search");
    ck_assert_str_eq(suggest("SHOW"), "show");
    ck_assert_str_eq(suggest("weight_memory"), "weights-memory");
    ck_assert_str_eq(suggest("weights"), "weights-memory");
    ck_assert_str_eq(suggest("quantize"), "");
    ck_assert_str_eq(suggest(""), "");
}
END_TEST

BF_SUITE(text)
{
    tcase_add_loop_test(tests, text_stays_text, 0, BF_COUNT(cases));
    tcase_add_test(tests, numbers_are_short_and_read_back);
    tcase_add_test(tests, only_near_names_are_suggested);
}
