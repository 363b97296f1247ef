/* The first blobs of a session, kept in memory, where they need no file and no second check.
 * Threads may share it. */
#ifndef BF_SHELF_H
#define BF_SHELF_H

#include "common/base/hash.h"

typedef struct bf_shelf bf_shelf;

/* The caller owns *out. */
bf_status bf_shelf_create(size_t limit, bf_shelf **out, bf_error *err);
void bf_shelf_free(bf_shelf *shelf);

/* Only while no other thread uses it. */
void bf_shelf_clear(bf_shelf *shelf);

/* Appends the blob if it is there. */
bool bf_shelf_get(bf_shelf *shelf, const bf_hash *hash, bf_buffer *out);

/* `bytes` must have that hash. False if there is no room: nothing is pushed out, since jobs read
 * their blobs in cycles, in which the oldest is the next that is wanted. */
bool bf_shelf_put(bf_shelf *shelf, const bf_hash *hash, bf_span bytes);

#endif
