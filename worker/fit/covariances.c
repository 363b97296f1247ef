/* Turns the sums of a layer's rows into means and covariances, in the order of its weights. */
#include <string.h>

#include "common/base/util.h"
#include "worker/fit/moment_sums.h"

enum { FINISHED_ROWS = 32 };

/* The sums over rows of x[i] * x[j], for j <= i within a block that starts at `start`. */
static void sum_row(const bf_moments *m, size_t start, size_t i, double *out)
{
    const size_t at = (start + i) * m->gram_pitch;
    const double *sums = m->x_sums + start;
    if (m->lags)
        bf_lags_row(m->lags, i, out);
    else if (is_exact(m))
        for (size_t j = 0; j <= i; j++)
            out[j] = bf_products_centre(((const int32_t *)m->gram)[at + j], m->grid.zero,
                                        (double)m->count, sums[i], sums[j]);
    else
        for (size_t j = 0; j <= i; j++)
            out[j] = ((const float *)m->gram)[at + j];
}

typedef struct {
    const bf_moments *m;
    const bf_statistics *out;
    double share;         /* of one row in a mean */
    size_t start, size;   /* of the block */
    const int32_t *order; /* NULL where it is in order */
} finishing;

static void place_rows(void *user, size_t first, size_t end)
{
    const finishing *f = user;
    const bf_moments *m = f->m;
    const double *sums = m->x_sums + f->start, unit = f->share * m->grid.scale * m->grid.scale;
    double products[BF_DEEPEST_COVARIANCE];
    for (size_t i = first; i < end; i++) {
        size_t place = f->start + (f->order ? (size_t)f->order[i] : i);
        float *row = f->out->covariance + place * m->span;
        const double mean = sums[i] * f->share;
        sum_row(m, f->start, i, products);
        for (size_t j = 0; j <= i; j++)
            row[j] = (float)((products[j] - mean * sums[j]) * unit);
    }
}

static void place_columns(void *user, size_t first, size_t end)
{
    const finishing *f = user;
    const int32_t *order = f->order;
    const size_t depth = f->size;
    float before[BF_DEEPEST_COVARIANCE];
    for (size_t i = first; i < end; i++) {
        float *row = f->out->covariance + (f->start + i) * depth;
        memcpy(before, row, depth * sizeof *row);
        for (size_t j = 0; j < depth; j++)
            row[order[j]] = before[j];
    }
}

/* Rows go to their places first, and columns last, which keeps the writes near each other. */
static void finish_covariance(finishing *f)
{
    const bf_moments_options *o = &f->m->options;
    const size_t depth = f->size, span = f->m->span;
    const double cost = BF_ELEMENT_COST * (double)(depth * depth);
    bf_parallel_for(o->parallel, &(bf_loop){depth, FINISHED_ROWS, cost, place_rows, f});
    bf_statistics_mirror(f->out->covariance + f->start * span, depth, span, f->order, o->parallel);
    if (f->order)
        bf_parallel_for(o->parallel, &(bf_loop){depth, FINISHED_ROWS, cost, place_columns, f});
}

static void finish_cross(void *user, size_t first, size_t end)
{
    const finishing *f = user;
    const bf_moments *m = f->m;
    const int32_t *order = m->options.im2col->order;
    const size_t depth = f->out->depth, columns = f->out->columns;
    for (size_t channel = first; channel < end; channel++) {
        size_t start = channel / columns * depth, column = channel % columns;
        for (size_t i = 0; i < depth; i++) {
            double centred = m->cross[(start + i) * m->cross_pitch + column] -
                             m->x_sums[start + i] * m->y_sums[channel] * f->share;
            f->out->cross[channel * depth + (size_t)order[i]] =
                (float)(centred * f->share * m->grid.scale);
        }
    }
}

typedef struct {
    bf_moments *const *parts;
    size_t count;
} merging;

