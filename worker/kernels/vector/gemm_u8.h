#ifndef BF_VECTOR_GEMM_U8_H
#define BF_VECTOR_GEMM_U8_H

#include "worker/kernels/vector/tiles.h"

/* What all tiles of a strip share. */
typedef struct {
    bf_patches a;
    strip b;
    bf_int_output out;
    ints start[MOST_VECTORS];
    floats scales[MOST_VECTORS];
    coder codes, summed;
} int_strip;

/* A tile's sums lie row after row. */
BF_INLINE void multiply_tile(const int_strip *job, size_t vectors, size_t row, size_t rows,
                             ints *sums)
{
    const uint8_t *from[MOST_ROWS];
    UNROLLED (r, rows) {
        from[r] = (const uint8_t *)job->a.a + job->a.rows[row + r];
        UNROLLED (v, vectors)
            sums[r * vectors + v] = job->start[v];
    }
    const char *step = job->b.b;
    const size_t ahead = look_ahead(&job->b, row / rows);
    for (size_t s = 0; s < job->a.step_count; s++, step += job->b.step_stride) {
        request(step, ahead, vectors);
        ints weights[MOST_VECTORS];
        UNROLLED (v, vectors)
            weights[v] = load_weights(&job->b, step, v);
        UNROLLED (r, rows) {
            ints x = repeat_quad(from[r] + job->a.steps[s]);
            UNROLLED (v, vectors)
                sums[r * vectors + v] = add_dots(sums[r * vectors + v], x, weights[v]);
        }
    }
}

BF_INLINE void write_words(const int_strip *job, size_t vectors, size_t at, size_t rows,
                           const ints *sums, bf_output_kind kind)
{
    floats low = all_floats(job->out.low), high = all_floats(job->out.high);
    UNROLLED (i, rows * vectors) {
        size_t v = i % vectors, count = lanes_of(v, vectors, job->b.width);
        int32_t *c = (int32_t *)job->out.c + at + i / vectors * job->out.stride + v * LANES;
        if (kind == BF_OUTPUT_SUMS)
            store_some(c, wrapping_add(load_some(c, count), sums[i]), count);
        else
            store_some(c, (ints)clamp_floats(to_floats(sums[i]) * job->scales[v], low, high),
                       count);
    }
}

BF_INLINE floats add_residual(const int_strip *job, floats real, size_t at, size_t count)
{
    const bf_code_sum *sum = &job->out.sum;
    floats level = rounded(lesser(greater(real, job->codes.least), job->codes.most));
    floats x = level + (float)job->out.zero;
    floats y = to_floats(load_codes(job->out.residual + at, count));
    return fused(x, all_floats(sum->x_scale),
                 fused(y, all_floats(sum->y_scale), all_floats(sum->offset)));
}

/* Whether each vector of codes is whole, and in one piece in the output. */
BF_INLINE bool is_dense(const int_strip *job)
{
    return job->out.kind == BF_OUTPUT_CODES && job->b.width == job->b.vectors * LANES &&
           (job->b.vectors == 4 || job->out.stride == job->b.width);
}

/* Four vectors of sums make one of codes, which in a narrow tile spans several rows. */
BF_INLINE void write_codes(const int_strip *job, size_t vectors, size_t at, size_t rows,
                           const ints *sums, bool dense, bool residual)
{
    const size_t together = 4 / vectors, width = dense ? vectors * LANES : job->b.width;
    const size_t stride = dense && together > 1 ? width : job->out.stride;
    UNROLLED (group, BF_CEIL_DIV(rows, together)) {
        const size_t first = group * together, present = BF_MIN(rows - first, together);
        floats reals[4];
        UNROLLED (k, 4) {
            size_t r = first + BF_MIN(k / vectors, present - 1), v = k % vectors;
            reals[k] = to_floats(sums[r * vectors + v]) * job->scales[v];
            if (residual)
                reals[k] = add_residual(job, reals[k], at + r * stride + v * LANES,
                                        lanes_of(v, vectors, width));
        }
        bytes codes = in_order(encode(residual ? &job->summed : &job->codes, reals));
        uint8_t *c = (uint8_t *)job->out.c + at + first * stride;
        if (dense && present == together) {
            store(c, (ints)codes);
        } else {
            UNROLLED (r, present)
                store_piece(c + r * stride, codes, vectors * LANES, r, width);
        }
    }
}

BF_INLINE void write_tile(const int_strip *job, size_t vectors, size_t row, size_t rows,
                          const ints *sums, bool dense)
{
    size_t at = row * job->out.stride + job->b.column;
    if (!dense && job->out.kind == BF_OUTPUT_SUMS)
        write_words(job, vectors, at, rows, sums, BF_OUTPUT_SUMS);
    else if (!dense && job->out.kind == BF_OUTPUT_REALS)
        write_words(job, vectors, at, rows, sums, BF_OUTPUT_REALS);
    else if (job->out.residual)
        write_codes(job, vectors, at, rows, sums, dense, true);
    else
        write_codes(job, vectors, at, rows, sums, dense, false);
}

