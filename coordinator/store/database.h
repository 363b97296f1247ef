/* Inside the store: the SQLite file of a run's folder, and its prepared statements. */
#ifndef BF_DATABASE_H
#define BF_DATABASE_H

#include <sqlite3.h>

#include "coordinator/store/store.h"

typedef struct {
    sqlite3 *sqlite;
    char *folder;
    int lock; /* the file whose lock keeps other searches out, or -1 */
    bool writing;
} bf_database;

/* Close *database even if this fails. */
bf_status bf_database_open(const char *folder, bf_store_mode mode, bf_database *database,
                           bf_error *err);
void bf_database_close(bf_database *database);

/* Both explain a failure in the user's terms: SQLite's latest, or a write that set `cause`. */
bf_status bf_database_fail(const bf_database *database, bf_error *err);
bf_status bf_database_fail_write(const bf_database *database, int cause, bf_error *err);

bf_status bf_database_execute(const bf_database *database, const char *sql, bf_error *err);

#endif
