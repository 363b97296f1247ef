/* A run's folder on disk: blobs, the results of finished jobs, and named records. All are
 * checked when they are read, so damage is an error and never a wrong answer. */
#ifndef BF_STORE_H
#define BF_STORE_H

#include "common/base/arena.h"
#include "common/base/log.h"
#include "common/wire/blobs.h"

/* Safe to use from several threads. Whatever a call has written survives a crash of the process,
 * and a call that fails has written nothing. */
typedef struct bf_store bf_store;

typedef enum {
    BF_STORE_READ,   /* works on a read-only folder, and while a search runs */
    BF_STORE_SEARCH, /* creates the folder if need be, and refuses a second search */
} bf_store_mode;

/* The caller owns *out. Closing removes the scratch blobs. */
bf_status bf_store_open(const char *folder, bf_store_mode mode, bf_store **out, bf_error *err);
void bf_store_close(bf_store *store);

/* A search calls this on a store that it did not create, before it writes or starts threads. It
 * brings format 1 up to date, and drops the records and results that are damaged. */
bf_status bf_store_mend(bf_store *store, const bf_log *log, bf_error *err);

const char *bf_store_folder(const bf_store *store);

/* Whether a file of this name, in a run's folder, is the store's. */
bool bf_store_owns(const char *name);

/* Explains a write to the run's folder that failed with the errno value `cause`. */
bf_status bf_store_fail_write(const bf_store *store, int cause, bf_error *err);

/* `get` finds scratch blobs too. Interim ones last until bf_store_drop_interim. */
bf_blobs bf_store_blobs(bf_store *store);

/* Appends at most `limit` bytes of a blob from `offset` on. *size is the whole blob's, or -1 for
 * one that the store does not have and that no result names. */
bf_status bf_store_read(bf_store *store, const bf_hash *hash, int64_t offset, size_t limit,
                        bf_buffer *out, int64_t *size, bf_error *err);

/* Keeps a blob on disk only while the store is open: samples, which the next search reads anew. */
bf_status bf_store_put_scratch(bf_store *store, bf_span bytes, bf_hash *hash, bf_error *err);

/* Blobs that no record will name. Those too small to be mapped are put as scratch, which spares the
 * database their writing and deleting. */
bf_blobs bf_store_passing_blobs(bf_store *store);

/* Deletes them in the background, by the time that the store is closed. */
void bf_store_drop_interim(bf_store *store);

/* Puts what has been stored so far in its final place, in the background, so that closing the store
 * has less to wait for. */
void bf_store_catch_up(bf_store *store);

/* Whether a blob is there, and whole: as a question, and as a demand. */
bool bf_store_has(bf_store *store, const bf_hash *hash);
bf_status bf_store_check(bf_store *store, const bf_hash *hash, bf_error *err);

/* Whether a call has failed for a blob that is missing or damaged. bf_store_recover then forgets
 * every result that names such a blob, so that its job runs again. */
bool bf_store_has_lost(const bf_store *store);
bf_status bf_store_recover(bf_store *store, const bf_log *log, bf_error *err);

/* Deletes every blob that is named, by bf_pack_hash, neither in a record nor in one of the blobs
 * `indexes`; or none, if one of those is lost. No job may be running. */
bf_status bf_store_sweep(bf_store *store, const bf_hash *indexes, size_t count, bf_error *err);

/* Records are named by a section and a key. bf_store_get appends to `out`. */
bf_status bf_store_set(bf_store *store, const char *section, const char *key, bf_span value,
                       bf_error *err);
bf_status bf_store_get(bf_store *store, const char *section, const char *key, bf_buffer *out,
                       bool *found, bf_error *err);

typedef struct {
    const char *key;
    bf_span value;
} bf_store_record;

/* All in one commit, which is much cheaper than one each. */
bf_status bf_store_set_all(bf_store *store, const char *section, const bf_store_record *records,
                           size_t count, bf_error *err);

/* Deletes a section's records whose keys begin with `prefix`. */
bf_status bf_store_forget(bf_store *store, const char *section, const char *prefix, bf_error *err);

/* A section's keys in ascending order, allocated in `arena`. */
bf_status bf_store_keys(bf_store *store, const char *section, bf_arena *arena, const char ***keys,
                        int *count, bf_error *err);

/* A finished job, under the hash of its spec. */
typedef struct {
    bf_hash job;
    bf_span bytes;
    double seconds;
} bf_job_result;

bf_status bf_store_add_results(bf_store *store, const bf_job_result *results, size_t count,
                               bf_error *err);

/* `out` may be NULL, and is appended to otherwise. */
bf_status bf_store_get_result(bf_store *store, const bf_hash *job, bf_buffer *out, bool *found,
                              bf_error *err);
bf_status bf_store_forget_result(bf_store *store, const bf_hash *job, bf_error *err);

/* One step of the latest search, from which its schedule can be replayed on any number of cores. */
typedef struct {
    int number; /* from 0, which forgets the search before */
    const char *stage;
    double serial_seconds; /* the coordinator's own work since the batch before */
    const bf_hash *jobs;
    size_t job_count, reused_count;
} bf_batch_trace;

bf_status bf_store_trace(bf_store *store, const bf_batch_trace *trace, bf_error *err);

#endif
