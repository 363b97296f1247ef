#include <math.h>

#include "common/base/random.h"
#include "common/quant/palette.h"
#include "tests/unit/unit.h"

enum { SAMPLES = 2, PIXELS = 40 * 40, COUNT = SAMPLES * 3 * PIXELS, BYTES = COUNT * sizeof(float) };

static const struct {
    bf_shape shape;
    int channels, run, colours; /* of the values */
    bool shrinks;
} cases[] = {
    {{4, {1, 3, 40, 40}}, 3, PIXELS, 256, true},  {{4, {1, 40, 40, 3}}, 3, 1, 256, true},
    {{4, {2, 3, 40, 40}}, 3, PIXELS, 256, true},  {{2, {1, 4800}}, 1, 1, 256, true},
    {{4, {1, 3, 40, 40}}, 3, PIXELS, 257, false}, {{2, {1, 4800}}, 3, 1, 256, false},
};

static void pack_case(int index, float *values, bf_buffer *out)
{
    const float odd[] = {0.0F, -0.0F, NAN, INFINITY};
    bf_random random = {1};
    for (int i = 0; i < COUNT; i++) {
        const int channel = i / cases[index].run % cases[index].channels;
        const uint64_t colour = bf_random_below(&random, (uint64_t)cases[index].colours);
        values[i] = colour < 4 ? odd[colour] : (float)colour / 255 + 3.1F * (float)channel;
    }
    bf_palette_pack(&(bf_tensor){BF_FLOAT, cases[index].shape, NULL},
                    (bf_span){(const uint8_t *)values, BYTES}, out);
}

START_TEST(values_come_back_exactly_and_pictures_shrink)
{
    static float values[COUNT], again[COUNT];
    bf_buffer packed = {0};
    pack_case(_i, values, &packed);
    ck_assert(cases[_i].shrinks ? packed.size < BYTES / 4 + 3100 : packed.size > BYTES);
    bf_reader in = {.rest = bf_buffer_span(&packed)};
    bf_palette_unpack(&in, BYTES, again);
    ASSERT_OK(bf_unpack_end(&in, "it", ERR));
    ASSERT_SAME_BYTES(values, again, BYTES);
    bf_buffer_clear(&packed);
}
END_TEST

START_TEST(damage_never_leads_outside_the_values)
{
    static float values[COUNT];
    bf_buffer packed = {0};
    pack_case(0, values, &packed);
    bf_reader shorter = {.rest = bf_buffer_span(&packed)};
    bf_palette_unpack(&shorter, BYTES - sizeof(float), values);
    ck_assert(shorter.failed);
    int refused = 0;
    for (size_t at = 0; at < 7; at++) {
        const uint8_t before = packed.data[at];
        for (int byte = 0; byte < 256; byte++) {
            packed.data[at] = (uint8_t)byte;
            bf_reader in = {.rest = bf_buffer_span(&packed)};
            bf_palette_unpack(&in, BYTES, values);
            refused += in.failed;
        }
        packed.data[at] = before;
    }
    ck_assert_int_gt(refused, 1000);
    bf_buffer_clear(&packed);
}
END_TEST

BF_SUITE(palette)
{
    tcase_add_loop_test(tests, values_come_back_exactly_and_pictures_shrink, 0,
                        (int)(sizeof cases / sizeof *cases));
    tcase_add_test(tests, damage_never_leads_outside_the_values);
}
