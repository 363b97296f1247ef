/* A survey is an index of parts, which are written and read side by side:
 *
 *     index    rows | mean | the factor's damping, or 0 | its variances, if so | matrix | matrix
 *     matrix   whether it is there | a hash for each part
 *     part     some rows: the covariance's up to the diagonal, or the factor's whole
 */
#include "worker/fit/survey.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/wire/pack.h"
#include "worker/fit/objective.h"

enum { PART_BYTES = 1 << 20 };
enum { COVARIANCE, FACTOR, MATRIX_COUNT };

static const char WHAT[] = "a layer's covariance";

typedef struct {
    const bf_blobs *blobs;
    float *values;
    size_t rows, depth, span, pitch;
    bool symmetric;
    size_t part_count;
    bf_hash *parts;
} matrix;

static void outline(const bf_statistics *s, const bf_blobs *blobs, matrix out[MATRIX_COUNT])
{
    const size_t depth = s->depth, span = bf_covariance_span(depth);
    out[COVARIANCE] =
        (matrix){blobs, s->covariance, s->groups * depth, depth, span, span, .symmetric = true};
    out[FACTOR] =
        (matrix){blobs, s->factor.matrix, depth, depth, span, .pitch = bf_objective_pitch(span)};
}

static size_t part_rows(const matrix *m)
{
    return PART_BYTES / sizeof(float) / BF_MAX(m->span, 1);
}

static size_t first_row(const matrix *m, size_t part)
{
    return BF_MIN(part * part_rows(m), m->rows);
}

static size_t row_bytes(const matrix *m, size_t row)
{
    return (m->symmetric ? row % m->depth % m->span + 1 : m->span) * sizeof(float);
}

static bf_status plan_parts(matrix *m, bool is_there, bf_arena *arena, bf_error *err)
{
    m->part_count = is_there ? BF_CEIL_DIV(m->rows, part_rows(m)) : 0;
    BF_ALLOC(arena, m->parts, m->part_count, err);
    return BF_OK;
}

static bf_status save_part(void *user, size_t part, bf_error *err)
{
    const matrix *m = user;
    bf_buffer out = {0};
    bf_interim_start(&out);
    for (size_t i = first_row(m, part); i < first_row(m, part + 1); i++)
        bf_buffer_append(&out, m->values + i * m->pitch, row_bytes(m, i));
    return bf_blobs_put_buffer(m->blobs, &out, &m->parts[part], err);
}

static void pack_parts(const matrix *m, bf_buffer *out)
{
    for (size_t i = 0; i < m->part_count; i++)
        bf_pack_hash(out, &m->parts[i]);
}

bf_status bf_survey_save(const bf_statistics *s, bf_survey_contents wanted, const bf_blobs *blobs,
                         bf_arena *arena, bf_buffer *hashes, bf_error *err)
{
    const bool factored = wanted.factor && s->factor.matrix;
    const bool kept[] = {s->covariance && (wanted.covariance || !factored), factored};
    matrix all[MATRIX_COUNT];
    outline(s, blobs, all);
    for (matrix *m = all; m < all + MATRIX_COUNT; m++) {
        BF_TRY(plan_parts(m, kept[m - all], arena, err));
        BF_TRY(bf_parallel_try(blobs->parallel, m->part_count, INFINITY, save_part, m, err));
    }
    bf_buffer index = {0};
    bf_interim_start(&index);
    bf_pack_int(&index, (int64_t)s->rows);
    bf_pack_bytes(&index, s->mean, s->groups * s->depth * sizeof *s->mean);
    bf_pack_real(&index, factored ? s->factor.damping : 0);
    if (factored)
        bf_pack_bytes(&index, s->factor.variances, s->depth * sizeof(float));
    for (int i = 0; i < MATRIX_COUNT; i++) {
        bf_pack_int(&index, kept[i]);
        pack_parts(&all[i], &index);
    }
    bf_hash hash;
    BF_TRY(bf_blobs_put_buffer(blobs, &index, &hash, err));
    bf_pack_hash(hashes, &hash);
    for (int i = 0; i < MATRIX_COUNT; i++)
        pack_parts(&all[i], hashes);
    return BF_OK;
}

