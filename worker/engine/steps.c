#include "worker/engine/steps.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "common/base/util.h"

static const bf_slot *slot_of(const bf_stepping *s, int slot)
{
    return &s->engine->program->slots[slot];
}

static size_t count_of(const bf_stepping *s, int slot)
{
    return slot_of(s, slot)->elements * (size_t)s->frame->runs;
}

static void *hold(bf_stepping *s, bf_block *block)
{
    assert(s->held_count < (int)BF_COUNT(s->held));
    s->held[s->held_count++] = block;
    return block->data;
}

bf_status bf_step_borrow(bf_stepping *s, size_t bytes, void **data)
{
    bf_block *block = bf_pool_take(&s->engine->pool, bytes);
    if (!block)
        return BF_NO_MEMORY(s->err);
    *data = hold(s, block);
    return BF_OK;
}

bf_status bf_step_allocate(bf_stepping *s, int slot, bool codes, void **data)
{
    size_t size = codes ? 1 : bf_dtype_size(slot_of(s, slot)->tensor->dtype);
    bf_block *block = bf_pool_take(&s->engine->pool, count_of(s, slot) * size);
    if (!block)
        return BF_NO_MEMORY(s->err);
    s->frame->slots[slot] = block;
    *data = block->data;
    return BF_OK;
}

bf_status bf_step_quantize(bf_stepping *s, int slot)
{
    if (bf_binding_bits(s->binding, slot) == BF_FLOAT_BITS)
        return BF_OK;
    /* Always into a new block, since a checkpoint may share the model's input. */
    bf_block *reals = s->frame->slots[slot];
    bool coded = bf_binding_coded(s->binding, slot);
    bf_rounding rounding = bf_binding_rounding(s->binding, slot);
    void *out;
    BF_TRY(bf_step_allocate(s, slot, coded, &out));
    if (coded)
        s->engine->kernels->quantize(count_of(s, slot), (float *)reals->data, &rounding, out);
    else
        s->engine->kernels->snap(count_of(s, slot), (float *)reals->data, &rounding, out);
    bf_pool_release(&s->engine->pool, reals);
    return BF_OK;
}

void *bf_step_constant(const bf_stepping *s, int slot)
{
    const bf_slot *own = slot_of(s, slot);
    if (!own->tensor->data || own->site == BF_NONE || !s->binding->tensors[own->site])
        return own->tensor->data;
    return (void *)s->binding->tensors[own->site];
}

bf_status bf_step_reals(bf_stepping *s, int slot, const float **data)
{
    bf_block *block;
    BF_TRY(bf_engine_read(s->engine, s->binding, s->frame, slot, &block, s->err));
    *data = hold(s, block);
    return BF_OK;
}

bf_status bf_step_pad(bf_stepping *s, const void *in, bool codes, const void **data)
{
    const bf_shuffle *padding = &s->step->im2col.padding;
    *data = in;
    if (bf_shuffle_is_identity(padding))
        return BF_OK;
    int runs = s->frame->runs;
    size_t bytes = padding->out_count * (size_t)runs * (codes ? 1 : sizeof(float));
    void *out;
    BF_TRY(bf_step_borrow(s, bytes, &out));
    bool pool = s->step->kind == BF_STEP_MAX_POOL;
    if (codes) {
        int32_t zero = pool ? 0 : bf_binding_rounding(s->binding, s->step->inputs[0]).zero;
        bf_shuffle_codes(padding, runs, in, (uint8_t)zero, out);
    } else {
        bf_shuffle_reals(padding, runs, in, pool ? -INFINITY : 0, out);
    }
    *data = out;
    return BF_OK;
}

int32_t bf_step_bound(const bf_binding *binding, int slot, float bound)
{
    bf_rounding rounding = bf_binding_rounding(binding, slot);
    float code = rintf(bound / rounding.scale) + (float)rounding.zero;
    return (int32_t)BF_CLAMP(code, (float)rounding.low, (float)rounding.high);
}

bf_status bf_step_input(bf_stepping *s)
{
    return bf_step_quantize(s, s->step->outputs[0]);
}

bool bf_step_code_sum(const bf_binding *binding, const bf_step *sum, bf_code_sum *out)
{
    int slots[] = {sum->inputs[0], sum->inputs[1], sum->outputs[0]};
    bf_rounding grids[3];
    for (int i = 0; i < 3; i++) {
        if (!bf_binding_coded(binding, slots[i]))
            return false;
        grids[i] = bf_binding_rounding(binding, slots[i]);
    }
    out->x_scale = grids[0].scale / grids[2].scale;
    out->y_scale = grids[1].scale / grids[2].scale;
    out->offset = (float)(grids[2].zero - (double)out->x_scale * grids[0].zero -
                          (double)out->y_scale * grids[1].zero);
    out->low = bf_step_bound(binding, slots[2], sum->low);
    out->high = bf_step_bound(binding, slots[2], sum->high);
    return true;
}

bf_status bf_step_sum(bf_stepping *s)
{
    const bf_step *step = s->step;
    const bf_kernels *kernels = s->engine->kernels;
    size_t count = count_of(s, step->outputs[0]);
    bf_code_sum sum;
    bool coded = bf_step_code_sum(s->binding, step, &sum);
    void *out;
    BF_TRY(bf_step_allocate(s, step->outputs[0], coded, &out));
    if (coded) {
        kernels->add_codes(count, s->frame->slots[step->inputs[0]]->data,
                           s->frame->slots[step->inputs[1]]->data, &sum, out);
        return BF_OK;
    }
    const float *x, *y;
    BF_TRY(bf_step_reals(s, step->inputs[0], &x));
    BF_TRY(bf_step_reals(s, step->inputs[1], &y));
    kernels->binary[BF_ADD](count, x, 1, y, 1, out);
    if (isfinite(step->low) || isfinite(step->high))
        kernels->clamp(count, out, step->low, step->high, out);
    return bf_step_quantize(s, step->outputs[0]);
}

