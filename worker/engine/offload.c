#include "worker/engine/offload.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"
#include "worker/device/launch.h"

/* One step's, made when they are first wanted. */
typedef struct bf_step_tables {
    bf_device_buffer *rows, *real_steps, *code_steps, *sources;
} bf_step_tables;

/* A step in progress. Its temporaries are released when it ends. */
typedef struct {
    bf_stepping *s;
    const bf_step *step;
    const bf_binding *binding;
    bf_device_queue *queue;
    bf_step_tables *tables;
    int temporary_count;
    bf_device_buffer *temporaries[6];
} offload;

static bf_device_buffer *temporary(offload *o, bf_device_buffer *buffer)
{
    assert(o->temporary_count < (int)BF_COUNT(o->temporaries));
    return o->temporaries[o->temporary_count++] = buffer;
}

static size_t count_of(const offload *o, int slot)
{
    return o->binding->program->slots[slot].elements * (size_t)o->s->frame->runs;
}

static const bf_device_buffer *table(const offload *o, bf_device_buffer **own, const int32_t *items,
                                     size_t count)
{
    if (!*own)
        *own = bf_device_upload_later(o->queue, items, count * sizeof *items);
    return *own;
}

static const bf_device_buffer *per_channel(offload *o, const void *values)
{
    size_t channels = o->step->im2col.groups * o->step->im2col.columns;
    return temporary(o, bf_device_upload_later(o->queue, values, channels * sizeof(float)));
}

static const bf_device_buffer *operand(const offload *o, int slot)
{
    bf_block *block = o->s->frame->slots[slot];
    if (!block->on_device)
        block->on_device = bf_device_upload(o->queue, block->data, block->bytes);
    return block->on_device;
}

static bf_map_args on_grid(const offload *o, int operation, int slot)
{
    bf_rounding grid = bf_binding_rounding(o->binding, slot);
    return (bf_map_args){operation,           (int)count_of(o, slot), .zero = grid.zero,
                         .scale = grid.scale, .low = (float)grid.low, .high = (float)grid.high};
}

static const bf_device_buffer *reals_of(offload *o, int slot)
{
    if (!bf_binding_coded(o->binding, slot))
        return operand(o, slot);
    bf_map_args args = on_grid(o, BF_MAP_DEQUANTIZE, slot);
    return temporary(o, bf_device_map(o->queue, &args, operand(o, slot), NULL));
}

/* Makes `result` the step's output, and takes it over. */
static bf_status deliver(offload *o, bf_device_buffer *result, bool codes)
{
    void *unfilled;
    bf_status status = bf_step_allocate(o->s, o->step->outputs[0], codes, &unfilled);
    if (status != BF_OK) {
        bf_device_release(result);
        return status;
    }
    bf_block *block = o->s->frame->slots[o->step->outputs[0]];
    block->on_device = result;
    block->only_on_device = true;
    return BF_OK;
}

/* The same for floats, which it first puts on the output's grid. */
static bf_status deliver_reals(offload *o, bf_device_buffer *reals)
{
    const int slot = o->step->outputs[0];
    if (bf_binding_bits(o->binding, slot) == BF_FLOAT_BITS)
        return deliver(o, reals, false);
    bool coded = bf_binding_coded(o->binding, slot);
    bf_map_args args = on_grid(o, coded ? BF_MAP_QUANTIZE : BF_MAP_SNAP, slot);
    return deliver(o, bf_device_map(o->queue, &args, temporary(o, reals), NULL), coded);
}

static bf_status list_sources(offload *o, const bf_shuffle *shuffle)
{
    if (shuffle->sources)
        table(o, &o->tables->sources, shuffle->sources, shuffle->out_count);
    if (o->tables->sources)
        return BF_OK;
    int32_t *sources = malloc(shuffle->out_count * sizeof *sources), *next = sources;
    if (!sources)
        return BF_NO_MEMORY(o->s->err);
    for (size_t i = 0; i < shuffle->stretch_count; i++)
        for (int32_t j = 0, from = shuffle->stretches[i].from; j < shuffle->stretches[i].length;
             j++)
            *next++ = from < 0 ? -1 : from + j;
    o->tables->sources = bf_device_upload(o->queue, sources, shuffle->out_count * sizeof *sources);
    free(sources);
    return BF_OK;
}

