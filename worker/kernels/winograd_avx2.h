/* 3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3), for AVX2: a tile of four outputs takes 16
 * products in place of 36. AVX2 multiplies 16-bit numbers as fast as wide 8-bit ones, so all of
 * that is gained. With the weights doubled along both axes everything is an integer, and the sums
 * come out exact, times 4.
 *
 * Weights are transformed a strip at a time, from the panels that gemm_u8 reads. Kept transformed
 * they would be 3.6 times the size, and slower to fetch than to make. */
#ifndef BF_WINOGRAD_AVX2_H
#define BF_WINOGRAD_AVX2_H

#include <immintrin.h>

#include "worker/kernels/vector/gemm_u8.h"

enum {
    SIDE = 4, /* of a tile's input */
    POINTS = SIDE * SIDE,
    HALVES = VECTOR_BYTES / 2,
    MOST_CHANNELS = 512,
    FEWEST_TILES = 12, /* that repay transforming the weights */
    TILES_AT_ONCE = 4,
    CACHED_TILES = 16,
    LEAST_BLOCK = 64, /* tiles, unless they are all */
    MOST_TILES = 256,
    BLOCK_BYTES = 160 << 10, /* of transformed input, within those two limits */
    POINT_VECTORS = CACHED_TILES * MOST_VECTORS + MOST_CHANNELS + 2 +
                    LEAST_BLOCK * MOST_CHANNELS / HALVES + 2, /* products, weights and inputs */
};

_Static_assert(POINTS *POINT_VECTORS *VECTOR_BYTES <= BF_SCRATCH_BYTES, "the deepest layer fits");

typedef int16_t halves __attribute__((vector_size(VECTOR_BYTES)));

/* Each pitch is a cache line more than it needs, so that the points fall in different sets. */
typedef struct {
    const bf_images *a;
    size_t count, rows[MOST_TILES];   /* the tiles, and the first output row of each */
    halves *inputs;                   /* [point][group of tiles][vector of channels][tile] */
    halves *weights;                  /* [point][pair of channels][vector of columns] */
    size_t input_pitch, weight_pitch; /* vectors from one point to the next */
    ints (*products)[POINTS][MOST_VECTORS];
} tile_block;

BF_INLINE void spread_inputs(halves x0, halves x1, halves x2, halves x3, halves *out, size_t pitch)
{
    out[0] = x0 - x2;
    out[pitch] = x1 + x2;
    out[2 * pitch] = x2 - x1;
    out[3 * pitch] = x1 - x3;
}

BF_INLINE void transform_tile(const uint8_t *from, size_t channels, size_t line, halves *to,
                              size_t pitch)
{
    halves across[SIDE][SIDE];
    UNROLLED (y, SIDE) {
        halves x[SIDE];
        UNROLLED (i, SIDE)
            x[i] = (halves)_mm256_cvtepu8_epi16(
                _mm_loadu_si128((const void *)(from + y * line + i * channels)));
        spread_inputs(x[0], x[1], x[2], x[3], across[y], 1);
    }
    UNROLLED (i, SIDE)
        spread_inputs(across[0][i], across[1][i], across[2][i], across[3][i], to + i * pitch,
                      SIDE * pitch);
}

/* Where a side is odd, the last tile overlaps the one before it. */
static __attribute__((noinline)) void transform_inputs(tile_block *block, size_t first)
{
    const bf_images a = *block->a;
    const size_t across = BF_CEIL_DIV(a.width, 2), down = BF_CEIL_DIV(a.height, 2);
    const size_t line = (a.width + 2) * a.channels, pitch = block->input_pitch;
    size_t image = first / across / down, i = first / across % down, j = first % across;
    for (size_t tile = 0; tile < block->count; tile++) {
        size_t y = BF_MIN(2 * i, a.height - 2), x = BF_MIN(2 * j, a.width - 2);
        const uint8_t *from = a.codes + (image * (a.height + 2) + y) * line + x * a.channels;
        block->rows[tile] = (image * a.height + y) * a.width + x;
        size_t place = tile % TILES_AT_ONCE;
        halves *to = block->inputs + (tile - place) * (a.channels / HALVES) + place;
        for (size_t c = 0; c < a.channels; c += HALVES, to += TILES_AT_ONCE)
            transform_tile(from + c, a.channels, line, to, pitch);
        j = j + 1 < across ? j + 1 : 0;
        i = j ? i : i + 1 < down ? i + 1 : 0;
        image += i == 0 && j == 0;
    }
}

