/* How both products are cut up. A strip is a few vectors of B's columns. It stays in cache while
 * tiles of A's rows pass over it, each tile keeping all its sums in registers. */
#ifndef BF_VECTOR_TILES_H
#define BF_VECTOR_TILES_H

#include "worker/kernels/vector/output.h"

/* A column's step is four bytes in both products, so B is described here in bytes. */
typedef struct {
    const char *b;
    size_t panel_stride, step_stride;
    size_t column, width, vectors;
    size_t to_next; /* the distance to the weights that are wanted next, or 0; it may wrap around */
} strip;

BF_INLINE strip strip_at(const bf_panels *b, size_t element_size, size_t column)
{
    size_t left = b->columns - column, needed = BF_CEIL_DIV(left, LANES), vectors = MOST_VECTORS;
    while (vectors > needed)
        vectors /= 2;
    size_t panel_stride = b->panel_stride * element_size;
    const char *own = (const char *)b->b + column / BF_PANEL * panel_stride + column % BF_PANEL * 4;
    const size_t beyond = b->next ? (uintptr_t)b->next - (uintptr_t)own : 0;
    return (strip){.b = own,
                   .panel_stride = panel_stride,
                   .step_stride = b->step_stride * element_size,
                   .column = column,
                   .width = BF_MIN(left, vectors * LANES),
                   .vectors = vectors,
                   .to_next = left >= 2 * vectors * LANES
                                  ? vectors * LANES / BF_PANEL * panel_stride
                                  : beyond};
}

/* Vector `v` of the step that starts at `step`. */
BF_INLINE ints load_weights(const strip *b, const char *step, size_t v)
{
    return load(step + v * LANES / BF_PANEL * b->panel_stride + v * LANES % BF_PANEL * 4);
}

/* Where B is large, the first tile of each strip would wait for memory. So as the tiles pass over
 * one strip, they take turns to request the panels of the next. Gives the distance to request. */
BF_INLINE size_t look_ahead(const strip *b, size_t tile)
{
    return b->to_next ? b->to_next + tile % (MOST_VECTORS * LANES / BF_PANEL) * b->panel_stride : 0;
}

BF_INLINE void request(const char *from, size_t distance, size_t vectors)
{
    if (vectors == MOST_VECTORS)
        __builtin_prefetch((const void *)((uintptr_t)from + distance), 0, 2); // NOLINT(*int-to-ptr)
}

/* A large matrix of sums is far from the cache, and a tile's rows are too far apart for the
 * processor to foresee. Each is four bytes, and `first` counts those. */
BF_INLINE void request_sums(const void *sums, size_t first, size_t stride, size_t rows,
                            size_t vectors)
{
    UNROLLED (r, rows) {
        UNROLLED (line, BF_CEIL_DIV(vectors * VECTOR_BYTES, 64))
            request(sums, 4 * (first + r * stride) + 64 * line, MOST_VECTORS);
    }
}

/* Calls tile(arguments, row, rows) over all rows, with `rows` a constant. */
#define FOR_TILES(row_count, height, tile, ...)                                                    \
    do {                                                                                           \
        size_t row_ = 0;                                                                           \
        for (; row_ + (height) <= (row_count); row_ += (height))                                   \
            tile(__VA_ARGS__, row_, height);                                                       \
        if ((height) > 4 && row_ + 4 <= (row_count)) {                                             \
            tile(__VA_ARGS__, row_, 4);                                                            \
            row_ += 4;                                                                             \
        }                                                                                          \
        if (row_ + 2 <= (row_count)) {                                                             \
            tile(__VA_ARGS__, row_, 2);                                                            \
            row_ += 2;                                                                             \
        }                                                                                          \
        if (row_ < (row_count))                                                                    \
            tile(__VA_ARGS__, row_, 1);                                                            \
    } while (0)

#endif
