#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/file.h"
#include "common/base/random.h"
#include "common/base/util.h"
#include "common/wire/pack.h"
#include "coordinator/store/store.h"
#include "tests/unit/folder.h"

static const size_t SIZES[] = {0, 1, 262143, 262144, 262145, 1000000};
static const bf_span VALUE = {(const uint8_t *)"value", 5};

static bf_buffer noise(size_t size)
{
    bf_random random = {size};
    bf_buffer bytes = {0};
    uint8_t *data = bf_buffer_extend(&bytes, size);
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)bf_random_next(&random);
    return bytes;
}

static bf_store *open_store(const char *folder, bf_store_mode mode)
{
    bf_store *store = NULL;
    ASSERT_OK(bf_store_open(folder, mode, &store, ERR));
    return store;
}

static void assert_holds(bf_store *store, const bf_hash *hash, const bf_buffer *bytes)
{
    bf_buffer out = {0};
    ASSERT_OK(bf_store_blobs(store).get(store, hash, &out, ERR));
    ck_assert(out.size == bytes->size && (!out.size || !memcmp(out.data, bytes->data, out.size)));
    bf_buffer_clear(&out);

    int64_t size;
    size_t offset = bytes->size / 5;
    ASSERT_OK(bf_store_read(store, hash, (int64_t)offset, 300000, &out, &size, ERR));
    ck_assert_uint_eq(size, bytes->size);
    ck_assert_uint_eq(out.size, BF_MIN(bytes->size - offset, 300000));
    ck_assert(!out.size || !memcmp(out.data, bytes->data + offset, out.size));
    bf_buffer_clear(&out);
}

static void assert_has_record(bf_store *store)
{
    bool found;
    bf_buffer out = {0};
    ASSERT_OK(bf_store_get(store, "section", "key", &out, &found, ERR));
    ck_assert(found);
    ck_assert_str_eq(bf_buffer_text(&out), "value");
    bf_buffer_clear(&out);
}

START_TEST(blobs_survive_a_move_and_scratch_does_not)
{
    bf_buffer kept = noise(SIZES[_i]);
    bf_buffer passing = noise(SIZES[_i] + 7);
    bf_hash kept_hash, passing_hash;
    bf_store *store = open_store("file:deep/run", BF_STORE_SEARCH);
    ASSERT_OK(bf_store_put_scratch(store, bf_buffer_span(&kept), &kept_hash, ERR));
    for (int twice = 0; twice < 2; twice++) {
        ASSERT_OK(bf_store_put_scratch(store, bf_buffer_span(&passing), &passing_hash, ERR));
        ASSERT_OK(bf_store_blobs(store).put(store, bf_buffer_span(&kept), &kept_hash, ERR));
    }
    assert_holds(store, &passing_hash, &passing);
    bf_store_close(store);

    ck_assert_int_eq(rename("file:deep/run", "moved"), 0);
    ck_assert_int_ne(access("moved/store.sqlite-wal", F_OK), 0);
    store = open_store("moved", BF_STORE_READ);
    assert_holds(store, &kept_hash, &kept);
    ASSERT_FAILS(bf_store_blobs(store).get(store, &passing_hash, &kept, ERR), BF_FAILED, "lacks");
    bf_store_close(store);
    bf_buffer_clear(&kept);
    bf_buffer_clear(&passing);
}
END_TEST

START_TEST(records_are_replaced_listed_in_order_and_forgotten)
{
    bf_store *store = open_store("run", BF_STORE_SEARCH);
    ASSERT_OK(bf_store_set(store, "section", "key", (bf_span){0}, ERR));
    ASSERT_OK(bf_store_set(store, "section", "key", VALUE, ERR));
    ASSERT_OK(bf_store_set(store, "section", "a", VALUE, ERR));
    ASSERT_OK(bf_store_set(store, "other", "b", VALUE, ERR));
    assert_has_record(store);

    bf_arena arena = {0};
    const char **keys;
    int count;
    ASSERT_OK(bf_store_keys(store, "section", &arena, &keys, &count, ERR));
    ck_assert(count == 2 && !strcmp(keys[0], "a") && !strcmp(keys[1], "key"));

    ASSERT_OK(bf_store_set(store, "section", "bake", VALUE, ERR));
    ASSERT_OK(bf_store_set(store, "other", "key", VALUE, ERR));
    ASSERT_OK(bf_store_forget(store, "section", "ke", ERR));
    ASSERT_OK(bf_store_keys(store, "section", &arena, &keys, &count, ERR));
    ck_assert(count == 2 && !strcmp(keys[0], "a") && !strcmp(keys[1], "bake"));
    ASSERT_OK(bf_store_keys(store, "other", &arena, &keys, &count, ERR));
    ck_assert_int_eq(count, 2);
    bf_arena_clear(&arena);
    bf_store_close(store);
}
END_TEST

