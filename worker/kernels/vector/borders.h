/* 3 x 3 convolutions of small images that are padded with zeros. A pixel on an edge has three taps
 * in the padding, which add nothing, so each edge gets tiles of its own that leave them out:
 *
 *     T T T R
 *     L . . R      What does not fill a tile goes with the middle.
 *     L . . R
 *     L B B B
 *
 * For sets with tiles of 6 x 4 vectors, and no DOT_SHIFT. */
#ifndef BF_VECTOR_BORDERS_H
#define BF_VECTOR_BORDERS_H

#include "worker/kernels/vector/gemm_u8.h"

enum { TAPS = 3, EDGES = 4, MIDDLE_REGION = EDGES, REGION_ROWS = 6, REGION_VECTORS = 4 };

_Static_assert(INT_ROWS(REGION_VECTORS) == REGION_ROWS && DOT_SHIFT == 0, "the tiles suit");

typedef struct {
    uint32_t patch, row; /* where its patch starts, and its row of the output */
} pixel;

typedef struct {
    size_t top, bottom, left, right; /* the taps that count */
    size_t count;
    pixel *pixels;
} region;

BF_INLINE void region_tile(const int_strip *job, const bf_images *a, const region *r, size_t first,
                           size_t rows, size_t tile)
{
    const size_t line = (a->width + 2) * a->channels, ahead = look_ahead(&job->b, tile);
    const uint8_t *from[REGION_ROWS];
    ints sums[REGION_ROWS * REGION_VECTORS];
    UNROLLED (i, rows) {
        from[i] = a->codes + r->pixels[first + i].patch;
        UNROLLED (v, REGION_VECTORS)
            sums[i * REGION_VECTORS + v] = job->start[v];
    }
    for (size_t y = r->top; y < r->bottom; y++) {
        const char *step =
            job->b.b + (y * TAPS + r->left) * (a->channels / BF_QUAD) * job->b.step_stride;
        const size_t end = y * line + r->right * a->channels;
        for (size_t at = y * line + r->left * a->channels; at < end;
             at += BF_QUAD, step += job->b.step_stride) {
            request(step, ahead, REGION_VECTORS);
            ints weights[REGION_VECTORS];
            UNROLLED (v, REGION_VECTORS)
                weights[v] = load_weights(&job->b, step, v);
            UNROLLED (i, rows) {
                const ints x = repeat_quad(from[i] + at);
                UNROLLED (v, REGION_VECTORS)
                    sums[i * REGION_VECTORS + v] =
                        add_dots(sums[i * REGION_VECTORS + v], x, weights[v]);
            }
        }
    }
    UNROLLED (i, rows)
        write_tile(job, REGION_VECTORS, r->pixels[first + i].row, 1, sums + i * REGION_VECTORS,
                   true);
}

#define REGION_SHAPE(rows)                                                                         \
    static __attribute__((noinline)) void region_by_##rows(                                        \
        const int_strip *shared, const bf_images *a, const region *r, size_t first, size_t tile)   \
    {                                                                                              \
        const int_strip job = *shared;                                                             \
        region_tile(&job, a, r, first, rows, tile);                                                \
    }

REGION_SHAPE(5)
REGION_SHAPE(6)

static bool has_zero_border(const bf_images *a)
{
    const size_t width = a->width + 2, height = a->height + 2;
    uint8_t any = 0;
    for (size_t line = 0; line < a->count * height && !any; line++) {
        const bool outer = line % height == 0 || line % height == height - 1;
        for (size_t x = 0; x < width; x += outer ? 1 : width - 1)
            for (size_t c = 0; c < a->channels; c++)
                any |= a->codes[(line * width + x) * a->channels + c];
    }
    return !any;
}

static size_t region_at(const bf_images *a, size_t y, size_t x)
{
    const bool top = y == 0, right = x == a->width - 1, bottom = y == a->height - 1, left = x == 0;
    return top && !right      ? 0
           : right && !bottom ? 1
           : bottom && !left  ? 2
           : left             ? 3
                              : MIDDLE_REGION;
}

/* Each region has room for all the pixels. */
static void divide_pixels(const bf_images *a, pixel *room, region regions[EDGES + 1])
{
    size_t row = 0;
    for (size_t i = 0; i <= EDGES; i++)
        regions[i] = (region){i == 0, TAPS - (i == 2),
                              i == 3, TAPS - (i == 1),
                              0,      room + i * a->count * a->height * a->width};
    for (size_t image = 0; image < a->count; image++) {
        for (size_t y = 0; y < a->height; y++) {
            for (size_t x = 0; x < a->width; x++) {
                region *own = &regions[region_at(a, y, x)];
                const size_t place = (image * (a->height + 2) + y) * (a->width + 2) + x;
                own->pixels[own->count++] =
                    (pixel){(uint32_t)(place * a->channels), (uint32_t)row++};
            }
        }
    }
    region *middle = &regions[MIDDLE_REGION];
    for (region *edge = regions; edge < middle; edge++)
        while (edge->count % REGION_ROWS)
            middle->pixels[middle->count++] = edge->pixels[--edge->count];
}

static bool skip_borders(const bf_images *a, const bf_panels *b, const bf_int_output *out,
                         void *scratch)
{
    /* A middle of 25 pixels or more makes tiles of 5 and 6. Larger images have too little edge. */
    enum { LEAST_SIDE = 7, MOST_SIDE = 28 };
    if (out->kind != BF_OUTPUT_CODES || a->channels % BF_QUAD ||
        b->columns % ((size_t)REGION_VECTORS * LANES) || BF_MIN(a->height, a->width) < LEAST_SIDE ||
        BF_MIN(a->height, a->width) > MOST_SIDE ||
        (EDGES + 1) * a->count * a->height * a->width * sizeof(pixel) > BF_SCRATCH_BYTES ||
        !has_zero_border(a))
        return false;
    region regions[EDGES + 1];
    divide_pixels(a, scratch, regions);
    int_strip job = start_strips(&(bf_patches){0}, out);
    for (size_t column = 0; column < b->columns; column += job.b.width) {
        job.b = strip_at(b, 1, column);
        load_columns(&job);
        /* The middle goes first, since its tiles request all of the next strip. */
        for (size_t i = EDGES + 1, tile = 0; i-- > 0;) {
            for (size_t first = 0; first < regions[i].count; tile++) {
                const bool whole = (regions[i].count - first) % REGION_ROWS == 0;
                (whole ? region_by_6 : region_by_5)(&job, a, &regions[i], first, tile);
                first += whole ? REGION_ROWS : REGION_ROWS - 1;
            }
        }
    }
    return true;
}

#endif
