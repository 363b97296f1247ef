#include "coordinator/store/store.h"

#include <stdlib.h>
#include <unistd.h>

#include "coordinator/store/queries.h"
#include "coordinator/store/repair.h"

static bf_status open_store(const char *folder, bf_store_mode mode, bf_store *store, bf_error *err)
{
    BF_TRY(bf_database_open(folder, mode, &store->database, err));
    /* No checksum shows that a record is missing from an index. */
    bool sound = true;
    if (mode == BF_STORE_READ)
        BF_TRY(bf_repair_check(&store->database, false, &sound, err));
    if (!sound)
        return bf_database_fail_damaged(&store->database, "its records are out of order", err);
    return bf_queries_start(store, err);
}

bf_status bf_store_open(const char *folder, bf_store_mode mode, bf_store **out, bf_error *err)
{
    bf_store *store = malloc(sizeof *store);
    if (!store)
        return BF_NO_MEMORY(err);
    *store = (bf_store){.mutex = PTHREAD_MUTEX_INITIALIZER, .scratch = -1};
    bf_status status = open_store(folder, mode, store, err);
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
    bf_store_await_chore(store);
    bf_queries_stop(store);
    if (store->scratch >= 0)
        close(store->scratch);
    bf_database_close(&store->database);
    free(store);
}

bf_status bf_store_mend(bf_store *store, const bf_log *log, bf_error *err)
{
    bf_database *database = &store->database;
    bool sound;
    BF_TRY(bf_repair_check(database, true, &sound, err));
    if (sound)
        return database->has_checksums ? BF_OK : bf_database_upgrade(database, err);
    bf_queries_stop(store);
    BF_TRY(bf_repair_rebuild(database, err));
    bf_log_say(log, BF_LOG_WARNING,
               "the store in %s was damaged; all that is sound is kept, and the search computes "
               "again what else it needs. You may delete store.sqlite-damaged there",
               database->folder);
    BF_TRY(bf_database_start_writing(database, err));
    return bf_queries_start(store, err);
}

const char *bf_store_folder(const bf_store *store)
{
    return store->database.folder;
}

bf_status bf_store_fail_write(const bf_store *store, int cause, bf_error *err)
{
    return bf_database_fail_write(&store->database, cause, err);
}

static sqlite3_stmt *query_by_name(bf_store *store, bf_sql id, const char *section, const char *key)
{
    sqlite3_stmt *query = bf_query(store, id, NULL);
    sqlite3_bind_text(query, 1, section, -1, SQLITE_STATIC);
    if (key)
        sqlite3_bind_text(query, 2, key, -1, SQLITE_STATIC);
    return query;
}

/* For a query of at most one value, and of whether that matches its checksum. */
static bf_status look_up(bf_store *store, sqlite3_stmt *query, bf_buffer *out, bool *found,
                         bf_error *err)
{
    BF_TRY(bf_query_step(store, query, found, err));
    if (!*found)
        return BF_OK;
    bool sound = sqlite3_column_int(query, 1);
    bf_span value = bf_query_column(query, 0);
    if (sound)
        bf_buffer_append(out, value.data, value.size);
    sqlite3_reset(query);
    return sound ? bf_buffer_check(out, err)
                 : bf_database_fail_damaged(&store->database, "a checksum is wrong", err);
}

static bf_status set_records(bf_store *store, const char *section, const bf_store_record *records,
                             size_t count, bf_error *err)
{
    BF_TRY(bf_query_run(store, bf_query(store, BF_SQL_BEGIN, NULL), NULL, err));
    for (size_t i = 0; i < count; i++) {
        sqlite3_stmt *query = query_by_name(store, BF_SQL_SET_RECORD, section, records[i].key);
        bf_query_bind(query, 3, records[i].value);
        BF_TRY(bf_query_run(store, query, NULL, err));
    }
    return BF_OK;
}

bf_status bf_store_set_all(bf_store *store, const char *section, const bf_store_record *records,
                           size_t count, bf_error *err)
{
    bf_store_lock(store);
    const bf_status status = set_records(store, section, records, count, err);
    return bf_store_unlock(store, bf_query_end_transaction(store, status, err));
}

