/* What a device must get exactly right before it is used: fused sums in order, subnormal floats,
 * integer products, division and ties, and products that must not be fused. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "worker/device/launch.h"
#include "worker/device/opencl.h"
#include "worker/kernels/kernels.h"

/* More than a tile each way, and more steps than are staged at once. */
enum { ROWS = 131, COLUMNS = 144, STEPS = 69, OUTPUTS = ROWS * COLUMNS, INPUTS = STEPS * COLUMNS };

typedef struct {
    bf_device_queue *queue;
    const bf_kernels *kernels;
    float reals[INPUTS + BF_SLACK];
    uint8_t codes[INPUTS * BF_QUAD + BF_SLACK];
    int32_t rows[ROWS], steps[STEPS];
    uint32_t expected[OUTPUTS], got[OUTPUTS];
} probe;

static void draw(probe *p)
{
    bf_random random = {1};
    for (int i = 0; i < INPUTS; i++)
        p->reals[i] = (float)(4 * bf_random_unit(&random) - 2) * (i % COLUMNS == 7 ? 0x1p-130F : 1);
    for (int i = 0; i < INPUTS * BF_QUAD; i++)
        p->codes[i] = (uint8_t)bf_random_next(&random);
    for (int i = 0; i < ROWS; i++)
        p->rows[i] = i * STEPS;
    for (int i = 0; i < STEPS; i++)
        p->steps[i] = i;
}

static bool agrees(probe *p, bf_device_buffer *in, bf_device_buffer *out, size_t count)
{
    bf_device_read(p->queue, out, p->got, count * sizeof *p->got);
    bf_device_release(in);
    bf_device_release(out);
    return memcmp(p->got, p->expected, count * sizeof *p->got) == 0;
}

static bool multiplies_tiled(probe *p, bool coded, int tile_size)
{
    const void *data = coded ? (const void *)p->codes : p->reals;
    const size_t together = coded ? BF_QUAD : 1;
    bf_patches a = {data, ROWS, STEPS, p->rows, p->steps};
    bf_panels b = {data, COLUMNS, BF_PANEL * together, COLUMNS * together, 0};
    memset(p->expected, 0, sizeof p->expected);
    if (coded)
        p->kernels->gemm_u8(&a, &b, &(bf_int_output){.c = p->expected, .stride = COLUMNS});
    else
        p->kernels->gemm_f32(
            &a, &b,
            &(bf_float_output){(float *)p->expected, COLUMNS, NULL, true, -INFINITY, INFINITY});

    bf_device_buffer *in = bf_device_upload(p->queue, data, INPUTS * sizeof(float));
    bf_device_buffer *out = bf_device_take(p->queue, sizeof p->got);
    bf_device_zero(p->queue, out, sizeof p->got);
    bf_product_args args = {ROWS,
                            COLUMNS,
                            STEPS,
                            .a_row = STEPS,
                            .a_step = 1,
                            .b_panel = BF_PANEL,
                            .b_step = COLUMNS,
                            .c_row = COLUMNS,
                            .ending = bf_device_accumulate};
    bf_device_multiply_tiled(p->queue, &args, 1,
                             &(bf_device_operands){.coded = coded, .a = in, .b = in, .c = out},
                             tile_size);
    return agrees(p, in, out, OUTPUTS);
}

static bool multiplies(probe *p, bool coded)
{
    bool all = true;
    for (int size = 0; all && size < BF_TILE_SIZES; size++)
        all = multiplies_tiled(p, coded, size);
    return all;
}

/* The quotients lie within a rounding error of ties. */
static bool divides(probe *p)
{
    const bf_rounding grid = {0.0137F, 30000, 0, UINT16_MAX};
    for (int i = 0; i < INPUTS; i++)
        p->reals[i] = ((float)(6 * i - grid.zero) + 0.5F) * grid.scale;
    p->kernels->snap(INPUTS, p->reals, &grid, (float *)p->expected);
    bf_device_buffer *in = bf_device_upload(p->queue, p->reals, INPUTS * sizeof(float));
    bf_map_args args = {BF_MAP_SNAP, INPUTS, .zero = grid.zero, .scale = grid.scale,
                        .high = UINT16_MAX};
    return agrees(p, in, bf_device_map(p->queue, &args, in, NULL), INPUTS);
}

/* Each difference is 0 unless its product is fused with it. */
static bool keeps_apart(probe *p)
{
    enum { COUNT = BF_LANES };
    p->kernels->binary[BF_MUL](COUNT, p->reals, 1, p->reals, 1, (float *)p->got);
    memset(p->expected, 0, sizeof p->expected);
    bf_device_buffer *in = bf_device_upload(p->queue, p->reals, COUNT * sizeof(float));
    bf_device_buffer *out = bf_device_upload(p->queue, p->got, COUNT * sizeof(float));
    bf_device_run(p->queue, &(bf_device_launch){BF_KERNEL_RESTATE_ERRORS,
                                                {1},
                                                &(bf_sweep_args){.columns = COUNT},
                                                {out, in, in, out}});
    return agrees(p, in, out, COUNT);
}

static bf_status run(probe *p, bf_error *err)
{
    draw(p);
    const char *wrong = !multiplies(p, false)  ? "float products"
                        : !multiplies(p, true) ? "integer products"
                        : !divides(p)          ? "quotients"
                        : !keeps_apart(p)      ? "unfused products"
                                               : NULL;
    if (!bf_device_settle(p->queue, BF_DEVICE_KEEPS_NONE))
        return BF_FAIL(err, BF_BAD_INPUT, "it failed to run the probe");
    return wrong ? BF_FAIL(err, BF_BAD_INPUT, "its %s differ in the probe", wrong) : BF_OK;
}

bf_status bf_device_probe(bf_device *device, bf_error *err)
{
    probe *p = calloc(1, sizeof *p);
    if (!p)
        return BF_NO_MEMORY(err);
    p->kernels = bf_kernels_at(0);
    bf_status status = bf_device_queue_create(device, &p->queue, err);
    if (status == BF_OK)
        status = run(p, err);
    bf_device_queue_free(p->queue);
    free(p);
    return status;
}
