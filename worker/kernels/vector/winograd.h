/* 3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3): a tile of 16 outputs takes 36 products of
 * 16-bit numbers in place of 144 of bytes. With the weights times 24 along both axes everything is
 * an integer, and each sum comes out times 576, modulo 2^32. That leaves it exact to 26 bits.
 *
 * Weights are transformed a piece at a time, from the panels that gemm_u8 reads. Kept transformed
 * they would be 8 times the size, and slower to fetch than to make.
 *
 * A set that includes this defines TILES_AT_ONCE, a multiple of 4, and:
 *   widen_codes(from)              half a vector of bytes, as 16-bit numbers
 *   widen_pair(quads, pair)        the first or the second two of each lane's int8, likewise
 *   add_pair_dots(sums, a, b)      each lane gains the two products of its 16-bit numbers */
#ifndef BF_VECTOR_WINOGRAD_H
#define BF_VECTOR_WINOGRAD_H

#include "worker/kernels/vector/gemm_u8.h"

enum {
    TILE = 4,
    SIDE = TILE + 2, /* of a tile's input */
    POINTS = SIDE * SIDE,
    EXACT_SUMS = 1 << 25,
    HALVES = VECTOR_BYTES / 2,
    WIDE = 2,           /* vectors of columns in a strip */
    DEEP = 64 / HALVES, /* vectors of channels whose weights are transformed together */
    MOST_TILES = 56,    /* in a block, which shares transformed weights */
    MOST_PARCELS = 160 / TILES_AT_ONCE, /* in a block: 720 KiB, and their spare lines */
    /* Each pitch is a cache line more than it needs, so that the points fall in different sets. */
    LINE_VECTORS = 64 / VECTOR_BYTES,
    INPUT_PITCH = DEEP * TILES_AT_ONCE + LINE_VECTORS,
    PARCEL = POINTS * INPUT_PITCH, /* the inputs of a group of tiles, in DEEP vectors of channels */
    WEIGHT_PITCH = DEEP * LANES * WIDE + LINE_VECTORS,
    PRODUCT_PITCH = MOST_TILES * WIDE + LINE_VECTORS,
};

_Static_assert((MOST_PARCELS * PARCEL + POINTS * (WEIGHT_PITCH + PRODUCT_PITCH)) * VECTOR_BYTES <=
                   BF_SCRATCH_BYTES,
               "a block fits");

typedef struct {
    const bf_images *a;
    size_t count, rows[MOST_TILES]; /* the tiles, and the first output row of each */
    size_t groups;                  /* of TILES_AT_ONCE */
    halves *inputs;                 /* [DEEP vectors of channels][group][point][vector][tile] */
    halves *weights;                /* [point][pair of channels][vector of columns] */
    ints *products;                 /* [point][tile][vector of columns] */
} tile_block;

/* At the first point. */
BF_INLINE halves *inputs_at(const tile_block *block, size_t vector, size_t tile)
{
    return block->inputs + (vector / DEEP * block->groups + tile / TILES_AT_ONCE) * PARCEL +
           vector % DEEP * TILES_AT_ONCE + tile % TILES_AT_ONCE;
}

BF_INLINE void spread_inputs(const halves x[SIDE], halves *out, size_t pitch)
{
    const halves even = x[4] - x[2], odd = (x[3] - x[1]) * 2;
    const halves a = x[2] * 4 - x[4], b = x[1] * 4 - x[3];
    out[0] = (x[0] - x[2]) * 4 + even;
    out[pitch] = a + b;
    out[2 * pitch] = a - b;
    out[3 * pitch] = even + odd;
    out[4 * pitch] = even - odd;
    out[5 * pitch] = x[5] - x[3] - odd * 2;
}

/* Inlined, its 36 addresses would each become a variable of the caller's loops. */
static __attribute__((noinline)) void transform_tile(const uint8_t *from, size_t channels,
                                                     size_t line, halves *to)
{
    halves across[SIDE][SIDE];
    UNROLLED (y, SIDE) {
        halves x[SIDE];
        UNROLLED (i, SIDE)
            x[i] = widen_codes(from + y * line + i * channels);
        spread_inputs(x, &across[0][y], SIDE);
    }
    UNROLLED (i, SIDE)
        spread_inputs(across[i], to + i * INPUT_PITCH, (size_t)SIDE * INPUT_PITCH);
}

/* The last tile of a line overlaps the one before it. */
static __attribute__((noinline)) void transform_inputs(tile_block *block, size_t first)
{
    const bf_images a = *block->a;
    const size_t across = BF_CEIL_DIV(a.width, TILE), down = BF_CEIL_DIV(a.height, TILE);
    const size_t line = (a.width + 2) * a.channels, vectors = a.channels / HALVES;
    size_t image = first / across / down, i = first / across % down, j = first % across;
    for (size_t tile = 0; tile < block->count; tile++) {
        size_t y = BF_MIN(TILE * i, a.height - TILE), x = BF_MIN(TILE * j, a.width - TILE);
        const uint8_t *from = a.codes + (image * (a.height + 2) + y) * line + x * a.channels;
        block->rows[tile] = (image * a.height + y) * a.width + x;
        for (size_t v = 0; v < vectors; v++)
            transform_tile(from + v * HALVES, a.channels, line, inputs_at(block, v, tile));
        j = j + 1 < across ? j + 1 : 0;
        i = j ? i : i + 1 < down ? i + 1 : 0;
        image += i == 0 && j == 0;
    }
}

