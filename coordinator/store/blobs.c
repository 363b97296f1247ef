/* A blob lies in the scratch file, in a file of its own, or in the database. Each is compared with
 * its hash the first time that it is read. Format 1 cut large blobs into several parts. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/base/file.h"
#include "common/base/util.h"
#include "coordinator/store/files.h"
#include "coordinator/store/queries.h"

/* A stretch of a file. */
typedef struct {
    int64_t start, size;
} extent;

/* Notes the loss for bf_store_recover. */
static bf_status report_loss(bf_store *store, const bf_hash *hash, bool missing, bf_error *err)
{
    store->lost = true;
    return BF_FAIL(err, BF_FAILED,
                   missing ? "%s is damaged: it lacks blob %.12s; %s"
                           : "%s is damaged: blob %.12s does not match its checksum; %s",
                   store->database.folder, bf_hash_format(hash).text, BF_DAMAGE_REMEDY);
}

static bf_status run_locked(bf_store *store, bf_sql id, const bf_hash *hash, bool *found,
                            bf_error *err)
{
    bf_store_lock(store);
    return bf_store_unlock(store, bf_query_run(store, bf_query(store, id, hash), found, err));
}

/* Appends from `offset` to the end of a part, which is nothing if the part is damaged. */
static bf_status read_part(bf_store *store, const bf_hash *hash, int64_t offset, size_t limit,
                           bf_buffer *out, int64_t *size, bf_error *err)
{
    bool found;
    sqlite3_stmt *query = bf_query(store, BF_SQL_FIND_PART, hash);
    sqlite3_bind_int64(query, 2, offset);
    BF_TRY(bf_query_step(store, query, &found, err));
    *size = found ? sqlite3_column_int64(query, 1) : -1;
    if (!found)
        return BF_OK;
    uint64_t skipped = (uint64_t)offset - (uint64_t)sqlite3_column_int64(query, 0);
    bf_span part = bf_query_column(query, 2);
    if (skipped < part.size)
        bf_buffer_append(out, part.data + skipped, BF_MIN(limit, part.size - skipped));
    sqlite3_reset(query);
    return bf_buffer_check(out, err);
}

