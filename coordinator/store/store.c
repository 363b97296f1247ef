#include "coordinator/store/store.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/util.h"
#include "coordinator/store/interim.h"

enum { PART_BYTES = 256 * 1024 };

typedef enum {
    BEGIN,
    COMMIT,
    FIND_PART,
    ADD_PART,
    FIND_SCRATCH,
    ADD_SCRATCH,
    GET_RECORD,
    SET_RECORD,
    LIST_RECORDS,
    GET_RESULT,
    ADD_RESULT,
    FORGET_RESULT,
    ADD_BATCH,
    QUERY_COUNT
} query_id;

static const char *const QUERIES[QUERY_COUNT] = {
    [BEGIN] = "BEGIN",
    [COMMIT] = "COMMIT",
    [FIND_PART] = ("SELECT start, size, data FROM parts WHERE hash = ? AND start <= ? "
                   "ORDER BY start DESC LIMIT 1"),
    [ADD_PART] = "INSERT INTO parts VALUES (?, ?, ?, ?)",
    [FIND_SCRATCH] = "SELECT start, size FROM scratch WHERE hash = ?",
    [ADD_SCRATCH] = "INSERT INTO scratch VALUES (?, ?, ?)",
    [GET_RECORD] = "SELECT value FROM records WHERE section = ? AND key = ?",
    [SET_RECORD] = "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
    [LIST_RECORDS] = "SELECT key FROM records WHERE section = ? ORDER BY key",
    [GET_RESULT] = "SELECT result FROM results WHERE job = ?",
    [ADD_RESULT] = "INSERT OR IGNORE INTO results VALUES (?, ?, ?)",
    [FORGET_RESULT] = "DELETE FROM results WHERE job = ?",
    [ADD_BATCH] = "INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?)",
};