/* Requires the shuffle's sources. The caller releases the result. */
static bf_device_buffer *rearrange(const offload *o, const bf_shuffle *shuffle,
                                   const bf_device_buffer *in, bool codes)
{
    const bool pool = o->step->kind == BF_STEP_MAX_POOL;
    bf_map_args args = {codes ? BF_MAP_SHUFFLE_CODES : BF_MAP_SHUFFLE_REALS,
                        (int)shuffle->out_count * o->s->frame->runs, (int)shuffle->in_count,
                        (int)shuffle->out_count, .offset = pool && !codes ? -INFINITY : 0};
    if (codes && !pool)
        args.offset = (float)bf_binding_rounding(o->binding, o->step->inputs[0]).zero;
    return bf_device_map(o->queue, &args, in, o->tables->sources);
}

static void find_offsets(const offload *o, bf_device_operands *of)
{
    const bf_im2col *p = &o->step->im2col;
    of->rows = table(o, &o->tables->rows, p->row_offsets,
                     p->rows * (size_t)o->binding->program->most_runs);
    of->steps = of->coded
                    ? table(o, &o->tables->code_steps, p->code_steps, p->segment_count * p->quads)
                    : table(o, &o->tables->real_steps, p->real_steps, p->depth);
}

/* Sets the left operand: the step's padded input, and where its patches lie. */
static bf_status find_patches(offload *o, bf_device_operands *of)
{
    const bf_im2col *p = &o->step->im2col;
    const int input = o->step->inputs[0];
    of->a = of->coded ? operand(o, input) : reals_of(o, input);
    if (!bf_shuffle_is_identity(&p->padding)) {
        BF_TRY(list_sources(o, &p->padding));
        of->a = temporary(o, rearrange(o, &p->padding, of->a, of->coded));
    }
    find_offsets(o, of);
    return BF_OK;
}

/* With float16 weights, those in float32 are there only for their step, or they would undo the
 * saving. */
static const bf_device_buffer *weights_of(offload *o, const bf_packed *packed)
{
    if (packed->kind == BF_FLOAT_WEIGHTS && o->binding->program->net->resources.half_precision) {
        bf_device_refill_later(o->queue, &o->s->engine->passing_weights, packed->for_device);
        return o->s->engine->passing_weights;
    }
    return bf_device_hold(o->queue, packed->on_device, packed->kind, packed->for_device);
}

static bf_ending_args ending_of(const offload *o, bool integer)
{
    const bf_step *step = o->step;
    const int output = step->outputs[0];
    if (!integer || !bf_binding_coded(o->binding, output))
        return (bf_ending_args){.low = step->low, .high = step->high};
    return (bf_ending_args){.codes = true,
                            .zero = bf_binding_rounding(o->binding, output).zero,
                            .low = (float)bf_step_bound(o->binding, output, step->low),
                            .high = (float)bf_step_bound(o->binding, output, step->high)};
}

static bf_status run_linear(offload *o)
{
    const bf_im2col *p = &o->step->im2col;
    const bf_bound_layer *layer = &o->binding->layers[o->step->index];
    const bool integer = layer->weights->integer;
    const bool halves = layer->weights->kind == BF_FLOATS_AS_HALVES;
    const bf_ending_args ending = ending_of(o, integer);
    const int rows = (int)p->rows * o->s->frame->runs;
    bf_device_operands of = {.coded = integer};
    BF_TRY(find_patches(o, &of));
    of.b = weights_of(o, layer->weights);
    of.bias = integer ? per_channel(o, layer->bias_codes) : per_channel(o, layer->bias);
    of.scales = integer ? per_channel(o, layer->scales) : NULL;
    of.c = bf_device_take(o->queue,
                          count_of(o, o->step->outputs[0]) * (ending.codes ? 1 : sizeof(float)));
    if (p->depthwise) {
        bf_window_args args = {rows, (int)p->groups, (int)p->depth, integer, halves, ending};
        bf_device_slide(o->queue, &args, &of);
    } else {
        const int steps = (int)(integer ? p->segment_count * p->quads : p->depth);
        bf_product_args args = {rows,
                                (int)p->columns,
                                steps,
                                .a_batch = (int)p->group_stride,
                                .b_panel = steps * BF_PANEL,
                                .b_step = BF_PANEL,
                                .b_batch =
                                    (int)layer->weights->group_size / (integer ? BF_QUAD : 1),
                                .c_row = (int)(p->groups * p->columns),
                                .c_batch = (int)p->columns,
                                .half_weights = halves,
                                .ending = ending};
        bf_device_multiply(o->queue, &args, p->groups, &of);
    }
    return ending.codes ? deliver(o, of.c, true) : deliver_reals(o, of.c);
}

