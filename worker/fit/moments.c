#include "worker/fit/moments.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/fit/moment_sums.h"
#include "worker/fit/on_device.h"

/* Each part has a Gram matrix of its own. */
enum { PARTS_ELEMENTS = 6 << 20 };

/* A token's row counts as if its input and its target had at most this many times the median sum of
 * squares. A first token can have 100,000 times that, and would leave nothing of the others. But
 * they all attend to it, so it may still count as much as a sequence of them. */
static const float heaviest_token = 256;

int bf_moments_parts(const bf_moments_options *o)
{
    const bf_im2col *p = o->im2col;
    const size_t elements = o->covariance ? p->groups * p->depth * p->depth : 0;
    int parts = o->codes && !o->tokens && p->depth <= BF_DEEPEST_COVARIANCE ? BF_MOST_PARTS : 1;
    while (parts > 1 && (size_t)parts * elements > PARTS_ELEMENTS)
        parts /= 2;
    return parts;
}

static bf_status allocate_products(bf_moments *m, bf_error *err)
{
    const bf_moments_options *o = &m->options;
    const bf_im2col *p = o->im2col;
    bf_arena *arena = &m->arena;
    if (m->picker.wanted == m->picker.total && !is_deep(m) && !o->tokens)
        BF_TRY(bf_lags_create(p, o->part_runs ? o->part_runs : o->runs, o->codes, m->kernels, arena,
                              &m->lags, err));
    if (!m->lags &&
        !(m->gram = bf_arena_alloc_sums(arena, m->width * m->gram_pitch, sizeof(float))))
        return BF_NO_MEMORY(err);
    if (o->targets)
        BF_ALLOC_SUMS(arena, m->cross, m->width * m->cross_pitch, err);
    if (!is_exact(m))
        return BF_OK;
    BF_TRY(bf_products_prepare(m->kernels, o->codes, m->width, arena, &m->of_codes, err));
    if (!o->targets || p->groups > 1 || m->picker.wanted < BF_CODED_CROSS_ROWS * p->depth)
        return BF_OK;
    return bf_coded_cross_prepare(&m->of_codes, m->grid.zero, p->depth, p->columns, m->left,
                                  m->cross, arena, &m->coded_cross, err);
}

static bf_status use_device(bf_moments *m, bf_error *err)
{
    bf_mirrors *mirrors = &m->mirrors;
    mirrors->queue = m->options.device;
    bf_mirrors_add(mirrors, m->x, CHUNK * m->pitch * sizeof *m->x);
    bf_mirrors_add(mirrors, m->y, CHUNK * m->target_pitch * sizeof *m->y);
    bf_mirrors_add(mirrors, m->left, CHUNK * m->pitch);
    bf_mirrors_add(mirrors, m->right, CHUNK * m->pitch);
    bf_mirrors_add(mirrors, m->gram, m->width * m->gram_pitch * sizeof(float));
    bf_mirrors_add(mirrors, m->cross, m->width * m->cross_pitch * sizeof *m->cross);
    return m->lags ? bf_lags_use(m->lags, mirrors->queue, err) : BF_OK;
}

static bf_status allocate(bf_moments *m, bf_error *err)
{
    const bf_moments_options *o = &m->options;
    bf_arena *arena = &m->arena;
    BF_TRY(bf_picker_start(o->layer, o->im2col, o->runs, o->covariance, arena, &m->picker, err));
    BF_TRY(bf_products_prepare(m->kernels, NULL, m->width, arena, &m->of_reals, err));
    BF_ALLOC(arena, m->x_origin, m->width, err);
    BF_ALLOC(arena, m->x_sums, m->width, err);
    BF_ALLOC(arena, m->partial, BF_MAX(m->width, m->channels), err);
    if (o->codes)
        BF_ALLOC(arena, m->codes, CHUNK * m->pitch, err);
    if (is_exact(m)) {
        BF_ALLOC(arena, m->left, CHUNK * m->pitch, err);
        BF_ALLOC(arena, m->right, CHUNK * m->pitch, err);
        BF_ALLOC(arena, m->code_sums, m->width, err);
    }
    if (o->covariance)
        BF_TRY(allocate_products(m, err));
    if (!is_exact(m) || (m->cross && !m->coded_cross.right))
        BF_ALLOC(arena, m->x, CHUNK * m->pitch, err);
    if (o->targets) {
        BF_ALLOC(arena, m->y, CHUNK * m->target_pitch, err);
        BF_ALLOC(arena, m->y_origin, m->channels, err);
        BF_ALLOC(arena, m->y_sums, m->channels, err);
    }
    bool worth_it = o->covariance && o->im2col->depth >= BF_LEAST_DEVICE_DEPTH;
    return o->device && worth_it ? use_device(m, err) : BF_OK;
}

