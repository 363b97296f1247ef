#include "worker/fit/statistics.h"

#include <string.h>

#include "common/base/util.h"
#include "common/wire/pack.h"

enum { BLOCK = 16, MOST_DEEP_ELEMENTS = 1 << 25 };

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

bf_status bf_statistics_save(const bf_statistics *s, const bf_blobs *blobs, bf_hash *hash,
                             bf_error *err)
{
    const size_t span = bf_covariance_span(s->depth);
    bf_buffer out = {0};
    bf_interim_start(&out);
    bf_pack_int(&out, (int64_t)s->rows);
    bf_pack_bytes(&out, s->mean, s->groups * s->depth * sizeof *s->mean);
    bf_pack_int(&out, s->covariance != NULL);
    for (size_t i = 0; s->covariance && i < s->groups * s->depth; i++)
        bf_pack_bytes(&out, s->covariance + i * span, (i % s->depth % span + 1) * sizeof(float));
    bf_pack_real(&out, s->factor.rows ? s->factor.damping : 0);
    if (s->factor.rows)
        bf_pack_bytes(&out, s->factor.rows, bf_factor_elements(s->depth) * sizeof(float));
    bf_status status = bf_buffer_check(&out, err);
    if (status == BF_OK)
        status = blobs->put(blobs->self, bf_buffer_span(&out), hash, err);
    bf_buffer_clear(&out);
    return status;
}

static bf_status unpack(bf_span bytes, bf_arena *arena, bf_statistics *s, bf_error *err)
{
    const size_t span = bf_covariance_span(s->depth);
    bf_reader in = {.rest = bf_interim_contents(bytes)};
    s->rows = (size_t)bf_unpack_int(&in, 0, INT32_MAX);
    s->mean = bf_unpack_array(&in, arena, s->groups * s->depth, sizeof *s->mean);
    if (bf_unpack_int(&in, 0, 1))
        BF_ALLOC(arena, s->covariance, s->groups * s->depth * span, err);
    for (size_t i = 0; s->covariance && i < s->groups * s->depth && !in.failed; i++) {
        bf_span row = bf_unpack_bytes(&in);
        in.failed |= row.size != (i % s->depth % span + 1) * sizeof(float);
        if (!in.failed)
            memcpy(s->covariance + i * span, row.data, row.size);
    }
    s->factor.damping = (float)bf_unpack_real(&in);
    if (s->factor.damping > 0)
        s->factor.rows = bf_unpack_array(&in, arena, bf_factor_elements(s->depth), sizeof(float));
    in.failed |= s->factor.rows && (!s->covariance || s->groups > 1 || span < s->depth);
    return bf_unpack_end(&in, "a layer's covariance", err);
}

bf_status bf_statistics_load(const bf_blobs *blobs, const bf_hash *hash, bf_parallel *parallel,
                             bf_arena *arena, bf_statistics *statistics, bf_error *err)
{
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, err);
    if (status == BF_OK)
        status = unpack(bf_buffer_span(&bytes), arena, statistics, err);
    bf_buffer_clear(&bytes);
    const size_t depth = statistics->depth, span = bf_covariance_span(depth);
    for (size_t g = 0; status == BF_OK && statistics->covariance && g < statistics->groups; g++)
        for (size_t base = 0; base < depth; base += span)
            bf_statistics_mirror(statistics->covariance + (g * depth + base) * span,
                                 BF_MIN(span, depth - base), span, NULL, parallel);
    return status;
}
