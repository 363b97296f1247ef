/* Writes an .npz whose arrays grow a few samples at a time. They wait in an unnamed temporary
 * file, so memory does not grow with them. */
#ifndef BF_NPZ_WRITER_H
#define BF_NPZ_WRITER_H

#include "common/base/error.h"
#include "common/graph/tensor.h"

typedef struct bf_npz_writer bf_npz_writer;

/* Fails at once if `path` could not be written later. The caller owns *out. */
bf_status bf_npz_writer_create(const char *path, bf_npz_writer **out, bf_error *err);

/* Adds `rows`, of rank 1 or more, to the end of axis 0 of the array `name`, which may hold slashes.
 * The first call with a name sets that array's type and its other dimensions. */
bf_status bf_npz_writer_append(bf_npz_writer *writer, const char *name, const bf_tensor *rows,
                               bf_error *err);

/* Replaces the file in one step. Until then, and on failure, what was at `path` is untouched. */
bf_status bf_npz_writer_finish(bf_npz_writer *writer, bf_error *err);
void bf_npz_writer_free(bf_npz_writer *writer);

#endif
