/* Partial loads and stores for the sets without byte masks. Edges take a slow way round. */
#ifndef BF_VECTOR_UNMASKED_H
#define BF_VECTOR_UNMASKED_H

#include "worker/kernels/vector/types.h"

#define WHOLE(count, size) __builtin_expect((count) == (size), 1)

typedef uint64_t eights __attribute__((vector_size(VECTOR_BYTES)));

static __attribute__((noinline)) ints load_start(const void *from, size_t size)
{
    ints x = {0};
    memcpy(&x, from, size);
    return x;
}

static __attribute__((noinline)) void store_part(void *to, bytes x, size_t start, size_t size)
{
    memcpy(to, (const char *)&x + start, size);
}

BF_INLINE ints load_some(const void *from, size_t count)
{
    return WHOLE(count, LANES) ? load(from) : load_start(from, 4 * count);
}

BF_INLINE void store_some(void *to, ints x, size_t count)
{
    if (WHOLE(count, LANES))
        store(to, x);
    else
        store_part(to, (bytes)x, 0, 4 * count);
}

BF_INLINE void store_piece(uint8_t *to, bytes x, size_t size, size_t index, size_t count)
{
    if (WHOLE(count, size))
        memcpy(to, (const char *)&x + index * size, size);
    else
        store_part(to, x, index * size, count);
}

BF_INLINE bytes load_eights(const uint8_t *from, const int32_t *offsets)
{
    eights x = {0};
    UNROLLED (i, VECTOR_BYTES / 8) {
        uint64_t piece;
        memcpy(&piece, from + offsets[i], sizeof piece);
        x[i] = piece;
    }
    return (bytes)x;
}

#endif
