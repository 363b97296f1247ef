#include "worker/jobs/aim.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/engine/layer_product.h"

enum { ROWS = 96 }; /* adjusted at a time */

bf_status bf_aim_prepare(bf_engine *engine, const bf_binding *quantized, int index, bf_arena *arena,
                         bf_aim *out, bf_error *err)
{
    const bf_step *step = &engine->program->steps[index];
    const int branch = bf_targets_branch(engine->program, index), input = step->inputs[0];
    const bf_step *last = step->feeds_sum && branch != BF_NONE ? step + 1 : step;
    *out = (bf_aim){quantized, branch, last->low, last->high, NULL, NULL, NULL};
    if (isinf(out->low) && isinf(out->high))
        return BF_OK;
    const bool coded = bf_binding_coded(quantized, input);
    BF_TRY(bf_weights_packed(engine->weights, step, NULL, NULL, coded ? BF_AS_NEAREST : BF_AS_REALS,
                             &out->weights, err));
    if (!out->weights->integer) {
        out->weights = coded ? NULL : out->weights;
        return BF_OK;
    }
    const size_t channels = step->im2col.groups * step->im2col.columns;
    const bf_rounding grid = bf_binding_rounding(quantized, input);
    BF_ALLOC(arena, out->offsets, channels + BF_SPARE_CHANNELS, err);
    BF_ALLOC(arena, out->scales, channels + BF_SPARE_CHANNELS, err);
    for (size_t c = 0; c < channels; c++) {
        out->offsets[c] = -grid.zero * out->weights->sums[c];
        out->scales[c] = grid.scale * out->weights->scales[c];
    }
    return BF_OK;
}

/* A few of the picked rows. Each matrix is [count][channels]. */
typedef struct {
    const bf_aim *aim;
    const bf_engine *engine;
    const bf_step *step;
    size_t count, channels;
    const uint32_t *rows;
    float *targets, *branch, *outputs;
} stretch;

static void read_branch(const stretch *s, const bf_frame *frame)
{
    const bf_aim *aim = s->aim;
    const uint8_t *data = frame->slots[aim->branch]->data;
    const bool coded = bf_binding_coded(aim->quantized, aim->branch);
    const bf_rounding grid =
        coded ? bf_binding_rounding(aim->quantized, aim->branch) : (bf_rounding){0};
    for (size_t i = 0; i < s->count; i++) {
        const size_t at = s->rows[i] * s->channels;
        float *to = s->branch + i * s->channels;
        if (coded)
            s->engine->kernels->dequantize(s->channels, data + at, grid.scale, grid.zero, to);
        else
            memcpy(to, data + at * sizeof *to, s->channels * sizeof *to);
    }
}

/* Without the bias. */
static void find_outputs(const stretch *s, const void *padded)
{
    const bf_im2col *p = &s->step->im2col;
    const bf_aim *aim = s->aim;
    int32_t offsets[ROWS];
    for (size_t i = 0; i < s->count; i++)
        offsets[i] = p->row_offsets[s->rows[i]];
    const bool coded = aim->weights->integer;
    bf_layer_product product = {
        s->engine,
        p,
        aim->weights,
        coded ? bf_im2col_codes(p, padded, 0) : bf_im2col_reals(p, padded, 0),
        0,
        NULL};
    product.patches.row_count = s->count;
    product.patches.rows = offsets;
    if (!coded) {
        bf_layer_product_reals(
            &product, (bf_float_output){s->outputs, s->channels, NULL, false, -INFINITY, INFINITY});
        return;
    }
    const int32_t highest = bf_binding_rounding(aim->quantized, s->step->inputs[0]).high;
    bf_layer_product_codes(&product,
                           (bf_int_output){BF_OUTPUT_REALS, s->outputs, s->channels, aim->offsets,
                                           aim->scales, .low = -INFINITY, .high = INFINITY,
                                           .largest_pair = highest * aim->weights->largest_pair});
}

bf_status bf_aim_adjust(const bf_aim *aim, const bf_targets *t, const bf_frame *frame,
                        const void *padded, bf_error *err)
{
    if (!bf_aim_adjusts(aim))
        return BF_OK;
    stretch s = {aim, t->engine, .step = &t->engine->program->steps[t->step]};
    s.channels = s.step->im2col.groups * s.step->im2col.columns;
    bf_block *room = bf_pool_take(&t->engine->pool, 2 * s.channels * ROWS * sizeof(float));
    if (!room)
        return BF_NO_MEMORY(err);
    s.outputs = (float *)room->data;
    s.branch = s.outputs + ROWS * s.channels;
    memset(s.branch, 0, BF_MIN(t->picker->count, (size_t)ROWS) * s.channels * sizeof(float));
    for (size_t first = 0; first < t->picker->count; first += ROWS) {
        s.count = BF_MIN(t->picker->count - first, (size_t)ROWS);
        s.rows = t->picker->rows + first;
        s.targets = t->values + first * s.channels;
        if (aim->branch != BF_NONE)
            read_branch(&s, frame);
        if (aim->weights) {
            find_outputs(&s, padded);
            /* A target that is NaN, as padding is, stays so. */
            const bf_relaxing relaxing = {s.outputs, aim->weights->bias, s.branch, aim->low,
                                          aim->high};
            t->engine->kernels->relax(s.count, s.channels, &relaxing, s.targets);
        } else {
            t->engine->kernels->binary[BF_SUB](s.count * s.channels, s.targets, 1, s.branch, 1,
                                               s.targets);
        }
    }
    bf_pool_release(&t->engine->pool, room);
    return BF_OK;
}