/* Does as many whole tiles as fit from `row` on, and returns the first row left. */
BF_INLINE size_t run_tiles(const int_strip *shared, size_t vectors, size_t rows, bool dense,
                           size_t row)
{
    if (vectors > MOST_VECTORS || rows > INT_ROWS(vectors))
        return row;
    const int_strip job = *shared; /* which stores to the output cannot be suspected of changing */
    for (; row + rows <= job.a.row_count; row += rows) {
        ints sums[MOST_ROWS * MOST_VECTORS];
        if (!dense && job.out.kind == BF_OUTPUT_SUMS)
            request_sums(job.out.c, (row + rows) * job.out.stride + job.b.column, job.out.stride,
                         rows, vectors);
        multiply_tile(&job, vectors, row, rows, sums);
        write_tile(&job, vectors, row, rows, sums, dense);
    }
    return row;
}

/* Each shape of tile gets a function to itself, or the compiler runs out of registers. */
#define TILE_SHAPE(name, vectors, rows, dense)                                                     \
    static __attribute__((noinline)) size_t name(const int_strip *job, size_t row)                 \
    {                                                                                              \
        return run_tiles(job, vectors, rows, dense, row);                                          \
    }

#define STRIP_SHAPE(vectors)                                                                       \
    TILE_SHAPE(dense_by_##vectors, vectors, INT_ROWS(vectors), true)                               \
    TILE_SHAPE(full_by_##vectors, vectors, INT_ROWS(vectors), false)                               \
    TILE_SHAPE(four_by_##vectors, vectors, 4, false)                                               \
    TILE_SHAPE(two_by_##vectors, vectors, 2, false)                                                \
    TILE_SHAPE(one_by_##vectors, vectors, 1, false)                                                \
    static void rows_by_##vectors(const int_strip *job, size_t row)                                \
    {                                                                                              \
        if (row + INT_ROWS(vectors) <= job->a.row_count)                                           \
            row = is_dense(job) ? dense_by_##vectors(job, row) : full_by_##vectors(job, row);      \
        if (INT_ROWS(vectors) > 4 && row + 4 <= job->a.row_count)                                  \
            row = four_by_##vectors(job, row);                                                     \
        if (row + 2 <= job->a.row_count)                                                           \
            row = two_by_##vectors(job, row);                                                      \
        if (row < job->a.row_count)                                                                \
            one_by_##vectors(job, row);                                                            \
    }

STRIP_SHAPE(1)
STRIP_SHAPE(2)
STRIP_SHAPE(4)

/* Each set defines this, for cases in which it knows better. Returns the number of rows done. */
static size_t run_shortcut(const int_strip *shared);

static void load_columns(int_strip *job)
{
    for (size_t v = 0; v < job->b.vectors; v++) {
        ints bias = {0}, shift = {0};
        if (job->out.kind != BF_OUTPUT_SUMS) {
            bias = load(job->out.bias + job->b.column + v * LANES);
            job->scales[v] = (floats)load(job->out.scales + job->b.column + v * LANES);
        }
        for (size_t s = 0; DOT_SHIFT != 0 && s < job->a.step_count; s++)
            shift = add_shift(shift, load_weights(&job->b, job->b.b + s * job->b.step_stride, v));
        job->start[v] = wrapping_sub(bias, shift);
    }
    if (job->out.kind == BF_OUTPUT_CODES)
        job->codes.may_overflow = any_enlarges(job->out.scales + job->b.column, job->b.width);
}

TILE_SHAPE(five_by_4, 4, 5, true)

/* A tile of a row or two waits for its weights nearly as long as one of six computes, so a few
 * tiles of five leave none over. Returns the first row left. */
static size_t even_out(int_strip *job, size_t row)
{
    const size_t end = job->a.row_count, over = (end - row) % 6, taken = 5 * (6 - over);
    if (over == 0 || over == 4 || taken > end - row || INT_ROWS(4) != 6 || !is_dense(job))
        return row;
    job->a.row_count = row + taken;
    row = five_by_4(job, row);
    job->a.row_count = end;
    return row;
}

static void run_int_strip(int_strip *job)
{
    load_columns(job);
    size_t row = run_shortcut(job);
    if (job->b.vectors == 1)
        rows_by_1(job, row);
    else if (job->b.vectors == 2)
        rows_by_2(job, row);
    else
        rows_by_4(job, even_out(job, row));
}

static coder coder_of_sum(const bf_code_sum *sum)
{
    coder to = coder_of((float)sum->low, (float)sum->high, 0);
    to.may_overflow = UINT8_MAX * (fabsf(sum->x_scale) + fabsf(sum->y_scale)) + sum->offset > 1e9F;
    return to;
}

BF_INLINE int_strip start_strips(const bf_patches *a, const bf_int_output *out)
{
    int_strip job = {.a = *a, .out = *out};
    if (out->kind == BF_OUTPUT_CODES)
        job.codes = coder_of(out->low, out->high, out->zero);
    if (out->kind == BF_OUTPUT_CODES && out->residual)
        job.summed = coder_of_sum(&out->sum);
    return job;
}

static void run_int_strips(int_strip *job, const bf_panels *b, size_t column)
{
    for (; column < b->columns; column += job->b.width) {
        job->b = strip_at(b, 1, column);
        run_int_strip(job);
    }
}

static void gemm_u8(const bf_patches *a, const bf_panels *b, const bf_int_output *out)
{
    int_strip job = start_strips(a, out);
    run_int_strips(&job, b, 0);
}

#endif
