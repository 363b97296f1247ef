#include "worker/fit/moments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/util.h"

enum {
    CHUNK = 256, /* rows multiplied at a time */
    STRIP = 48,  /* rows of the triangle computed at a time */
    /* Fitting noise is about depth / rows, so more rows than this gain under 1%. */
    ROWS_A_DIMENSION = 128,
    LEAST_ROWS = 16384,
    LEAST_GROUPED_ROWS = 8192,
    /* 255 * 128 * 65536 < 2^31, so the integer Gram matrix is exact. */
    MOST_ROWS = 65536,
};

struct bf_moments {
    bf_arena arena;
    bf_moments_options options;
    const bf_kernels *kernels;
    bf_rounding grid;
    size_t width, channels;           /* of a whole row's patches, and of its targets */
    size_t pitch, target_pitch;       /* of the chunk's rows */
    size_t gram_pitch, cross_pitch;   /* of the products' rows */
    size_t total, wanted, seen;       /* rows in all, to be sampled, and passed so far */
    size_t picked, next, count, held; /* sampled, the next to sample, finite, in the chunk */
    bf_random random;
    uint32_t *picks;
    size_t pick_count;
    /* Floats have the first row taken off, which keeps their products from cancelling. */
    float *x, *y, *x_origin, *y_origin, *partial;
    uint8_t *codes, *left;
    int8_t *right;
    double *x_sums, *y_sums;
    void *gram; /* int32 for codes, else float */
    float *cross;
    int32_t *columns, *quad_columns, *steps, *quad_steps;
};

size_t bf_moments_rows(size_t depth, size_t groups, size_t available)
{
    size_t least = groups > 1 ? LEAST_GROUPED_ROWS : LEAST_ROWS;
    return BF_MIN(available, BF_CLAMP(ROWS_A_DIMENSION * depth, least, MOST_ROWS));
}

/* One row at random from each of `wanted` equal strata. */
static void pick_next(bf_moments *m)
{
    if (m->picked == m->wanted) {
        m->next = SIZE_MAX;
        return;
    }
    size_t first = m->picked * m->total / m->wanted, end = (m->picked + 1) * m->total / m->wanted;
    m->next = first + bf_random_below(&m->random, end - first);
    m->picked++;
}

static bf_status ramp(bf_arena *arena, size_t count, size_t step, int32_t **out, bf_error *err)
{
    BF_ALLOC(arena, *out, count, err);
    for (size_t i = 0; i < count; i++)
        (*out)[i] = (int32_t)(i * step);
    return BF_OK;
}

static bf_status allocate(bf_moments *m, bf_error *err)
{
    const bf_patching *p = m->options.patching;
    bf_arena *arena = &m->arena;
    BF_ALLOC(arena, m->picks, m->wanted, err);
    BF_ALLOC(arena, m->x, CHUNK * m->pitch, err);
    BF_ALLOC(arena, m->x_origin, m->width, err);
    BF_ALLOC(arena, m->x_sums, m->width, err);
    BF_ALLOC(arena, m->partial, BF_MAX(m->width, m->channels), err);
    BF_TRY(ramp(arena, p->depth, 1, &m->columns, err));
    BF_TRY(ramp(arena, CHUNK, m->pitch, &m->steps, err));
    if (m->options.codes) {
        BF_ALLOC(arena, m->codes, CHUNK * m->pitch, err);
        BF_ALLOC(arena, m->left, CHUNK * m->pitch, err);
        BF_ALLOC(arena, m->right, CHUNK * m->pitch, err);
        BF_TRY(ramp(arena, p->depth, BF_QUAD, &m->quad_columns, err));
        BF_TRY(ramp(arena, CHUNK / BF_QUAD, BF_QUAD * m->pitch, &m->quad_steps, err));
    }
    if (m->options.covariance &&
        !(m->gram = bf_arena_alloc(arena, m->width * m->gram_pitch, sizeof(float))))
        return BF_NO_MEMORY(err);
    if (m->options.targets) {
        BF_ALLOC(arena, m->y, CHUNK * m->target_pitch, err);
        BF_ALLOC(arena, m->y_origin, m->channels, err);
        BF_ALLOC(arena, m->y_sums, m->channels, err);
    }
    if (m->options.targets && m->options.covariance)
        BF_ALLOC(arena, m->cross, m->width * m->cross_pitch, err);
    return BF_OK;
}

/* Room for a last panel to read past the end, and never a multiple of the cache's way size. */
static size_t pitch_for(size_t width)
{
    return ((BF_CEIL_DIV(width, BF_PANEL) + 1) | 1) * BF_PANEL;
}

