/* Inside the store: the SQLite file of a run's folder. */
#ifndef BF_DATABASE_H
#define BF_DATABASE_H

#include <sqlite3.h>

#include "coordinator/store/store.h"

#define BF_DAMAGE_REMEDY                                                                           \
    "repeat its search, which computes again what is lost, or restore the run from a copy"

typedef struct {
    sqlite3 *sqlite;
    char *folder, *path;
    int lock;   /* the file whose lock keeps other searches out, or -1 */
    bool owner; /* a file of ours does so instead */
    bool lockless;
    bool has_checksums; /* which format 1 lacks */
    bool opened, writing;
} bf_database;

/* Close *database even if this fails. */
bf_status bf_database_open(const char *folder, bf_store_mode mode, bf_database *database,
                           bf_error *err);
void bf_database_close(bf_database *database);

/* Copies the log into the file as far as it can without waiting for a lock, and syncs the file, so
 * that closing has less to do. For any thread. */
void bf_database_catch_up(const bf_database *database);

/* The steps of opening. SQL has a function checksum(...), over the bytes of all its arguments. */
bf_status bf_database_connect(bf_database *database, int flags, bf_error *err);
bf_status bf_database_create_tables(bf_database *database, bf_error *err);
bf_status bf_database_start_writing(bf_database *database, bf_error *err);

/* From format 1, in one transaction. */
bf_status bf_database_upgrade(bf_database *database, bf_error *err);

/* These explain a failure in the user's terms: SQLite's latest, a write that set `cause`, or
 * damage. */
bf_status bf_database_fail(const bf_database *database, bf_error *err);
bf_status bf_database_fail_write(const bf_database *database, int cause, bf_error *err);
bf_status bf_database_fail_damaged(const bf_database *database, const char *sign, bf_error *err);

/* Whether damage to the file explains SQLite's latest failure. */
bool bf_database_met_damage(const bf_database *database);

bf_status bf_database_execute(const bf_database *database, const char *sql, bf_error *err);

#endif
