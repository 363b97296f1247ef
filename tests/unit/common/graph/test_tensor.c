#include <math.h>

#include "common/graph/tensor.h"
#include "tests/unit/unit.h"

static uint16_t narrow(bf_dtype dtype, double x)
{
    uint16_t bits;
    bf_dtype_convert(1, BF_DOUBLE, &x, dtype, &bits);
    return bits;
}

static double widen(bf_dtype dtype, uint16_t bits)
{
    return bf_tensor_real(&(bf_tensor){.dtype = dtype, .data = &bits}, 0);
}

START_TEST(half_floats_have_their_known_values)
{
    ck_assert(widen(BF_FLOAT16, 0x3c00) == 1 && widen(BF_FLOAT16, 0xc100) == -2.5);
    ck_assert(widen(BF_FLOAT16, 0x7bff) == 65504 && widen(BF_FLOAT16, 1) == 0x1p-24);
    ck_assert(widen(BF_BFLOAT16, 0x4049) == 3.140625 && widen(BF_BFLOAT16, 1) == 0x1p-133);
    ck_assert(widen(BF_FLOAT16, 0xfc00) == -INFINITY && isnan(widen(BF_FLOAT16, 0x7e00)));
    ck_assert(narrow(BF_FLOAT16, 65519.9) == 0x7bff && narrow(BF_FLOAT16, 65520) == 0x7c00);
    ck_assert(narrow(BF_FLOAT16, -1e300) == 0xfc00 && narrow(BF_FLOAT16, -1e-300) == 0x8000);
    ck_assert(isnan(widen(BF_BFLOAT16, narrow(BF_BFLOAT16, NAN))));
}
END_TEST

START_TEST(half_floats_round_to_nearest_and_ties_to_even)
{
    bf_dtype dtype = _i ? BF_BFLOAT16 : BF_FLOAT16;
    int wrong = 0;
    for (uint16_t bits = 0; isfinite(widen(dtype, bits + 1)); bits++) {
        double low = widen(dtype, bits), middle = (low + widen(dtype, bits + 1)) / 2;
        wrong += narrow(dtype, low) != bits || narrow(dtype, middle) != bits + bits % 2 ||
                 narrow(dtype, nextafter(middle, 0)) != bits ||
                 narrow(dtype, nextafter(middle, INFINITY)) != bits + 1;
    }
    ck_assert_int_eq(wrong, 0);
}
END_TEST

START_TEST(floats_saturate_and_integers_wrap)
{
    const float reals[] = {-1e30F, -1.9F, NAN, 1e30F};
    int8_t bytes[4];
    int64_t longs[4];
    bf_dtype_convert(4, BF_FLOAT, reals, BF_INT8, bytes);
    ASSERT_SAME_BYTES(bytes, ((int8_t[]){-128, -1, 0, 127}), sizeof bytes);
    bf_dtype_convert(4, BF_FLOAT, reals, BF_INT64, longs);
    ASSERT_SAME_BYTES(longs, ((int64_t[]){INT64_MIN, -1, 0, INT64_MAX}), sizeof longs);

    const int64_t wide[] = {200, 256, -1, INT64_MAX - 1};
    bf_dtype_convert(4, BF_INT64, wide, BF_INT8, bytes);
    ASSERT_SAME_BYTES(bytes, ((int8_t[]){-56, 0, -1, -2}), sizeof bytes);
    bf_dtype_convert(4, BF_INT64, wide, BF_BOOL, bytes);
    ASSERT_SAME_BYTES(bytes, ((int8_t[]){1, 1, 1, 1}), sizeof bytes);
}
END_TEST

START_TEST(shapes_are_bounded_even_beside_a_zero)
{
    ck_assert(bf_shape_valid(&(bf_shape){3, {0, 1 << 15, 1 << 14}}));
    ck_assert(!bf_shape_valid(&(bf_shape){3, {0, 1 << 15, 1 << 15}}));
    ck_assert(!bf_shape_valid(&(bf_shape){2, {INT64_MAX, INT64_MAX}}));
    bf_shape dynamic = {2, {-1, 3}};
    ck_assert(!bf_shape_valid(&dynamic));
    bf_shape_text text = bf_shape_format(&dynamic);
    ck_assert_str_eq(text.text, "[?,3]");
}
END_TEST

BF_SUITE(tensor)
{
    tcase_add_test(tests, half_floats_have_their_known_values);
    tcase_add_loop_test(tests, half_floats_round_to_nearest_and_ties_to_even, 0, 2);
    tcase_add_test(tests, floats_saturate_and_integers_wrap);
    tcase_add_test(tests, shapes_are_bounded_even_beside_a_zero);
}
