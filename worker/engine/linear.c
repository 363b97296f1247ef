/* The LINEAR step: integer where its input and weights are, and float otherwise. */
#include "common/base/util.h"
#include "common/quant/dynamic.h"
#include "worker/engine/layer_product.h"
#include "worker/engine/offload.h"

/* Those of the layer that follows in a step or two. This layer has them fetched meanwhile. */
static const void *next_weights(const bf_stepping *s)
{
    enum { NEAR = 3 };
    const bf_program *program = s->binding->program;
    for (int i = s->frame->step + 1; i < BF_MIN(s->frame->step + 1 + NEAR, program->step_count);
         i++)
        if (program->steps[i].kind == BF_STEP_LINEAR)
            return s->binding->layers[program->steps[i].index].weights->data;
    return NULL;
}

static bf_status run_float(bf_stepping *s, const bf_bound_layer *layer)
{
    const bf_step *step = s->step;
    const bf_im2col *p = &step->im2col;
    const float *in;
    const void *padded;
    void *data;
    BF_TRY(layer->dynamic_part ? bf_step_dynamic_reals(s, layer->dynamic_part, &in)
                               : bf_step_reals(s, step->inputs[0], &in));
    BF_TRY(bf_step_pad(s, in, false, &padded));
    BF_TRY(bf_step_allocate(s, step->outputs[0], false, &data));

    const int runs = s->frame->runs;
    bf_layer_product_reals(
        &(bf_layer_product){s->engine, p, layer->weights, bf_im2col_reals(p, padded, runs), runs,
                            next_weights(s)},
        (bf_float_output){data, p->groups * p->columns, layer->bias, false, step->low, step->high});
    return bf_step_quantize(s, step->outputs[0]);
}

static bf_int_output describe_output(const bf_stepping *s, const bf_bound_layer *layer)
{
    const bf_step *step = s->step;
    const int output = step->outputs[0];
    const int32_t highest = bf_binding_rounding(s->binding, step->inputs[0]).high;
    bf_int_output out = {
        .kind = BF_OUTPUT_REALS,
        .stride = step->im2col.groups * step->im2col.columns,
        .bias = layer->bias_codes,
        .scales = layer->scales,
        .low = step->low,
        .high = step->high,
        .largest_pair = highest * layer->weights->largest_pair,
        .largest_sum = (int64_t)highest * layer->weights->largest_sum,
    };
    if (bf_binding_coded(s->binding, output)) {
        out.kind = BF_OUTPUT_CODES;
        out.zero = bf_binding_rounding(s->binding, output).zero;
        out.low = (float)bf_step_bound(s->binding, output, step->low);
        out.high = (float)bf_step_bound(s->binding, output, step->high);
    }
    return out;
}

static bf_status run_integer(bf_stepping *s, const bf_bound_layer *layer, const bf_step *sum)
{
    const bf_step *step = s->step;
    const bf_im2col *p = &step->im2col;
    bf_int_output out = describe_output(s, layer);
    bool coded = out.kind == BF_OUTPUT_CODES;
    if (sum) {
        bf_step_code_sum(s->binding, sum, &out.sum);
        out.residual = s->frame->slots[sum->inputs[1]]->data;
    }
    const void *padded;
    BF_TRY(bf_step_pad(s, s->frame->slots[step->inputs[0]]->data, true, &padded));
    BF_TRY(bf_step_allocate(s, (sum ? sum : step)->outputs[0], coded, &out.c));

    const int runs = s->frame->runs;
    bf_layer_product_codes(&(bf_layer_product){s->engine, p, layer->weights,
                                               bf_im2col_codes(p, padded, runs), runs,
                                               next_weights(s)},
                           out);
    return coded ? BF_OK : bf_step_quantize(s, step->outputs[0]);
}

/* Each group's sum has a scale of its own, so the bias and the output are floats. */
static bf_status multiply_groups(bf_stepping *s, const bf_bound_layer *layer, const uint8_t *codes,
                                 const bf_groups *groups)
{
    if (s->engine->device)
        return bf_offload_groups(s, codes, groups);
    const bf_step *step = s->step;
    const bf_im2col *p = &step->im2col;
    void *data;
    BF_TRY(bf_step_allocate(s, step->outputs[0], false, &data));
    const size_t step_size = (size_t)BF_PANEL * BF_QUAD;
    bf_patches patches = bf_im2col_codes(p, codes, s->frame->runs);
    bf_panels panels = {layer->weights->data, p->columns, patches.step_count * step_size, step_size,
                        0};
    s->engine->kernels->gemm_groups(
        &patches, &panels, groups,
        &(bf_float_output){data, p->columns, layer->bias, false, step->low, step->high});
    return bf_step_quantize(s, step->outputs[0]);
}

static bf_status run_groups(bf_stepping *s, const bf_bound_layer *layer)
{
    const bf_rounding in = bf_binding_rounding(s->binding, s->step->inputs[0]);
    const void *padded;
    BF_TRY(bf_step_pad(s, s->frame->slots[s->step->inputs[0]]->data, true, &padded));
    bf_groups groups = layer->weights->groups;
    groups.input_scales = &in.scale;
    groups.zero = in.zero;
    groups.largest_pair = in.high * layer->weights->largest_pair;
    return multiply_groups(s, layer, padded, &groups);
}

static bf_status run_dynamic(bf_stepping *s, const bf_bound_layer *layer)
{
    const bf_im2col *p = &s->step->im2col;
    const bf_packed *weights = layer->weights;
    bf_groups groups = weights->groups;
    if (!groups.steps)
        groups = (bf_groups){.steps = p->quads,
                             .pitch = BF_ROUND_UP(p->columns, BF_PANEL),
                             .scales = weights->scales,
                             .sums = weights->sums};
    const uint8_t *codes;
    BF_TRY(bf_step_dynamic_codes(s, layer->dynamic_part, &codes, &groups.input_scales));
    groups.row_step = BF_CEIL_DIV(p->depth, layer->dynamic_part);
    groups.group_step = 1;
    groups.zero = BF_DYNAMIC_ZERO;
    groups.largest_pair = UINT8_MAX * weights->largest_pair;
    return multiply_groups(s, layer, codes, &groups);
}

bool bf_step_can_fuse(const bf_binding *binding, const bf_step *linear)
{
    bf_code_sum sum;
    if (!linear->feeds_sum || linear->im2col.groups > 1)
        return false;
    const bf_packed *weights = binding->layers[linear->index].weights;
    return weights->integer && !weights->groups.steps &&
           !binding->layers[linear->index].dynamic_part &&
           bf_step_code_sum(binding, linear + 1, &sum);
}

bf_status bf_step_linear(bf_stepping *s, const bf_step *sum)
{
    const bf_bound_layer *layer = &s->binding->layers[s->step->index];
    if (layer->dynamic_part && layer->weights->integer)
        return run_dynamic(s, layer);
    if (layer->weights->groups.steps)
        return run_groups(s, layer);
    return layer->weights->integer ? run_integer(s, layer, sum) : run_float(s, layer);
}
