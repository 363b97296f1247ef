/* Operators in a row that work on each element, or each row, of one large shape. They all take a
 * slab of it before any takes the next, so what lies between them never leaves the cache. */
#include "common/base/util.h"
#include "common/graph/attributes.h"
#include "worker/engine/steps.h"

enum { SLAB_ELEMENTS = 1 << 14, MOST_LINKS = 8, MOST_INPUTS = 3 };

typedef struct {
    bf_stepping *s;
    int length;
    const bf_shape *shape;
    int axis; /* a slab is a stretch of this one, and all of those after it */
    size_t slab_bytes;
    int64_t run, outer, first, count; /* the slab: `outer` counts through the axes before */
    float *reals[MOST_LINKS];         /* of each link's output there */
    bf_block *made[MOST_LINKS], *decoded[MOST_INPUTS];
} chain;

static const bf_shape *shape_of(const bf_step *step)
{
    return &step->forms[step->input_count].shape;
}

static bool works_by_rows(const bf_step *step)
{
    const bf_node *node = &step->node;
    if (step->op->kind == BF_OP_POINTWISE)
        return true;
    const int64_t axis = bf_node_int(node, "axis", -1);
    return (axis == -1 || axis == shape_of(step)->rank - 1) &&
           (bf_node_is(node, "Softmax") || bf_node_is(node, "LayerNormalization") ||
            bf_node_is(node, "RMSNormalization"));
}

static bool spreads_to(const bf_shape *part, const bf_shape *whole)
{
    const int lead = whole->rank - part->rank;
    for (int i = 0; lead >= 0 && i < part->rank; i++)
        if (part->dims[i] != 1 && part->dims[i] != whole->dims[lead + i])
            return false;
    return lead >= 0;
}

static bool is_link(const bf_step *step)
{
    if (step->kind != BF_STEP_OPERATOR || step->output_count != 1 ||
        step->input_count > MOST_INPUTS || step->forms[step->input_count].dtype != BF_FLOAT ||
        shape_of(step)->rank < 2 || bf_shape_elements(shape_of(step)) <= 2L * SLAB_ELEMENTS)
        return false;
    for (int i = 0; i < step->input_count; i++)
        if (step->inputs[i] != BF_NONE && !spreads_to(&step->forms[i].shape, shape_of(step)))
            return false;
    return works_by_rows(step);
}

int bf_step_chain_length(const bf_step *first, int most)
{
    int length = 0;
    while (length < BF_MIN(most, MOST_LINKS) && is_link(first + length) &&
           bf_shape_equal(shape_of(first), shape_of(first + length)))
        length++;
    return length;
}

/* Narrows a shape to its part of the slab, and returns the elements of one run before that. */
static size_t narrow_to_slab(const chain *c, bf_shape *shape)
{
    const int lead = c->shape->rank - shape->rank;
    if (c->axis < lead)
        return 0;
    int64_t before = 0, outer = c->outer;
    int64_t stride = bf_shape_span(shape, c->axis - lead + 1, shape->rank);
    for (int axis = c->axis; axis >= lead; axis--) {
        int64_t *size = &shape->dims[axis - lead], at = c->first;
        if (axis < c->axis) {
            at = outer % c->shape->dims[axis];
            outer /= c->shape->dims[axis];
        }
        before += *size > 1 ? at * stride : 0;
        stride *= *size;
        *size = *size > 1 && axis == c->axis ? c->count : 1;
    }
    return (size_t)before;
}

static bf_status take_slab(const chain *c, bf_block **block, void **data)
{
    if (!(*block = bf_pool_take(&c->s->engine->pool, c->slab_bytes)))
        return BF_NO_MEMORY(c->s->err);
    *data = (*block)->data;
    return BF_OK;
}

static void give_back(const chain *c, bf_block **block)
{
    bf_pool_release(&c->s->engine->pool, *block);
    *block = NULL;
}

static bf_status open_input(chain *c, int link, int index, bf_tensor *tensor)
{
    const bf_stepping *s = c->s;
    const int slot = s->step[link].inputs[index];
    const bf_slot *own = &s->engine->program->slots[slot];
    size_t before = narrow_to_slab(c, &tensor->shape);
    for (int maker = 0; maker < link; maker++) {
        if (s->step[maker].outputs[0] == slot) {
            tensor->data = c->reals[maker];
            return BF_OK;
        }
    }
    uint8_t *data = bf_step_constant(s, slot);
    if (!data) {
        data = s->frame->slots[slot]->data;
        before += (size_t)c->run * own->elements;
    }
    if (own->tensor->data || !bf_binding_coded(s->binding, slot)) {
        tensor->data = data + before * bf_dtype_size(tensor->dtype);
        return BF_OK;
    }
    const bf_rounding grid = bf_binding_rounding(s->binding, slot);
    BF_TRY(take_slab(c, &c->decoded[index], &tensor->data));
    s->engine->kernels->dequantize((size_t)bf_shape_elements(&tensor->shape), data + before,
                                   grid.scale, grid.zero, tensor->data);
    return BF_OK;
}

