#include "coordinator/store/database.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "coordinator/store/files.h"
#include "coordinator/store/lock.h"

#define DATABASE_NAME "store.sqlite"

enum { APPLICATION_ID = 0x62667274 /* "bfrt" */, FORMAT = 2, BUSY_MILLISECONDS = 30000 };

static const char SCHEMA[] =
    "CREATE TABLE parts (hash BLOB, start INTEGER, size INTEGER, data BLOB, UNIQUE (hash, start));"
    "CREATE TABLE results (job BLOB UNIQUE, seconds REAL, result BLOB, checksum BLOB);"
    "CREATE TABLE records (section TEXT, key TEXT, value BLOB, checksum BLOB,"
    "                      UNIQUE (section, key));"
    "CREATE TABLE batches (number INTEGER PRIMARY KEY, stage TEXT, serial_seconds REAL,"
    "                      reused INTEGER, jobs BLOB);";

/* Jobs of format 1 name the model as one blob, so no search asks for their results again. */
static const char UPGRADE[] = "BEGIN;"
                              "ALTER TABLE records ADD COLUMN checksum BLOB;"
                              "UPDATE records SET checksum = checksum(section, key, value);"
                              "DELETE FROM results;"
                              "ALTER TABLE results ADD COLUMN checksum BLOB;"
                              "PRAGMA user_version = 2;"
                              "COMMIT;";

/* With a write-ahead log a commit needs no fsync to be safe from a crash, and readers never wait.
 */
static const char WRITER_SETTINGS[] = "PRAGMA journal_mode = WAL;"
                                      "PRAGMA synchronous = NORMAL;"
                                      "PRAGMA secure_delete = OFF;"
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

bf_status bf_database_fail_damaged(const bf_database *database, const char *sign, bf_error *err)
{
    const char *remedy =
        database->opened ? BF_DAMAGE_REMEDY : "restore it from a copy, or search into a new folder";
    return BF_FAIL(err, BF_BAD_INPUT, "%s/" DATABASE_NAME " is damaged (%.200s); %s%s",
                   database->folder, sign, remedy,
                   database->lockless && !database->writing
                       ? ". If a search is writing to it just now, only try again"
                       : "");
}

/* The statements are fixed, so only a damaged schema makes one wrong. */
bool bf_database_met_damage(const bf_database *database)
{
    int code = sqlite3_errcode(database->sqlite);
    return code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR ||
           code == SQLITE_CONSTRAINT || code == SQLITE_TOOBIG;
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
    if (bf_database_met_damage(database))
        return bf_database_fail_damaged(database, sqlite3_errmsg(database->sqlite), err);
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
    /* Ours, and what file systems, file managers and version control put into empty folders. */
    static const char *const harmless[] = {
        ".",         "..",          BF_LOCK_NAME, BF_OWNER_NAME, DATABASE_NAME, "lost+found",
        ".nfs*",     ".snapshot",   ".DS_Store",  "._*",         ".localized",  ".directory",
        "Thumbs.db", "desktop.ini", ".gitkeep",   ".keep",       ".gitignore",  NULL};
    DIR *listing = opendir(folder);
    if (!listing)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot open the folder %s: %s", folder, strerror(errno));
    bool vacant = true;
    for (struct dirent *entry; vacant && (entry = readdir(listing));) {
        vacant = false;
        for (const char *const *name = harmless; *name; name++)
            vacant |= fnmatch(*name, entry->d_name, 0) == 0;
    }
    closedir(listing);
    if (!vacant)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "%s holds other files and is not a run; name a new or empty folder with -o",
                       folder);
    return BF_OK;
}

static bf_status not_a_run(const char *folder, bf_error *err)
{
    return BF_FAIL(err, BF_BAD_INPUT,
                   "%s is not a run; name a folder that 'bitfront search -o' made", folder);
}

/* *blank is for a new file, or one whose search died before it had written anything. */
static bf_status check_format(bf_database *database, bool *blank, bf_error *err)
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
    database->has_checksums = format != 1;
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

static void checksum(sqlite3_context *context, int count, sqlite3_value **values)
{
    bf_hash sum = {0};
    for (int i = 0; i < count; i++) {
        const uint8_t *data = sqlite3_value_blob(values[i]);
        const bf_span own = {data, (size_t)sqlite3_value_bytes(values[i])};
        sum = bf_hash_chain(sum, bf_hash_of(own));
    }
    sqlite3_result_blob(context, sum.bytes, sizeof sum.bytes, SQLITE_TRANSIENT);
}

