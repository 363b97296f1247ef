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
    const char *step = b->b;
    for (size_t s = 0; s < a->step_count; s++, step += b->step_stride) {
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
static void float_strip(bf_patches a, strip b, bf_float_output out)
{
    if (b.vectors == MOST_VECTORS)
        FOR_TILES(a.row_count, FLOAT_ROWS(MOST_VECTORS), float_tile, &a, &b, &out, MOST_VECTORS);
    else if (b.vectors == 1)
        FOR_TILES(a.row_count, FLOAT_ROWS(1), float_tile, &a, &b, &out, 1);
    else if (MOST_VECTORS > 2)
        FOR_TILES(a.row_count, FLOAT_ROWS(2), float_tile, &a, &b, &out, 2);
}

static void gemm_f32(const bf_patches *a, const bf_panels *b, const bf_float_output *out)
{
    for (size_t column = 0; column < b->columns;) {
        strip part = strip_at(b, sizeof(float), column);
        float_strip(*a, part, *out);
        column += part.width;
    }
}

#endif
