/* Inside the store: its state, and the statements that its files share. */
#ifndef BF_STORE_QUERIES_H
#define BF_STORE_QUERIES_H

#include <pthread.h>
#include <stdatomic.h>

#include "coordinator/store/database.h"

typedef enum {
    BF_SQL_BEGIN,
    BF_SQL_COMMIT,
    BF_SQL_FIND_PART,
    BF_SQL_ADD_PART,
    BF_SQL_FORGET_PARTS,
    BF_SQL_FIND_SCRATCH,
    BF_SQL_ADD_SCRATCH,
    BF_SQL_FIND_SOUND,
    BF_SQL_ADD_SOUND,
    BF_SQL_FIND_NAMED,
    BF_SQL_ADD_NAMED,
    BF_SQL_GET_RECORD,
    BF_SQL_GET_UNCHECKED_RECORD,
    BF_SQL_SET_RECORD,
    BF_SQL_FORGET_RECORDS,
    BF_SQL_LIST_RECORDS,
    BF_SQL_NEXT_RECORD,
    BF_SQL_HAS_RESULT,
    BF_SQL_GET_RESULT,
    BF_SQL_ADD_RESULT,
    BF_SQL_FORGET_RESULT,
    BF_SQL_NEXT_RESULT,
    BF_SQL_FIND_MAKER,
    BF_SQL_ADD_BATCH,
    BF_SQL_COUNT
} bf_sql;

struct bf_store {
    atomic_bool lost, mismatched; /* a blob that was wanted: missing or damaged, and damaged */
    pthread_t chore;              /* these two belong to the thread that opened the store */
    bool has_chore;

    pthread_mutex_t mutex; /* guards all the rest */
    bf_database database;
    sqlite3_stmt *queries[BF_SQL_COUNT]; /* prepared at their first use */
    int scratch;                         /* -1 until needed */
    int64_t scratch_size;
};

/* For what it has been doing in the background. */
void bf_store_await_chore(bf_store *store);

void bf_store_lock(bf_store *store);

/* Passes `status` through, so that a locked call reads `return bf_store_unlock(store, work())`. */
bf_status bf_store_unlock(bf_store *store, bf_status status);

/* The rest need the lock. */

/* With `hash` as its first parameter unless that is NULL. A statement that cannot be prepared is
 * NULL, which takes parameters like any other and fails at its first step. */
sqlite3_stmt *bf_query(bf_store *store, bf_sql id, const bf_hash *hash);
void bf_query_bind(sqlite3_stmt *query, int index, bf_span bytes);
bf_span bf_query_column(sqlite3_stmt *query, int column);

/* Where a row is found, the caller resets the query after reading it. */
bf_status bf_query_step(bf_store *store, sqlite3_stmt *query, bool *found, bf_error *err);

/* For a statement whose rows are not read. `found` may be NULL. */
bf_status bf_query_run(bf_store *store, sqlite3_stmt *query, bool *found, bf_error *err);

/* `status` is that of the work since BF_SQL_BEGIN. */
bf_status bf_query_end_transaction(bf_store *store, bf_status status, bf_error *err);

/* Creates the tables that last only while the store is open; and frees the statements. */
bf_status bf_queries_start(bf_store *store, bf_error *err);
void bf_queries_stop(bf_store *store);

#endif
