#include "worker/fit/products.h"

#include <math.h>

#include "common/base/util.h"
#include "worker/device/launch.h"

enum { STRIP = 24 }; /* rows of a triangle computed at a time */

size_t bf_products_pitch(size_t width)
{
    return ((BF_CEIL_DIV(width, BF_PANEL) + 1) | 1) * BF_PANEL;
}

static bf_status ramp(bf_arena *arena, size_t count, size_t step, int32_t **out, bf_error *err)
{
    BF_ALLOC(arena, *out, count, err);
    for (size_t i = 0; i < count; i++)
        (*out)[i] = (int32_t)(i * step);
    return BF_OK;
}

bf_status bf_products_prepare(const bf_kernels *kernels, const bf_rounding *codes, size_t width,
                              bf_arena *arena, bf_products *out, bf_error *err)
{
    size_t together = codes ? BF_QUAD : 1;
    *out = (bf_products){.kernels = kernels,
                         .coded = codes != NULL,
                         .highest = codes ? codes->high : 0,
                         .pitch = bf_products_pitch(width)};
    BF_TRY(ramp(arena, width, together, &out->columns, err));
    return ramp(arena, BF_PRODUCT_ROWS / together, together * out->pitch, &out->steps, err);
}

/* A column's step is four bytes, for codes as for floats. */
static void add_strip(const bf_products *p, const bf_operands *of, size_t row, size_t first,
                      size_t count)
{
    size_t together = p->coded ? BF_QUAD : 1, step = row / together;
    size_t steps = BF_MIN(of->rows - row, (size_t)BF_PRODUCT_ROWS) / together;
    bf_patches a = {(const char *)of->left + 4 * (step * p->pitch + first), count, steps,
                    p->columns, p->steps};
    bf_panels b = {(const char *)of->right + 4 * step * of->right_pitch,
                   of->lower ? first + count : of->right_columns, BF_PANEL * together,
                   of->right_pitch * together, 0};
    void *sums = (char *)of->sums + 4 * first * of->sums_pitch;
    if (p->coded)
        p->kernels->gemm_u8(&a, &b,
                            &(bf_int_output){.kind = BF_OUTPUT_SUMS,
                                             .c = sums,
                                             .stride = of->sums_pitch,
                                             .largest_pair = 2 * p->highest * -INT8_MIN});
    else
        p->kernels->gemm_f32(
            &a, &b, &(bf_float_output){sums, of->sums_pitch, NULL, true, -INFINITY, INFINITY});
}

double bf_products_cost(const bf_products *products, double multiplications)
{
    return products->coded ? multiplications / BF_QUAD : multiplications;
}

typedef struct {
    const bf_products *products;
    const bf_operands *of;
    size_t row;
} adding;

/* From the last strip back, since a triangle's are longest there. */
static void add_strips(void *user, size_t from, size_t end)
{
    const adding *a = user;
    const size_t columns = a->of->left_columns;
    for (size_t i = from; i < end; i++) {
        const size_t first = (BF_CEIL_DIV(columns, STRIP) - 1 - i) * STRIP;
        const size_t count = BF_MIN(columns - first, (size_t)STRIP);
        add_strip(a->products, a->of, a->row, first, count);
        if (a->of->along)
            a->of->along->piece(a->of->along->user, first, first + count);
    }
}

void bf_products_add(const bf_products *products, const bf_operands *product, bf_parallel *parallel)
{
    const size_t left = product->left_columns;
    const size_t sums = left * (product->lower ? left / 2 : product->right_columns);
    for (adding a = {products, product, 0}; a.row < product->rows; a.row += BF_PRODUCT_ROWS) {
        size_t rows = BF_MIN(product->rows - a.row, (size_t)BF_PRODUCT_ROWS);
        double cost = bf_products_cost(products, (double)(rows * sums));
        cost += product->along ? product->along->cost : 0;
        bf_parallel_for(parallel, &(bf_loop){BF_CEIL_DIV(left, STRIP), 1, cost, add_strips, &a});
    }
}

void bf_products_add_mirrored(const bf_products *products, const bf_operands *product,
                              const bf_mirrors *mirrors, const int32_t *segments, size_t batch)
{
    const int together = products->coded ? BF_QUAD : 1;
    int left, right, sums, unused;
    bf_device_operands of = {.coded = products->coded,
                             .a = bf_mirrors_find(mirrors, product->left, &left),
                             .segments =
                                 segments ? bf_mirrors_find(mirrors, segments, &unused) : NULL,
                             .b = bf_mirrors_find(mirrors, product->right, &right),
                             .c = bf_mirrors_find(mirrors, product->sums, &sums)};
    bf_product_args args = {(int)product->left_columns,
                            (int)(product->lower ? product->left_columns : product->right_columns),
                            (int)product->rows / together,
                            .a_start = left / 4 * together,
                            .a_row = together,
                            .a_step = together * (int)products->pitch,
                            .b_start = right / 4,
                            .b_panel = BF_PANEL,
                            .b_step = (int)product->right_pitch,
                            .c_start = sums / 4,
                            .c_row = (int)product->sums_pitch,
                            .c_batch = (int)(product->left_columns * product->sums_pitch),
                            .tiles = product->lower ? BF_LOWER_TILES : BF_ALL_TILES,
                            .ending = bf_device_accumulate};
    bf_device_multiply(mirrors->queue, &args, batch, &of);
}
