#include "worker/fit/statistics.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/wire/pack.h"

enum { BLOCK = 16, MOST_DEEP_ELEMENTS = 1 << 25, PART_BYTES = 1 << 20 };

static const char WHAT[] = "a layer's covariance";

size_t bf_covariance_span(size_t depth)
{
    if (depth <= BF_DEEPEST_COVARIANCE)
        return depth;
    size_t span = BF_DEEPEST_COVARIANCE;
    while (span > 1 && span * depth > MOST_DEEP_ELEMENTS)
        span /= 2;
    return span;
}

bf_statistics bf_statistics_outline(int layer, const bf_im2col *im2col)
{
    return (bf_statistics){.layer = layer,
                           .groups = im2col->groups,
                           .depth = im2col->depth,
                           .columns = im2col->columns};
}

typedef struct {
    float *matrix;
    size_t pitch;
    const int32_t *order;
} mirroring;

static float *row_of(const mirroring *m, size_t i)
{
    return m->matrix + (m->order ? (size_t)m->order[i] : i) * m->pitch;
}

static void mirror_rows(void *user, size_t first, size_t end)
{
    const float *rows[BLOCK];
    for (size_t i = first; i < end; i++)
        rows[i - first] = row_of(user, i);
    for (size_t j = 0; j < end; j++) {
        float *to = row_of(user, j);
        for (size_t i = BF_MAX(first, j + 1); i < end; i++)
            to[i] = rows[i - first][j];
    }
}

void bf_statistics_mirror(float *matrix, size_t size, size_t pitch, const int32_t *order,
                          bf_parallel *parallel)
{
    double cost = BF_ELEMENT_COST * (double)(size * size) / 2;
    bf_parallel_for(parallel,
                    &(bf_loop){size, BLOCK, cost, mirror_rows, &(mirroring){matrix, pitch, order}});
}

/* A survey is an index of parts, which are written and read side by side:
 *
 *     index   rows | mean | whether there is a covariance | damping | a hash for each part
 *     part    for each of its rows: the covariance's up to the diagonal, and the factor's
 */
typedef struct {
    const bf_statistics *s;
    const bf_blobs *blobs;
    size_t span, part_rows, part_count;
    bf_hash *parts;
} survey;

static bf_status plan_parts(const bf_statistics *s, const bf_blobs *blobs, bf_arena *arena,
                            survey *out, bf_error *err)
{
    *out = (survey){s, blobs, .span = bf_covariance_span(s->depth)};
    out->part_rows = PART_BYTES / sizeof(float) / BF_MAX(out->span, 1);
    out->part_count = s->covariance ? BF_CEIL_DIV(s->groups * s->depth, out->part_rows) : 0;
    BF_ALLOC(arena, out->parts, out->part_count, err);
    return BF_OK;
}

typedef struct {
    float *values;
    size_t bytes;
} line;

enum { LINES_A_ROW = 2 };

static line line_at(const survey *v, size_t index)
{
    const bf_statistics *s = v->s;
    const size_t i = index / LINES_A_ROW;
    if (index % LINES_A_ROW == 0)
        return (line){s->covariance + i * v->span, (i % s->depth % v->span + 1) * sizeof(float)};
    if (!s->factor.rows)
        return (line){s->covariance, 0};
    return (line){bf_factor_row(&s->factor, s->depth, i), (s->depth - i) * sizeof(float)};
}

static size_t first_line(const survey *v, size_t part)
{
    return LINES_A_ROW * BF_MIN(part * v->part_rows, v->s->groups * v->s->depth);
}

static bf_status save_part(void *user, size_t part, bf_error *err)
{
    const survey *v = user;
    bf_buffer out = {0};
    bf_interim_start(&out);
    for (size_t i = first_line(v, part); i < first_line(v, part + 1); i++)
        bf_buffer_append(&out, line_at(v, i).values, line_at(v, i).bytes);
    return bf_blobs_put_buffer(v->blobs, &out, &v->parts[part], err);
}

