#include <zip.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "coordinator/data/array.h"
#include "coordinator/data/npz_writer.h"
#include "tests/unit/coordinator/data/fixtures.h"

static bf_arena arena;
static bf_array_reader *reader;

static void set_up(void)
{
    enter_folder();
    ASSERT_OK(bf_array_reader_create(&reader, ERR));
}

static void tear_down(void)
{
    bf_array_reader_free(reader);
    bf_arena_clear(&arena);
    leave_folder();
}

static bf_status open_only(const char *path, bf_array **array)
{
    int count;
    BF_TRY(bf_array_list(reader, path, &arena, array, &count, ERR));
    ck_assert_int_eq(count, 1);
    return bf_array_open(reader, *array, ERR);
}

static void zip_up(const char *from, const char *to, int method)
{
    zip_t *archive = zip_open(to, ZIP_CREATE, NULL);
    ck_assert_int_eq(zip_file_add(archive, "x.npy", zip_source_file(archive, from, 0, 0), 0), 0);
    ck_assert_int_eq(zip_set_file_compression(archive, 0, method, 1), 0);
    ck_assert_int_eq(zip_close(archive), 0);
}

/* More rows and more columns than a tile of the transposition has. */
enum { ROWS = 1030, HEIGHT = 3, WIDTH = 347, COLUMNS = HEIGHT * WIDTH };

static uint16_t value_at(size_t row, size_t y, size_t x)
{
    return (uint16_t)(row * 61 + y * 1009 + x);
}

static void write_numbered(bool fortran, bool big_endian)
{
    uint16_t *data = bf_arena_alloc(&arena, (size_t)ROWS * COLUMNS, sizeof *data);
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i++) {
        uint16_t value = fortran ? value_at(i % ROWS, i / ROWS % HEIGHT, i / ROWS / HEIGHT)
                                 : value_at(i / COLUMNS, i / WIDTH % HEIGHT, i % WIDTH);
        data[i] = big_endian ? __builtin_bswap16(value) : value;
    }
    const char *header =
        bf_arena_printf(&arena, "{'descr': '%cu2', 'fortran_order': %s, 'shape': (%d, %d, %d), }",
                        big_endian ? '>' : '<', fortran ? "True" : "False", ROWS, HEIGHT, WIDTH);
    write_npy("a.npy", header, data, sizeof *data * ROWS * COLUMNS);
}

START_TEST(every_way_of_storing_gives_the_same_rows)
{
    int container = _i / 4;
    write_numbered(_i & 1, _i & 2);
    if (container > 0)
        zip_up("a.npy", "a.npz", container == 1 ? ZIP_CM_STORE : ZIP_CM_DEFLATE);
    bf_array *array;
    ASSERT_OK(open_only(container > 0 ? "a.npz" : "a.npy", &array));

    bf_random random = {1};
    for (int trial = 0; trial < 40; trial++) {
        size_t row = trial == 0 ? ROWS - 1 : bf_random_below(&random, ROWS);
        bf_tensor got;
        ASSERT_OK(bf_array_read(reader, array, (int64_t)row, &got, ERR));
        ck_assert(got.dtype == BF_UINT16 && bf_shape_equal(&got.shape, &SHAPE(HEIGHT, WIDTH)));
        size_t wrong = 0;
        for (size_t i = 0; i < COLUMNS; i++)
            wrong += ((uint16_t *)got.data)[i] != value_at(row, i / WIDTH, i % WIDTH);
        ck_assert_uint_eq(wrong, 0);
    }
}
END_TEST

START_TEST(a_compressed_array_is_unpacked_once)
{
    write_numbered(false, false);
    zip_up("a.npy", "a.npz", ZIP_CM_DEFLATE);
    bf_array *array;
    bf_tensor got;
    ASSERT_OK(open_only("a.npz", &array));
    ASSERT_OK(bf_array_read(reader, array, 900, &got, ERR));
    ck_assert_int_eq(truncate("a.npz", 0), 0);
    ASSERT_OK(bf_array_read(reader, array, 7, &got, ERR));
    ck_assert_int_eq(bf_tensor_int(&got, 5), value_at(7, 0, 5));
}
END_TEST

