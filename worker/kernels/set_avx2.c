/* AVX2 with FMA. vector/types.h says what each operation does. */
#include <immintrin.h>

enum { LANES = 8, MOST_VECTORS = 2, DOT_SHIFT = 0, TILES_AT_ONCE = 4 };

/* There are 16 registers, and the integer product needs half of them to split its operands. */
#define FLOAT_ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define INT_ROWS(vectors) ((vectors) == 2 ? 4 : 8)

#include "worker/kernels/vector/types.h"

/* Left alone, the compiler makes all the products first and runs out of registers. */
#define IN_ORDER(x) __asm__ volatile("" : "+x"(x))

BF_INLINE floats fused(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

BF_INLINE floats greater(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

BF_INLINE floats lesser(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

BF_INLINE floats rounded(floats x)
{
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

BF_INLINE ints to_ints(floats x)
{
    return (ints)_mm256_cvtps_epi32(x);
}

BF_INLINE bytes greater_bytes(bytes a, bytes b)
{
    return (bytes)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

BF_INLINE bytes lesser_bytes(bytes a, bytes b)
{
    return (bytes)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

#include "worker/kernels/vector/unmasked.h"

BF_INLINE ints load_codes(const uint8_t *from, size_t count)
{
    if (WHOLE(count, LANES))
        return (ints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
    return (ints)_mm256_cvtepu8_epi32(_mm256_castsi256_si128((__m256i)load_start(from, count)));
}

BF_INLINE bytes load_pieces(const uint8_t *from, const int32_t *offsets, size_t size)
{
    if (size == 16)
        return (bytes)_mm256_loadu2_m128i((const void *)(from + offsets[1]),
                                          (const void *)(from + offsets[0]));
    return load_eights(from, offsets);
}

/* maddubs would saturate, so even and odd bytes are widened and multiplied apart. The compiler
 * shares the widening between the products of a tile. */
BF_INLINE ints add_dots(ints sums, ints a, ints b)
{
    __m256i x = (__m256i)a, w = (__m256i)b;
    __m256i even = _mm256_madd_epi16(_mm256_and_si256(x, _mm256_set1_epi16(0xff)),
                                     _mm256_srai_epi16(_mm256_slli_epi16(w, 8), 8));
    __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(x, 8), _mm256_srai_epi16(w, 8));
    return wrapping_add(wrapping_add(sums, (ints)even), (ints)odd);
}

#define HAS_SMALL_DOTS

BF_INLINE ints add_small_dots(ints sums, ints a, ints b)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)a, (__m256i)b);
    ints sum = wrapping_add(sums, (ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    IN_ORDER(sum);
    return sum;
}

BF_INLINE bytes zip_bytes(bytes a, bytes b, size_t half)
{
    return (bytes)(half ? _mm256_unpackhi_epi8((__m256i)a, (__m256i)b)
                        : _mm256_unpacklo_epi8((__m256i)a, (__m256i)b));
}

BF_INLINE bytes zip_pairs(bytes a, bytes b, size_t half)
{
    return (bytes)(half ? _mm256_unpackhi_epi16((__m256i)a, (__m256i)b)
                        : _mm256_unpacklo_epi16((__m256i)a, (__m256i)b));
}

BF_INLINE ints zip_words(ints a, ints b, size_t half)
{
    __m256i low = _mm256_unpacklo_epi32((__m256i)a, (__m256i)b);
    __m256i high = _mm256_unpackhi_epi32((__m256i)a, (__m256i)b);
    return (ints)(half ? _mm256_permute2x128_si256(low, high, 0x31)
                       : _mm256_permute2x128_si256(low, high, 0x20));
}

BF_INLINE bytes narrow(const ints four[4], int32_t zero)
{
    __m256i zeros = _mm256_set1_epi16((int16_t)zero);
    __m256i front = _mm256_packs_epi32((__m256i)four[0], (__m256i)four[1]);
    __m256i back = _mm256_packs_epi32((__m256i)four[2], (__m256i)four[3]);
    return (bytes)_mm256_packus_epi16(_mm256_adds_epi16(front, zeros),
                                      _mm256_adds_epi16(back, zeros));
}

BF_INLINE bytes in_order(bytes x)
{
    return (bytes)_mm256_permutevar8x32_epi32((__m256i)x, (__m256i)(ints){0, 4, 1, 5, 2, 6, 3, 7});
}

BF_INLINE halves widen_codes(const uint8_t *from)
{
    return (halves)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
}

BF_INLINE halves widen_pair(ints quads, size_t pair)
{
    const ints places = {0x01000000, 0x05040404, 0x09080808, 0x0d0c0c0c,
                         0x01000000, 0x05040404, 0x09080808, 0x0d0c0c0c};
    const __m256i chosen = (__m256i)(places + (int)pair * 0x02020202);
    return (halves)_mm256_srai_epi16(_mm256_shuffle_epi8((__m256i)quads, chosen), 8);
}

BF_INLINE ints add_pair_dots(ints sums, ints a, halves b)
{
    ints sum = wrapping_add(sums, (ints)_mm256_madd_epi16((__m256i)a, (__m256i)b));
    IN_ORDER(sum);
    return sum;
}

BF_INLINE unsigned nonzero_lanes(ints x)
{
    return (unsigned)_mm256_movemask_ps((__m256)(x == 0)) ^ 0xff;
}

BF_INLINE ints add_sparse_dots(ints sums, ints a, ints b)
{
    return add_small_dots(sums, a, b);
}

BF_INLINE double densest_codes(const bf_int_output *out)
{
    return out->largest_pair > 0 && out->largest_pair <= INT16_MAX ? 0.5 : 0;
}

#include "worker/kernels/nibbles_avx2.h"
#include "worker/kernels/vector/all.h"
#include "worker/kernels/vector/sparse.h"
#include "worker/kernels/vector/winograd.h"

/* The shortcut is maddubs, which adds two products in 16 bits, wherever they are sure to fit. */

enum { SHORT_SUMS = 8, LEAST_RUN = 4 /* shorter ones do not repay an inner loop */ };

/* What step `s` adds to a tile's sum `i`, in pairs of products. */
BF_INLINE halves multiply_pairs(const int_strip *job, const uint8_t *const *from, size_t vectors,
                                size_t s, size_t i)
{
    ints x = repeat_quad(from[i / vectors] + job->a.steps[s]);
    ints weights = load_weights(&job->b, job->b.b + s * job->b.step_stride, i % vectors);
    return (halves)_mm256_maddubs_epi16((__m256i)x, (__m256i)weights);
}

BF_INLINE ints add_pairs(ints sums, halves pairs)
{
    return wrapping_add(sums, (ints)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1)));
}

/* Widens each product at once. */
BF_INLINE void add_single_step(const int_strip *job, const uint8_t *const *from, size_t vectors,
                               size_t count, size_t s, ints *sums)
{
    UNROLLED (i, count) {
        ints sum = add_pairs(sums[i], multiply_pairs(job, from, vectors, s, i));
        IN_ORDER(sum);
        sums[i] = sum;
    }
}

BF_INLINE void add_short_steps(const int_strip *job, const uint8_t *const *from, size_t vectors,
                               size_t count, size_t s, size_t end, ints *sums)
{
    halves pairs[SHORT_SUMS] = {{0}};
    do {
        UNROLLED (i, count)
            pairs[i] += multiply_pairs(job, from, vectors, s, i);
    } while (++s != end);
    UNROLLED (i, count)
        sums[i] = add_pairs(sums[i], pairs[i]);
}

/* Stays in 16 bits for `run` steps at a time. Returns the first row left. */
BF_INLINE size_t short_tiles(const int_strip *shared, size_t vectors, size_t rows, size_t run,
                             size_t row)
{
    const int_strip job = *shared;
    const size_t steps = job.a.step_count, count = rows * vectors;
    for (; row + rows <= job.a.row_count; row += rows) {
        const uint8_t *from[SHORT_SUMS];
        ints sums[SHORT_SUMS];
        UNROLLED (i, count) {
            from[i / vectors] = (const uint8_t *)job.a.a + job.a.rows[row + i / vectors];
            sums[i] = job.start[i % vectors];
        }
        for (size_t s = 0; run == 1 && s < steps; s++)
            add_single_step(&job, from, vectors, count, s, sums);
        for (size_t s = 0; run > 1 && s < steps; s += run)
            add_short_steps(&job, from, vectors, count, s, BF_MIN(s + run, steps), sums);
        if (count == SHORT_SUMS && is_dense(&job))
            write_tile(&job, vectors, row, rows, sums, true);
        else
            write_tile(&job, vectors, row, rows, sums, false);
    }
    return row;
}

#define SHORT_SHAPE(name, vectors, rows, steps)                                                    \
    static __attribute__((noinline)) size_t name(const int_strip *job, size_t run, size_t row)     \
    {                                                                                              \
        (void)run;                                                                                 \
        return short_tiles(job, vectors, rows, steps, row);                                        \
    }

SHORT_SHAPE(single_by_1, 1, SHORT_SUMS, 1)
SHORT_SHAPE(single_by_2, 2, SHORT_SUMS / 2, 1)
SHORT_SHAPE(short_by_2, 2, SHORT_SUMS / 2, BF_MAX(run, LEAST_RUN))
SHORT_SHAPE(single_row, 2, 1, 1)

/* The steps whose pairs are sure to add up within 16 bits. */
static size_t short_run(const bf_int_output *out)
{
    return out->largest_pair > 0 ? (size_t)(INT16_MAX / out->largest_pair) : 0;
}

static size_t run_shortcut(const int_strip *shared)
{
    size_t run = short_run(&shared->out);
    if (run == 0)
        return 0;
    if (shared->b.vectors == 1)
        return single_by_1(shared, 1, 0);
    size_t row = run < LEAST_RUN ? single_by_2(shared, 1, 0) : short_by_2(shared, run, 0);
    return single_row(shared, 1, row);
}

static bool convolve_3x3(const bf_images *a, const bf_panels *b, const bf_int_output *out,
                         void *scratch)
{
    return winograd(a, b, out, short_run(out) < LEAST_RUN ? 2 : 1.1, scratch);
}

const bf_kernels bf_kernels_avx2 = {KERNEL_TABLE("avx2"), SPARSE_KERNELS,
                                    .convolve_3x3 = convolve_3x3};