START_TEST(a_search_admits_readers_but_no_second_search)
{
    bf_store *second;
    bf_store *store = open_store("run", BF_STORE_SEARCH);
    ASSERT_FAILS(bf_store_open("run", BF_STORE_SEARCH, &second, ERR), BF_BAD_INPUT, "another");
    bf_store *reader = open_store("run", BF_STORE_READ);
    ASSERT_OK(bf_store_set(store, "section", "key", VALUE, ERR));
    assert_has_record(reader);
    bf_store_close(store);
    assert_has_record(reader);
    bf_store_close(reader);
    bf_store_close(open_store("run", BF_STORE_SEARCH));
}
END_TEST

START_TEST(a_killed_search_leaves_its_work_and_no_lock)
{
    if (fork() == 0) {
        bf_store_set(open_store("run", BF_STORE_SEARCH), "section", "key", VALUE, NULL);
        raise(SIGKILL);
    }
    wait(NULL);
    bf_store *store = open_store("run", (bf_store_mode)_i);
    assert_has_record(store);
    bf_store_close(store);
}
END_TEST

static bf_hash hash_of_file(const char *path)
{
    bf_buffer bytes = {0};
    ASSERT_OK(bf_file_read(path, SIZE_MAX, &bytes, ERR));
    bf_hash hash = bf_hash_of(bf_buffer_span(&bytes));
    bf_buffer_clear(&bytes);
    return hash;
}

START_TEST(foreign_folders_and_newer_runs_are_refused_untouched)
{
    bf_store *store;
    bf_store_mode mode = (bf_store_mode)_i;
    mkdir("papers", 0777);
    ASSERT_OK(bf_file_write("papers/thesis", VALUE, ERR));
    ASSERT_FAILS(bf_store_open("papers", mode, &store, ERR), BF_BAD_INPUT, "not a run");
    ck_assert_int_eq(bf_store_open("papers/thesis", mode, &store, ERR), BF_BAD_INPUT);
    ck_assert(unlink("papers/thesis") == 0 && rmdir("papers") == 0);

    sqlite3 *sqlite;
    bf_store_close(open_store("run", BF_STORE_SEARCH));
    sqlite3_open("run/store.sqlite", &sqlite);
    sqlite3_exec(sqlite, "PRAGMA user_version = 3", NULL, NULL, NULL);
    sqlite3_close(sqlite);
    bf_hash before = hash_of_file("run/store.sqlite");
    ASSERT_FAILS(bf_store_open("run", mode, &store, ERR), BF_BAD_INPUT, "newer");
    bf_hash after = hash_of_file("run/store.sqlite");
    ck_assert(bf_hash_equal(&before, &after));

    ASSERT_OK(bf_file_write("run/store.sqlite", VALUE, ERR));
    ASSERT_FAILS(bf_store_open("run", mode, &store, ERR), BF_BAD_INPUT, "damaged");
}
END_TEST

START_TEST(a_write_without_room_fails_and_loses_nothing)
{
    bf_hash hash;
    bf_buffer large = noise(4000000);
    bf_store *store = open_store("run", BF_STORE_SEARCH);
    ASSERT_OK(bf_store_set(store, "section", "key", VALUE, ERR));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000000, usual.rlim_max});
    ASSERT_FAILS(bf_store_blobs(store).put(store, bf_buffer_span(&large), &hash, ERR), BF_FAILED,
                 "disk");
    ASSERT_FAILS(bf_store_put_scratch(store, bf_buffer_span(&large), &hash, ERR), BF_FAILED,
                 "disk");
    setrlimit(RLIMIT_FSIZE, &usual);

    ASSERT_OK(bf_store_blobs(store).put(store, bf_buffer_span(&large), &hash, ERR));
    assert_holds(store, &hash, &large);
    assert_has_record(store);
    bf_store_close(store);
    bf_buffer_clear(&large);
}
END_TEST

START_TEST(results_are_added_all_or_none)
{
    bool found;
    bf_buffer large = noise(4000000);
    const bf_job_result results[] = {{{{1}}, VALUE, 1}, {{{2}}, bf_buffer_span(&large), 2}};
    bf_store *store = open_store("run", BF_STORE_SEARCH);

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000000, usual.rlim_max});
    ASSERT_FAILS(bf_store_add_results(store, results, BF_COUNT(results), ERR), BF_FAILED, "disk");
    setrlimit(RLIMIT_FSIZE, &usual);
    ASSERT_OK(bf_store_get_result(store, &results[0].job, NULL, &found, ERR));
    ck_assert(!found);

    ASSERT_OK(bf_store_add_results(store, results, BF_COUNT(results), ERR));
    for (size_t i = 0; i < BF_COUNT(results); i++) {
        bf_buffer out = {0};
        ASSERT_OK(bf_store_get_result(store, &results[i].job, &out, &found, ERR));
        ck_assert(found && out.size == results[i].bytes.size);
        ck_assert_mem_eq(out.data, results[i].bytes.data, out.size);
        bf_buffer_clear(&out);
    }
    bf_store_close(store);
    bf_buffer_clear(&large);
}
END_TEST

