#ifndef BF_VECTOR_GEMM_F32_H
#define BF_VECTOR_GEMM_F32_H

#include "worker/kernels/vector/tiles.h"

BF_INLINE void float_tile(const bf_patches *a, const strip *b, const bf_float_output *out,
                          size_t vectors, size_t row, size_t rows)
{
    float *c = out->c + row * out->stride + b->column;
    const float *from[MOST_ROWS];
    floats sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED (r, rows) {
        from[r] = (const float *)a->a + a->rows[row + r];
        UNROLLED (v, vectors)
            sums[r][v] = start_floats(out, c + r * out->stride + v * LANES, b->column + v * LANES,
                                      lanes_of(v, vectors, b->width));
    }
    if (out->accumulate)
        request_sums(c, rows * out->stride, out->stride, rows, vectors);
    const char *step = b->b;
    const size_t ahead = look_ahead(b, row / rows);
    for (size_t s = 0; s < a->step_count; s++, step += b->step_stride) {
        request(step, ahead, vectors);
        floats weights[MOST_VECTORS];
        UNROLLED (v, vectors)
            weights[v] = (floats)load_weights(b, step, v);
        UNROLLED (r, rows) {
            floats x = all_floats(from[r][a->steps[s]]);
            UNROLLED (v, vectors)
                sums[r][v] = fused(x, weights[v], sums[r][v]);
        }
    }
    floats low = all_floats(out->low), high = all_floats(out->high);
    UNROLLED (r, rows) {
        UNROLLED (v, vectors)
            store_some(c + r * out->stride + v * LANES, (ints)clamp_floats(sums[r][v], low, high),
                       lanes_of(v, vectors, b->width));
    }
}

/* The arguments are copies, which stores to the output cannot be suspected of changing. */
static __attribute__((noinline)) void float_strip(bf_patches a, strip b, bf_float_output out)
{
    if (b.vectors == MOST_VECTORS)
        FOR_TILES(a.row_count, FLOAT_ROWS(MOST_VECTORS), float_tile, &a, &b, &out, MOST_VECTORS);
    else if (b.vectors == 1)
        FOR_TILES(a.row_count, FLOAT_ROWS(1), float_tile, &a, &b, &out, 1);
    else if (MOST_VECTORS > 2)
        FOR_TILES(a.row_count, FLOAT_ROWS(2), float_tile, &a, &b, &out, 2);
}

/* A deep strip goes in parts that fit in cache. Sums wait in the output, which changes no bit. */
static void float_parts(const bf_patches *a, const strip *b, const bf_float_output *out)
{
    enum { CACHED_STEPS = 640 };
    size_t first = 0;
    do {
        bf_patches part = *a;
        strip weights = *b;
        bf_float_output so_far = *out;
        part.steps += first;
        part.step_count = BF_MIN(a->step_count - first, CACHED_STEPS);
        weights.b += first * b->step_stride;
        so_far.accumulate |= first > 0;
        first += part.step_count;
        if (first < a->step_count) {
            so_far.low = -INFINITY;
            so_far.high = INFINITY;
        }
        float_strip(part, weights, so_far);
    } while (first < a->step_count);
}

static void run_float_strips(const bf_patches *a, const bf_panels *b, const bf_float_output *out,
                             size_t column, size_t end)
{
    while (column < end) {
        strip columns = strip_at(b, sizeof(float), column);
        float_parts(a, &columns, out);
        column += columns.width;
    }
}

static void gemm_f32(const bf_patches *a, const bf_panels *b, const bf_float_output *out)
{
    run_float_strips(a, b, out, 0, b->columns);
}

#endif