bf_status bf_moments_create(const bf_moments_options *options, const bf_kernels *kernels,
                            bf_moments **out, bf_error *err)
{
    bf_moments *m = calloc(1, sizeof *m);
    if (!m)
        return BF_NO_MEMORY(err);
    const bf_im2col *p = options->im2col;
    m->options = *options;
    m->span = bf_covariance_span(p->depth);
    m->options.covariance &= !options->targets || !is_deep(m);
    m->kernels = kernels;
    m->grid = options->codes ? *options->codes : (bf_rounding){.scale = 1};
    m->width = p->groups * p->depth;
    m->channels = p->groups * p->columns;
    m->pitch = bf_products_pitch(m->width);
    m->target_pitch = bf_products_pitch(m->channels);
    m->gram_pitch = bf_products_pitch(m->span);
    m->cross_pitch = bf_products_pitch(p->columns);
    bf_status status = allocate(m, err);
    if (status == BF_OK)
        *out = m;
    else
        bf_moments_free(m);
    return status;
}

void bf_moments_free(bf_moments *moments)
{
    if (!moments)
        return;
    bf_lags_release(moments->lags);
    bf_mirrors_clear(&moments->mirrors);
    bf_arena_clear(&moments->arena);
    free(moments);
}

static void add_columns(bf_moments *m, const float *rows, size_t pitch, size_t width, double *sums)
{
    memset(m->partial, 0, width * sizeof *m->partial);
    for (size_t i = 0; i < m->held; i++)
        m->kernels->add_scaled(width, rows + i * pitch, m->roots[i], m->partial);
    for (size_t j = 0; j < width; j++)
        sums[j] += m->partial[j];
}

/* Also adds up their columns. */
static void interleave_codes(bf_moments *m)
{
    size_t padded = BF_ROUND_UP(m->held, BF_QUAD);
    memset(m->codes + m->held * m->pitch, 0, (padded - m->held) * m->pitch);
    memset(m->code_sums, 0, m->width * sizeof *m->code_sums);
    for (size_t i = 0; i < padded; i += BF_QUAD) {
        const uint8_t *rows[BF_QUAD];
        for (size_t r = 0; r < BF_QUAD; r++)
            rows[r] = m->codes + (i + r) * m->pitch;
        m->kernels->interleave(m->width, rows, m->left + i * m->pitch, m->right + i * m->pitch,
                               m->code_sums);
    }
    for (size_t j = 0; j < m->width; j++)
        m->x_sums[j] += m->code_sums[j] - (int32_t)m->held * m->grid.zero;
}

static void add_products(const bf_moments *m, const bf_products *kind, const bf_operands *product)
{
    if (m->mirrors.queue)
        bf_products_add_mirrored(kind, product, &m->mirrors, NULL, 1);
    else
        bf_products_add(kind, product, m->options.parallel);
}

static void send_chunk(const bf_moments *m)
{
    if (m->cross || m->gram)
        bf_mirrors_send(&m->mirrors, m->x);
    if (!m->coded_cross.right)
        bf_mirrors_send(&m->mirrors, m->y);
    bf_mirrors_send(&m->mirrors, m->left);
    bf_mirrors_send(&m->mirrors, m->right);
}