bf_status bf_step_move(bf_stepping *s)
{
    const bf_shuffle *shuffle = &s->step->shuffle;
    int input = s->step->inputs[0], output = s->step->outputs[0];
    bf_block *block = s->frame->slots[input];
    if (block && bf_shuffle_is_identity(shuffle)) {
        block->holders++;
        s->frame->slots[output] = block;
        return BF_OK;
    }
    bool coded = block && bf_binding_coded(s->binding, input);
    void *out;
    BF_TRY(bf_step_allocate(s, output, coded, &out));
    if (coded) {
        uint8_t zero = (uint8_t)bf_binding_rounding(s->binding, input).zero;
        bf_shuffle_codes(shuffle, s->frame->runs, block->data, zero, out);
        return BF_OK;
    }
    const float *in;
    BF_TRY(bf_step_reals(s, input, &in));
    bf_shuffle_reals(shuffle, s->frame->runs, in, 0, out);
    return BF_OK;
}

bf_status bf_step_max_pool(bf_stepping *s)
{
    const bf_im2col *im2col = &s->step->im2col;
    int input = s->step->inputs[0];
    bool coded = bf_binding_coded(s->binding, input);
    const void *padded;
    void *out;
    BF_TRY(bf_step_pad(s, s->frame->slots[input]->data, coded, &padded));
    BF_TRY(bf_step_allocate(s, s->step->outputs[0], coded, &out));
    if (coded) {
        bf_patches patches = bf_im2col_codes(im2col, padded, s->frame->runs);
        s->engine->kernels->max_pool_u8(&patches, im2col->groups, out);
    } else {
        bf_patches patches = bf_im2col_reals(im2col, padded, s->frame->runs);
        s->engine->kernels->max_pool_f32(&patches, im2col->groups, out);
    }
    return BF_OK;
}

bf_status bf_step_mean(bf_stepping *s)
{
    const bf_kernels *kernels = s->engine->kernels;
    const bf_shape *shape = &slot_of(s, s->step->inputs[0])->tensor->shape;
    size_t channels = (size_t)shape->dims[1], count = count_of(s, s->step->outputs[0]);
    int64_t pixels = bf_shape_span(shape, 2, shape->rank);
    const float *in;
    void *data;
    BF_TRY(bf_step_reals(s, s->step->inputs[0], &in));
    BF_TRY(bf_step_allocate(s, s->step->outputs[0], false, &data));
    float *out = memset(data, 0, count * sizeof *out), divisor = (float)pixels;
    for (size_t image = 0; image < count; image += channels)
        for (int64_t i = 0; i < pixels; i++, in += channels)
            kernels->binary[BF_ADD](channels, out + image, 1, in, 1, out + image);
    kernels->binary[BF_DIV](count, out, 1, &divisor, 0, out);
    return bf_step_quantize(s, s->step->outputs[0]);
}

/* An operand of an operator: its first run, and the bytes to the next. */
typedef struct {
    bf_block *held;
    uint8_t *data;
    size_t stride;
} operand;

static bf_status open_operand(bf_stepping *s, int index, operand *out)
{
    const bf_step *step = s->step;
    bool input = index < step->input_count;
    int slot = input ? step->inputs[index] : step->outputs[index - step->input_count];
    if (slot == BF_NONE)
        return BF_OK;
    if ((out->data = bf_step_constant(s, slot)))
        return BF_OK;
    const bf_slot *own = slot_of(s, slot);
    out->stride = own->elements * bf_dtype_size(own->tensor->dtype);
    if (!input)
        return bf_step_allocate(s, slot, false, (void **)&out->data);
    BF_TRY(bf_engine_read(s->engine, s->binding, s->frame, slot, &out->held, s->err));
    out->data = out->held->data;
    return BF_OK;
}

static bf_status call_operator(bf_stepping *s, operand *operands, bf_tensor *tensors)
{
    const bf_step *step = s->step;
    int count = step->input_count + step->output_count;
    for (int i = 0; i < count; i++)
        BF_TRY(open_operand(s, i, &operands[i]));
    for (size_t run = 0; run < (size_t)s->frame->runs; run++) {
        for (int i = 0; i < count; i++)
            tensors[i].data = operands[i].data ? operands[i].data + run * operands[i].stride : NULL;
        bf_arena scratch = {0};
        bf_op_call call = {&step->node, tensors, tensors + step->input_count, s->engine->kernels,
                           &scratch};
        bf_status status = bf_op_run(step->op, &call, s->err);
        bf_arena_clear(&scratch);
        BF_TRY(status);
    }
    for (int i = 0; i < step->output_count; i++)
        if (step->outputs[i] != BF_NONE)
            BF_TRY(bf_step_quantize(s, step->outputs[i]));
    return BF_OK;
}

bf_status bf_step_operator(bf_stepping *s)
{
    size_t count = (size_t)s->step->input_count + (size_t)s->step->output_count;
    bf_arena arena = {0};
    operand *operands = bf_arena_alloc(&arena, count, sizeof *operands);
    bf_tensor *tensors = bf_arena_copy(&arena, s->step->forms, count * sizeof *tensors);
    bf_status status =
        operands && tensors ? call_operator(s, operands, tensors) : BF_NO_MEMORY(s->err);
    for (size_t i = 0; operands && i < count; i++)
        bf_pool_release(&s->engine->pool, operands[i].held);
    bf_arena_clear(&arena);
    return status;
}
