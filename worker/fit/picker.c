#include "worker/fit/picker.h"

#include "common/base/random.h"
#include "common/base/util.h"

enum {
    /* Fitting noise is about depth / rows, so more rows than this gain about 1%. */
    ROWS_A_DIMENSION = 64,
    LEAST_ROWS = 16384,
    ROWS_FOR_LITTLE = 8192, /* a grouped layer's covariances, or any layer's means */
    /* 255 * 128 * 65536 < 2^31, so the integer Gram matrix is exact. */
    MOST_ROWS = 65536,
};

size_t bf_picker_wanted(size_t depth, size_t groups, size_t available)
{
    size_t least = groups > 1 ? ROWS_FOR_LITTLE : LEAST_ROWS;
    size_t enough = BF_CLAMP(ROWS_A_DIMENSION * depth, least, MOST_ROWS);
    /* All of a convolution's rows take less work than most of them, since lags.h then applies. */
    return available <= BF_MIN(enough + enough / 2, MOST_ROWS) ? available : enough;
}

static size_t pick(const bf_picker *p, size_t stratum)
{
    if (stratum >= p->wanted)
        return SIZE_MAX;
    if (p->wanted == p->total)
        return stratum;
    size_t first = stratum * p->total / p->wanted, end = (stratum + 1) * p->total / p->wanted;
    bf_random random = bf_random_after((uint64_t)p->layer, stratum);
    return first + bf_random_below(&random, end - first);
}

bf_status bf_picker_start(int layer, const bf_im2col *im2col, size_t runs, bool covariance,
                          bf_arena *arena, bf_picker *out, bf_error *err)
{
    *out = (bf_picker){.layer = layer, .run_rows = im2col->rows, .total = im2col->rows * runs};
    out->wanted = covariance ? bf_picker_wanted(im2col->depth, im2col->groups, out->total)
                             : BF_MIN(out->total, (size_t)ROWS_FOR_LITTLE);
    BF_ALLOC(arena, out->rows, out->wanted, err);
    return BF_OK;
}

size_t bf_picker_before(const bf_picker *picker, size_t run)
{
    const size_t row = run * picker->run_rows;
    if (row >= picker->total)
        return picker->wanted;
    size_t count = row * picker->wanted / picker->total;
    while (pick(picker, count) < row)
        count++;
    return count;
}

void bf_picker_advance(bf_picker *picker, int runs)
{
    const size_t start = picker->run * picker->run_rows;
    const size_t first = bf_picker_before(picker, picker->run);
    picker->run += (size_t)runs;
    picker->count = bf_picker_before(picker, picker->run) - first;
    for (size_t i = 0; i < picker->count; i++)
        picker->rows[i] = (uint32_t)(pick(picker, first + i) - start);
}