static void add_group(bf_moments *m, size_t group)
{
    const bf_im2col *p = m->options.im2col;
    size_t start = group * p->depth;
    bf_operands product = {.left_columns = p->depth, .rows = m->held};
    const bf_loop coded_cross = bf_coded_cross_loop(&m->coded_cross);
    if (m->coded_cross.right && m->mirrors.queue) {
        bf_coded_cross_add_mirrored(&m->coded_cross, &m->mirrors);
    } else if (m->coded_cross.right && m->gram) {
        product.along = &coded_cross;
    } else if (m->coded_cross.right) {
        bf_parallel_for(m->options.parallel, &coded_cross);
    } else if (m->cross) {
        product.left = m->x + start;
        product.right = m->y + group * p->columns;
        product.right_columns = p->columns;
        product.right_pitch = m->target_pitch;
        product.sums = m->cross + start * m->cross_pitch;
        product.sums_pitch = m->cross_pitch;
        add_products(m, &m->of_reals, &product);
    }
    product.right_pitch = m->pitch;
    product.lower = true;
    product.sums_pitch = m->gram_pitch;
    for (size_t base = start; m->gram && base < start + p->depth; base += m->span) {
        product.left_columns = BF_MIN(m->span, start + p->depth - base);
        product.sums = (float *)m->gram + base * m->gram_pitch;
        if (m->left) {
            product.left = m->left + BF_QUAD * base;
            product.right = m->right + BF_QUAD * base;
            product.rows = BF_ROUND_UP(m->held, BF_QUAD);
        } else {
            product.left = product.right = m->x + base;
        }
        add_products(m, m->left ? &m->of_codes : &m->of_reals, &product);
    }
}

/* The held row with the median sum of squares. */
static size_t median_row(const bf_moments *m, const float *sizes)
{
    for (size_t i = 0; i < m->held; i++) {
        size_t below = 0;
        for (size_t j = 0; j < m->held; j++)
            below += sizes[j] < sizes[i] || (sizes[j] == sizes[i] && j < i);
        if (below == m->held / 2)
            return i;
    }
    return 0;
}

/* Limits the weights of the held rows by one of their sides, and returns the row to take off. */
static size_t weigh_tokens(bf_moments *m, const float *rows, size_t pitch, size_t width,
                           float *heaviest)
{
    float sizes[CHUNK];
    for (size_t i = 0; i < m->held; i++)
        sizes[i] = m->kernels->dot(width, rows + i * pitch, rows + i * pitch);
    size_t median = m->count == m->held ? median_row(m, sizes) : 0;
    if (m->count == m->held)
        *heaviest = heaviest_token * sizes[median];
    for (size_t i = 0; *heaviest > 0 && i < m->held; i++)
        if (sizes[i] > *heaviest)
            m->roots[i] = BF_MIN(m->roots[i], sqrtf(*heaviest / sizes[i]));
    return median;
}

/* `origin` is NULL for rows that keep their place. The first chunk sets it to row `chosen`. */
static void centre(bf_moments *m, float *rows, size_t pitch, size_t width, float *origin,
                   size_t chosen)
{
    if (origin && m->count == m->held)
        memcpy(origin, rows + chosen * pitch, width * sizeof *origin);
    for (size_t i = 0; i < m->held; i++, rows += pitch) {
        if (origin)
            m->kernels->binary[BF_SUB](width, rows, 1, origin, 1, rows);
        if (m->roots[i] != 1)
            m->kernels->binary[BF_MUL](width, rows, 1, &m->roots[i], 0, rows);
    }
}

/* Rounding needs an origin in the middle of the targets, which a single row may be far from. */
static void round_targets(bf_moments *m)
{
    for (size_t i = 0; m->count == m->held && i < m->held; i++)
        m->kernels->add_scaled(m->channels, m->y + i * m->target_pitch, 1 / (float)m->held,
                               m->y_origin);
    bf_coded_cross_round(&m->coded_cross, m->held, m->y, m->y_origin, m->y_sums);
}

