/* The nine taps of a depthwise convolution, for AVX2. Each weight is split as 16 x high + low, both
 * within -8..8, so that all nine products of either part add up in 16 bits. */
#ifndef BF_NIBBLES_AVX2_H
#define BF_NIBBLES_AVX2_H

#include <immintrin.h>

#include "worker/kernels/vector/types.h"

#define HAS_USUAL_TAPS

enum { TAP_PAIRS = 5 };

typedef int8_t signed_bytes __attribute__((vector_size(VECTOR_BYTES)));

/* [pair of taps][half of each 16 channels][low, high] */
typedef struct {
    ints parts[TAP_PAIRS][2][2];
} usual_taps;

BF_INLINE __m256i two_of_four(const int8_t *quads, size_t which)
{
    words four = (words)load(quads);
    return (__m256i)(which ? four >> 16 : four & UINT16_MAX);
}

BF_INLINE void load_usual_taps(const int8_t *packed, usual_taps *out)
{
    UNROLLED (i, (size_t)2 * TAP_PAIRS) {
        const size_t pair = i / 2, half = i % 2;
        const int8_t *from = packed + (pair / 2 * 4 + half * 2) * VECTOR_BYTES;
        bytes w = (bytes)_mm256_packus_epi32(two_of_four(from, pair % 2),
                                             two_of_four(from + VECTOR_BYTES, pair % 2));
        out->parts[pair][half][0] = (ints)(((w + 8) & 15) - 8);
        out->parts[pair][half][1] = (ints)((bytes)((signed_bytes)w >> 4) + (w >> 3 & 1));
    }
}

BF_INLINE void add_usual_taps(const usual_taps *taps, const bytes x[9], ints sums[4])
{
    UNROLLED (half, 2) {
        __m256i parts[2] = {0};
        UNROLLED (pair, TAP_PAIRS) {
            __m256i both = (__m256i)zip_bytes(x[2 * pair], x[BF_MIN(2 * pair + 1, 8)], half);
            UNROLLED (i, 2)
                parts[i] = _mm256_add_epi16(
                    parts[i], _mm256_maddubs_epi16(both, (__m256i)taps->parts[pair][half][i]));
        }
        UNROLLED (i, 2) {
            __m256i joined = (__m256i)zip_pairs((bytes)parts[0], (bytes)parts[1], i);
            ints sum = (ints)_mm256_madd_epi16(joined, _mm256_set1_epi32(16 << 16 | 1));
            sums[2 * half + i] = wrapping_add(sums[2 * half + i], sum);
        }
    }
}

#endif
