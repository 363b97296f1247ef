/* 3 x 3 convolutions of one or two vectors of columns. The general tiles load a step of A for each
 * product or two there, and wait for those loads. Here a tile is neighbours in a line of the
 * output, and each step that is loaded serves the three whose windows hold it.
 *
 * For sets with 32 registers, and no DOT_SHIFT. */
#ifndef BF_VECTOR_SLIDING_H
#define BF_VECTOR_SLIDING_H

#include "worker/kernels/vector/gemm_u8.h"

enum { SLIDING_SUMS = 16 };

BF_INLINE void sliding_tile(const int_strip *job, size_t vectors, const uint8_t *from,
                            size_t channels, size_t line, size_t row)
{
    const size_t pixels = SLIDING_SUMS / vectors, tap = channels / BF_QUAD * job->b.step_stride;
    ints sums[SLIDING_SUMS];
    UNROLLED (i, SLIDING_SUMS)
        sums[i] = job->start[i % vectors];
    for (size_t y = 0; y < 3; y++) {
        const char *step = job->b.b + 3 * y * tap;
        for (size_t c = 0; c < channels; c += BF_QUAD, step += job->b.step_stride) {
            ints weights[3][2];
            UNROLLED (i, 3 * vectors)
                weights[i / vectors][i % vectors] =
                    load_weights(&job->b, step + i / vectors * tap, i % vectors);
            const uint8_t *input = from + y * line + c;
            UNROLLED (p, pixels + 2) {
                const ints x = repeat_quad(input);
                input += channels;
                __asm__("" : "+r"(input)); /* or each pixel's offset would want a register */
                UNROLLED (i, 3 * vectors) {
                    const size_t output = p - i / vectors, own = output * vectors + i % vectors;
                    if (output < pixels)
                        sums[own] = add_dots(sums[own], x, weights[i / vectors][i % vectors]);
                }
            }
        }
    }
    write_tile(job, vectors, row, pixels, sums, true);
}

/* The last tile of a line overlaps the one before it. */
BF_INLINE void slide_lines(const int_strip *shared, size_t vectors, const bf_images a)
{
    const int_strip job = *shared;
    const size_t pixels = SLIDING_SUMS / vectors, line = (a.width + 2) * a.channels;
    for (size_t image = 0, row = 0; image < a.count; image++) {
        for (size_t y = 0; y < a.height; y++, row += a.width) {
            const uint8_t *from = a.codes + (image * (a.height + 2) + y) * line;
            for (size_t next = 0; next < a.width; next += pixels) {
                const size_t x = BF_MIN(next, a.width - pixels);
                sliding_tile(&job, vectors, from + x * a.channels, a.channels, line, row + x);
            }
        }
    }
}

#define SLIDING_SHAPE(vectors)                                                                     \
    static __attribute__((noinline)) void slide_by_##vectors(const int_strip *job,                 \
                                                             const bf_images *a)                   \
    {                                                                                              \
        slide_lines(job, vectors, *a);                                                             \
    }

SLIDING_SHAPE(1)
SLIDING_SHAPE(2)

static bool slide_windows(const bf_images *a, const bf_panels *b, const bf_int_output *out)
{
    if ((b->columns != LANES && b->columns != (size_t)2 * LANES) || a->channels % BF_QUAD)
        return false;
    int_strip job = start_strips(&(bf_patches){0}, out);
    job.b = strip_at(b, 1, 0);
    const size_t pixels = SLIDING_SUMS / job.b.vectors;
    if (!is_dense(&job) || a->width < pixels || 4 * BF_ROUND_UP(a->width, pixels) > 5 * a->width)
        return false;
    load_columns(&job);
    (job.b.vectors == 1 ? slide_by_1 : slide_by_2)(&job, a);
    return true;
}

#endif