/* The size is -1 for a blob that is not there. */
static bf_status find_scratch(bf_store *store, const bf_hash *hash, extent *place, bf_error *err)
{
    bool found;
    sqlite3_stmt *query = bf_query(store, BF_SQL_FIND_SCRATCH, hash);
    BF_TRY(bf_query_step(store, query, &found, err));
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

/* bf_store_read without the check, and without the scratch blobs. */
static bf_status read_kept(bf_store *store, const bf_hash *hash, int64_t offset, size_t limit,
                           bf_buffer *out, int64_t *size, bf_error *err)
{
    int fd = bf_files_open(&store->database, hash, size);
    if (fd >= 0) {
        bf_status status = read_extent(store, fd, (extent){0, *size}, offset, limit, out, err);
        close(fd);
        return status;
    }
    size_t before = out->size, done = 0, earlier;
    do {
        earlier = done;
        bf_store_lock(store);
        BF_TRY(bf_store_unlock(
            store, read_part(store, hash, offset + (int64_t)done, limit - done, out, size, err)));
        done = out->size - before;
    } while (done > earlier && done < limit && offset + (int64_t)done < *size);
    return BF_OK;
}

typedef enum { SOUND, MISSING, DAMAGED } condition;

static bf_status judge(bf_store *store, const bf_hash *hash, bf_span bytes, condition *out,
                       bf_error *err)
{
    bf_hash actual = bf_hash_of(bytes);
    *out = bf_hash_equal(&actual, hash) ? SOUND : DAMAGED;
    if (*out == DAMAGED)
        store->mismatched = true;
    return *out == SOUND ? run_locked(store, BF_SQL_ADD_SOUND, hash, NULL, err) : BF_OK;
}

static bf_status examine_file(bf_store *store, const bf_hash *hash, int fd, size_t size,
                              condition *out, bf_error *err)
{
    bf_mapping *mapping;
    BF_TRY(bf_mapping_open(fd, 0, size, &mapping, err));
    bf_status status = judge(store, hash, bf_mapping_bytes(mapping), out, err);
    bf_mapping_free(mapping);
    return status;
}

static bf_status examine(bf_store *store, const bf_hash *hash, condition *out, bf_error *err)
{
    bool sound;
    BF_TRY(run_locked(store, BF_SQL_FIND_SOUND, hash, &sound, err));
    *out = sound ? SOUND : MISSING;
    if (sound)
        return BF_OK;
    int64_t size = -1;
    int fd = bf_files_open(&store->database, hash, &size);
    bf_buffer bytes = {0};
    bf_status status;
    if (size >= BF_MAPPED_BYTES)
        status = examine_file(store, hash, fd, (size_t)size, out, err);
    else if ((status = read_kept(store, hash, 0, SIZE_MAX, &bytes, &size, err)) == BF_OK &&
             size >= 0)
        status = judge(store, hash, bf_buffer_span(&bytes), out, err);
    bf_buffer_clear(&bytes);
    if (fd >= 0)
        close(fd);
    return status;
}

bf_status bf_store_check(bf_store *store, const bf_hash *hash, bf_error *err)
{
    condition found;
    BF_TRY(examine(store, hash, &found, err));
    return found == SOUND ? BF_OK : report_loss(store, hash, found == MISSING, err);
}

bool bf_store_has(bf_store *store, const bf_hash *hash)
{
    condition found;
    return examine(store, hash, &found, NULL) == BF_OK && found == SOUND;
}

bf_status bf_store_read(bf_store *store, const bf_hash *hash, int64_t offset, size_t limit,
                        bf_buffer *out, int64_t *size, bf_error *err)
{
    extent place = {0};
    bf_store_lock(store);
    BF_TRY(bf_store_unlock(store, find_scratch(store, hash, &place, err)));
    *size = place.size;
    if (place.size >= 0)
        return read_extent(store, store->scratch, place, offset, limit, out, err);
    condition found;
    BF_TRY(examine(store, hash, &found, err));
    if (found == SOUND)
        BF_TRY(read_kept(store, hash, offset, limit, out, size, err));
    bool wanted = found == DAMAGED;
    if (*size < 0 && !wanted)
        BF_TRY(run_locked(store, BF_SQL_FIND_MAKER, hash, &wanted, err));
    return wanted ? report_loss(store, hash, found != DAMAGED, err) : BF_OK;
}

static bf_status get_blob(void *self, const bf_hash *hash, bf_buffer *out, bf_error *err)
{
    int64_t size;
    BF_TRY(bf_store_read(self, hash, 0, SIZE_MAX, out, &size, err));
    return size < 0 ? report_loss(self, hash, true, err) : BF_OK;
}

static bf_status map_blob(void *self, const bf_hash *hash, bf_mapping *into, bf_error *err)
{
    bf_store *store = self;
    BF_TRY(bf_store_check(store, hash, err));
    int64_t size = -1;
    int fd = bf_files_open(&store->database, hash, &size);
    bf_status status = size == (int64_t)bf_mapping_bytes(into).size
                           ? bf_mapping_attach(into, fd, err)
                           : report_loss(store, hash, true, err);
    if (fd >= 0)
        close(fd);
    return status;
}

/* Takes the place of a damaged copy too. */
static bf_status add_row(bf_store *store, bf_span bytes, const bf_hash *hash, bf_error *err)
{
    BF_TRY(bf_query_run(store, bf_query(store, BF_SQL_BEGIN, NULL), NULL, err));
    BF_TRY(bf_query_run(store, bf_query(store, BF_SQL_FORGET_PARTS, hash), NULL, err));
    sqlite3_stmt *query = bf_query(store, BF_SQL_ADD_PART, hash);
    bf_query_bind(query, 2, bytes);
    return bf_query_run(store, query, NULL, err);
}

static bf_status put_blob(void *self, bf_span bytes, bf_hash *hash, bf_error *err)
{
    bf_store *store = self;
    bool interim = bf_interim_contents(bytes).data != NULL;
    *hash = bf_hash_of(bytes);
    if (!interim && bf_store_has(store, hash))
        return BF_OK;
    if (interim || bytes.size >= BF_MAPPED_BYTES) {
        BF_TRY(bf_files_put(&store->database, interim ? BF_INTERIM_FOLDER : BF_BLOBS_FOLDER, bytes,
                            hash, err));
    } else {
        bf_store_lock(store);
        BF_TRY(bf_store_unlock(
            store, bf_query_end_transaction(store, add_row(store, bytes, hash, err), err)));
    }
    return run_locked(store, BF_SQL_ADD_SOUND, hash, NULL, err);
}

static bool has_blob(void *self, const bf_hash *hash)
{
    return bf_store_has(self, hash);
}

bf_blobs bf_store_blobs(bf_store *store)
{
    return (bf_blobs){
        .get = get_blob, .put = put_blob, .map = map_blob, .self = store, .has = has_blob};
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
    sqlite3_stmt *query = bf_query(store, BF_SQL_ADD_SCRATCH, hash);
    sqlite3_bind_int64(query, 2, store->scratch_size);
    sqlite3_bind_int64(query, 3, (int64_t)bytes.size);
    store->scratch_size += (int64_t)bytes.size;
    return bf_query_run(store, query, NULL, err);
}

bf_status bf_store_put_scratch(bf_store *store, bf_span bytes, bf_hash *hash, bf_error *err)
{
    *hash = bf_hash_of(bytes);
    bf_store_lock(store);
    return bf_store_unlock(store, add_scratch(store, bytes, hash, err));
}

static bf_status put_passing(void *self, bf_span bytes, bf_hash *hash, bf_error *err)
{
    return bytes.size < BF_MAPPED_BYTES ? bf_store_put_scratch(self, bytes, hash, err)
                                        : put_blob(self, bytes, hash, err);
}

bf_blobs bf_store_passing_blobs(bf_store *store)
{
    bf_blobs blobs = bf_store_blobs(store);
    blobs.put = put_passing;
    return blobs;
}
