#include <string.h>

#include "tests/unit/unit.h"
#include "tests/unit/worker/kernels/trials.h"
#include "worker/kernels/sets.h"

START_TEST(every_set_gives_the_bits_of_the_baseline)
{
    const bf_trial_kind *kind = &bf_trial_kinds[_i];
    for (uint64_t seed = 0; seed < BF_TRIAL_SEEDS; seed++) {
        uint64_t expected = bf_trial_run(kind, &bf_kernels_scalar, seed);
        const bf_kernels *set;
        for (size_t i = 0; (set = bf_kernels_at(i)); i++) {
            if (bf_trial_run(kind, set, seed) != expected)
                ck_abort_msg("%s: %s differs at seed %d", set->name, kind->name, (int)seed);
        }
    }
}
END_TEST

START_TEST(sets_are_found_by_name)
{
    const bf_kernels *found, *set;
    ASSERT_OK(bf_kernels_select(NULL, &found, ERR));
    ck_assert_ptr_eq(found, bf_kernels_at(0));
    for (size_t i = 0; (set = bf_kernels_at(i)); i++) {
        ASSERT_OK(bf_kernels_select(set->name, &found, ERR));
        ck_assert_ptr_eq(found, set);
    }
    ck_assert_str_eq(found->name, "scalar");
    ck_assert_int_eq(bf_kernels_select("sse9", &found, ERR), BF_BAD_INPUT);
    ck_assert(strstr(ERR->message, "sse9") && strstr(ERR->message, "scalar"));
}
END_TEST

/* 255 * -128 overflows a 16-bit pair at once, and the 32-bit sum after 16,449 steps. */
START_TEST(integer_sums_wrap_around_and_never_saturate)
{
    enum { STEPS = 20000 };
    static const int32_t zeros[STEPS];
    const uint8_t codes[BF_QUAD] = {255, 255, 255, 255};
    int8_t weights[BF_PANEL * BF_QUAD];
    memset(weights, INT8_MIN, sizeof weights);
    const bf_kernels *set;
    for (size_t i = 0; (set = bf_kernels_at(i)); i++) {
        int32_t sum = 7;
        set->gemm_u8(&(bf_patches){codes, 1, STEPS, zeros, zeros},
                     &(bf_panels){weights, 1, 0, 0, 0},
                     &(bf_int_output){.kind = BF_OUTPUT_SUMS, .c = &sum, .largest_pair = 65280});
        ck_assert_int_eq(sum, 7 - 32640LL * BF_QUAD * STEPS + (1LL << 32));
    }
}
END_TEST

BF_SUITE(kernel_sets)
{
    tcase_add_loop_test(tests, every_set_gives_the_bits_of_the_baseline, 0, BF_TRIAL_KINDS);
    tcase_add_test(tests, sets_are_found_by_name);
    tcase_add_test(tests, integer_sums_wrap_around_and_never_saturate);
}
