/* Small models and files for the tests of this directory. */
#ifndef BF_UNIT_DATA_FIXTURES_H
#define BF_UNIT_DATA_FIXTURES_H

#include "common/base/file.h"
#include "coordinator/data/npy.h"
#include "tests/unit/folder.h"

#define SHAPE(...) ((bf_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

/* An .npy file with `header` as its dictionary. */
static inline bf_buffer npy_bytes(const char *header, const void *data, size_t size)
{
    bf_buffer file = {0};
    bf_buffer_append(&file, "\x93NUMPY\1\0", 8);
    bf_buffer_append(&file, &(uint16_t){(uint16_t)strlen(header)}, 2);
    bf_buffer_append(&file, header, strlen(header));
    bf_buffer_append(&file, data, size);
    return file;
}

static inline void write_npy(const char *path, const char *header, const void *data, size_t size)
{
    bf_buffer file = npy_bytes(header, data, size);
    ASSERT_OK(bf_file_write(path, bf_buffer_span(&file), ERR));
    bf_buffer_clear(&file);
}

#endif
