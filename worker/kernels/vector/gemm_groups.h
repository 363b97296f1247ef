#ifndef BF_VECTOR_GEMM_GROUPS_H
#define BF_VECTOR_GEMM_GROUPS_H

#include <assert.h>

#include "worker/kernels/vector/tiles.h"

/* A set defines this where products that are sure to add up in 16-bit pairs are cheaper. */
#ifndef HAS_SMALL_DOTS
BF_INLINE ints add_small_dots(ints sums, ints a, ints b)
{
    return add_dots(sums, a, b);
}
#endif

enum { GROUP_ROWS = 4 };

typedef struct {
    bf_patches a;
    strip b;
    bf_groups groups;
    bf_float_output out;
} group_strip;

BF_INLINE void sum_group(const group_strip *job, size_t vectors, bool small, size_t group,
                         const uint8_t *const *from, size_t rows, ints *sums)
{
    const bf_groups *g = &job->groups;
    const size_t first = group * g->steps, end = BF_MIN(first + g->steps, job->a.step_count);
    UNROLLED (v, vectors) {
        words codes = (words)load(g->sums + group * g->pitch + job->b.column + v * LANES);
        UNROLLED (r, rows)
            sums[r * vectors + v] = (ints)(codes * (uint32_t)(DOT_SHIFT - g->zero));
    }
    for (size_t s = first; s < end; s++) {
        ints weights[MOST_VECTORS];
        UNROLLED (v, vectors)
            weights[v] = load_weights(&job->b, job->b.b + s * job->b.step_stride, v);
        UNROLLED (r, rows) {
            ints x = repeat_quad(from[r] + job->a.steps[s]), *own = sums + r * vectors;
            UNROLLED (v, vectors)
                own[v] =
                    small ? add_small_dots(own[v], x, weights[v]) : add_dots(own[v], x, weights[v]);
        }
    }
}

BF_INLINE void group_tile(const group_strip *job, size_t vectors, bool small, size_t row,
                          size_t rows)
{
    const bf_groups *g = &job->groups;
    const uint8_t *from[GROUP_ROWS];
    floats totals[GROUP_ROWS * MOST_VECTORS];
    float *c = job->out.c + row * job->out.stride + job->b.column;
    UNROLLED (i, rows * vectors) {
        const size_t r = i / vectors, v = i % vectors;
        from[r] = (const uint8_t *)job->a.a + job->a.rows[row + r];
        totals[i] = start_floats(&job->out, c + r * job->out.stride + v * LANES,
                                 job->b.column + v * LANES, lanes_of(v, vectors, job->b.width));
    }
    if (job->out.accumulate)
        request_sums(c, rows * job->out.stride, job->out.stride, rows, vectors);
    for (size_t group = 0; group * g->steps < job->a.step_count; group++) {
        ints sums[GROUP_ROWS * MOST_VECTORS];
        sum_group(job, vectors, small, group, from, rows, sums);
        UNROLLED (i, rows * vectors) {
            const size_t r = i / vectors, v = i % vectors;
            floats scales = (floats)load(g->scales + group * g->pitch + job->b.column + v * LANES);
            float input = g->input_scales[(row + r) * g->row_step + group * g->group_step];
            totals[i] = fused(to_floats(sums[i]), scales * input, totals[i]);
        }
    }
    UNROLLED (i, rows * vectors) {
        const size_t r = i / vectors, v = i % vectors;
        floats real = clamp_floats(totals[i], all_floats(job->out.low), all_floats(job->out.high));
        store_some(c + r * job->out.stride + v * LANES, (ints)real,
                   lanes_of(v, vectors, job->b.width));
    }
}

#define GROUP_SHAPE(name, vectors, small)                                                          \
    static __attribute__((noinline)) void name(const group_strip *shared)                          \
    {                                                                                              \
        const group_strip job = *shared;                                                           \
        FOR_TILES(job.a.row_count, GROUP_ROWS, group_tile, &job, vectors, small);                  \
    }

GROUP_SHAPE(groups_by_one, 1, false)
GROUP_SHAPE(groups_by_most, MOST_VECTORS, false)
#ifdef HAS_SMALL_DOTS
GROUP_SHAPE(small_groups_by_most, MOST_VECTORS, true)
#endif

static void gemm_groups(const bf_patches *a, const bf_panels *b, const bf_groups *groups,
                        const bf_float_output *out)
{
    assert(groups->steps > 0 && groups->pitch >= BF_ROUND_UP(b->columns, BF_PANEL));
    void (*by_most)(const group_strip *) = groups_by_most;
#ifdef HAS_SMALL_DOTS
    if (groups->largest_pair > 0 && groups->largest_pair <= INT16_MAX)
        by_most = small_groups_by_most;
#endif
    group_strip job = {.a = *a, .groups = *groups, .out = *out};
    for (size_t column = 0; column < b->columns; column += job.b.width) {
        job.b = strip_at(b, 1, column);
        if (job.b.vectors == MOST_VECTORS) {
            by_most(&job);
        } else {
            job.b.width = BF_MIN(job.b.width, (size_t)LANES);
            groups_by_one(&job);
        }
    }
}

#endif