/* Point `which` along an axis. The last is a quarter of what it should be, to fit 16 bits. */
BF_INLINE halves spread_weights(halves w0, halves w1, halves w2, size_t which)
{
    switch (which) {
    case 0:
        return w0 * 6;
    case 1:
        return (w0 + w2) * 4 + w1 * 4;
    case 2:
        return (w0 + w2) * 4 - w1 * 4;
    case 3:
        return w0 + w2 * 4 + w1 * 2;
    case 4:
        return w0 + w2 * 4 - w1 * 2;
    default:
        return w2 * 6;
    }
}

/* For `depth` vectors of channels, from vector `start`. */
static __attribute__((noinline)) void
transform_weights(const tile_block *block, const strip *shared, size_t start, size_t depth)
{
    const strip b = *shared;
    const size_t tap = block->a->channels / BF_QUAD * b.step_stride;
    const char *step = b.b + start * (HALVES / BF_QUAD) * b.step_stride;
    halves *to = block->weights;
    for (size_t s = 0; s < depth * (HALVES / BF_QUAD); s++, step += b.step_stride) {
        for (size_t k = 0; k < (size_t)2 * WIDE; k++, to++) {
            halves w[9];
            UNROLLED (i, 9) {
                __builtin_prefetch(step + i * tap + k % WIDE * LANES / BF_PANEL * b.panel_stride +
                                   (2 + k / WIDE) * b.step_stride);
                w[i] = widen_pair(load_weights(&b, step + i * tap, k % WIDE), k / WIDE);
            }
            UNROLLED (y, SIDE) {
                halves row[3];
                UNROLLED (i, 3)
                    row[i] = spread_weights(w[i], w[3 + i], w[6 + i], y);
                UNROLLED (x, SIDE)
                    to[(y * SIDE + x) * WEIGHT_PITCH] = spread_weights(row[0], row[1], row[2], x);
            }
        }
    }
}

BF_INLINE void multiply_group(const halves *x, const halves *w, size_t depth, size_t tiles,
                              bool adds, ints *products)
{
    ints sums[TILES_AT_ONCE * WIDE];
    UNROLLED (i, tiles * WIDE)
        sums[i] = adds ? products[i] : (ints){0};
    for (const halves *end = x + depth * TILES_AT_ONCE; x != end; x += TILES_AT_ONCE) {
        UNROLLED (k, LANES) {
            UNROLLED (t, tiles) {
                const ints pair = repeat_quad((const int16_t *)(x + t) + 2 * k);
                UNROLLED (v, WIDE)
                    sums[t * WIDE + v] = add_pair_dots(sums[t * WIDE + v], pair, w[k * WIDE + v]);
            }
        }
        w += (size_t)LANES * WIDE;
    }
    UNROLLED (i, tiles * WIDE)
        products[i] = sums[i];
}

/* Meanwhile the panels that come next are requested, a share at each point. */
static __attribute__((noinline)) void multiply_tiles(const tile_block *block, const strip *b,
                                                     size_t start, size_t depth)
{
    const size_t vectors = block->a->channels / HALVES, steps = HALVES / BF_QUAD;
    const size_t ahead =
        start + depth < vectors ? (start + depth) * steps * b->step_stride : b->to_next;
    for (size_t point = 0; point < POINTS; point++) {
        for (size_t s = point % 4; s < depth * steps; s += 4) {
            UNROLLED (panel, WIDE * LANES / BF_PANEL)
                request(b->b,
                        ahead + panel * b->panel_stride +
                            (point / 4 * vectors * steps + s) * b->step_stride,
                        MOST_VECTORS);
        }
        const halves *x = inputs_at(block, start, 0) + point * INPUT_PITCH;
        const halves *w = block->weights + point * WEIGHT_PITCH;
        for (size_t tile = 0; tile < block->count; tile += TILES_AT_ONCE, x += PARCEL) {
            ints *products = block->products + point * PRODUCT_PITCH + tile * WIDE;
            const size_t left = block->count - tile;
            if (left == 1)
                multiply_group(x, w, depth, 1, start > 0, products);
            else if (left <= 4)
                multiply_group(x, w, depth, 4, start > 0, products);
            else
                multiply_group(x, w, depth, TILES_AT_ONCE, start > 0, products);
        }
    }
}