bf_status bf_moments_create(const bf_moments_options *options, const bf_kernels *kernels,
                            bf_moments **out, bf_error *err)
{
    bf_moments *m = calloc(1, sizeof *m);
    if (!m)
        return BF_NO_MEMORY(err);
    const bf_patching *p = options->patching;
    m->options = *options;
    m->options.covariance &= p->depth <= BF_DEEPEST_COVARIANCE;
    m->kernels = kernels;
    m->grid = options->codes ? *options->codes : (bf_rounding){.scale = 1};
    m->width = p->groups * p->depth;
    m->channels = p->groups * p->columns;
    m->pitch = pitch_for(m->width);
    m->target_pitch = pitch_for(m->channels);
    m->gram_pitch = BF_ROUND_UP(p->depth, BF_PANEL);
    m->cross_pitch = BF_ROUND_UP(p->columns, BF_PANEL);
    m->total = p->rows * options->runs;
    m->wanted = bf_moments_rows(p->depth, p->groups, m->total);
    m->random = (bf_random){(uint64_t)options->layer};
    pick_next(m);
    bf_status status = allocate(m, err);
    if (status == BF_OK)
        *out = m;
    else
        bf_moments_free(m);
    return status;
}

void bf_moments_free(bf_moments *moments)
{
    if (moments)
        bf_arena_clear(&moments->arena);
    free(moments);
}

static void add_columns(bf_moments *m, const float *rows, size_t pitch, size_t width, double *sums)
{
    memset(m->partial, 0, width * sizeof *m->partial);
    for (size_t i = 0; i < m->held; i++)
        m->kernels->binary[BF_ADD](width, m->partial, 1, rows + i * pitch, 1, m->partial);
    for (size_t j = 0; j < width; j++)
        sums[j] += m->partial[j];
}

/* c += X' Y over the chunk, for `rows` columns of X from `x` and `columns` of Y from `y`. */
static void add_product(const bf_moments *m, const float *x, size_t rows, const float *y,
                        size_t y_pitch, size_t columns, float *c, size_t c_pitch)
{
    m->kernels->gemm_f32(&(bf_patches){x, rows, m->held, m->columns, m->steps},
                         &(bf_panels){y, columns, BF_PANEL, y_pitch},
                         &(bf_float_output){c, c_pitch, NULL, true, -INFINITY, INFINITY});
}

static void interleave_codes(bf_moments *m)
{
    size_t padded = BF_ROUND_UP(m->held, BF_QUAD);
    memset(m->codes + m->held * m->pitch, 0, (padded - m->held) * m->pitch);
    for (size_t i = 0; i < padded; i += BF_QUAD) {
        const uint8_t *rows[BF_QUAD];
        for (size_t r = 0; r < BF_QUAD; r++)
            rows[r] = m->codes + (i + r) * m->pitch;
        m->kernels->interleave(m->width, rows, m->left + i * m->pitch, m->right + i * m->pitch);
    }
}

/* Only the lower triangle, in strips. */
static void add_gram(bf_moments *m, size_t group)
{
    size_t depth = m->options.patching->depth, start = group * depth;
    for (size_t first = 0; first < depth; first += STRIP) {
        size_t rows = BF_MIN((size_t)STRIP, depth - first), at = (start + first) * m->gram_pitch;
        if (!m->codes) {
            add_product(m, m->x + start + first, rows, m->x + start, m->pitch, first + rows,
                        (float *)m->gram + at, m->gram_pitch);
            continue;
        }
        bf_patches a = {m->left + BF_QUAD * (start + first), rows, BF_CEIL_DIV(m->held, BF_QUAD),
                        m->quad_columns, m->quad_steps};
        bf_panels b = {m->right + BF_QUAD * start, first + rows, (size_t)BF_PANEL * BF_QUAD,
                       BF_QUAD * m->pitch};
        bf_int_output out = {.kind = BF_OUTPUT_SUMS,
                             .c = (int32_t *)m->gram + at,
                             .stride = m->gram_pitch,
                             .largest_pair = 2 * m->grid.high * -INT8_MIN};
        m->kernels->gemm_u8(&a, &b, &out);
    }
}

static void flush(bf_moments *m)
{
    const bf_patching *p = m->options.patching;
    add_columns(m, m->x, m->pitch, m->width, m->x_sums);
    if (m->y)
        add_columns(m, m->y, m->target_pitch, m->channels, m->y_sums);
    if (m->gram && m->codes)
        interleave_codes(m);
    for (size_t g = 0; m->gram && g < p->groups; g++) {
        add_gram(m, g);
        if (m->cross)
            add_product(m, m->x + g * p->depth, p->depth, m->y + g * p->columns, m->target_pitch,
                        p->columns, m->cross + g * p->depth * m->cross_pitch, m->cross_pitch);
    }
    m->held = 0;
}

static bool all_finite(const bf_moments *m, size_t count, const float *values)
{
    return isfinite(m->kernels->sum(count, values));
}

