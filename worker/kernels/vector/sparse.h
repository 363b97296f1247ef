/* Products that pass over the steps of A that are zero, as most are after a deep network's later
 * Relus. Rows differ in those, so a tile is one row of eight vectors, and each weight is loaded for
 * one product. That is as fast as the dense tiles only from the fastest cache, so a block of rows
 * takes a chunk of the steps at a time, with its sums waiting in between.
 *
 * A set that includes this has no DOT_SHIFT, and defines:
 *   nonzero_lanes(x)               a bit for each lane that has any set
 *   add_sparse_dots(sums, a, b)    add_dots, for the outputs that densest_codes accepts
 *   densest_codes(out)             the share of nonzero steps up to which integers gain */
#ifndef BF_VECTOR_SPARSE_H
#define BF_VECTOR_SPARSE_H

#include "worker/kernels/vector/gemm_f32.h"
#include "worker/kernels/vector/gemm_u8.h"

enum {
    SPARSE_VECTORS = 8,
    SPARSE_WIDTH = SPARSE_VECTORS * LANES,
    CHUNK_STEPS = 64,
    BLOCK_ROWS = 100,
    FEWEST_SPARSE_ROWS = 16, /* fewer wait for their weights either way */
    SAMPLED_ROWS = 12,
    SPARSE_PANELS = SPARSE_WIDTH / BF_PANEL,
};

_Static_assert(DOT_SHIFT == 0 && BF_SPARSE_COLUMNS % SPARSE_WIDTH == 0, "the set suits");

static const double densest_floats = 0.62;

/* Rows [first, first + count) of the product, in SPARSE_WIDTH of its columns. */
typedef struct {
    const bf_patches *a;
    size_t unit; /* the bytes in an element of A */
    strip b;     /* the first of those columns */
    size_t first, count;
    size_t beyond; /* the distance to the weights that follow the last step's, or 0 */
    ints sums[BLOCK_ROWS][SPARSE_VECTORS];
} sparse_block;

BF_INLINE uint64_t nonzero_steps(const char *inputs, size_t count)
{
    uint64_t found = 0;
    UNROLLED (i, CHUNK_STEPS / LANES)
        if (i * LANES < count)
            found |= (uint64_t)nonzero_lanes(load(inputs + i * VECTOR_BYTES)) << i * LANES;
    return found;
}

BF_INLINE const char *step_at(const bf_patches *a, size_t unit, size_t row, size_t step)
{
    return (const char *)a->a + ((ptrdiff_t)a->rows[row] + a->steps[step]) * (ptrdiff_t)unit;
}

/* Whether a vector's worth of steps can always be loaded at once. */
static bool has_whole_vectors(const bf_patches *a, size_t unit)
{
    ints ramp, odd = {0};
    UNROLLED (i, LANES)
        ramp[i] = (int32_t)(i * BF_QUAD / unit);
    for (size_t s = 0; s + LANES <= a->step_count; s += LANES)
        odd |= load(a->steps + s) ^ wrapping_add(all_ints(a->steps[s]), ramp);
    return a->step_count % LANES == 0 && !nonzero_lanes(odd);
}

static bool is_sparse(const bf_patches *a, size_t columns, const bf_int_output *codes)
{
    const size_t unit = codes ? 1 : sizeof(float);
    const double densest = codes ? densest_codes(codes) : densest_floats;
    if (densest == 0 || columns < SPARSE_WIDTH || a->row_count < FEWEST_SPARSE_ROWS ||
        a->step_count < CHUNK_STEPS || !has_whole_vectors(a, unit))
        return false;
    size_t nonzero = 0;
    for (size_t i = 0; i < SAMPLED_ROWS; i++) {
        /* Spaced by the golden ratio, so as to follow no row or column of an image. */
        const uint32_t place = (uint32_t)(i + 1) * 0x9e3779b9U;
        const size_t row = (size_t)((uint64_t)place * a->row_count >> 32);
        for (size_t s = 0; s < a->step_count; s += LANES)
            nonzero += (size_t)__builtin_popcountll(nonzero_steps(step_at(a, unit, row, s), LANES));
    }
    return (double)nonzero < densest * (double)(SAMPLED_ROWS * a->step_count);
}

