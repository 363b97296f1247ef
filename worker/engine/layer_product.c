#include "worker/engine/layer_product.h"

#include "common/base/util.h"

/* A piece holds whole tiles and whole strips of every instruction set's kernels. */
enum { ROW_UNIT = 24, MOST_ROWS = 384, STRIP = 64, LEAST_STRIPS = 4, WANTED_PIECES = 8 };

/* One group's product. */
typedef struct {
    const bf_kernels *kernels;
    bf_patches a;
    bf_panels b;
    bool coded, sparse, by_columns;
    bf_float_output reals;
    bf_int_output codes;
} product;

static void skip_outputs(product *p, size_t rows, size_t columns)
{
    if (!p->coded) {
        p->reals.c += rows * p->reals.stride + columns;
        p->reals.bias = p->reals.bias ? p->reals.bias + columns : NULL;
        return;
    }
    const size_t at = rows * p->codes.stride + columns;
    p->codes.c = (char *)p->codes.c + at * (p->codes.kind == BF_OUTPUT_CODES ? 1 : sizeof(float));
    p->codes.residual = p->codes.residual ? p->codes.residual + at : NULL;
    p->codes.bias += columns;
    p->codes.scales += columns;
}

static const void *weights_at(const product *p, size_t elements)
{
    return (const char *)p->b.b + elements * (p->coded ? 1 : sizeof(float));
}

static void multiply_piece(void *user, size_t first, size_t end)
{
    product p = *(const product *)user;
    if (p.by_columns) {
        skip_outputs(&p, 0, first);
        if (end < p.b.columns)
            p.b.next = weights_at(&p, end / BF_PANEL * p.b.panel_stride);
        p.b.b = weights_at(&p, first / BF_PANEL * p.b.panel_stride);
        p.b.columns = end - first;
    } else {
        skip_outputs(&p, first, 0);
        p.a.rows += first;
        p.a.row_count = end - first;
    }
    if (p.coded)
        (p.sparse ? p.kernels->sparse_u8 : p.kernels->gemm_u8)(&p.a, &p.b, &p.codes);
    else
        (p.sparse ? p.kernels->sparse_f32 : p.kernels->gemm_f32)(&p.a, &p.b, &p.reals);
}

/* Wide layers go by columns, so that each weight is read once. */
static void share(product *p, bf_parallel *parallel)
{
    const size_t rows = p->a.row_count, columns = p->b.columns;
    bf_loop loop = {columns, p->sparse ? BF_SPARSE_COLUMNS : STRIP,
                    (double)(rows * p->a.step_count * columns), multiply_piece, p};
    p->by_columns = columns >= (size_t)LEAST_STRIPS * STRIP;
    if (!p->by_columns) {
        loop.count = rows;
        loop.step = BF_CLAMP(BF_ROUND_UP(rows / WANTED_PIECES, ROW_UNIT), ROW_UNIT, MOST_ROWS);
    }
    if (!bf_parallel_shares(parallel, loop.cost))
        loop.step = p->coded || p->by_columns ? loop.count : MOST_ROWS;
    bf_parallel_for(parallel, &loop);
}

/* That kernel's work cannot be shared, and it is at most as fast as this many cores. */
enum { CORES_OF_3X3 = 3 };

static bool convolved_3x3(const bf_layer_product *of, const product *p)
{
    bf_parallel *parallel = of->engine->parallel;
    if (bf_parallel_idle_cores(parallel) >= CORES_OF_3X3 &&
        bf_parallel_shares(parallel, (double)(p->a.row_count * p->a.step_count * p->b.columns)))
        return false;
    bf_images images = of->im2col->images;
    images.codes = p->a.a;
    images.count *= (size_t)of->whole_runs;
    return p->coded && images.count && p->kernels->convolve_3x3 &&
           p->kernels->convolve_3x3(&images, &p->b, &p->codes, of->engine->scratch);
}

static void multiply_groups(const bf_layer_product *of, product whole)
{
    const bf_im2col *im2col = of->im2col;
    const size_t step_size = (size_t)BF_PANEL * (whole.coded ? BF_QUAD : 1);
    whole.kernels = of->engine->kernels;
    whole.a = of->patches;
    whole.b = (bf_panels){of->weights->data, im2col->columns, whole.a.step_count * step_size,
                          step_size, of->next_weights};
    for (size_t g = 0; g < im2col->groups; g++) {
        product p = whole;
        p.a.a = (const char *)p.a.a + g * im2col->group_stride * (p.coded ? 1 : sizeof(float));
        p.b.b = weights_at(&p, g * of->weights->group_size);
        skip_outputs(&p, 0, g * im2col->columns);
        p.sparse = p.kernels->is_sparse && (p.coded || of->weights->finite) &&
                   p.kernels->is_sparse(&p.a, p.b.columns, p.coded ? &p.codes : NULL);
        if (p.sparse || !convolved_3x3(of, &p))
            share(&p, of->engine->parallel);
    }
}

void bf_layer_product_reals(const bf_layer_product *of, bf_float_output out)
{
    if (of->im2col->depthwise)
        of->engine->kernels->depthwise_f32(&of->patches, of->im2col->groups, of->weights->data,
                                           &out);
    else
        multiply_groups(of, (product){.reals = out});
}

void bf_layer_product_codes(const bf_layer_product *of, bf_int_output out)
{
    if (of->im2col->depthwise)
        of->engine->kernels->depthwise_u8(&of->patches, of->im2col->groups, of->weights->data,
                                          &out);
    else
        multiply_groups(of, (product){.coded = true, .codes = out});
}
