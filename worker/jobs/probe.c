/* The job that a worker must get exactly right before it is trusted with others. */
#include <math.h>

#include "common/base/random.h"
#include "worker/jobs/work.h"

enum { ROWS = 5, STEPS = 7, COLUMNS = 2 * BF_PANEL, COUNT = STEPS * COLUMNS };

typedef struct {
    float reals[COUNT + BF_SLACK];
    uint8_t codes[COUNT * BF_QUAD + BF_SLACK];
    int32_t rows[ROWS], steps[STEPS];
} operands;

void bf_probe_spec(uint64_t seed, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_PROBE, NULL, spec);
    bf_pack_int(spec, (int64_t)seed);
}

static void draw(uint64_t seed, operands *in)
{
    bf_random random = {seed};
    for (int i = 0; i < COUNT; i++)
        in->reals[i] = (float)(4 * bf_random_unit(&random) + 0.01);
    for (int i = 0; i < COUNT * BF_QUAD; i++)
        in->codes[i] = (uint8_t)bf_random_next(&random);
    for (int i = 0; i < ROWS; i++)
        in->rows[i] = 9 * i;
    for (int i = 0; i < STEPS; i++)
        in->steps[i] = 5 * i;
}

static void multiply(const bf_kernels *kernels, const operands *in, bf_buffer *seen)
{
    float reals[ROWS * COLUMNS];
    int32_t sums[ROWS * COLUMNS] = {0};
    bf_patches a = {in->reals, ROWS, STEPS, in->rows, in->steps};
    bf_float_output out = {reals, COLUMNS, NULL, false, -INFINITY, INFINITY};
    kernels->gemm_f32(&a, &(bf_panels){in->reals, COLUMNS, BF_PANEL, COLUMNS, 0}, &out);
    bf_buffer_append(seen, reals, sizeof reals);
    kernels->depthwise_f32(&a, COLUMNS, in->reals, &out);
    bf_buffer_append(seen, reals, sizeof reals);

    a.a = in->codes;
    bf_panels b = {in->codes, COLUMNS, (size_t)BF_PANEL * BF_QUAD, (size_t)COLUMNS * BF_QUAD, 0};
    bf_int_output exact = {.c = sums, .stride = COLUMNS};
    kernels->gemm_u8(&a, &b, &exact);
    bf_buffer_append(seen, sums, sizeof sums);
}

static void transform(const bf_kernels *kernels, const operands *in, bf_buffer *seen)
{
    float reals[COUNT];
    for (int i = 0; i < BF_UNARY_COUNT; i++) {
        kernels->unary[i](COUNT, in->reals, reals);
        bf_buffer_append(seen, reals, sizeof reals);
    }
    kernels->snap(COUNT, in->reals, &(bf_rounding){0.03F, 3, 0, 127}, reals);
    reals[0] = kernels->squared_distance(COUNT, in->reals, reals);
    bf_buffer_append(seen, reals, sizeof reals);
}

bf_status bf_probe_run(bf_work *work)
{
    operands in = {0};
    draw((uint64_t)bf_unpack_int(&work->spec, INT64_MIN, INT64_MAX), &in);
    BF_TRY(bf_unpack_end(&work->spec, "a probe job", work->err));
    bf_buffer seen = {0};
    multiply(work->env->kernels, &in, &seen);
    transform(work->env->kernels, &in, &seen);
    bf_hash hash = bf_hash_of(bf_buffer_span(&seen));
    bf_pack_hash(work->result, &hash);
    work->result->failed |= seen.failed;
    bf_buffer_clear(&seen);
    return BF_OK;
}