bf_status bf_statistics_save(const bf_statistics *s, const bf_blobs *blobs, bf_arena *arena,
                             bf_buffer *hashes, bf_error *err)
{
    survey v;
    BF_TRY(plan_parts(s, blobs, arena, &v, err));
    BF_TRY(bf_parallel_try(blobs->parallel, v.part_count, INFINITY, save_part, &v, err));
    bf_buffer index = {0};
    bf_interim_start(&index);
    bf_pack_int(&index, (int64_t)s->rows);
    bf_pack_bytes(&index, s->mean, s->groups * s->depth * sizeof *s->mean);
    bf_pack_int(&index, s->covariance != NULL);
    bf_pack_real(&index, s->factor.rows ? s->factor.damping : 0);
    for (size_t i = 0; i < v.part_count; i++)
        bf_pack_hash(&index, &v.parts[i]);
    bf_hash hash;
    BF_TRY(bf_blobs_put_buffer(blobs, &index, &hash, err));
    bf_pack_hash(hashes, &hash);
    for (size_t i = 0; i < v.part_count; i++)
        bf_pack_hash(hashes, &v.parts[i]);
    return BF_OK;
}

static bf_status load_part(void *user, size_t part, bf_error *err)
{
    const survey *v = user;
    bf_buffer bytes = {0};
    bf_status status = v->blobs->get(v->blobs->self, &v->parts[part], &bytes, err);
    bf_reader in = {.rest = bf_interim_contents(bf_buffer_span(&bytes))};
    for (size_t i = first_line(v, part); i < first_line(v, part + 1); i++) {
        const line to = line_at(v, i);
        if ((in.failed = !in.rest.data || in.rest.size < to.bytes))
            break;
        memcpy(to.values, in.rest.data, to.bytes);
        in.rest = (bf_span){in.rest.data + to.bytes, in.rest.size - to.bytes};
    }
    bf_buffer_clear(&bytes);
    return status == BF_OK ? bf_unpack_end(&in, WHAT, err) : status;
}

static bf_status read_index(bf_span bytes, const bf_blobs *blobs, bf_arena *arena, bf_statistics *s,
                            survey *out, bf_error *err)
{
    const size_t span = bf_covariance_span(s->depth);
    bf_reader in = {.rest = bf_interim_contents(bytes)};
    s->rows = (size_t)bf_unpack_int(&in, 0, INT32_MAX);
    s->mean = bf_unpack_array(&in, arena, s->groups * s->depth, sizeof *s->mean);
    if (bf_unpack_int(&in, 0, 1))
        BF_ALLOC(arena, s->covariance, s->groups * s->depth * span, err);
    s->factor.damping = (float)bf_unpack_real(&in);
    if (s->factor.damping > 0)
        BF_ALLOC(arena, s->factor.rows, bf_factor_elements(s->depth), err);
    in.failed |= s->factor.rows && (!s->covariance || s->groups > 1 || span < s->depth);
    BF_TRY(plan_parts(s, blobs, arena, out, err));
    for (size_t i = 0; i < out->part_count; i++)
        out->parts[i] = bf_unpack_hash(&in);
    return bf_unpack_end(&in, WHAT, err);
}

bf_status bf_statistics_load(const bf_blobs *blobs, const bf_hash *hash, bf_arena *arena,
                             bf_statistics *statistics, bf_error *err)
{
    survey v;
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, err);
    if (status == BF_OK)
        status = read_index(bf_buffer_span(&bytes), blobs, arena, statistics, &v, err);
    bf_buffer_clear(&bytes);
    BF_TRY(status);
    BF_TRY(bf_parallel_try(blobs->parallel, v.part_count, INFINITY, load_part, &v, err));
    const size_t depth = statistics->depth;
    for (size_t g = 0; statistics->covariance && g < statistics->groups; g++)
        for (size_t base = 0; base < depth; base += v.span)
            bf_statistics_mirror(statistics->covariance + (g * depth + base) * v.span,
                                 BF_MIN(v.span, depth - base), v.span, NULL, blobs->parallel);
    return BF_OK;
}
