#include "worker/fit/statistics.h"

#include "common/base/util.h"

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