/* Scratch blobs lie end to end in a file without a name, and this table says where. */
static const char SCRATCH_INDEX[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TEMP TABLE scratch (hash BLOB PRIMARY KEY, start INTEGER, size INTEGER);";

struct bf_store {
    pthread_mutex_t mutex; /* guards all the rest */
    bf_database database;
    sqlite3_stmt *queries[QUERY_COUNT];
    int scratch; /* -1 until needed */
    int64_t scratch_size;
    pthread_t cleaner;
    bool cleaning;
};

/* A stretch of the scratch file. */
typedef struct {
    int64_t start, size;
} extent;

static bf_status prepare(bf_store *store, bf_error *err)
{
    BF_TRY(bf_database_execute(&store->database, SCRATCH_INDEX, err));
    for (int i = 0; i < QUERY_COUNT; i++)
        if (sqlite3_prepare_v2(store->database.sqlite, QUERIES[i], -1, &store->queries[i], NULL))
            return bf_database_fail(&store->database, err);
    return BF_OK;
}

bf_status bf_store_open(const char *folder, bf_store_mode mode, bf_store **out, bf_error *err)
{
    bf_store *store = malloc(sizeof *store);
    if (!store)
        return BF_NO_MEMORY(err);
    *store = (bf_store){.mutex = PTHREAD_MUTEX_INITIALIZER, .scratch = -1};
    bf_status status = bf_database_open(folder, mode, &store->database, err);
    if (status == BF_OK)
        status = prepare(store, err);
    if (status == BF_OK)
        *out = store;
    else
        bf_store_close(store);
    return status;
}

void bf_store_close(bf_store *store)
{
    if (!store)
        return;
    if (store->cleaning)
        pthread_join(store->cleaner, NULL);
    for (int i = 0; i < QUERY_COUNT; i++)
        sqlite3_finalize(store->queries[i]);
    if (store->scratch >= 0)
        close(store->scratch);
    bf_database_close(&store->database);
    free(store);
}

const char *bf_store_folder(const bf_store *store)
{
    return store->database.folder;
}

bf_status bf_store_fail_write(const bf_store *store, int cause, bf_error *err)
{
    return bf_database_fail_write(&store->database, cause, err);
}

static void lock(bf_store *store)
{
    pthread_mutex_lock(&store->mutex);
}

/* Passes `status` through, so that a locked call reads `return unlock(store, work(...))`. */
static bf_status unlock(bf_store *store, bf_status status)
{
    pthread_mutex_unlock(&store->mutex);
    return status;
}

static void bind_bytes(sqlite3_stmt *query, int index, bf_span bytes)
{
    sqlite3_bind_blob64(query, index, bytes.size ? (const void *)bytes.data : "", bytes.size,
                        SQLITE_STATIC);
}

static sqlite3_stmt *query_by_hash(bf_store *store, query_id id, const bf_hash *hash)
{
    bind_bytes(store->queries[id], 1, (bf_span){hash->bytes, sizeof hash->bytes});
    return store->queries[id];
}

static sqlite3_stmt *query_by_name(bf_store *store, query_id id, const char *section,
                                   const char *key)
{
    sqlite3_bind_text(store->queries[id], 1, section, -1, SQLITE_STATIC);
    if (key)
        sqlite3_bind_text(store->queries[id], 2, key, -1, SQLITE_STATIC);
    return store->queries[id];
}

/* Where a row is found, the caller resets the query after reading it. */
static bf_status step(bf_store *store, sqlite3_stmt *query, bool *found, bf_error *err)
{
    int code = sqlite3_step(query);
    *found = code == SQLITE_ROW;
    if (*found)
        return BF_OK;
    bf_status status = code == SQLITE_DONE ? BF_OK : bf_database_fail(&store->database, err);
    sqlite3_reset(query);
    return status;
}

static bf_status change(bf_store *store, sqlite3_stmt *query, bf_error *err)
{
    bool found;
    return step(store, query, &found, err);
}

/* `status` is that of the work since BEGIN. */
static bf_status end_transaction(bf_store *store, bf_status status, bf_error *err)
{
    if (status == BF_OK)
        status = change(store, store->queries[COMMIT], err);
    if (status != BF_OK)
        bf_database_execute(&store->database, "ROLLBACK", NULL);
    return status;
}

static bf_span column_bytes(sqlite3_stmt *query, int column)
{
    const uint8_t *data = sqlite3_column_blob(query, column);
    return (bf_span){data, (size_t)sqlite3_column_bytes(query, column)};
}

/* For a query of at most one value. */
static bf_status look_up(bf_store *store, sqlite3_stmt *query, bf_buffer *out, bool *found,
                         bf_error *err)
{
    BF_TRY(step(store, query, found, err));
    if (*found && out) {
        bf_span value = column_bytes(query, 0);
        bf_buffer_append(out, value.data, value.size);
    }
    sqlite3_reset(query);
    return out ? bf_buffer_check(out, err) : BF_OK;
}

static bf_status damaged(const bf_store *store, const bf_hash *hash, bf_error *err)
{
    return BF_FAIL(err, BF_FAILED,
                   "%s is damaged: it lacks blob %.12s; restore it from a copy, or search into a "
                   "new folder",
                   store->database.folder, bf_hash_format(hash).text);
}

/* Like bf_store_read, but stops at the end of a part. */
static bf_status read_part(bf_store *store, const bf_hash *hash, int64_t offset, size_t limit,
                           bf_buffer *out, int64_t *size, bf_error *err)
{
    bool found;
    sqlite3_stmt *query = query_by_hash(store, FIND_PART, hash);
    sqlite3_bind_int64(query, 2, offset);
    BF_TRY(step(store, query, &found, err));
    *size = found ? sqlite3_column_int64(query, 1) : -1;
    if (!found)
        return BF_OK;
    uint64_t skipped = (uint64_t)offset - (uint64_t)sqlite3_column_int64(query, 0);
    bf_span part = column_bytes(query, 2);
    if (skipped < part.size)
        bf_buffer_append(out, part.data + skipped, BF_MIN(limit, part.size - skipped));
    sqlite3_reset(query);
    return skipped >= part.size && offset < *size ? damaged(store, hash, err)
                                                  : bf_buffer_check(out, err);
}

/* The size is -1 for a blob that is not there. */
static bf_status find_scratch(bf_store *store, const bf_hash *hash, extent *place, bf_error *err)
{
    bool found;
    sqlite3_stmt *query = query_by_hash(store, FIND_SCRATCH, hash);
    BF_TRY(step(store, query, &found, err));
    *place = found ? (extent){sqlite3_column_int64(query, 0), sqlite3_column_int64(query, 1)}
                   : (extent){0, -1};
    sqlite3_reset(query);
    return BF_OK;
}

/* Needs no lock, since what is in these files never changes. */
static bf_status read_extent(const bf_store *store, int fd, extent place, int64_t offset,
                             size_t limit, bf_buffer *out, bf_error *err)
{
    offset = BF_MIN(offset, place.size);
    int64_t start = place.start + offset;
    size_t size = BF_MIN(limit, (size_t)(place.size - offset));
    uint8_t *bytes = bf_buffer_extend(out, size);
    if (!bytes)
        return BF_NO_MEMORY(err);
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, bytes + done, size - done, start + (off_t)done);
        if (got <= 0)
            return BF_FAIL(err, BF_FAILED, "cannot read from %s: %s", store->database.folder,
                           strerror(got ? errno : EIO));
        done += (size_t)got;
    }
    return BF_OK;
}

