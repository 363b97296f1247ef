#include "common/base/mapping.h"
#include "tests/unit/folder.h"

enum { SIZE = BF_MAPPED_BYTES + 5 };

static uint8_t byte_at(size_t i)
{
    return i % 3 ? (uint8_t)(i * 7) : 0;
}

/* A third of its bytes are left as they came. */
static bf_mapping *write_mapping(void)
{
    bf_mapping *mapping;
    ASSERT_OK(bf_mapping_create(SIZE, &mapping, ERR));
    uint8_t *bytes = (uint8_t *)bf_mapping_bytes(mapping).data;
    for (size_t i = 0; i < SIZE; i++)
        if (i % 3)
            bytes[i] = byte_at(i);
    return mapping;
}

static void check_and_free(bf_mapping *mapping)
{
    bf_mapping_page_out(mapping);
    const bf_span bytes = bf_mapping_bytes(mapping);
    size_t same = 0;
    for (size_t i = 0; i < bytes.size; i++)
        same += bytes.data[i] == byte_at(i);
    ck_assert_uint_eq(same, SIZE);
    bf_mapping_free(mapping);
}

START_TEST(what_was_written_survives_settling_in_any_home)
{
    bf_mapping *mapping = write_mapping();
    ASSERT_OK(bf_mapping_settle(mapping, (bf_mapping_home)_i, ".", ERR));
    check_and_free(mapping);
}
END_TEST

START_TEST(a_folder_that_is_missing_is_named_and_nothing_is_lost)
{
    bf_mapping *mapping = write_mapping();
    ASSERT_FAILS(bf_mapping_settle(mapping, BF_IN_A_FILE, "absent", ERR), BF_FAILED, "absent");
    check_and_free(mapping);
}
END_TEST

BF_SUITE(mapping)
{
    tcase_add_checked_fixture(tests, enter_folder, leave_folder);
    tcase_add_loop_test(tests, what_was_written_survives_settling_in_any_home, 0, BF_IN_EITHER + 1);
    tcase_add_test(tests, a_folder_that_is_missing_is_named_and_nothing_is_lost);
}
