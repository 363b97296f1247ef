/* Vector types for a set that has defined LANES, its number of floats in a register.
 *
 * Before it includes vector/all.h, a set also defines the operations below. A `count` is at most
 * what the vector holds, and nothing past it is touched in memory.
 *
 *   fused(a, b, c)                 a * b + c, rounded once
 *   greater(a, b), lesser(a, b)    a > b ? a : b, and a < b ? a : b
 *   rounded(x), to_ints(x)         the nearest whole number, for to_ints at least INT32_MIN
 *   greater_bytes(a, b), lesser_bytes(a, b)
 *   load_some(from, count), store_some(to, x, count)      words of four bytes
 *   load_codes(from, count)        one byte into each lane
 *   store_piece(to, x, size, index, count)     the start of piece `index`, of `size` bytes each
 *   load_pieces(from, offsets, size)           pieces of `size` bytes, from each offset
 *   add_dots(sums, a, b)           each lane gains the four products (a - DOT_SHIFT) * b
 *   zip_bytes(a, b, half), zip_pairs(a, b, half)          interleave within each 16 bytes
 *   zip_words(a, b, half)                                 interleave across the vector
 *   narrow(four, zero)             four vectors plus `zero`, saturated to bytes: each 16 bytes of
 *                                  the result come from the same 16 bytes of the four in turn
 *   in_order(x)                    the result of narrow, as the four vectors one after another
 *
 * It describes its registers by MOST_VECTORS, the width of the widest tile, and FLOAT_ROWS and
 * INT_ROWS, the height of a tile of a given width. */
#ifndef BF_VECTOR_TYPES_H
#define BF_VECTOR_TYPES_H

#include "worker/kernels/portable/table.h"

enum { VECTOR_BYTES = 4 * LANES, MOST_ROWS = 8 };

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__has_feature)
#define CLANG_SANITIZES __has_feature(address_sanitizer)
#else
#define CLANG_SANITIZES 0
#endif

/* A loop with a constant bound, over an array that must stay in registers. With sanitizers the
 * unrolled code would take many minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || CLANG_SANITIZES
#define UNROLLED(i, n) for (size_t i = 0; (i) < (n); (i)++)
#elif defined(__clang__)
#define UNROLLED(i, n) _Pragma("unroll") for (size_t i = 0; (i) < (n); (i)++)
#else
#define UNROLLED(i, n) _Pragma("GCC unroll 32") for (size_t i = 0; (i) < (n); (i)++)
#endif

BF_INLINE ints load(const void *from)
{
    ints x;
    memcpy(&x, from, sizeof x);
    return x;
}

BF_INLINE void store(void *to, ints x)
{
    memcpy(to, &x, sizeof x);
}

BF_INLINE floats all_floats(float x)
{
    return x - (floats){0}; /* adding would turn -0 into 0 */
}

BF_INLINE ints all_ints(int32_t x)
{
    return x + (ints){0};
}

/* The same four bytes in every lane. */
BF_INLINE ints repeat_quad(const void *from)
{
    int32_t quad;
    memcpy(&quad, from, sizeof quad);
    return all_ints(quad);
}

BF_INLINE floats to_floats(ints x)
{
    return __builtin_convertvector(x, floats);
}

BF_INLINE ints wrapping_add(ints a, ints b)
{
    return (ints)((words)a + (words)b);
}

BF_INLINE ints wrapping_sub(ints a, ints b)
{
    return (ints)((words)a - (words)b);
}

/* How many of `width` columns fall in vector `v`, of `vectors` that hold them with none empty. */
BF_INLINE size_t lanes_of(size_t v, size_t vectors, size_t width)
{
    return v + 1 < vectors ? LANES : width - v * LANES;
}

#endif