static bf_hash put_noise(bf_store *store, size_t size)
{
    bf_hash hash;
    bf_buffer bytes = noise(size);
    ASSERT_OK(bf_store_blobs(store).put(store, bf_buffer_span(&bytes), &hash, ERR));
    bf_buffer_clear(&bytes);
    return hash;
}

START_TEST(a_sweep_keeps_what_records_name_and_recovery_forgets_the_rest)
{
    bf_store *store = open_store("run", BF_STORE_SEARCH);
    bf_hash index, named = put_noise(store, SIZES[_i] + 1), inner = put_noise(store, SIZES[_i] + 2);
    bf_hash loose = put_noise(store, SIZES[_i] + 3);
    bf_buffer bytes = {0};
    bf_pack_hash(&bytes, &inner);
    ASSERT_OK(bf_store_blobs(store).put(store, bf_buffer_span(&bytes), &index, ERR));
    bf_buffer_truncate(&bytes, 0);
    bf_pack_hash(&bytes, &named);
    bf_pack_hash(&bytes, &index);
    ASSERT_OK(bf_store_set(store, "section", "key", bf_buffer_span(&bytes), ERR));
    bf_job_result whole = {{{1}}, bf_buffer_span(&bytes), 1};
    ASSERT_OK(bf_store_add_results(store, &whole, 1, ERR));
    bf_pack_hash(&bytes, &loose);
    bf_job_result incomplete = {{{2}}, bf_buffer_span(&bytes), 1};
    ASSERT_OK(bf_store_add_results(store, &incomplete, 1, ERR));

    ASSERT_OK(bf_store_sweep(store, &index, 1, ERR));
    ck_assert(bf_store_has(store, &named) && bf_store_has(store, &inner));
    ck_assert(!bf_store_has(store, &loose) && !bf_store_has_lost(store));
    ASSERT_FAILS(bf_store_read(store, &loose, 0, 1, &bytes, &(int64_t){0}, ERR), BF_FAILED,
                 "lacks");
    ck_assert(bf_store_has_lost(store));
    ASSERT_OK(bf_store_recover(store, NULL, ERR));
    bool found[2];
    ASSERT_OK(bf_store_get_result(store, &whole.job, NULL, &found[0], ERR));
    ASSERT_OK(bf_store_get_result(store, &incomplete.job, NULL, &found[1], ERR));
    ck_assert(found[0] && !found[1]);
    bf_store_close(store);
    bf_buffer_clear(&bytes);
}
END_TEST

START_TEST(a_sweep_gives_the_room_back)
{
    enum { BLOBS = 20, BYTES = 100000 };
    struct stat before, after;
    bf_store *store = open_store("run", BF_STORE_SEARCH);
    for (size_t i = 0; i < BLOBS; i++)
        put_noise(store, BYTES + i);
    bf_store_catch_up(store);
    bf_store_close(store);
    ck_assert_int_eq(stat("run/store.sqlite", &before), 0);

    store = open_store("run", BF_STORE_SEARCH);
    ASSERT_OK(bf_store_sweep(store, NULL, 0, ERR));
    bf_store_close(store);
    ck_assert_int_eq(stat("run/store.sqlite", &after), 0);
    ck_assert_int_ge(before.st_size - after.st_size, (intmax_t)BLOBS * BYTES * 9 / 10);
}
END_TEST

BF_SUITE(store)
{
    tcase_add_checked_fixture(tests, enter_folder, leave_folder);
    tcase_add_loop_test(tests, blobs_survive_a_move_and_scratch_does_not, 0, BF_COUNT(SIZES));
    tcase_add_test(tests, records_are_replaced_listed_in_order_and_forgotten);
    tcase_add_test(tests, a_sweep_gives_the_room_back);
    tcase_add_test(tests, a_search_admits_readers_but_no_second_search);
    tcase_add_loop_test(tests, a_killed_search_leaves_its_work_and_no_lock, 0, 2);
    tcase_add_loop_test(tests, foreign_folders_and_newer_runs_are_refused_untouched, 0, 2);
    tcase_add_test(tests, a_write_without_room_fails_and_loses_nothing);
    tcase_add_loop_test(tests, a_sweep_keeps_what_records_name_and_recovery_forgets_the_rest, 0,
                        BF_COUNT(SIZES));
    tcase_add_test(tests, results_are_added_all_or_none);
}
