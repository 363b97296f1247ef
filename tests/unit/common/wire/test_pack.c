#include "common/wire/pack.h"
#include "tests/unit/unit.h"

START_TEST(values_come_back_and_every_truncation_fails)
{
    const float numbers[] = {1.5F, -2};
    bf_buffer out = {0};
    bf_pack_int(&out, -5000000000);
    bf_pack_real(&out, 0.1);
    bf_pack_text(&out, "name");
    bf_pack_bytes(&out, numbers, sizeof numbers);

    for (size_t size = 0; size <= out.size; size++) {
        bf_arena arena = {0};
        bf_reader in = {.rest = {out.data, size}};
        int64_t integer = bf_unpack_int(&in, INT64_MIN, 0);
        double real = bf_unpack_real(&in);
        const char *text = bf_unpack_text(&in, &arena);
        const float *array = bf_unpack_array(&in, &arena, 2, sizeof *array);
        ck_assert_int_eq(bf_unpack_end(&in, "test", ERR), size == out.size ? BF_OK : BF_FAILED);
        if (size == out.size) {
            ck_assert(integer == -5000000000 && real == 0.1);
            ck_assert_str_eq(text, "name");
            ASSERT_SAME_BYTES(array, numbers, sizeof numbers);
        }
        bf_arena_clear(&arena);
    }
    bf_buffer_clear(&out);
}
END_TEST

START_TEST(integers_of_every_length_come_back_only_whole_and_within_their_bounds)
{
    const int64_t value = ((int64_t)1 << _i / 2) - _i % 2;
    bf_buffer out = {0};
    bf_pack_int(&out, value);
    for (size_t size = 0; size <= out.size; size++) {
        bf_reader in = {.rest = {out.data, size}}, above = in;
        ck_assert_int_eq(bf_unpack_int(&in, -1, value), size == out.size ? value : -1);
        ck_assert(in.failed == (size < out.size) && (in.failed || in.rest.size == 0));
        bf_unpack_int(&above, -1, value - 1);
        ck_assert(above.failed);
    }
    bf_buffer_clear(&out);
}
END_TEST

START_TEST(a_huge_declared_array_is_refused)
{
    const uint8_t bytes[] = {0xdd, 0xff, 0xff, 0xff, 0xff};
    bf_reader in = {.rest = {bytes, sizeof bytes}};
    ck_assert_int_eq(bf_unpack_count(&in), 0);
    ck_assert(in.failed);
}
END_TEST

BF_SUITE(pack)
{
    tcase_add_test(tests, values_come_back_and_every_truncation_fails);
    tcase_add_loop_test(
        tests, integers_of_every_length_come_back_only_whole_and_within_their_bounds, 0, 68);
    tcase_add_test(tests, a_huge_declared_array_is_refused);
}