static const struct {
    const char *header, *words;
} BAD_HEADERS[] = {
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (5,)}", "truncated"},
    {"{'descr': '|O', 'fortran_order': False, 'shape': (1,)}", "Python objects"},
    {"{'descr': '<U1', 'fortran_order': False, 'shape': (1,)}", "text"},
    {"{'descr': '<c8', 'fortran_order': False, 'shape': (1,)}", "complex"},
    {"{'descr': '<f16', 'fortran_order': False, 'shape': (1,)}", "extended"},
    {"{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", "records"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "damaged"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (1,", "damaged"},
    {"{'descr': '<f4', 'shape': (1,)}", "damaged"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (1,1,1,1,1,1,1,1,1)}", "limit of 8"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", "large"},
};

START_TEST(bad_headers_are_explained)
{
    write_npy("a.npy", BAD_HEADERS[_i].header, (char[16]){0}, 16);
    bf_array *array;
    ASSERT_FAILS(open_only("a.npy", &array), BF_BAD_INPUT, BAD_HEADERS[_i].words);
    ck_assert_ptr_nonnull(strstr(ERR->message, "a.npy"));
}
END_TEST

START_TEST(written_arrays_read_back)
{
    static const char *const names[] = {"scores/Softmax", "ids"};
    bf_npz_writer *writer;
    ASSERT_OK(bf_npz_writer_create("out.npz", &writer, ERR));
    int32_t next[2] = {0, 1000};
    for (int rows = 0; rows < 5; rows++) {
        for (int a = 0; a < 2; a++) {
            int32_t data[8];
            for (int i = 0; i < rows * 2; i++)
                data[i] = next[a]++;
            bf_tensor part = {BF_INT32, SHAPE(rows, 2), data};
            ASSERT_OK(bf_npz_writer_append(writer, names[a], &part, ERR));
        }
    }
    bf_tensor wider = {BF_INT32, SHAPE(1, 3), (int32_t[3]){0}};
    ASSERT_FAILS(bf_npz_writer_append(writer, "ids", &wider, ERR), BF_FAILED, "differ");
    ck_assert_int_ne(access("out.npz", F_OK), 0);
    ASSERT_OK(bf_npz_writer_finish(writer, ERR));
    bf_npz_writer_free(writer);

    bf_array *arrays;
    int count;
    ASSERT_OK(bf_array_list(reader, "out.npz", &arena, &arrays, &count, ERR));
    ck_assert_int_eq(count, 2);
    for (int a = 0; a < 2; a++) {
        ASSERT_OK(bf_array_open(reader, &arrays[a], ERR));
        ck_assert_str_eq(arrays[a].key, names[a]);
        ck_assert(bf_shape_equal(&arrays[a].npy.shape, &SHAPE(10, 2)));
        for (int row = 0; row < 10; row++) {
            bf_tensor got;
            ASSERT_OK(bf_array_read(reader, &arrays[a], row, &got, ERR));
            ck_assert_int_eq(bf_tensor_int(&got, 1), 1000 * a + 2 * row + 1);
        }
    }
}
END_TEST

START_TEST(a_place_that_cannot_be_written_is_refused_at_once)
{
    bf_npz_writer *writer;
    ASSERT_FAILS(bf_npz_writer_create("no/out.npz", &writer, ERR), BF_BAD_INPUT, "no/out.npz");
    ASSERT_FAILS(bf_npz_writer_create(".", &writer, ERR), BF_BAD_INPUT, "regular file");
}
END_TEST

BF_SUITE(array)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, every_way_of_storing_gives_the_same_rows, 0, 12);
    tcase_add_test(tests, a_compressed_array_is_unpacked_once);
    tcase_add_loop_test(tests, bad_headers_are_explained, 0, BF_COUNT(BAD_HEADERS));
    tcase_add_test(tests, written_arrays_read_back);
    tcase_add_test(tests, a_place_that_cannot_be_written_is_refused_at_once);
}