static bf_status run_groups(offload *o, const uint8_t *codes, const bf_groups *groups)
{
    const bf_im2col *p = &o->step->im2col;
    const bf_bound_layer *layer = &o->binding->layers[o->step->index];
    const size_t runs = (size_t)o->s->frame->runs, rows = p->rows * runs;
    const size_t steps = p->segment_count * p->quads, count = BF_CEIL_DIV(steps, groups->steps);
    const size_t bytes = count * groups->pitch * sizeof(float);
    const size_t inputs = (rows - 1) * groups->row_step + (count - 1) * groups->group_step + 1;
    const bf_groups_args args = {{(int)rows, (int)p->columns, (int)steps,
                                  .b_panel = (int)steps * BF_PANEL, .b_step = BF_PANEL,
                                  .c_row = (int)p->columns, .ending = ending_of(o, false)},
                                 (int)groups->steps,
                                 (int)groups->pitch,
                                 (int)groups->row_step,
                                 (int)groups->group_step,
                                 groups->zero};
    bf_device_operands of = {.coded = true};
    find_offsets(o, &of);
    of.a = temporary(o, bf_device_upload(o->queue, codes, p->padding.out_count * runs));
    const bf_device_buffer *input_scales =
        temporary(o, bf_device_upload(o->queue, groups->input_scales, inputs * sizeof(float)));
    of.b = weights_of(o, layer->weights);
    of.bias = per_channel(o, layer->bias);
    of.scales = temporary(o, bf_device_upload_later(o->queue, groups->scales, bytes));
    const bf_device_buffer *sums =
        temporary(o, bf_device_upload_later(o->queue, groups->sums, bytes));
    of.c = bf_device_take(o->queue, rows * p->columns * sizeof(float));
    bf_device_multiply_groups(o->queue, &args, &of, sums, input_scales);
    return deliver_reals(o, of.c);
}

static bf_status run_max_pool(offload *o)
{
    const bf_im2col *p = &o->step->im2col;
    bf_device_operands of = {.coded = bf_binding_coded(o->binding, o->step->inputs[0])};
    BF_TRY(find_patches(o, &of));
    of.c =
        bf_device_take(o->queue, count_of(o, o->step->outputs[0]) * (of.coded ? 1 : sizeof(float)));
    bf_window_args args = {(int)p->rows * o->s->frame->runs, (int)p->groups, (int)p->depth,
                           .coded = of.coded};
    bf_device_slide(o->queue, &args, &of);
    return deliver(o, of.c, of.coded);
}

static bf_status run_sum(offload *o)
{
    const bf_step *step = o->step;
    const int count = (int)count_of(o, step->outputs[0]), x = step->inputs[0], y = step->inputs[1];
    bf_code_sum sum;
    if (bf_step_code_sum(o->binding, step, &sum)) {
        bf_map_args args = {BF_MAP_ADD_CODES,       count,
                            .scale = sum.x_scale,   .y_scale = sum.y_scale,
                            .offset = sum.offset,   .low = (float)sum.low,
                            .high = (float)sum.high};
        return deliver(o, bf_device_map(o->queue, &args, operand(o, x), operand(o, y)), true);
    }
    bf_map_args args = {BF_MAP_ADD_REALS, count, .low = step->low, .high = step->high};
    return deliver_reals(o, bf_device_map(o->queue, &args, reals_of(o, x), reals_of(o, y)));
}