static void flush(bf_moments *m)
{
    const bool tokens = m->options.tokens;
    for (size_t i = 0; i < m->held; i++)
        m->roots[i] = 1;
    size_t x_row = tokens ? weigh_tokens(m, m->x, m->pitch, m->width, &m->heaviest_x) : 0;
    size_t y_row =
        tokens && m->y ? weigh_tokens(m, m->y, m->target_pitch, m->channels, &m->heaviest_y) : 0;
    for (size_t i = 0; i < m->held; i++)
        m->weight += (double)m->roots[i] * m->roots[i];
    if (is_exact(m)) {
        interleave_codes(m);
    } else {
        centre(m, m->x, m->pitch, m->width, m->lags ? NULL : m->x_origin, x_row);
        add_columns(m, m->x, m->pitch, m->width, m->x_sums);
    }
    if (m->coded_cross.right) {
        round_targets(m);
    } else if (m->y) {
        centre(m, m->y, m->target_pitch, m->channels, m->y_origin, y_row);
        add_columns(m, m->y, m->target_pitch, m->channels, m->y_sums);
    }
    send_chunk(m);
    for (size_t g = 0; m->options.covariance && g < m->options.im2col->groups; g++)
        add_group(m, g);
    m->held = 0;
}

static bool all_finite(const bf_moments *m, size_t count, const float *values)
{
    return isfinite(m->kernels->sum(count, values));
}

static void take_row(bf_moments *m, const void *padded, size_t row, const float *target)
{
    const bf_im2col *p = m->options.im2col;
    float *x = m->x ? m->x + m->held * m->pitch : NULL;
    if (m->codes) {
        uint8_t *codes = m->codes + m->held * m->pitch;
        bf_im2col_unfold(p, padded, 1, row, codes);
        if (x)
            m->kernels->dequantize(m->width, codes, 1, m->grid.zero, x);
    } else {
        bf_im2col_unfold(p, padded, sizeof *x, row, x);
    }
    if (!m->codes && !m->lags && !all_finite(m, m->width, x))
        return;
    if (x && is_deep(m)) {
        memcpy(m->partial, x, m->width * sizeof *x);
        for (size_t start = 0; start < m->width; start += p->depth)
            for (size_t i = 0; i < p->depth; i++)
                x[start + (size_t)p->order[i]] = m->partial[start + i];
    }
    if (target)
        memcpy(m->y + m->held * m->target_pitch, target, m->channels * sizeof *target);
    m->count++;
    if (++m->held == CHUNK)
        flush(m);
}

void bf_moments_seek(bf_moments *m, size_t run)
{
    m->picker.run = run;
}

const bf_picker *bf_moments_pick(bf_moments *m, int runs)
{
    bf_picker_advance(&m->picker, runs);
    return &m->picker;
}

/* Lags take a run whole or not at all. Returns whether they took it. */
static bool add_run(bf_moments *m, const void *padded, size_t run, const float *targets)
{
    const bf_im2col *p = m->options.im2col;
    size_t count = p->padding.out_count;
    const void *own = (const char *)padded + run * count * (m->codes ? 1 : sizeof(float));
    if ((!m->codes && !all_finite(m, count, own)) ||
        (targets && !all_finite(m, p->rows * m->channels, targets)))
        return false;
    bf_lags_add(m->lags, own, m->options.parallel);
    return true;
}

void bf_moments_add(bf_moments *m, const void *padded, const float *targets)
{
    const size_t rows = m->options.im2col->rows;
    const bool doubtful =
        m->y && !m->lags && !all_finite(m, m->picker.count * m->channels, targets);
    bool taken = true;
    for (size_t i = 0; i < m->picker.count; i++) {
        const float *target = m->y ? targets + i * m->channels : NULL;
        if (m->lags && i % rows == 0)
            taken = add_run(m, padded, i / rows, target);
        if (taken && (!doubtful || all_finite(m, m->channels, target)))
            take_row(m, padded, m->picker.rows[i], target);
    }
}

void bf_moments_close(bf_moments *m)
{
    if (m->closed)
        return;
    m->closed = true;
    if (m->held)
        flush(m);
    if (m->lags)
        bf_lags_close(m->lags, m->options.parallel);
    bf_mirrors_fetch(&m->mirrors, m->gram);
    bf_mirrors_fetch(&m->mirrors, m->cross);
}
