#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "tests/unit/folder.h"
#include "worker/client/cache.h"

enum { BLOB_BYTES = 8192, ROOM = 8, BLOBS = 30 };

static const char *path_of(const bf_hash *hash)
{
    static char path[100];
    snprintf(path, sizeof path, "cache/%s.blob", bf_hash_format(hash).text);
    return path;
}

/* Blob n was last used n seconds after the epoch, whatever the file system's clock. */
static bf_hash put_old_blob(bf_cache *cache, int number)
{
    const uint8_t bytes[BLOB_BYTES] = {(uint8_t)number};
    bf_hash hash = bf_hash_of((bf_span){bytes, sizeof bytes});
    bf_cache_put(cache, &hash, (bf_span){bytes, sizeof bytes});
    const char *path = path_of(&hash);
    ck_assert_int_eq(utimensat(AT_FDCWD, path, (struct timespec[]){{number, 0}, {number, 0}}, 0),
                     0);
    return hash;
}

static bool holds(bf_cache *cache, const bf_hash *hash)
{
    bf_buffer out = {0};
    bool found = bf_cache_get(cache, hash, &out);
    ck_assert_uint_eq(out.size, found ? BLOB_BYTES : 0);
    bf_buffer_clear(&out);
    return found;
}

START_TEST(the_limit_removes_only_blobs_and_the_least_used_first)
{
    bf_cache *cache;
    bf_hash hashes[BLOBS];
    ASSERT_OK(bf_cache_open("cache", (int64_t)ROOM * BLOB_BYTES, NULL, &cache, ERR));
    ASSERT_OK(bf_file_write("cache/notes.txt", (bf_span){0}, ERR));
    for (int i = 0; i < BLOBS; i++) {
        hashes[i] = put_old_blob(cache, i);
        ck_assert(holds(cache, &hashes[0]));
    }
    for (int i = 1; i < BLOBS; i++)
        ck_assert_int_eq(holds(cache, &hashes[i]), i > BLOBS - ROOM);
    ck_assert_int_eq(access("cache/notes.txt", F_OK), 0);
    bf_cache_close(cache);
}
END_TEST

/* By the process that wrote it, by one that has read it whole, and by one that has not seen it. */
START_TEST(a_changed_byte_or_length_is_noticed)
{
    const int reader = _i % 3;
    bf_cache *cache;
    ASSERT_OK(bf_cache_open("cache", (int64_t)ROOM * BLOB_BYTES, NULL, &cache, ERR));
    bf_hash hash = put_old_blob(cache, 1);
    if (reader > 0) {
        bf_cache_close(cache);
        ASSERT_OK(bf_cache_open("cache", (int64_t)ROOM * BLOB_BYTES, NULL, &cache, ERR));
    }
    for (int read = 0; reader < 2 && read < 2; read++)
        ck_assert(holds(cache, &hash));
    const uint8_t bytes[BLOB_BYTES + 1] = {1, [BLOB_BYTES - 1] = _i < 3};
    ASSERT_OK(bf_file_write(path_of(&hash), (bf_span){bytes, BLOB_BYTES + (_i >= 3)}, ERR));
    ck_assert(!holds(cache, &hash));
    ck_assert_int_ne(access(path_of(&hash), F_OK), 0);
    bf_cache_close(cache);
}
END_TEST

BF_SUITE(cache)
{
    tcase_add_checked_fixture(tests, enter_folder, leave_folder);
    tcase_add_test(tests, the_limit_removes_only_blobs_and_the_least_used_first);
    tcase_add_loop_test(tests, a_changed_byte_or_length_is_noticed, 0, 6);
}
