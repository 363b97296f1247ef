#include "common/base/row_loop.h"
#include "tests/unit/unit.h"

enum { MOST_ROWS = 3000 };

static bf_status count_visits(void *user, bf_row_piece *rows)
{
    int *visits = user;
    if (rows->first % BF_ROW_UNIT)
        return BF_FAIL(rows->err, BF_FAILED, "a piece starts at row %zu", rows->first);
    for (size_t row = rows->first; row < rows->end; row++)
        visits[row]++;
    return BF_OK;
}

START_TEST(every_row_is_visited_once_whatever_the_shape)
{
    static const size_t counts[] = {0, 1, 16, 17, 1000, MOST_ROWS},
                        lengths[] = {0, 9, 577, 1 << 20};
    const size_t count = counts[_i / 4];
    int visits[MOST_ROWS] = {0};
    bf_thread_pool *pool;
    ASSERT_OK(bf_thread_pool_create(4, &pool, ERR));
    bf_parallel parallel = bf_parallel_begin(pool);
    ASSERT_OK(bf_row_loop_run(&parallel, count, lengths[_i % 4], count_visits, visits, ERR));
    bf_parallel_end(&parallel);
    bf_thread_pool_free(pool);
    for (size_t row = 0; row < MOST_ROWS; row++)
        ck_assert_int_eq(visits[row], row < count);
}
END_TEST

BF_SUITE(row_loop)
{
    tcase_add_loop_test(tests, every_row_is_visited_once_whatever_the_shape, 0, 6 * 4);
}