static bf_status run_move(offload *o)
{
    const int input = o->step->inputs[0];
    const bool coded = bf_binding_coded(o->binding, input);
    BF_TRY(list_sources(o, &o->step->shuffle));
    return deliver(o, rearrange(o, &o->step->shuffle, operand(o, input), coded), coded);
}

/* Layers go to the device, and the cheap steps follow their inputs. Those with groups start on the
 * CPU. */
static bool belongs_on_device(const bf_stepping *s)
{
    const bf_step *step = s->step;
    if (step->kind == BF_STEP_INPUT || step->kind == BF_STEP_MEAN || step->kind == BF_STEP_OPERATOR)
        return false;
    bool there = false;
    for (int i = 0; i < step->input_count; i++) {
        const bf_block *block = s->frame->slots[step->inputs[i]];
        if (!block || block->bytes == 0)
            return false;
        there |= block->on_device != NULL;
    }
    if (step->kind != BF_STEP_LINEAR)
        return there;
    const bf_bound_layer *layer = &s->binding->layers[step->index];
    return !layer->dynamic_part && !layer->weights->groups.steps;
}

static void bring_home(bf_device_queue *queue, bf_block *block)
{
    if (!block || !block->only_on_device)
        return;
    bf_device_read(queue, block->on_device, block->data, block->bytes);
    block->only_on_device = false;
}

static bf_status start(bf_stepping *s, offload *out)
{
    bf_engine *engine = s->engine;
    if (!engine->tables &&
        !(engine->tables = calloc((size_t)engine->program->step_count, sizeof *engine->tables)))
        return BF_NO_MEMORY(s->err);
    *out = (offload){s, s->step, s->binding, engine->device,
                     .tables = &engine->tables[s->frame->step]};
    return BF_OK;
}

static bf_status end(offload *o, bf_status status)
{
    while (o->temporary_count > 0)
        bf_device_release(o->temporaries[--o->temporary_count]);
    return status;
}

bf_status bf_offload_groups(bf_stepping *s, const uint8_t *codes, const bf_groups *groups)
{
    offload o;
    BF_TRY(start(s, &o));
    return end(&o, run_groups(&o, codes, groups));
}

bf_status bf_offload_step(bf_stepping *s, bool *done)
{
    bf_engine *engine = s->engine;
    const bf_step *step = s->step;
    *done = false;
    if (step->kind == BF_STEP_MOVE && bf_shuffle_is_identity(&step->shuffle))
        return BF_OK; /* which only shares the block */
    if (!belongs_on_device(s)) {
        for (int i = 0; i < step->input_count; i++)
            if (step->inputs[i] != BF_NONE)
                bring_home(engine->device, s->frame->slots[step->inputs[i]]);
        return BF_OK;
    }
    offload o;
    BF_TRY(start(s, &o));
    bf_status status = step->kind == BF_STEP_LINEAR ? run_linear(&o)
                       : step->kind == BF_STEP_SUM  ? run_sum(&o)
                       : step->kind == BF_STEP_MOVE ? run_move(&o)
                                                    : run_max_pool(&o);
    *done = true;
    return end(&o, status);
}

void bf_offload_finish(bf_engine *engine, const bf_frame *frame)
{
    for (int i = 0; i < frame->slot_count; i++)
        bring_home(engine->device, frame->slots[i]);
    bf_device_finish(engine->device);
}

void bf_offload_forget(bf_engine *engine)
{
    for (int i = 0; engine->tables && i < engine->program->step_count; i++) {
        bf_device_release(engine->tables[i].rows);
        bf_device_release(engine->tables[i].real_steps);
        bf_device_release(engine->tables[i].code_steps);
        bf_device_release(engine->tables[i].sources);
    }
    free(engine->tables);
    engine->tables = NULL;
    bf_device_release(engine->passing_weights);
    engine->passing_weights = NULL;
}