BF_INLINE void add_steps(const char *const *panels, const char *inputs, uint64_t steps, bool coded,
                         ints *waiting)
{
    ints sums[SPARSE_VECTORS];
    UNROLLED (v, SPARSE_VECTORS)
        sums[v] = waiting[v];
    for (; steps; steps &= steps - 1) {
        const size_t s = (unsigned)__builtin_ctzll(steps);
        const ints x = repeat_quad(inputs + s * BF_QUAD);
        UNROLLED (v, SPARSE_VECTORS) {
            const ints w =
                load(panels[v * LANES / BF_PANEL] + s * BF_STEP_BYTES + v * LANES % BF_PANEL * 4);
            sums[v] = coded ? add_sparse_dots(sums[v], x, w)
                            : (ints)fused((floats)x, (floats)w, (floats)sums[v]);
        }
    }
    UNROLLED (v, SPARSE_VECTORS)
        waiting[v] = sums[v];
}

/* Meanwhile the rows request the weights that are `ahead` of the chunk's. */
BF_INLINE void add_chunk(sparse_block *block, size_t first_step, size_t count, size_t ahead,
                         bool coded)
{
    const size_t unit = coded ? 1 : sizeof(float), rows = block->count;
    const size_t share = ahead ? BF_CEIL_DIV((size_t)CHUNK_STEPS * BF_STEP_BYTES, rows) : 0;
    const char *panels[SPARSE_PANELS], *inputs[BLOCK_ROWS];
    uint64_t wanted[BLOCK_ROWS];
    for (size_t r = 0; r < rows; r++) {
        inputs[r] = step_at(block->a, unit, block->first + r, first_step);
        wanted[r] = nonzero_steps(inputs[r], count);
    }
    UNROLLED (i, SPARSE_PANELS) {
        panels[i] = block->b.b + i * block->b.panel_stride + first_step * BF_STEP_BYTES;
        __asm__("" : "+r"(panels[i])); /* or each step would work them out again */
    }
    for (size_t r = 0, requested = 0; r < rows; r++) {
        for (; requested < (r + 1) * share; requested += BF_STEP_BYTES) {
            UNROLLED (i, SPARSE_PANELS)
                request(panels[i], ahead + requested, MOST_VECTORS);
        }
        add_steps(panels, inputs[r], wanted[r], coded, block->sums[r]);
    }
}

/* A chunk's steps are neighbours in A. */
static size_t chunk_length(const bf_patches *a, size_t unit, size_t first)
{
    size_t count = LANES;
    while (count < CHUNK_STEPS && first + count < a->step_count &&
           a->steps[first + count] - a->steps[first] == (int32_t)(count * BF_QUAD / unit))
        count += LANES;
    return count;
}

static __attribute__((noinline)) void add_chunks(sparse_block *block)
{
    const size_t steps = block->a->step_count;
    const bool last = block->first + block->count == block->a->row_count;
    for (size_t s = 0, count; s < steps; s += count) {
        count = chunk_length(block->a, block->unit, s);
        /* Only the first block of rows has to wait for memory, and the last prepares the next. */
        size_t ahead = block->first == 0 ? count * BF_STEP_BYTES : 0;
        if (s + count == steps)
            ahead = last && block->beyond ? block->beyond - s * BF_STEP_BYTES : 0;
        if (block->unit == 1)
            add_chunk(block, s, count, ahead, true);
        else
            add_chunk(block, s, count, ahead, false);
    }
}

