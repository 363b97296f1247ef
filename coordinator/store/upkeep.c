/* Deletes the blobs that nothing needs, and forgets the results whose blobs are gone. The store
 * does not know what results and records mean, only what a packed hash looks like. */
#include <string.h>

#include "common/wire/pack.h"
#include "coordinator/store/files.h"
#include "coordinator/store/queries.h"

static void *catch_up(void *database)
{
    bf_database_catch_up(database);
    return NULL;
}

static void *clean(void *database)
{
    bf_files_sweep(database, BF_INTERIM_FOLDER, NULL, NULL);
    return catch_up(database);
}

void bf_store_await_chore(bf_store *store)
{
    if (store->has_chore)
        pthread_join(store->chore, NULL);
    store->has_chore = false;
}

static void start_chore(bf_store *store, void *(*chore)(void *database))
{
    bf_store_await_chore(store);
    store->has_chore = pthread_create(&store->chore, NULL, chore, &store->database) == 0;
}

void bf_store_catch_up(bf_store *store)
{
    start_chore(store, catch_up);
}

void bf_store_drop_interim(bf_store *store)
{
    start_chore(store, clean);
}

/* Moves `job` on to the next that has a result. */
static bf_status next_result(bf_store *store, bf_hash *job, bf_buffer *result, bool *found,
                             bf_error *err)
{
    const bf_hash after = *job;
    sqlite3_stmt *query = bf_query(store, BF_SQL_NEXT_RESULT, &after);
    BF_TRY(bf_query_step(store, query, found, err));
    if (*found) {
        bf_span key = bf_query_column(query, 0), bytes = bf_query_column(query, 1);
        if ((*found = key.size == sizeof *job))
            memcpy(job, key.data, sizeof *job);
        bf_buffer_truncate(result, 0);
        bf_buffer_append(result, bytes.data, bytes.size);
    }
    sqlite3_reset(query);
    return bf_buffer_check(result, err);
}

static bf_status forget_incomplete(bf_store *store, bf_buffer *result, bf_error *err)
{
    for (bf_hash job = {0}, blob;;) {
        bool found, whole = true;
        bf_store_lock(store);
        BF_TRY(bf_store_unlock(store, next_result(store, &job, result, &found, err)));
        if (!found)
            return BF_OK;
        for (bf_reader in = {.rest = bf_buffer_span(result)};
             whole && bf_unpack_seek_hash(&in, &blob);)
            whole = bf_store_has(store, &blob);
        if (!whole)
            BF_TRY(bf_store_forget_result(store, &job, err));
    }
}

bool bf_store_has_lost(const bf_store *store)
{
    return store->lost;
}

bf_status bf_store_recover(bf_store *store, const bf_log *log, bf_error *err)
{
    bf_store_await_chore(store);
    bf_store_lock(store);
    BF_TRY(bf_store_unlock(store, bf_database_execute(&store->database, "DELETE FROM sound", err)));
    bf_buffer result = {0};
    bf_status status = forget_incomplete(store, &result, err);
    bf_buffer_clear(&result);
    if (store->mismatched)
        bf_log_say(log, BF_LOG_WARNING, "%s holds damaged weights, which will be computed again",
                   store->database.folder);
    store->lost = store->mismatched = false;
    return status;
}

/* Looks at every byte, since packed things nest. Bytes that only look like a hash do no harm. */
static bf_status note_names(bf_store *store, bf_span bytes, bf_error *err)
{
    static const uint8_t head[] = {0xc4, sizeof(bf_hash)}; /* MessagePack's, for so many bytes */
    const size_t size = sizeof head + sizeof(bf_hash);
    for (size_t at = 0; at + size <= bytes.size; at++) {
        if (bytes.data[at] != head[0] || bytes.data[at + 1] != head[1])
            continue;
        bf_hash hash;
        memcpy(&hash, bytes.data + at + sizeof head, sizeof hash);
        BF_TRY(bf_query_run(store, bf_query(store, BF_SQL_ADD_NAMED, &hash), NULL, err));
    }
    return BF_OK;
}

static bf_status note_records(bf_store *store, bf_error *err)
{
    sqlite3_stmt *query = bf_query(store, BF_SQL_NEXT_RECORD, NULL);
    bool found;
    bf_status status;
    while ((status = bf_query_step(store, query, &found, err)) == BF_OK && found) {
        status = sqlite3_column_int(query, 1)
                     ? note_names(store, bf_query_column(query, 0), err)
                     : bf_database_fail_damaged(&store->database, "a checksum is wrong", err);
        if (status != BF_OK)
            break;
    }
    sqlite3_reset(query);
    return status;
}

static bf_status note_index(bf_store *store, const bf_hash *index, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_status status = bf_store_blobs(store).get(store, index, &bytes, err);
    bf_store_lock(store);
    if (status == BF_OK)
        status = note_names(store, bf_buffer_span(&bytes), err);
    bf_buffer_clear(&bytes);
    return bf_store_unlock(store, status);
}

/* In doubt, it is. */
static bool is_named(void *store, const bf_hash *hash)
{
    bool found;
    return bf_query_run(store, bf_query(store, BF_SQL_FIND_NAMED, hash), &found, NULL) != BF_OK ||
           found;
}

static bf_status delete_unnamed(bf_store *store, bf_error *err)
{
    BF_TRY(note_records(store, err));
    bf_files_sweep(&store->database, BF_BLOBS_FOLDER, is_named, store);
    return bf_database_execute(&store->database,
                               "DELETE FROM sound WHERE hash NOT IN named;"
                               "DELETE FROM parts WHERE hash NOT IN named;"
                               "DELETE FROM named;"
                               "PRAGMA incremental_vacuum;",
                               err);
}

bf_status bf_store_sweep(bf_store *store, const bf_hash *indexes, size_t count, bf_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!bf_store_has(store, &indexes[i]))
            return BF_OK;
    for (size_t i = 0; i < count; i++)
        BF_TRY(note_index(store, &indexes[i], err));
    bf_store_lock(store);
    return bf_store_unlock(store, delete_unnamed(store, err));
}
