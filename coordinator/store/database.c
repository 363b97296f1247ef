#include "coordinator/store/database.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/file.h"

#define DATABASE_NAME "store.sqlite"
#define LOCK_NAME "store.lock"

enum { APPLICATION_ID = 0x62667274 /* "bfrt" */, FORMAT = 1, BUSY_MILLISECONDS = 30000 };

/* Blobs are cut into parts, so that none is too large for SQLite or has to be read whole. */
static const char SCHEMA[] =
    "CREATE TABLE parts (hash BLOB, start INTEGER, size INTEGER, data BLOB, UNIQUE (hash, start));"
    "CREATE TABLE results (job BLOB UNIQUE, seconds REAL, result BLOB);"
    "CREATE TABLE records (section TEXT, key TEXT, value BLOB, UNIQUE (section, key));"
    "CREATE TABLE batches (number INTEGER PRIMARY KEY, stage TEXT, serial_seconds REAL,"
    "                      reused INTEGER, jobs BLOB);";

/* With a write-ahead log a commit needs no fsync to be safe from a crash, and readers never wait.
 */
static const char WRITER_SETTINGS[] = "PRAGMA journal_mode = WAL;"
                                      "PRAGMA synchronous = NORMAL;"
                                      "PRAGMA wal_autocheckpoint = 8192;"
                                      "PRAGMA journal_size_limit = 67108864;";

bf_status bf_database_fail_write(const bf_database *database, int cause, bf_error *err)
{
    bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    return BF_FAIL(err, BF_FAILED, "cannot write to %s: %s%s", database->folder, strerror(cause),
                   full ? "; finished work is kept, so make room on the disk and run the same "
                          "command again"
                        : "");
}

bf_status bf_database_fail(const bf_database *database, bf_error *err)
{
    int code = sqlite3_errcode(database->sqlite);
    int cause = sqlite3_system_errno(database->sqlite);
    if (code == SQLITE_FULL)
        return bf_database_fail_write(database, ENOSPC, err);
    if (code == SQLITE_IOERR && cause == 0) /* a failed commit leaves it only with the file */
        sqlite3_file_control(database->sqlite, "main", SQLITE_FCNTL_LAST_ERRNO, &cause);
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) &&
        (cause == ENOSPC || cause == EDQUOT || cause == EFBIG))
        return bf_database_fail_write(database, cause, err);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s/" DATABASE_NAME " is damaged (%s); restore it from a copy, or search "
                       "into a new folder",
                       database->folder, sqlite3_errmsg(database->sqlite));
    bool denied = code == SQLITE_CANTOPEN || code == SQLITE_READONLY;
    return BF_FAIL(err, denied ? BF_BAD_INPUT : BF_FAILED,
                   "cannot use %s/" DATABASE_NAME ": %s; check %s", database->folder,
                   sqlite3_errmsg(database->sqlite),
                   denied ? "its permissions" : "the disk, its free space and your quota");
}

bf_status bf_database_execute(const bf_database *database, const char *sql, bf_error *err)
{
    if (sqlite3_exec(database->sqlite, sql, NULL, NULL, NULL) != SQLITE_OK)
        return bf_database_fail(database, err);
    return BF_OK;
}

/* Whether a search may take over a folder that has no database. */
static bf_status check_vacant(const char *folder, bf_error *err)
{
    static const char *const harmless[] = {".", "..", "lost+found", LOCK_NAME, DATABASE_NAME, NULL};
    DIR *listing = opendir(folder);
    if (!listing)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot open the folder %s: %s", folder, strerror(errno));
    bool vacant = true;
    for (struct dirent *entry; vacant && (entry = readdir(listing));) {
        vacant = false;
        for (const char *const *name = harmless; *name; name++)
            vacant |= strcmp(entry->d_name, *name) == 0;
    }
    closedir(listing);
    if (!vacant)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s holds other files and is not a run; name a new or empty folder with -o",
                       folder);
    return BF_OK;
}

/* The kernel drops the lock when the process dies, however it dies. */
static bf_status take_lock(bf_database *database, bf_arena *arena, bf_error *err)
{
    const char *path = bf_arena_printf(arena, "%s/" LOCK_NAME, database->folder);
    if (!path)
        return BF_NO_MEMORY(err);
    database->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (database->lock < 0 && (errno == ENOSPC || errno == EDQUOT))
        return bf_database_fail_write(database, errno, err);
    if (database->lock < 0)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot write to %s: %s", database->folder,
                       strerror(errno));
    if (flock(database->lock, LOCK_EX | LOCK_NB) == 0)
        return BF_OK;
    if (errno == EWOULDBLOCK)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "another search is running in %s; wait for it, or name another folder with "
                       "-o",
                       database->folder);
    return BF_FAIL(err, BF_FAILED, "cannot lock %s: %s; put the run on a file system with locks",
                   path, strerror(errno));
}