bf_status bf_store_read(bf_store *store, const bf_hash *hash, int64_t offset, size_t limit,
                        bf_buffer *out, int64_t *size, bf_error *err)
{
    extent place;
    lock(store);
    BF_TRY(unlock(store, find_scratch(store, hash, &place, err)));
    if (place.size >= 0) {
        *size = place.size;
        return read_extent(store, store->scratch, place, offset, limit, out, err);
    }
    int fd = bf_interim_open(&store->database, hash, size);
    if (fd >= 0) {
        bf_status status = read_extent(store, fd, (extent){0, *size}, offset, limit, out, err);
        close(fd);
        return status;
    }
    size_t before = out->size;
    size_t done = 0;
    do {
        lock(store);
        BF_TRY(unlock(
            store, read_part(store, hash, offset + (int64_t)done, limit - done, out, size, err)));
        done = out->size - before;
    } while (done < limit && offset + (int64_t)done < *size);
    return BF_OK;
}

static bf_status get_blob(void *self, const bf_hash *hash, bf_buffer *out, bf_error *err)
{
    int64_t size;
    BF_TRY(bf_store_read(self, hash, 0, SIZE_MAX, out, &size, err));
    return size < 0 ? damaged(self, hash, err) : BF_OK;
}

static bf_status add_parts(bf_store *store, bf_span bytes, const bf_hash *hash, bf_error *err)
{
    BF_TRY(change(store, store->queries[BEGIN], err));
    sqlite3_stmt *query = query_by_hash(store, ADD_PART, hash);
    for (size_t start = 0; start == 0 || start < bytes.size; start += PART_BYTES) {
        size_t size = BF_MIN(bytes.size - start, (size_t)PART_BYTES);
        sqlite3_bind_int64(query, 2, (int64_t)start);
        sqlite3_bind_int64(query, 3, (int64_t)bytes.size);
        bind_bytes(query, 4, (bf_span){size ? bytes.data + start : NULL, size});
        BF_TRY(change(store, query, err));
    }
    return BF_OK;
}

static bf_status add_blob(bf_store *store, bf_span bytes, const bf_hash *hash, bf_error *err)
{
    bool found;
    sqlite3_stmt *query = query_by_hash(store, FIND_PART, hash);
    sqlite3_bind_int64(query, 2, 0);
    BF_TRY(look_up(store, query, NULL, &found, err));
    return found ? BF_OK : end_transaction(store, add_parts(store, bytes, hash, err), err);
}

static bf_status put_blob(void *self, bf_span bytes, bf_hash *hash, bf_error *err)
{
    *hash = bf_hash_of(bytes);
    if (bf_interim_contents(bytes).data)
        return bf_interim_put(&((bf_store *)self)->database, bytes, hash, err);
    lock(self);
    return unlock(self, add_blob(self, bytes, hash, err));
}

bf_blobs bf_store_blobs(bf_store *store)
{
    return (bf_blobs){.get = get_blob, .put = put_blob, .self = store};
}

static void *clean(void *database)
{
    bf_interim_clear(database);
    return NULL;
}

void bf_store_drop_interim(bf_store *store)
{
    if (!store->cleaning)
        store->cleaning = pthread_create(&store->cleaner, NULL, clean, &store->database) == 0;
}

bool bf_store_has_interim(bf_store *store, const bf_hash *hash)
{
    bf_buffer bytes = {0};
    bool found = get_blob(store, hash, &bytes, NULL) == BF_OK;
    bf_hash actual = bf_hash_of(bf_buffer_span(&bytes));
    bf_buffer_clear(&bytes);
    return found && bf_hash_equal(&actual, hash);
}

static bf_status add_scratch(bf_store *store, bf_span bytes, const bf_hash *hash, bf_error *err)
{
    extent place;
    BF_TRY(find_scratch(store, hash, &place, err));
    if (place.size >= 0)
        return BF_OK;
    if (store->scratch < 0)
        BF_TRY(bf_file_open_unnamed(store->database.folder, &store->scratch, err));
    int cause = bf_file_write_at(store->scratch, bytes, store->scratch_size);
    if (cause)
        return bf_database_fail_write(&store->database, cause, err);
    sqlite3_stmt *query = query_by_hash(store, ADD_SCRATCH, hash);
    sqlite3_bind_int64(query, 2, store->scratch_size);
    sqlite3_bind_int64(query, 3, (int64_t)bytes.size);
    store->scratch_size += (int64_t)bytes.size;
    return change(store, query, err);
}

