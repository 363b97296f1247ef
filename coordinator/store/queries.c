#include "coordinator/store/queries.h"

static const char *const SQL[BF_SQL_COUNT] = {
    [BF_SQL_BEGIN] = "BEGIN",
    [BF_SQL_COMMIT] = "COMMIT",
    [BF_SQL_FIND_PART] = ("SELECT start, size, data FROM parts WHERE hash = ? AND start <= ? "
                          "ORDER BY start DESC LIMIT 1"),
    [BF_SQL_ADD_PART] = "INSERT INTO parts VALUES (?1, 0, length(?2), ?2)",
    [BF_SQL_FORGET_PARTS] = "DELETE FROM parts WHERE hash = ?",
    [BF_SQL_FIND_SCRATCH] = "SELECT start, size FROM scratch WHERE hash = ?",
    [BF_SQL_ADD_SCRATCH] = "INSERT INTO scratch VALUES (?, ?, ?)",
    [BF_SQL_FIND_SOUND] = "SELECT 1 FROM sound WHERE hash = ?",
    [BF_SQL_ADD_SOUND] = "INSERT OR IGNORE INTO sound VALUES (?)",
    [BF_SQL_FIND_NAMED] = "SELECT 1 FROM named WHERE hash = ?",
    [BF_SQL_ADD_NAMED] = "INSERT OR IGNORE INTO named VALUES (?)",
    /* A checksum is tested with the key that was asked for, since an index can be damaged too. */
    [BF_SQL_GET_RECORD] = ("SELECT value, checksum IS checksum(?1, ?2, value) FROM records "
                           "WHERE section = ?1 AND key = ?2"),
    [BF_SQL_GET_UNCHECKED_RECORD] = "SELECT value, 1 FROM records WHERE section = ? AND key = ?",
    [BF_SQL_SET_RECORD] =
        "INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3))",
    [BF_SQL_FORGET_RECORDS] = "DELETE FROM records WHERE section = ? AND instr(key, ?) = 1",
    [BF_SQL_LIST_RECORDS] = "SELECT key FROM records WHERE section = ? ORDER BY key",
    [BF_SQL_NEXT_RECORD] = "SELECT value, checksum IS checksum(section, key, value) FROM records",
    [BF_SQL_HAS_RESULT] = "SELECT 1 FROM results WHERE job = ?",
    [BF_SQL_GET_RESULT] =
        "SELECT result, checksum IS checksum(?1, result) FROM results WHERE job = ?1",
    [BF_SQL_ADD_RESULT] = "INSERT OR IGNORE INTO results VALUES (?1, ?2, ?3, checksum(?1, ?3))",
    [BF_SQL_FORGET_RESULT] = "DELETE FROM results WHERE job = ?",
    [BF_SQL_NEXT_RESULT] = "SELECT job, result FROM results WHERE job > ? ORDER BY job LIMIT 1",
    [BF_SQL_FIND_MAKER] = "SELECT 1 FROM results WHERE instr(result, ?) LIMIT 1",
    [BF_SQL_ADD_BATCH] = "INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?)",
};

/* scratch: where each scratch blob lies, end to end in a file without a name.
 * sound:   the blobs that were written, or have matched their hash, since the store was opened.
 * named:   the blobs that a sweep is to keep. */
static const char TEMPORARY_TABLES[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TEMP TABLE scratch (hash BLOB PRIMARY KEY, start INTEGER, size INTEGER);"
    "CREATE TEMP TABLE sound (hash BLOB PRIMARY KEY) WITHOUT ROWID;"
    "CREATE TEMP TABLE named (hash BLOB PRIMARY KEY) WITHOUT ROWID;";

bf_status bf_queries_start(bf_store *store, bf_error *err)
{
    return bf_database_execute(&store->database, TEMPORARY_TABLES, err);
}

void bf_queries_stop(bf_store *store)
{
    for (int i = 0; i < BF_SQL_COUNT; i++) {
        sqlite3_finalize(store->queries[i]);
        store->queries[i] = NULL;
    }
}

void bf_store_lock(bf_store *store)
{
    pthread_mutex_lock(&store->mutex);
}

bf_status bf_store_unlock(bf_store *store, bf_status status)
{
    pthread_mutex_unlock(&store->mutex);
    return status;
}

sqlite3_stmt *bf_query(bf_store *store, bf_sql id, const bf_hash *hash)
{
    if (!store->queries[id])
        sqlite3_prepare_v2(store->database.sqlite, SQL[id], -1, &store->queries[id], NULL);
    if (hash)
        bf_query_bind(store->queries[id], 1, (bf_span){hash->bytes, sizeof hash->bytes});
    return store->queries[id];
}

void bf_query_bind(sqlite3_stmt *query, int index, bf_span bytes)
{
    sqlite3_bind_blob64(query, index, bytes.size ? (const void *)bytes.data : "", bytes.size,
                        SQLITE_STATIC);
}

bf_span bf_query_column(sqlite3_stmt *query, int column)
{
    const uint8_t *data = sqlite3_column_blob(query, column);
    return (bf_span){data, (size_t)sqlite3_column_bytes(query, column)};
}

bf_status bf_query_step(bf_store *store, sqlite3_stmt *query, bool *found, bf_error *err)
{
    int code = query ? sqlite3_step(query) : SQLITE_ERROR;
    *found = code == SQLITE_ROW;
    if (*found)
        return BF_OK;
    bf_status status = code == SQLITE_DONE ? BF_OK : bf_database_fail(&store->database, err);
    sqlite3_reset(query);
    return status;
}

bf_status bf_query_run(bf_store *store, sqlite3_stmt *query, bool *found, bf_error *err)
{
    bf_status status = bf_query_step(store, query, found ? found : &(bool){false}, err);
    sqlite3_reset(query);
    return status;
}

bf_status bf_query_end_transaction(bf_store *store, bf_status status, bf_error *err)
{
    if (status == BF_OK)
        status = bf_query_run(store, bf_query(store, BF_SQL_COMMIT, NULL), NULL, err);
    if (status != BF_OK)
        bf_database_execute(&store->database, "ROLLBACK", NULL);
    return status;
}