bf_status bf_database_connect(bf_database *database, int flags, bf_error *err)
{
    if (sqlite3_open_v2(database->path, &database->sqlite, flags | SQLITE_OPEN_NOMUTEX,
                        database->lockless ? "unix-none" : NULL) != SQLITE_OK ||
        sqlite3_create_function(database->sqlite, "checksum", -1, SQLITE_UTF8, NULL, checksum, NULL,
                                NULL) != SQLITE_OK)
        return bf_database_fail(database, err);
    sqlite3_busy_timeout(database->sqlite, BUSY_MILLISECONDS);
    /* A run that is refused must stay as it was, its log included. */
    sqlite3_db_config(database->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    /* Said before the first access, this keeps the log's index in memory and not in a shared file.
     * Searches still exclude each other, and a reader that meets one has the checksums. */
    return database->lockless
               ? bf_database_execute(database, "PRAGMA locking_mode = EXCLUSIVE", err)
               : BF_OK;
}

bf_status bf_database_create_tables(bf_database *database, bf_error *err)
{
    char *sql = sqlite3_mprintf("BEGIN; PRAGMA auto_vacuum = INCREMENTAL;"
                                "PRAGMA application_id = %d; PRAGMA user_version = %d; %s COMMIT;",
                                APPLICATION_ID, FORMAT, SCHEMA);
    bf_status status = sql ? bf_database_execute(database, sql, err) : BF_NO_MEMORY(err);
    sqlite3_free(sql);
    database->has_checksums = true;
    return status;
}

bf_status bf_database_start_writing(bf_database *database, bf_error *err)
{
    database->writing = true;
    return bf_database_execute(database, WRITER_SETTINGS, err);
}

bf_status bf_database_upgrade(bf_database *database, bf_error *err)
{
    bf_status status = bf_database_execute(database, UPGRADE, err);
    if (status != BF_OK)
        bf_database_execute(database, "ROLLBACK", NULL);
    database->has_checksums = status == BF_OK;
    return status;
}

static bf_status open_to_read(bf_database *database, bf_error *err)
{
    if (access(database->folder, F_OK) != 0)
        return BF_FAIL(err, BF_BAD_INPUT, "cannot open the run %s: %s; check the path",
                       database->folder, strerror(errno));
    if (access(database->path, F_OK) != 0 && errno != EACCES)
        return not_a_run(database->folder, err);
    bool blank = false;
    database->lockless = bf_lock_is_unreliable(database->folder);
    BF_TRY(bf_database_connect(database, SQLITE_OPEN_READONLY, err));
    BF_TRY(check_format(database, &blank, err));
    return blank ? not_a_run(database->folder, err) : BF_OK;
}

static bf_status open_to_search(bf_database *database, bf_error *err)
{
    bool blank = false;
    int cause = bf_file_make_folders(database->folder, 0777);
    if (cause)
        return BF_FAIL(err, cause == ENOSPC ? BF_FAILED : BF_BAD_INPUT,
                       "cannot create the folder %s: %s; name another with -o", database->folder,
                       strerror(cause));
    database->lockless = bf_lock_is_unreliable(database->folder);
    if (access(database->path, F_OK) != 0) {
        BF_TRY(check_vacant(database->folder, err));
    } else if (!database->lockless) { /* so that what is no run gets no lock file */
        BF_TRY(bf_database_connect(database, SQLITE_OPEN_READWRITE, err));
        BF_TRY(check_format(database, &blank, err));
    }
    BF_TRY(bf_lock_take(database, err));
    if (!database->sqlite)
        BF_TRY(bf_database_connect(database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err));
    BF_TRY(check_format(database, &blank, err)); /* another search may have come and gone */
    if (blank)
        BF_TRY(bf_database_create_tables(database, err));
    return bf_database_start_writing(database, err);
}

bf_status bf_database_open(const char *folder, bf_store_mode mode, bf_database *database,
                           bf_error *err)
{
    *database = (bf_database){.folder = strdup(folder), .lock = -1};
    /* The leading dot keeps SQLite from reading a folder called "file:x" as a URI. */
    database->path = sqlite3_mprintf("%s%s/" DATABASE_NAME, folder[0] == '/' ? "" : "./", folder);
    if (!database->path || !database->folder)
        return BF_NO_MEMORY(err);
    BF_TRY(mode == BF_STORE_READ ? open_to_read(database, err) : open_to_search(database, err));
    database->opened = true;
    return BF_OK;
}

void bf_database_catch_up(const bf_database *database)
{
    /* A second connection needs locks. */
    bf_database second = {.folder = database->folder, .path = database->path};
    sqlite3_file *file;
    /* A checkpoint syncs the file only if nothing was written meanwhile. */
    if (!database->lockless && bf_database_connect(&second, SQLITE_OPEN_READWRITE, NULL) == BF_OK &&
        bf_database_execute(&second, "PRAGMA wal_checkpoint(PASSIVE)", NULL) == BF_OK &&
        sqlite3_file_control(second.sqlite, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file) ==
            SQLITE_OK)
        file->pMethods->xSync(file, SQLITE_SYNC_NORMAL);
    sqlite3_close(second.sqlite);
}

void bf_database_close(bf_database *database)
{
    /* Folds the log in, leaving one file that a read-only folder can serve. Should a reader or a
     * full disk prevent that, the log stays and is as good. */
    if (database->writing && database->sqlite) {
        sqlite3_busy_timeout(database->sqlite, 0);
        bf_database_execute(database, "PRAGMA journal_mode = DELETE", NULL);
    }
    sqlite3_close(database->sqlite);
    bf_lock_release(database);
    sqlite3_free(database->path);
    free(database->folder);
}

bool bf_store_owns(const char *name)
{
    /* SQLite's journals add a suffix to the database's name. */
    return strncmp(name, DATABASE_NAME, strlen(DATABASE_NAME)) == 0 ||
           strcmp(name, BF_LOCK_NAME) == 0 || strcmp(name, BF_OWNER_NAME) == 0 ||
           strcmp(name, BF_BLOBS_FOLDER) == 0 || strcmp(name, BF_INTERIM_FOLDER) == 0;
}