BF_INLINE void spread_weights(halves w0, halves w1, halves w2, halves *out, size_t pitch)
{
    halves ends = w0 + w2;
    out[0] = w0 + w0;
    out[pitch] = ends + w1;
    out[2 * pitch] = ends - w1;
    out[3 * pitch] = w2 + w2;
}

/* The first or the second two weights of each lane's four. */
BF_INLINE halves widen_pair(ints quads, size_t pair)
{
    const ints places = {0x01000000, 0x05040404, 0x09080808, 0x0d0c0c0c,
                         0x01000000, 0x05040404, 0x09080808, 0x0d0c0c0c};
    return (halves)_mm256_shuffle_epi8((__m256i)quads,
                                       (__m256i)(places + (int)pair * 0x02020202)) >>
           8;
}

static __attribute__((noinline)) void transform_weights(const tile_block *block,
                                                        const strip *shared)
{
    const strip b = *shared;
    const size_t quads = block->a->channels / BF_QUAD, pitch = block->weight_pitch;
    const size_t tap = quads * b.step_stride;
    halves *to = block->weights;
    for (const char *step = b.b; step < b.b + tap; step += b.step_stride) {
        UNROLLED (k, (size_t)2 * MOST_VECTORS) {
            halves across[3][SIDE];
            UNROLLED (y, 3) {
                halves w[3];
                UNROLLED (i, 3)
                    w[i] = widen_pair(load_weights(&b, step + (3 * y + i) * tap, k % MOST_VECTORS),
                                      k / MOST_VECTORS);
                spread_weights(w[0], w[1], w[2], across[y], 1);
            }
            UNROLLED (i, SIDE)
                spread_weights(across[0][i], across[1][i], across[2][i], to + i * pitch,
                               SIDE * pitch);
            to++;
        }
    }
}

BF_INLINE void add_pair(ints pair, const halves *weights, ints sums[MOST_VECTORS])
{
    ints dots[MOST_VECTORS];
    UNROLLED (v, MOST_VECTORS) {
        dots[v] = (ints)_mm256_madd_epi16((__m256i)pair, (__m256i)weights[v]);
        IN_ORDER(dots[v]);
    }
    UNROLLED (v, MOST_VECTORS) {
        ints sum = wrapping_add(sums[v], dots[v]);
        IN_ORDER(sum);
        sums[v] = sum;
    }
}

BF_INLINE void multiply_point(const halves *x, const halves *w, size_t vectors, size_t tiles,
                              ints (*products)[POINTS][MOST_VECTORS], size_t point)
{
    ints sums[TILES_AT_ONCE][MOST_VECTORS] = {0};
    const halves *end = x + vectors * TILES_AT_ONCE;
    do {
        UNROLLED (k, HALVES / 2) {
            UNROLLED (t, tiles)
                add_pair(repeat_quad((const int16_t *)(x + t) + 2 * k), w, sums[t]);
            w += MOST_VECTORS;
        }
    } while ((x += TILES_AT_ONCE) != end);
    UNROLLED (t, tiles) {
        UNROLLED (v, MOST_VECTORS)
            products[t][point][v] = sums[t][v];
    }
}

