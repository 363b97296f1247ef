/* An unnamed temporary file in $TMPDIR, for what is too large to keep in memory. */
#ifndef BF_SPOOL_H
#define BF_SPOOL_H

#include <stdint.h>
#include <stdio.h>

#include "common/base/error.h"

/* Starts as {0}; the file is made when first needed. */
typedef struct {
    FILE *file;
    uint64_t size;
} bf_spool;

/* Sets `size` bytes aside, or fails at once where the disk has no room for them. */
bf_status bf_spool_reserve(bf_spool *spool, uint64_t size, uint64_t *offset, bf_error *err);
bf_status bf_spool_write(bf_spool *spool, uint64_t offset, const void *data, size_t size,
                         bf_error *err);
bf_status bf_spool_read(bf_spool *spool, uint64_t offset, void *data, size_t size, bf_error *err);
void bf_spool_clear(bf_spool *spool);

#endif