static void take_row(bf_moments *m, const void *padded, size_t row, const float *target)
{
    const bf_kernels *kernels = m->kernels;
    float *x = m->x + m->held * m->pitch;
    if (target && !all_finite(m, m->channels, target))
        return;
    if (m->codes) {
        uint8_t *codes = m->codes + m->held * m->pitch;
        bf_patching_unfold(m->options.patching, padded, 1, row, codes);
        kernels->dequantize(m->width, codes, 1, m->grid.zero, x);
    } else {
        bf_patching_unfold(m->options.patching, padded, sizeof *x, row, x);
        if (!all_finite(m, m->width, x))
            return;
        if (m->count == 0)
            memcpy(m->x_origin, x, m->width * sizeof *x);
        kernels->binary[BF_SUB](m->width, x, 1, m->x_origin, 1, x);
    }
    if (target) {
        if (m->count == 0)
            memcpy(m->y_origin, target, m->channels * sizeof *target);
        kernels->binary[BF_SUB](m->channels, target, 1, m->y_origin, 1,
                                m->y + m->held * m->target_pitch);
    }
    m->count++;
    if (++m->held == CHUNK)
        flush(m);
}

size_t bf_moments_pick(bf_moments *m, int runs, const uint32_t **rows)
{
    size_t end = m->seen + m->options.patching->rows * (size_t)runs;
    for (m->pick_count = 0; m->next < end; pick_next(m))
        m->picks[m->pick_count++] = (uint32_t)(m->next - m->seen);
    m->seen = end;
    if (rows)
        *rows = m->picks;
    return m->pick_count;
}

void bf_moments_add(bf_moments *m, const void *padded, const float *targets)
{
    for (size_t i = 0; i < m->pick_count; i++)
        take_row(m, padded, m->picks[i], m->y ? targets + i * m->channels : NULL);
}

/* The sum over rows of x[i] * x[j], for j <= i within a group that starts at `start`. */
static double product_sum(const bf_moments *m, size_t start, size_t i, size_t j)
{
    size_t at = (start + i) * m->gram_pitch + j;
    if (!m->codes)
        return ((const float *)m->gram)[at];
    /* The kernel summed code[i] * (code[j] - 128), and x is code - zero. */
    double zero = m->grid.zero, codes_i = m->x_sums[start + i] + zero * (double)m->count;
    return ((const int32_t *)m->gram)[at] + (128 - zero) * codes_i - zero * m->x_sums[start + j];
}

static void finish_covariance(const bf_moments *m, size_t group, double share, bf_statistics *out)
{
    const int32_t *order = m->options.patching->order;
    size_t depth = out->depth, start = group * depth;
    const double *sums = m->x_sums + start;
    double scale = m->grid.scale;
    float *covariance = out->covariance + start * depth;
    for (size_t i = 0; i < depth; i++) {
        for (size_t j = 0; j <= i; j++) {
            double centred = product_sum(m, start, i, j) - sums[i] * sums[j] * share;
            float value = (float)(centred * share * scale * scale);
            covariance[(size_t)order[i] * depth + (size_t)order[j]] = value;
            covariance[(size_t)order[j] * depth + (size_t)order[i]] = value;
        }
        for (size_t j = 0; m->cross && j < out->columns; j++) {
            size_t channel = group * out->columns + j;
            double centred =
                m->cross[(start + i) * m->cross_pitch + j] - sums[i] * m->y_sums[channel] * share;
            out->cross[channel * depth + (size_t)order[i]] = (float)(centred * share * scale);
        }
    }
}

bf_status bf_moments_finish(bf_moments *m, bf_arena *arena, bf_statistics *out, bf_error *err)
{
    const bf_patching *p = m->options.patching;
    if (m->held)
        flush(m);
    *out = (bf_statistics){.layer = m->options.layer,
                           .groups = p->groups,
                           .depth = p->depth,
                           .columns = p->columns,
                           .rows = m->count};
    BF_ALLOC(arena, out->mean, m->width, err);
    if (m->count == 0)
        return BF_OK;
    double share = 1 / (double)m->count;
    for (size_t i = 0; i < m->width; i++)
        out->mean[i / p->depth * p->depth + (size_t)p->order[i % p->depth]] =
            m->x_origin[i] + m->x_sums[i] * share * m->grid.scale;
    if (m->y)
        BF_ALLOC(arena, out->target, m->channels, err);
    for (size_t c = 0; m->y && c < m->channels; c++)
        out->target[c] = m->y_origin[c] + m->y_sums[c] * share;
    if (!m->gram)
        return BF_OK;
    BF_ALLOC(arena, out->covariance, m->width * p->depth, err);
    if (m->cross)
        BF_ALLOC(arena, out->cross, m->channels * p->depth, err);
    for (size_t g = 0; g < p->groups; g++)
        finish_covariance(m, g, share, out);
    return BF_OK;
}
