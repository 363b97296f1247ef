/* Whole files. Errors name the path. */
#ifndef BF_FILE_H
#define BF_FILE_H

#include "common/base/buffer.h"

/* Appends a regular file to `out`. One that is missing or over `limit` bytes is bad input. */
bf_status bf_file_read(const char *path, size_t limit, bf_buffer *out, bf_error *err);

/* Replaces the file in one step: after a crash it holds the old bytes or the new. */
bf_status bf_file_write(const char *path, bf_span bytes, bf_error *err);

#endif
