/* Any bytes as an .npy or .npz file. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "coordinator/data/array.h"

/* A small archive can declare much data, and unpacking that would only slow the fuzzer down. */
enum { MAX_DATA = 1 << 22 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_ends(bf_array_reader *reader, bf_array *array)
{
    if (bf_array_open(reader, array, NULL) != BF_OK || array->npy.data_size > MAX_DATA)
        return;
    if (array->npy.shape.rank == 0)
        bf_array_wrap(array);
    bf_shape shape = bf_array_row_shape(array);
    int64_t rows = array->npy.shape.dims[0];
    for (int end = 0; end < 2 && rows > 0 && bf_shape_valid(&shape); end++) {
        bf_tensor row;
        if (bf_array_read(reader, array, end ? rows - 1 : 0, &row, NULL) == BF_OK)
            bf_hash_of((bf_span){row.data, bf_tensor_bytes(&row)});
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int file = memfd_create("array", 0);
    bf_array_reader *reader;
    if (file < 0 || write(file, data, size) != (ssize_t)size ||
        bf_array_reader_create(&reader, NULL) != BF_OK)
        abort();
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);

    bf_arena arena = {0};
    bf_array *arrays;
    int count;
    if (bf_array_list(reader, path, &arena, &arrays, &count, NULL) == BF_OK) {
        for (int i = 0; i < count; i++)
            read_ends(reader, &arrays[i]);
    }
    bf_array_reader_free(reader);
    bf_arena_clear(&arena);
    close(file);
    return 0;
}