bf_status bf_store_set(bf_store *store, const char *section, const char *key, bf_span value,
                       bf_error *err)
{
    return bf_store_set_all(store, section, &(bf_store_record){key, value}, 1, err);
}

bf_status bf_store_get(bf_store *store, const char *section, const char *key, bf_buffer *out,
                       bool *found, bf_error *err)
{
    bf_store_lock(store);
    bf_sql id = store->database.has_checksums ? BF_SQL_GET_RECORD : BF_SQL_GET_UNCHECKED_RECORD;
    return bf_store_unlock(store,
                           look_up(store, query_by_name(store, id, section, key), out, found, err));
}

bf_status bf_store_forget(bf_store *store, const char *section, const char *prefix, bf_error *err)
{
    bf_store_lock(store);
    sqlite3_stmt *query = query_by_name(store, BF_SQL_FORGET_RECORDS, section, prefix);
    return bf_store_unlock(store, bf_query_run(store, query, NULL, err));
}

static bf_status list_keys(bf_store *store, sqlite3_stmt *query, bf_arena *arena,
                           const char ***keys, int *count, bf_error *err)
{
    *keys = NULL;
    *count = 0;
    for (;;) {
        bool found;
        BF_TRY(bf_query_step(store, query, &found, err));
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
    bf_store_lock(store);
    sqlite3_stmt *query = query_by_name(store, BF_SQL_LIST_RECORDS, section, NULL);
    bf_status status = list_keys(store, query, arena, keys, count, err);
    sqlite3_reset(query);
    return bf_store_unlock(store, status);
}

static bf_status add_results(bf_store *store, const bf_job_result *results, size_t count,
                             bf_error *err)
{
    BF_TRY(bf_query_run(store, bf_query(store, BF_SQL_BEGIN, NULL), NULL, err));
    for (size_t i = 0; i < count; i++) {
        sqlite3_stmt *query = bf_query(store, BF_SQL_ADD_RESULT, &results[i].job);
        sqlite3_bind_double(query, 2, results[i].seconds);
        bf_query_bind(query, 3, results[i].bytes);
        BF_TRY(bf_query_run(store, query, NULL, err));
    }
    return BF_OK;
}

bf_status bf_store_add_results(bf_store *store, const bf_job_result *results, size_t count,
                               bf_error *err)
{
    bf_store_lock(store);
    return bf_store_unlock(
        store, bf_query_end_transaction(store, add_results(store, results, count, err), err));
}

bf_status bf_store_get_result(bf_store *store, const bf_hash *job, bf_buffer *out, bool *found,
                              bf_error *err)
{
    bf_store_lock(store);
    sqlite3_stmt *query = bf_query(store, out ? BF_SQL_GET_RESULT : BF_SQL_HAS_RESULT, job);
    return bf_store_unlock(store, out ? look_up(store, query, out, found, err)
                                      : bf_query_run(store, query, found, err));
}

bf_status bf_store_forget_result(bf_store *store, const bf_hash *job, bf_error *err)
{
    bf_store_lock(store);
    return bf_store_unlock(
        store, bf_query_run(store, bf_query(store, BF_SQL_FORGET_RESULT, job), NULL, err));
}

static bf_status add_batch(bf_store *store, const bf_batch_trace *trace, bf_error *err)
{
    if (trace->number == 0)
        BF_TRY(bf_database_execute(&store->database, "DELETE FROM batches", err));
    sqlite3_stmt *query = bf_query(store, BF_SQL_ADD_BATCH, NULL);
    sqlite3_bind_int(query, 1, trace->number);
    sqlite3_bind_text(query, 2, trace->stage, -1, SQLITE_STATIC);
    sqlite3_bind_double(query, 3, trace->serial_seconds);
    sqlite3_bind_int64(query, 4, (int64_t)trace->reused_count);
    bf_query_bind(query, 5,
                  (bf_span){(const uint8_t *)trace->jobs, trace->job_count * sizeof *trace->jobs});
    return bf_query_run(store, query, NULL, err);
}

bf_status bf_store_trace(bf_store *store, const bf_batch_trace *trace, bf_error *err)
{
    bf_store_lock(store);
    return bf_store_unlock(store, add_batch(store, trace, err));
}