/* `from->partial` is how far its targets' origin lies from that of `m`. */
static void merge_row(const bf_moments *m, const bf_moments *from, size_t i)
{
    const size_t depth = m->options.im2col->depth, columns = m->options.im2col->columns;
    for (size_t at = i * m->gram_pitch, j = 0; m->gram && j <= i % depth; j++)
        ((int32_t *)m->gram)[at + j] += ((const int32_t *)from->gram)[at + j];
    for (size_t at = i * m->cross_pitch, j = 0; m->cross && j < columns; j++)
        m->cross[at + j] +=
            from->cross[at + j] + (float)from->x_sums[i] * from->partial[i / depth * columns + j];
    m->x_sums[i] += from->x_sums[i];
}

static void merge_rows(void *user, size_t first, size_t end)
{
    const merging *all = user;
    for (size_t i = first; i < end; i++)
        for (size_t part = 1; part < all->count; part++)
            merge_row(all->parts[0], all->parts[part], i);
}

static void merge_totals(bf_moments *m, bf_moments *from)
{
    bf_moments_close(from);
    if (m->y && m->count == 0)
        memcpy(m->y_origin, from->y_origin, m->channels * sizeof *m->y_origin);
    for (size_t c = 0; m->y && c < m->channels; c++) {
        from->partial[c] = from->y_origin[c] - m->y_origin[c];
        m->y_sums[c] += from->y_sums[c] + from->weight * from->partial[c];
    }
    if (m->lags)
        bf_lags_merge(m->lags, from->lags);
    m->count += from->count;
    m->weight += from->weight;
}

void bf_moments_merge(bf_moments *const *parts, size_t count)
{
    bf_moments *m = parts[0];
    if (count < 2)
        return;
    bf_moments_close(m);
    for (size_t i = 1; i < count; i++)
        merge_totals(m, parts[i]);
    const size_t sums = m->gram ? (count - 1) * m->width * m->span / 2 : 0;
    bf_parallel_for(m->options.parallel,
                    &(bf_loop){m->width, FINISHED_ROWS, BF_ELEMENT_COST * (double)sums, merge_rows,
                               &(merging){parts, count}});
}

bf_status bf_moments_finish(bf_moments *m, bf_arena *arena, bf_statistics *out, bf_error *err)
{
    const bf_im2col *p = m->options.im2col;
    bf_moments_close(m);
    if (m->lags)
        bf_lags_finish(m->lags);
    *out = bf_statistics_outline(m->options.layer, p);
    out->rows = m->count;
    BF_ALLOC(arena, out->mean, m->width, err);
    if (!(m->weight > 0))
        return BF_OK;
    double share = 1 / m->weight;
    for (size_t i = 0; i < m->width; i++) {
        size_t place = is_deep(m) ? i : i / p->depth * p->depth + (size_t)p->order[i % p->depth];
        out->mean[place] = (m->x_origin[i] + m->x_sums[i] * share) * m->grid.scale;
    }
    if (m->y)
        BF_ALLOC(arena, out->target, m->channels, err);
    for (size_t c = 0; m->y && c < m->channels; c++)
        out->target[c] = m->y_origin[c] + m->y_sums[c] * share;
    if (!m->options.covariance)
        return BF_OK;
    BF_ALLOC(arena, out->covariance, m->width * m->span, err);
    finishing f = {.m = m, .out = out, .share = share, .order = is_deep(m) ? NULL : p->order};
    for (; f.start < m->width; f.start += f.size) {
        f.size = BF_MIN(m->span, p->depth - f.start % p->depth);
        finish_covariance(&f);
    }
    if (m->cross) {
        BF_ALLOC(arena, out->cross, m->channels * p->depth, err);
        double cost = BF_ELEMENT_COST * (double)(m->channels * p->depth);
        bf_parallel_for(m->options.parallel,
                        &(bf_loop){m->channels, FINISHED_ROWS, cost, finish_cross, &f});
    }
    return BF_OK;
}
