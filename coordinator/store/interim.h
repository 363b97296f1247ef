/* Inside the store: interim blobs, a file each in a folder of the run. They are too large for the
 * database, which would write them twice and never shrink again. Any thread may call these. */
#ifndef BF_INTERIM_H
#define BF_INTERIM_H

#include "common/base/hash.h"
#include "coordinator/store/database.h"

bf_status bf_interim_put(const bf_database *database, bf_span bytes, const bf_hash *hash,
                         bf_error *err);

/* A descriptor that the caller closes, and the blob's size; or -1. */
int bf_interim_open(const bf_database *database, const bf_hash *hash, int64_t *size);

void bf_interim_clear(const bf_database *database);

#endif
