/* The header of NumPy's .npy format, versions 1 to 3. */
#ifndef BF_NPY_H
#define BF_NPY_H

#include "common/base/buffer.h"
#include "common/graph/tensor.h"

/* The longest header that is read. An array of numbers needs a few hundred bytes at most. */
enum { BF_NPY_MAX_HEADER = 4096 };

typedef struct {
    bf_dtype dtype;
    bf_shape shape;
    bool big_endian, fortran_order;
    uint32_t header_size;
    uint64_t data_size;
} bf_npy;

/* `start` is the first BF_NPY_MAX_HEADER bytes of the file, or all of a shorter one. */
bf_status bf_npy_parse(bf_span start, bf_npy *out, bf_error *err);

/* Appends the header of a little-endian, row-major array. */
bf_status bf_npy_format(bf_dtype dtype, const bf_shape *shape, bf_buffer *out, bf_error *err);

#endif
