/* The files that --data names. */
#ifndef BF_LISTING_H
#define BF_LISTING_H

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/log.h"

enum { BF_MAX_DATA_FILES = 4000000, BF_MAX_FOLDER_DEPTH = 16 };

typedef struct {
    const char *path;
    bool is_folder, has_images; /* the files are all images, or all arrays */
    bool is_excepted;           /* the folder is itself what `except` names */
    size_t count;               /* at least one */
    const char **files;         /* each folder's entries in the order of their names' bytes */
    size_t prefix;              /* how much of a file's path is the folder's */
    size_t subfolder_count;
    const char **subfolders; /* the names of those directly inside, in the same order */
} bf_listing;

/* Walks a folder, or takes a single file. Hidden files, files of other kinds and the file at
 * `except`, which may be NULL, are left out. The result is in `arena`. */
bf_status bf_listing_make(const char *path, const char *except, const bf_log *log, bf_arena *arena,
                          bf_listing *out, bf_error *err);

/* By the extension, in either case. A sample is an array or an image. */
bool bf_listing_is_array(const char *path);
bool bf_listing_is_sample(const char *path);

#endif