static void start_sparse_block(sparse_block *block, const bf_patches *a, const bf_panels *b,
                               size_t unit, size_t column)
{
    block->a = a;
    block->unit = unit;
    block->b = strip_at(b, unit, column);
    const strip last = strip_at(b, unit, column + SPARSE_WIDTH - (size_t)MOST_VECTORS * LANES);
    block->beyond = last.to_next ? (size_t)(last.b - block->b.b) + last.to_next : 0;
    block->first = block->count = 0;
}

/* The blocks are about even. False after the last. */
static bool next_rows(sparse_block *block)
{
    block->first += block->count;
    const size_t left = block->a->row_count - block->first;
    block->count = left ? BF_CEIL_DIV(left, BF_CEIL_DIV(left, BLOCK_ROWS)) : 0;
    return left > 0;
}

static __attribute__((noinline)) void write_sparse_codes(const sparse_block *block,
                                                         const int_strip *shared, size_t vector)
{
    const int_strip job = *shared;
    for (size_t r = 0; r < block->count; r++) {
        ints sums[MOST_VECTORS];
        UNROLLED (v, MOST_VECTORS)
            sums[v] = wrapping_add(block->sums[r][vector + v], job.start[v]);
        write_tile(&job, MOST_VECTORS, block->first + r, 1, sums, false);
    }
}

static void sparse_u8(const bf_patches *a, const bf_panels *b, const bf_int_output *out)
{
    int_strip job = start_strips(a, out);
    sparse_block block;
    size_t column = 0;
    for (; column + SPARSE_WIDTH <= b->columns; column += SPARSE_WIDTH) {
        for (start_sparse_block(&block, a, b, 1, column); next_rows(&block);) {
            memset(block.sums, 0, block.count * sizeof block.sums[0]);
            add_chunks(&block);
            for (size_t v = 0; v < SPARSE_VECTORS; v += MOST_VECTORS) {
                job.b = strip_at(b, 1, column + v * LANES);
                load_columns(&job);
                write_sparse_codes(&block, &job, v);
            }
        }
    }
    run_int_strips(&job, b, column);
}

/* A product of 0 that was left out would have turned a sum of -0 into 0. Nothing else can differ.
 */
static bool has_negative_zero(const ints *sums)
{
    ints found = {0};
    UNROLLED (v, SPARSE_VECTORS)
        found |= sums[v] == all_ints(INT32_MIN);
    return nonzero_lanes(found);
}

static void run_sparse_floats(sparse_block *block, const bf_panels *b, bf_float_output out)
{
    const size_t column = block->b.column;
    const floats low = all_floats(out.low), high = all_floats(out.high);
    out.c += block->first * out.stride;
    for (size_t r = 0; r < block->count; r++) {
        UNROLLED (v, SPARSE_VECTORS)
            block->sums[r][v] = (ints)start_floats(
                &out, out.c + r * out.stride + column + v * LANES, column + v * LANES, LANES);
    }
    add_chunks(block);
    for (size_t r = 0; r < block->count; r++, out.c += out.stride) {
        if (has_negative_zero(block->sums[r])) {
            bf_patches one = *block->a;
            one.rows += block->first + r;
            one.row_count = 1;
            run_float_strips(&one, b, &out, column, column + SPARSE_WIDTH);
            continue;
        }
        UNROLLED (v, SPARSE_VECTORS)
            store(out.c + column + v * LANES,
                  (ints)clamp_floats((floats)block->sums[r][v], low, high));
    }
}

static void sparse_f32(const bf_patches *a, const bf_panels *b, const bf_float_output *out)
{
    sparse_block block;
    size_t column = 0;
    for (; column + SPARSE_WIDTH <= b->columns; column += SPARSE_WIDTH)
        for (start_sparse_block(&block, a, b, sizeof(float), column); next_rows(&block);)
            run_sparse_floats(&block, b, *out);
    run_float_strips(a, b, out, column, b->columns);
}

#define SPARSE_KERNELS .is_sparse = is_sparse, .sparse_f32 = sparse_f32, .sparse_u8 = sparse_u8

#endif