static bf_status read_index(bf_span bytes, bf_arena *arena, bf_statistics *s,
                            matrix all[MATRIX_COUNT], bf_error *err)
{
    bf_reader in = {.rest = bf_interim_contents(bytes)};
    s->rows = (size_t)bf_unpack_int(&in, 0, INT32_MAX);
    s->mean = bf_unpack_array(&in, arena, s->groups * s->depth, sizeof *s->mean);
    s->factor.damping = (float)bf_unpack_real(&in);
    if (s->factor.damping > 0)
        s->factor.variances = bf_unpack_array(&in, arena, s->depth, sizeof(float));
    for (matrix *m = all; m < all + MATRIX_COUNT; m++) {
        BF_TRY(plan_parts(m, bf_unpack_int(&in, 0, 1), arena, err));
        for (size_t i = 0; i < m->part_count; i++)
            m->parts[i] = bf_unpack_hash(&in);
    }
    in.failed |= all[FACTOR].part_count &&
                 (!s->factor.variances || s->groups > 1 || all[FACTOR].span < s->depth);
    return bf_unpack_end(&in, WHAT, err);
}

static bf_status load_part(void *user, size_t part, bf_error *err)
{
    const matrix *m = user;
    bf_buffer bytes = {0};
    bf_status status = m->blobs->get(m->blobs->self, &m->parts[part], &bytes, err);
    bf_reader in = {.rest = bf_interim_contents(bf_buffer_span(&bytes))};
    for (size_t i = first_row(m, part); i < first_row(m, part + 1); i++) {
        const size_t size = row_bytes(m, i);
        if ((in.failed = !in.rest.data || in.rest.size < size))
            break;
        memcpy(m->values + i * m->pitch, in.rest.data, size);
        in.rest = (bf_span){in.rest.data + size, in.rest.size - size};
    }
    bf_buffer_clear(&bytes);
    return status == BF_OK ? bf_unpack_end(&in, WHAT, err) : status;
}

static bf_status load_matrix(matrix *m, bf_arena *arena, float **out, bf_error *err)
{
    BF_ALLOC(arena, m->values, m->rows * m->pitch, err);
    BF_TRY(bf_parallel_try(m->blobs->parallel, m->part_count, INFINITY, load_part, m, err));
    for (size_t row = 0, size; m->symmetric && row < m->rows; row += size) {
        size = BF_MIN(m->span, m->depth - row % m->depth);
        bf_statistics_mirror(m->values + row * m->pitch, size, m->pitch, NULL, m->blobs->parallel);
    }
    *out = m->values;
    return BF_OK;
}

bf_status bf_survey_load(const bf_blobs *blobs, const bf_hash *hash, bf_survey_contents wanted,
                         bf_arena *arena, bf_statistics *s, bf_error *err)
{
    matrix all[MATRIX_COUNT];
    outline(s, blobs, all);
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, err);
    if (status == BF_OK)
        status = read_index(bf_buffer_span(&bytes), arena, s, all, err);
    bf_buffer_clear(&bytes);
    BF_TRY(status);
    if (wanted.covariance && all[FACTOR].part_count && !all[COVARIANCE].part_count)
        return BF_FAIL(err, BF_BAD_INPUT, "%s was surveyed for other formats", WHAT);
    if (wanted.factor && all[FACTOR].part_count)
        BF_TRY(load_matrix(&all[FACTOR], arena, &s->factor.matrix, err));
    if ((wanted.covariance || !s->factor.matrix) && all[COVARIANCE].part_count)
        BF_TRY(load_matrix(&all[COVARIANCE], arena, &s->covariance, err));
    return BF_OK;
}
