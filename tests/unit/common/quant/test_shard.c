#include <string.h>

#include "common/quant/shard.h"
#include "tests/unit/unit.h"

static bf_value values[] = {{.tensor = {BF_FLOAT, {2, {4, 2}}, NULL}},
                            {.tensor = {BF_INT64, {1, {4}}, NULL}}};
static int inputs[] = {0, 1};
static bf_graph graph = {.values = values, .inputs = inputs, .input_count = 2};
static const bf_net net = {.graph = &graph, .batch = 4};

START_TEST(a_shard_survives_packing_and_nothing_shorter_does)
{
    bf_arena arena = {0};
    bf_shard shard, copy;
    ASSERT_OK(bf_shard_create(&net, 6, 1, &arena, &shard, ERR));
    memcpy(shard.inputs[0], (float[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 12 * sizeof(float));
    memcpy(shard.inputs[1], (int64_t[]){20, 21, 22, 23, 24, 25}, 6 * sizeof(int64_t));
    memcpy(shard.labels, (int64_t[]){5, 4, 3, 2, 1, -1}, 6 * sizeof(int64_t));
    bf_shard_fill(&net, &shard);
    ck_assert_int_eq(shard.runs, 2);
    ASSERT_SAME_BYTES((int64_t *)shard.inputs[1] + 4, ((int64_t[]){24, 25, 20, 21}), 32);

    bf_buffer packed = {0};
    bf_shard_pack(&net, &shard, &packed);
    ASSERT_OK(bf_shard_unpack(&net, bf_buffer_span(&packed), &arena, &copy, ERR));
    ck_assert(copy.samples == 6 && copy.runs == 2 && copy.label_count == 1);
    ASSERT_SAME_BYTES(copy.inputs[0], shard.inputs[0], 16 * sizeof(float));
    ASSERT_SAME_BYTES(copy.inputs[1], shard.inputs[1], 8 * sizeof(int64_t));
    ASSERT_SAME_BYTES(copy.labels, shard.labels, 6 * sizeof(int64_t));
    for (size_t size = 0; size < packed.size; size++)
        ck_assert_int_eq(bf_shard_unpack(&net, (bf_span){packed.data, size}, &arena, &copy, ERR),
                         BF_FAILED);
    bf_buffer_clear(&packed);
    bf_arena_clear(&arena);
}
END_TEST

BF_SUITE(shard)
{
    tcase_add_test(tests, a_shard_survives_packing_and_nothing_shorter_does);
}