bf_status bf_store_put_scratch(bf_store *store, bf_span bytes, bf_hash *hash, bf_error *err)
{
    *hash = bf_hash_of(bytes);
    lock(store);
    return unlock(store, add_scratch(store, bytes, hash, err));
}

bf_status bf_store_set(bf_store *store, const char *section, const char *key, bf_span value,
                       bf_error *err)
{
    lock(store);
    sqlite3_stmt *query = query_by_name(store, SET_RECORD, section, key);
    bind_bytes(query, 3, value);
    return unlock(store, change(store, query, err));
}

bf_status bf_store_get(bf_store *store, const char *section, const char *key, bf_buffer *out,
                       bool *found, bf_error *err)
{
    lock(store);
    sqlite3_stmt *query = query_by_name(store, GET_RECORD, section, key);
    return unlock(store, look_up(store, query, out, found, err));
}

static bf_status list_keys(bf_store *store, sqlite3_stmt *query, bf_arena *arena,
                           const char ***keys, int *count, bf_error *err)
{
    *keys = NULL;
    *count = 0;
    for (;;) {
        bool found;
        BF_TRY(step(store, query, &found, err));
        if (!found)
            return BF_OK;
        const char *text = (const char *)sqlite3_column_text(query, 0);
        const char *key = text ? bf_arena_printf(arena, "%s", text) : NULL;
        if (!key)
            return BF_NO_MEMORY(err);
        BF_APPEND(arena, *keys, *count, key, err);
    }
}

bf_status bf_store_keys(bf_store *store, const char *section, bf_arena *arena, const char ***keys,
                        int *count, bf_error *err)
{
    lock(store);
    sqlite3_stmt *query = query_by_name(store, LIST_RECORDS, section, NULL);
    bf_status status = list_keys(store, query, arena, keys, count, err);
    sqlite3_reset(query);
    return unlock(store, status);
}

static bf_status add_results(bf_store *store, const bf_job_result *results, size_t count,
                             bf_error *err)
{
    BF_TRY(change(store, store->queries[BEGIN], err));
    for (size_t i = 0; i < count; i++) {
        sqlite3_stmt *query = query_by_hash(store, ADD_RESULT, &results[i].job);
        sqlite3_bind_double(query, 2, results[i].seconds);
        bind_bytes(query, 3, results[i].bytes);
        BF_TRY(change(store, query, err));
    }
    return BF_OK;
}

bf_status bf_store_add_results(bf_store *store, const bf_job_result *results, size_t count,
                               bf_error *err)
{
    lock(store);
    return unlock(store, end_transaction(store, add_results(store, results, count, err), err));
}

bf_status bf_store_get_result(bf_store *store, const bf_hash *job, bf_buffer *out, bool *found,
                              bf_error *err)
{
    lock(store);
    return unlock(store, look_up(store, query_by_hash(store, GET_RESULT, job), out, found, err));
}

bf_status bf_store_forget_result(bf_store *store, const bf_hash *job, bf_error *err)
{
    lock(store);
    return unlock(store, change(store, query_by_hash(store, FORGET_RESULT, job), err));
}

static bf_status add_batch(bf_store *store, const bf_batch_trace *trace, bf_error *err)
{
    if (trace->number == 0)
        BF_TRY(bf_database_execute(&store->database, "DELETE FROM batches", err));
    sqlite3_stmt *query = store->queries[ADD_BATCH];
    sqlite3_bind_int(query, 1, trace->number);
    sqlite3_bind_text(query, 2, trace->stage, -1, SQLITE_STATIC);
    sqlite3_bind_double(query, 3, trace->serial_seconds);
    sqlite3_bind_int64(query, 4, (int64_t)trace->reused_count);
    bind_bytes(query, 5,
               (bf_span){(const uint8_t *)trace->jobs, trace->job_count * sizeof *trace->jobs});
    return change(store, query, err);
}

bf_status bf_store_trace(bf_store *store, const bf_batch_trace *trace, bf_error *err)
{
    lock(store);
    return unlock(store, add_batch(store, trace, err));
}