static bool is_read_after(const chain *c, int link, int reader)
{
    const bf_slot *slot = &c->s->engine->program->slots[c->s->step[link].outputs[0]];
    return slot->last_reader > c->s->frame->step + reader;
}

static bf_status run_link(chain *c, int link)
{
    const bf_stepping *s = c->s;
    const bf_kernels *kernels = s->engine->kernels;
    const bf_step *step = s->step + link;
    bf_tensor tensors[MOST_INPUTS + 1], *out = &tensors[step->input_count];
    for (int i = 0; i <= step->input_count; i++) {
        tensors[i] = step->forms[i];
        if (i < step->input_count && step->inputs[i] != BF_NONE)
            BF_TRY(open_input(c, link, i, &tensors[i]));
    }
    const int slot = step->outputs[0];
    const size_t before =
        narrow_to_slab(c, &out->shape) + (size_t)(c->run * bf_shape_elements(c->shape));
    const bool coded = bf_binding_coded(s->binding, slot);
    bf_block *kept = s->frame->slots[slot];
    if (kept && !coded)
        out->data = (float *)kept->data + before;
    else
        BF_TRY(take_slab(c, &c->made[link], &out->data));
    float *reals = c->reals[link] = out->data;

    bf_arena scratch = {0};
    bf_status status =
        bf_op_run(step->op, &(bf_op_call){&step->node, tensors, out, kernels, &scratch}, s->err);
    bf_arena_clear(&scratch);
    if (status != BF_OK || bf_binding_bits(s->binding, slot) == BF_FLOAT_BITS)
        return status;
    const bf_rounding grid = bf_binding_rounding(s->binding, slot);
    const size_t count = (size_t)bf_shape_elements(&out->shape);
    if (!kept || !coded) {
        kernels->snap(count, reals, &grid, reals);
        return BF_OK;
    }
    kernels->quantize(count, reals, &grid, kept->data + before);
    if (link + 1 < c->length)
        kernels->dequantize(count, kept->data + before, grid.scale, grid.zero, reals);
    return BF_OK;
}

static bf_status run_slab(chain *c)
{
    bf_status status = BF_OK;
    for (int link = 0; link < c->length && status == BF_OK; link++) {
        status = run_link(c, link);
        const bool last = link + 1 == c->length || status != BF_OK;
        for (int i = 0; i < MOST_INPUTS; i++)
            give_back(c, &c->decoded[i]);
        for (int maker = 0; maker <= link; maker++)
            if (last || !is_read_after(c, maker, link))
                give_back(c, &c->made[maker]);
    }
    return status;
}

bf_status bf_step_chain(bf_stepping *s, int length)
{
    chain c = {s, length, .shape = shape_of(s->step)};
    for (int link = 0; link < length; link++) {
        const int slot = s->step[link].outputs[0];
        void *data;
        if (is_read_after(&c, link, length - 1))
            BF_TRY(bf_step_allocate(s, slot, bf_binding_coded(s->binding, slot), &data));
    }
    const int rank = c.shape->rank;
    while (c.axis < rank - 2 && bf_shape_span(c.shape, c.axis + 1, rank) > SLAB_ELEMENTS)
        c.axis++;
    const int64_t inner = bf_shape_span(c.shape, c.axis + 1, rank), size = c.shape->dims[c.axis];
    const int64_t most = BF_MAX(SLAB_ELEMENTS / inner, 1);
    c.slab_bytes = (size_t)BF_MAX(inner, SLAB_ELEMENTS) * sizeof(float);
    for (c.run = 0; c.run < s->frame->runs; c.run++) {
        for (c.outer = 0; c.outer < bf_shape_span(c.shape, 0, c.axis); c.outer++) {
            for (c.first = 0; c.first < size; c.first += c.count) {
                c.count = BF_MIN(most, size - c.first);
                BF_TRY(run_slab(&c));
            }
        }
    }
    return BF_OK;
}
