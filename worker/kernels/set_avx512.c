/* AVX-512 with VNNI. vector/types.h says what each operation does. */
#include <immintrin.h>

enum { LANES = 16, MOST_VECTORS = 4, DOT_SHIFT = 0, TILES_AT_ONCE = 8 };

/* Up to 24 sums in the 32 registers. Eight rows use up the address registers, and are just enough
 * to hide the latency of two multipliers. */
#define FLOAT_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define INT_ROWS(vectors) FLOAT_ROWS(vectors)

#include "worker/kernels/vector/types.h"

BF_INLINE floats fused(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

BF_INLINE floats greater(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

BF_INLINE floats lesser(floats a, floats b)
{
    return _mm512_min_ps(a, b);
}

BF_INLINE floats rounded(floats x)
{
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

BF_INLINE ints to_ints(floats x)
{
    return (ints)_mm512_cvtps_epi32(x);
}

BF_INLINE bytes greater_bytes(bytes a, bytes b)
{
    return (bytes)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

BF_INLINE bytes lesser_bytes(bytes a, bytes b)
{
    return (bytes)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

/* For 1 to 64. */
BF_INLINE uint64_t mask_of(size_t count)
{
    return UINT64_MAX >> (64 - count);
}

BF_INLINE ints load_some(const void *from, size_t count)
{
    return (ints)_mm512_maskz_loadu_epi32((__mmask16)mask_of(count), from);
}

BF_INLINE void store_some(void *to, ints x, size_t count)
{
    _mm512_mask_storeu_epi32(to, (__mmask16)mask_of(count), (__m512i)x);
}

BF_INLINE ints load_codes(const uint8_t *from, size_t count)
{
    return (ints)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)mask_of(count), from));
}

BF_INLINE void store_piece(uint8_t *to, bytes x, size_t size, size_t index, size_t count)
{
    union {
        bytes whole;
        __m256i halves[2];
        __m128i quarters[4];
    } parts = {x};
    if (size == 16)
        _mm_mask_storeu_epi8(to, (__mmask16)mask_of(count), parts.quarters[index]);
    else if (size == 32)
        _mm256_mask_storeu_epi8(to, (__mmask32)mask_of(count), parts.halves[index]);
    else
        _mm512_mask_storeu_epi8(to, mask_of(count), (__m512i)x);
}

BF_INLINE bytes load_pieces(const uint8_t *from, const int32_t *offsets, size_t size)
{
    __m512i x = _mm512_loadu_si512(from + offsets[0]);
    UNROLLED (i, VECTOR_BYTES / size - 1) {
        const void *piece = from + offsets[i + 1];
        __mmask8 place = (__mmask8)(mask_of(size / 8) << (i + 1) * size / 8);
        if (size == 8)
            x = _mm512_mask_broadcastq_epi64(x, place, _mm_loadl_epi64(piece));
        else if (size == 16)
            x = _mm512_mask_broadcast_i64x2(x, place, _mm_loadu_si128(piece));
        else
            x = _mm512_inserti64x4(x, _mm256_loadu_si256(piece), 1);
    }
    return (bytes)x;
}

BF_INLINE ints add_dots(ints sums, ints a, ints b)
{
    /* Around the intrinsic, GCC 12 copies every sum to another register and back. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

BF_INLINE bytes zip_bytes(bytes a, bytes b, size_t half)
{
    return (bytes)(half ? _mm512_unpackhi_epi8((__m512i)a, (__m512i)b)
                        : _mm512_unpacklo_epi8((__m512i)a, (__m512i)b));
}

BF_INLINE bytes zip_pairs(bytes a, bytes b, size_t half)
{
    return (bytes)(half ? _mm512_unpackhi_epi16((__m512i)a, (__m512i)b)
                        : _mm512_unpacklo_epi16((__m512i)a, (__m512i)b));
}

BF_INLINE ints zip_words(ints a, ints b, size_t half)
{
    ints order = (ints){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23} + 8 * (int)half;
    return (ints)_mm512_permutex2var_epi32((__m512i)a, (__m512i)order, (__m512i)b);
}

BF_INLINE bytes narrow(const ints four[4], int32_t zero)
{
    __m512i zeros = _mm512_set1_epi16((int16_t)zero);
    __m512i front = _mm512_packs_epi32((__m512i)four[0], (__m512i)four[1]);
    __m512i back = _mm512_packs_epi32((__m512i)four[2], (__m512i)four[3]);
    return (bytes)_mm512_packus_epi16(_mm512_adds_epi16(front, zeros),
                                      _mm512_adds_epi16(back, zeros));
}

BF_INLINE bytes in_order(bytes x)
{
    const ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (bytes)_mm512_permutexvar_epi32((__m512i)order, (__m512i)x);
}

BF_INLINE halves widen_codes(const uint8_t *from)
{
    return (halves)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const void *)from));
}

BF_INLINE halves widen_pair(ints quads, size_t pair)
{
    const __m512i places = _mm512_set4_epi32(0x0d0c0c0c, 0x09080808, 0x05040404, 0x01000000);
    const __m512i chosen = (__m512i)((ints)places + (int)pair * 0x02020202);
    return (halves)_mm512_srai_epi16(_mm512_shuffle_epi8((__m512i)quads, chosen), 8);
}

BF_INLINE ints add_pair_dots(ints sums, ints a, halves b)
{
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b)); /* as in add_dots */
    return sums;
}

BF_INLINE unsigned nonzero_lanes(ints x)
{
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
}

BF_INLINE ints add_sparse_dots(ints sums, ints a, ints b)
{
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "vm"(b)); /* as in add_dots */
    return sums;
}

BF_INLINE double densest_codes(const bf_int_output *out)
{
    (void)out;
    return 0.5;
}

#include "worker/kernels/vector/all.h"
#include "worker/kernels/vector/borders.h"
#include "worker/kernels/vector/sliding.h"
#include "worker/kernels/vector/sparse.h"
#include "worker/kernels/vector/winograd.h"

/* The shortcut is for layers of eight columns, which would leave half of each vector empty. Where
 * two steps are neighbours in A, one load fetches both, and each takes half of the lanes. */

enum { PAIRED_COLUMNS = 8, PAIRED_ROWS = 8, FEWEST_PAIRED_ROWS = 32, MOST_PAIRS = 80 };

typedef struct {
    ints weights[MOST_PAIRS];
    int32_t steps[MOST_PAIRS];
    size_t count;
} paired_steps;

/* A step left over goes with the one before it again, under weights of zero. */
static bool pair_steps(const int_strip *job, paired_steps *pairs)
{
    const int32_t *steps = job->a.steps;
    pairs->count = 0;
    for (size_t s = 0; s < job->a.step_count; s++) {
        ints first = {0};
        if (s + 1 < job->a.step_count && (int64_t)steps[s] + BF_QUAD == steps[s + 1])
            first = load(job->b.b + s++ * job->b.step_stride);
        if (s == 0 || (int64_t)steps[s - 1] + BF_QUAD != steps[s] || pairs->count == MOST_PAIRS)
            return false;
        pairs->weights[pairs->count] = zip_words(first, load(job->b.b + s * job->b.step_stride), 0);
        pairs->steps[pairs->count++] = steps[s - 1];
    }
    return true;
}

BF_INLINE ints add_neighbours(ints front, ints back)
{
    const ints even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return wrapping_add(
        (ints)_mm512_permutex2var_epi32((__m512i)front, (__m512i)even, (__m512i)back),
        (ints)_mm512_permutex2var_epi32((__m512i)front, (__m512i)(even + 1), (__m512i)back));
}

/* Each two rows are written as one of 16 columns. */
BF_INLINE void paired_tile(const int_strip *job, const paired_steps *pairs, size_t row)
{
    const uint8_t *from[PAIRED_ROWS];
    ints parts[PAIRED_ROWS], sums[PAIRED_ROWS / 2];
    UNROLLED (r, PAIRED_ROWS) {
        from[r] = (const uint8_t *)job->a.a + job->a.rows[row + r];
        parts[r] = zip_words(job->start[0], (ints){0}, 0);
    }
    for (size_t s = 0; s < pairs->count; s++) {
        UNROLLED (r, PAIRED_ROWS) {
            int64_t both;
            memcpy(&both, from[r] + pairs->steps[s], sizeof both);
            parts[r] = add_dots(parts[r], (ints)_mm512_set1_epi64(both), pairs->weights[s]);
        }
    }
    UNROLLED (i, BF_COUNT(sums))
        sums[i] = add_neighbours(parts[2 * i], parts[2 * i + 1]);
    write_codes(job, 1, row * PAIRED_COLUMNS, BF_COUNT(sums), sums, true, job->out.residual);
}

static size_t run_shortcut(const int_strip *shared)
{
    paired_steps pairs;
    if (shared->out.kind != BF_OUTPUT_CODES || shared->b.width != PAIRED_COLUMNS ||
        shared->out.stride != PAIRED_COLUMNS || shared->a.row_count < FEWEST_PAIRED_ROWS ||
        !pair_steps(shared, &pairs))
        return 0;
    int_strip job = *shared;
    job.scales[0] = _mm512_shuffle_f32x4(job.scales[0], job.scales[0], _MM_SHUFFLE(1, 0, 1, 0));
    size_t row = 0;
    for (; row + PAIRED_ROWS <= job.a.row_count; row += PAIRED_ROWS)
        paired_tile(&job, &pairs, row);
    return row;
}

static bool convolve_3x3(const bf_images *a, const bf_panels *b, const bf_int_output *out,
                         void *scratch)
{
    return slide_windows(a, b, out) || winograd(a, b, out, 1, scratch) ||
           skip_borders(a, b, out, scratch);
}

const bf_kernels bf_kernels_avx512 = {KERNEL_TABLE("avx512"), SPARSE_KERNELS,
                                      .convolve_3x3 = convolve_3x3};