/* `next` is the next strip's weights, or NULL. They are requested meanwhile, a share at a time. */
static __attribute__((noinline)) void multiply_tiles(const tile_block *block, size_t first,
                                                     size_t count, const char *next)
{
    const size_t vectors = block->a->channels / HALVES, lines = BF_CEIL_DIV(9 * vectors, 16);
    for (size_t point = 0; point < POINTS; point++) {
        const halves *x = block->inputs + point * block->input_pitch + first * vectors;
        const halves *w = block->weights + point * block->weight_pitch;
        for (size_t tile = 0; tile < count; tile += TILES_AT_ONCE, x += TILES_AT_ONCE * vectors) {
            for (size_t i = 0; next && i < lines; i++, next += 64)
                __builtin_prefetch(next, 0, 2);
            if (count - tile == 1)
                multiply_point(x, w, vectors, 1, block->products + tile, point);
            else
                multiply_point(x, w, vectors, TILES_AT_ONCE, block->products + tile, point);
        }
    }
}

/* The first or the second output along an axis, from four points `pitch` apart. */
BF_INLINE ints gather_output(const ints *points, size_t pitch, size_t which)
{
    words a = (words)points[which * pitch], b = (words)points[(which + 1) * pitch];
    words c = (words)points[(which + 2) * pitch];
    return (ints)(which ? a - b - c : a + b + c);
}

static __attribute__((noinline)) void write_tiles(const tile_block *block, const int_strip *shared,
                                                  size_t first, size_t count)
{
    const int_strip job = *shared;
    for (size_t tile = 0; tile < count; tile++) {
        UNROLLED (y, 2) {
            ints sums[2 * MOST_VECTORS];
            UNROLLED (v, MOST_VECTORS) {
                ints down[SIDE];
                UNROLLED (i, SIDE)
                    down[i] = gather_output(&block->products[tile][0][0] + i * MOST_VECTORS + v,
                                            (size_t)SIDE * MOST_VECTORS, y);
                UNROLLED (x, 2)
                    sums[x * MOST_VECTORS + v] =
                        wrapping_add(gather_output(down, 1, x) >> 2, job.start[v]);
            }
            write_tile(&job, MOST_VECTORS, block->rows[first + tile] + y * block->a->width, 2, sums,
                       false);
        }
    }
}

static void run_tile_block(const tile_block *block, const bf_panels *b, int_strip *job)
{
    for (size_t column = 0; column < b->columns; column += BF_PANEL) {
        job->b = strip_at(b, 1, column);
        load_columns(job);
        transform_weights(block, &job->b);
        for (size_t first = 0; first < block->count; first += CACHED_TILES) {
            size_t count = BF_MIN(block->count - first, CACHED_TILES);
            multiply_tiles(block, first, count,
                           first == 0 && job->b.to_next ? job->b.b + job->b.to_next : NULL);
            write_tiles(block, job, first, count);
        }
    }
}

/* The caller has decided that narrow products do not make gemm_u8 faster. */
static bool winograd(const bf_images *a, const bf_panels *b, const bf_int_output *out,
                     void *scratch)
{
    const size_t tiles = a->count * BF_CEIL_DIV(a->height, 2) * BF_CEIL_DIV(a->width, 2);
    if (a->channels % HALVES || a->channels > MOST_CHANNELS || b->columns % BF_PANEL ||
        a->height < 2 || a->width < 2 || tiles < FEWEST_TILES || out->kind == BF_OUTPUT_SUMS)
        return false;
    const size_t vectors = a->channels / HALVES;
    const size_t most =
        BF_CLAMP(BLOCK_BYTES / (POINTS * VECTOR_BYTES) / vectors, LEAST_BLOCK, MOST_TILES);
    const size_t size = BF_ROUND_UP(BF_CEIL_DIV(tiles, BF_CEIL_DIV(tiles, most)), TILES_AT_ONCE);
    tile_block block = {.a = a,
                        .input_pitch = size * vectors + 2,
                        .weight_pitch = a->channels / 2 * MOST_VECTORS + 2,
                        .products = scratch};
    block.weights = (halves *)(block.products + CACHED_TILES);
    block.inputs = block.weights + POINTS * block.weight_pitch;
    int_strip job = start_strips(&(bf_patches){0}, out);
    for (size_t first = 0; first < tiles; first += size) {
        block.count = BF_MIN(size, tiles - first);
        transform_inputs(&block, first);
        run_tile_block(&block, b, &job);
    }
    return true;
}

#endif