static bf_status not_a_run(const char *folder, bf_error *err)
{
    return BF_FAIL(err, BF_BAD_INPUT,
                   "%s is not a run; name a folder that 'bitfront search -o' made", folder);
}

/* *blank is for a new file, or one whose search died before it had written anything. */
static bf_status check_format(const bf_database *database, bool *blank, bf_error *err)
{
    sqlite3_stmt *query;
    if (sqlite3_prepare_v2(database->sqlite,
                           "SELECT application_id, user_version, schema_version FROM "
                           "pragma_application_id, pragma_user_version, pragma_schema_version",
                           -1, &query, NULL) != SQLITE_OK)
        return bf_database_fail(database, err);
    bf_status status = sqlite3_step(query) == SQLITE_ROW ? BF_OK : bf_database_fail(database, err);
    int application = sqlite3_column_int(query, 0);
    int format = sqlite3_column_int(query, 1);
    *blank = application == 0 && sqlite3_column_int(query, 2) == 0;
    sqlite3_finalize(query);
    if (status != BF_OK || *blank)
        return status;
    if (application != APPLICATION_ID)
        return not_a_run(database->folder, err);
    if (format > FORMAT)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s has format %d, from a newer bitfront, and this one reads up to %d; "
                       "upgrade bitfront",
                       database->folder, format, FORMAT);
    return BF_OK;
}

static bf_status connect_to(bf_database *database, const char *path, int flags, bf_error *err)
{
    if (sqlite3_open_v2(path, &database->sqlite, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return bf_database_fail(database, err);
    sqlite3_busy_timeout(database->sqlite, BUSY_MILLISECONDS);
    /* A run that is refused must stay as it was, its log included. */
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return BF_OK;
}

static bf_status open_to_read(bf_database *database, const char *path, bf_error *err)
{
    if (access(database->folder, F_OK) != 0)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot open the run %s: %s; check the path",
                       database->folder, strerror(errno));
    if (access(path, F_OK) != 0 && errno != EACCES)
        return not_a_run(database->folder, err);
    bool blank;
    BF_TRY(connect_to(database, path, SQLITE_OPEN_READONLY, err));
    BF_TRY(check_format(database, &blank, err));
    return blank ? not_a_run(database->folder, err) : BF_OK;
}

static bf_status open_to_search(bf_database *database, const char *path, bf_arena *arena,
                                bf_error *err)
{
    bool blank;
    int cause = bf_file_make_folders(database->folder, 0777);
    if (cause)
        return BF_FAIL(err, cause == ENOSPC ? BF_FAILED : BF_BAD_INPUT,
                       "cannot create the folder %s: %s; name another with -o", database->folder,
                       strerror(cause));
    if (access(path, F_OK) != 0)
        BF_TRY(check_vacant(database->folder, err));
    BF_TRY(connect_to(database, path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err));
    BF_TRY(check_format(database, &blank, err));
    BF_TRY(take_lock(database, arena, err));
    BF_TRY(check_format(database, &blank, err)); /* another search may have come and gone */
    if (blank) {
        const char *sql = bf_arena_printf(
            arena, "BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT;",
            APPLICATION_ID, FORMAT, SCHEMA);
        BF_TRY(sql ? bf_database_execute(database, sql, err) : BF_NO_MEMORY(err));
    }
    database->writing = true;
    return bf_database_execute(database, WRITER_SETTINGS, err);
}

bf_status bf_database_open(const char *folder, bf_store_mode mode, bf_database *database,
                           bf_error *err)
{
    *database = (bf_database){.folder = strdup(folder), .lock = -1};
    bf_arena arena = {0};
    /* The leading dot keeps SQLite from reading a folder called "file:x" as a URI. */
    const char *path =
        bf_arena_printf(&arena, "%s%s/" DATABASE_NAME, folder[0] == '/' ? "" : "./", folder);
    bf_status status;
    if (!path || !database->folder)
        status = BF_NO_MEMORY(err);
    else if (mode == BF_STORE_READ)
        status = open_to_read(database, path, err);
    else
        status = open_to_search(database, path, &arena, err);
    bf_arena_clear(&arena);
    return status;
}

void bf_database_close(bf_database *database)
{
    /* Folds the log in, leaving one file that a read-only folder can serve. Should a reader or a
     * full disk prevent that, the log stays and is as good. */
    if (database->writing) {
        sqlite3_busy_timeout(database->sqlite, 0);
        bf_database_execute(database, "PRAGMA journal_mode = DELETE", NULL);
    }
    sqlite3_close(database->sqlite);
    if (database->lock >= 0)
        close(database->lock);
    free(database->folder);
}

bool bf_store_owns(const char *name)
{
    /* SQLite's journals add a suffix to the database's name. */
    return strncmp(name, DATABASE_NAME, strlen(DATABASE_NAME)) == 0 || strcmp(name, LOCK_NAME) == 0;
}
