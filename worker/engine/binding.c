#include "worker/engine/binding.h"

#include "common/base/util.h"
#include "common/quant/dynamic.h"

static const bf_hash *weight_hash(const bf_binding *binding, int site)
{
    const bf_point *point = binding->point;
    return point && point->bits[site] != BF_FLOAT_BITS ? &point->weights[site] : NULL;
}

static bf_status bind_integer(const bf_binding *binding, const bf_step *step, size_t channels,
                              const float *reals, bf_arena *arena, bf_bound_layer *layer,
                              bf_error *err)
{
    const bf_packed *packed = layer->weights;
    bf_rounding in = bf_binding_rounding(binding, step->inputs[0]);
    bool coded = bf_binding_coded(binding, step->outputs[0]);
    float unit = coded ? bf_binding_rounding(binding, step->outputs[0]).scale : 1;
    BF_ALLOC(arena, layer->bias_codes, channels + BF_SPARE_CHANNELS, err);
    BF_ALLOC(arena, layer->scales, channels + BF_SPARE_CHANNELS, err);
    for (size_t c = 0; c < channels; c++) {
        float scale = in.scale * packed->scales[c];
        int64_t bias = bf_bias_code(reals[c], scale) - (int64_t)in.zero * packed->sums[c];
        layer->bias_codes[c] = (int32_t)(uint32_t)bias;
        layer->scales[c] = scale / unit;
    }
    return BF_OK;
}

static bf_packing choose_packing(const bf_binding *binding, const bf_step *step, size_t *part)
{
    const bf_net *net = binding->program->net;
    const bf_layer *layer = &net->layers[step->index];
    *part = 0;
    if (!binding->point || !bf_point_is_dynamic(net, binding->point, layer))
        return bf_binding_coded(binding, step->inputs[0]) ? BF_AS_CODES : BF_AS_REALS;
    *part = (size_t)bf_dynamic_part(net, binding->point, layer);
    return *part < step->im2col.depth ? BF_AS_BLOCKS : BF_AS_CODES;
}

bf_status bf_binding_set_bias(bf_binding *binding, const bf_step *step, const float *reals,
                              bf_arena *arena, bf_error *err)
{
    bf_bound_layer *layer = &binding->layers[step->index];
    int input = step->inputs[0];
    size_t channels = step->im2col.groups * step->im2col.columns;
    if (layer->weights->integer && !layer->weights->groups.steps && !layer->dynamic_part)
        return bind_integer(binding, step, channels, reals, arena, layer, err);

    layer->bias = reals;
    if (!layer->weights->scales || bf_binding_bits(binding, input) == BF_FLOAT_BITS)
        return BF_OK;
    float *bias;
    BF_ALLOC(arena, bias, channels + BF_SPARE_CHANNELS, err);
    for (size_t c = 0; c < channels; c++) {
        float scale = bf_binding_rounding(binding, input).scale * layer->weights->scales[c];
        bias[c] = (float)bf_bias_code(reals[c], scale) * scale;
    }
    layer->bias = bias;
    return BF_OK;
}

bf_status bf_binding_update(bf_binding *binding, const bf_step *step, bf_weights *weights,
                            const bf_blobs *blobs, bf_arena *arena, bf_error *err)
{
    bf_bound_layer *layer = &binding->layers[step->index];
    const bf_hash *hash = weight_hash(binding, binding->program->net->layers[step->index].weight);
    bf_packing packing = choose_packing(binding, step, &layer->dynamic_part);
    BF_TRY(bf_weights_packed(weights, step, blobs, hash, packing, &layer->weights, err));
    return bf_binding_set_bias(binding, step, layer->weights->bias, arena, err);
}

static bf_status pack_ahead(const bf_binding *binding, bf_weights *weights, const bf_blobs *blobs,
                            bf_error *err)
{
    const bf_program *program = binding->program;
    for (const bf_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->kind == BF_STEP_LINEAR)
            BF_TRY(
                bf_weights_foresee(weights, step, blobs,
                                   weight_hash(binding, program->net->layers[step->index].weight),
                                   choose_packing(binding, step, &(size_t){0}), err));
    return bf_weights_pack_foreseen(weights, blobs, err);
}

bf_status bf_binding_create(const bf_program *program, const bf_point *point, bf_weights *weights,
                            const bf_blobs *blobs, bf_arena *arena, bf_binding *out, bf_error *err)
{
    const bf_net *net = program->net;
    *out = (bf_binding){.program = program, .point = point};
    BF_ALLOC(arena, out->layers, net->layer_count, err);
    BF_ALLOC(arena, out->tensors, net->space.weight_count, err);
    BF_TRY(pack_ahead(out, weights, blobs, err));
    for (int i = 0; i < program->step_count; i++)
        if (program->steps[i].kind == BF_STEP_LINEAR)
            BF_TRY(bf_binding_update(out, &program->steps[i], weights, blobs, arena, err));
    for (int i = 0; i < net->space.weight_count; i++) {
        const bf_hash *hash = weight_hash(out, i);
        if (hash && program->slots[net->sites[i].value].last_reader != BF_NONE)
            BF_TRY(bf_weights_tensor(weights, i, blobs, hash, &out->tensors[i], err));
    }
    return BF_OK;
}

int bf_binding_divergence(const bf_binding *a, const bf_binding *b)
{
    const bf_program *program = a->program;
    int first = program->step_count;
    for (int i = 0; i < program->net->space.site_count; i++)
        if (bf_point_compare_site(a->point, b->point, i) != 0)
            first = BF_MIN(first, program->first_steps[i]);
    return first;
}