BF_INLINE void gather_outputs(const words *m, size_t pitch, words *out, size_t out_pitch)
{
    const words near = m[pitch] + m[2 * pitch], across = m[pitch] - m[2 * pitch];
    const words far = m[3 * pitch] + m[4 * pitch], beyond = (m[3 * pitch] - m[4 * pitch]) * 2;
    out[0] = m[0] + near + far;
    out[out_pitch] = across + beyond;
    out[2 * out_pitch] = near + far * 4;
    out[3 * out_pitch] = across + (beyond + m[5 * pitch]) * 4;
}

/* Divides by 576: by 9 through its inverse modulo 2^32, and then by 64. */
BF_INLINE ints unscaled(words x)
{
    return (ints)(x * 0x38e38e39U) >> 6;
}

static __attribute__((noinline)) void write_tiles(const tile_block *block, const int_strip *shared)
{
    const int_strip job = *shared;
    for (size_t tile = 0; tile < block->count; tile++) {
        words down[TILE][WIDE][SIDE];
        UNROLLED (i, (size_t)SIDE * WIDE)
            gather_outputs(
                (const words *)block->products + i / WIDE * PRODUCT_PITCH + tile * WIDE + i % WIDE,
                (size_t)SIDE * PRODUCT_PITCH, &down[0][i % WIDE][i / WIDE], (size_t)WIDE * SIDE);
        for (size_t y = 0; y < TILE; y++) {
            words scaled[TILE * WIDE];
            ints sums[TILE * WIDE];
            UNROLLED (v, WIDE)
                gather_outputs(down[y][v], 1, scaled + v, WIDE);
            UNROLLED (i, (size_t)TILE * WIDE)
                sums[i] = wrapping_add(unscaled(scaled[i]), job.start[i % WIDE]);
            write_tile(&job, WIDE, block->rows[tile] + y * block->a->width, TILE, sums, false);
        }
    }
}

static void run_tile_block(const tile_block *block, const bf_panels *b, int_strip *job)
{
    const size_t vectors = block->a->channels / HALVES, width = (size_t)WIDE * LANES;
    for (size_t column = 0; column < b->columns; column += width) {
        bf_panels narrow = *b;
        narrow.columns = column + width;
        if (narrow.columns < b->columns)
            narrow.next = (const char *)b->b + narrow.columns / BF_PANEL * b->panel_stride;
        job->b = strip_at(&narrow, 1, column);
        load_columns(job);
        for (size_t start = 0; start < vectors; start += DEEP) {
            transform_weights(block, &job->b, start, BF_MIN(vectors - start, DEEP));
            multiply_tiles(block, &job->b, start, BF_MIN(vectors - start, DEEP));
        }
        write_tiles(block, job);
    }
}

/* In instructions for one vector of columns, where gemm_u8 takes `dot_cost` for each step. */
static bool winograd_pays(const bf_images *a, size_t columns, size_t tiles, size_t blocks,
                          double dot_cost)
{
    const double pairs = (double)a->channels / 2, inputs = (double)a->channels / (double)columns;
    const double own =
        (double)tiles * (POINTS * pairs + 200 + 150 * inputs) + (double)blocks * 250 * pairs;
    return 1.1 * own < (double)(a->count * a->height * a->width) * 9 * pairs / 2 * dot_cost;
}

static bool winograd(const bf_images *a, const bf_panels *b, const bf_int_output *out,
                     double dot_cost, void *scratch)
{
    const size_t parcels = BF_CEIL_DIV(a->channels / HALVES, DEEP); /* for each group */
    if (a->channels % HALVES || parcels > MOST_PARCELS || b->columns % ((size_t)WIDE * LANES) ||
        a->height < TILE || a->width < TILE || out->kind == BF_OUTPUT_SUMS ||
        out->largest_sum <= 0 || out->largest_sum >= EXACT_SUMS)
        return false;
    const size_t tiles = a->count * BF_CEIL_DIV(a->height, TILE) * BF_CEIL_DIV(a->width, TILE);
    const size_t fitting = MOST_PARCELS / parcels * TILES_AT_ONCE;
    const size_t blocks = BF_CEIL_DIV(tiles, BF_MIN(fitting, MOST_TILES));
    if (!winograd_pays(a, b->columns, tiles, blocks, dot_cost))
        return false;
    tile_block block = {.a = a, .products = scratch};
    block.groups = BF_CEIL_DIV(BF_CEIL_DIV(tiles, blocks), TILES_AT_ONCE);
    block.weights = (halves *)block.products + (size_t)POINTS * PRODUCT_PITCH;
    block.inputs = block.weights + (size_t)POINTS * WEIGHT_PITCH;
    int_strip job = start_strips(&(bf_patches){0}, out);
    for (size_t first = 0; first < tiles; first += block.count) {
        block.count = BF_MIN(block.groups * TILES_AT_ONCE, tiles - first);
        transform_inputs(&block, first);
        run_tile_block(&block, b, &job);
    }
    return true;
}

#endif
