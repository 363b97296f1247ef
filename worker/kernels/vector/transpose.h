#ifndef BF_VECTOR_TRANSPOSE_H
#define BF_VECTOR_TRANSPOSE_H

#include "worker/kernels/vector/types.h"

typedef uint32_t any_word __attribute__((may_alias, aligned(1)));

/* Each perfect shuffle rotates the bits of an element's index by one place. */
BF_INLINE void transpose_square(size_t rows, size_t columns, const any_word *in, size_t in_stride,
                                any_word *out, size_t out_stride)
{
    ints x[LANES], shuffled[LANES];
    UNROLLED (i, LANES)
        x[i] = i < rows ? load_some(in + i * in_stride, columns) : (ints){0};
    UNROLLED (pass, (size_t)__builtin_ctz(LANES)) {
        UNROLLED (i, LANES)
            shuffled[i] = zip_words(x[i / 2], x[i / 2 + LANES / 2], i % 2);
        UNROLLED (i, LANES)
            x[i] = shuffled[i];
    }
    UNROLLED (j, LANES) {
        if (j < columns)
            store_some(out + j * out_stride, x[j], rows);
    }
}

/* Colour planes into pixels, which would leave most of each square empty. */
static void transpose_colours(size_t columns, const any_word *in, size_t in_stride, any_word *out)
{
    EACH (j, columns) {
        for (size_t i = 0; i < 3; i++)
            out[3 * j + i] = in[i * in_stride + j];
    }
}

static void transpose(size_t rows, size_t columns, const void *in, size_t in_stride, void *out,
                      size_t out_stride)
{
    if (rows == 3 && out_stride == 3) {
        transpose_colours(columns, in, in_stride, out);
        return;
    }
    for (size_t i = 0; i < rows; i += LANES) {
        for (size_t j = 0; j < columns; j += LANES) {
            const any_word *from = (const any_word *)in + i * in_stride + j;
            any_word *to = (any_word *)out + j * out_stride + i;
            if (i + LANES <= rows && j + LANES <= columns)
                transpose_square(LANES, LANES, from, in_stride, to, out_stride);
            else
                transpose_square(BF_MIN(rows - i, LANES), BF_MIN(columns - j, LANES), from,
                                 in_stride, to, out_stride);
        }
    }
}

BF_INLINE void interleave_some(const uint8_t *const rows[BF_QUAD], size_t j, size_t count,
                               uint8_t *a, int8_t *b, int32_t *sums)
{
    words quads = {0};
    ints sum = {0};
    UNROLLED (r, BF_QUAD) {
        const ints codes = load_codes(rows[r] + j, count);
        quads |= (words)codes << 8 * r;
        sum += codes;
    }
    store_some(a + BF_QUAD * j, (ints)quads, count);
    store_some(b + BF_QUAD * j, (ints)(quads ^ 0x80808080), count);
    if (sums)
        store_some(sums + j, load_some(sums + j, count) + sum, count);
}

static void interleave(size_t n, const uint8_t *const rows[BF_QUAD], uint8_t *a, int8_t *b,
                       int32_t *sums)
{
    const uint8_t *const from[BF_QUAD] = {rows[0], rows[1], rows[2], rows[3]};
    size_t j = 0;
    for (; j + LANES <= n; j += LANES)
        interleave_some(from, j, LANES, a, b, sums);
    if (j < n)
        interleave_some(from, j, n - j, a, b, sums);
}

#endif
