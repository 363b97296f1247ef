/* A shared loop over the rows of a matrix, in pieces that stay in the cache. */
#ifndef BF_ROW_LOOP_H
#define BF_ROW_LOOP_H

#include "common/base/arena.h"
#include "common/base/thread_pool.h"

enum { BF_ROW_UNIT = 16 }; /* every piece starts at a multiple of this */

typedef struct {
    size_t first, end;
    bf_arena scratch; /* cleared after the piece */
    bf_error *err;
} bf_row_piece;

/* Fails as bf_parallel_try does. `length` is that of a row. */
bf_status bf_row_loop_run(bf_parallel *parallel, size_t count, size_t length,
                          bf_status (*piece)(void *user, bf_row_piece *rows), void *user,
                          bf_error *err);

#endif
