/* Operators that copy elements to places which their attributes and constant inputs fix. */
#include <string.h>

#include "worker/engine/ops/walk.h"

static bf_status read_order(const bf_apply *c, bf_list *order)
{
    int rank = c->in[0].shape.rank;
    BF_TRY(bf_apply_attr_list(c, "perm", order));
    if (order->count == 0)
        for (; order->count < rank; order->count++)
            order->at[order->count] = rank - 1 - order->count;
    BF_REQUIRE(c, order->count == rank, "perm lists %d axes, but the input has %d", order->count,
               rank);
    return bf_apply_axes(c, order, rank, NULL);
}

static bf_status transpose_shape(const bf_apply *c)
{
    bf_list order;
    BF_TRY(read_order(c, &order));
    bf_shape shape = {.rank = order.count};
    for (int i = 0; i < order.count; i++)
        shape.dims[i] = c->in[0].shape.dims[order.at[i]];
    return bf_apply_gives(c, &shape);
}

static bf_status run_transpose(const bf_apply *c)
{
    bf_list order;
    BF_TRY(read_order(c, &order));
    bf_copy_permuted(c->kernels, &c->in[0], &order, c->out[0].data);
    return BF_OK;
}

static bf_status read_axis(const bf_apply *c, int *axis)
{
    return bf_apply_axis(c, bf_node_int(c->node, "axis", 0), c->in[0].shape.rank, axis);
}

/* Of everything from the axis on. */
static size_t run_bytes(const bf_tensor *tensor, int axis)
{
    return bf_extent_of(tensor, axis, tensor->shape.rank) * bf_dtype_size(tensor->dtype);
}

static bf_status concat_shape(const bf_apply *c)
{
    int axis;
    BF_TRY(read_axis(c, &axis));
    bf_shape shape = c->in[0].shape;
    for (int i = 1; i < c->node->input_count; i++) {
        bf_shape other = c->in[i].shape;
        other.dims[axis] = shape.dims[axis];
        BF_REQUIRE(c, bf_shape_equal(&other, &shape), "shapes %s and %s do not join along axis %d",
                   BF_SHAPE_TEXT(c->in[0]), BF_SHAPE_TEXT(c->in[i]), axis);
        shape.dims[axis] += c->in[i].shape.dims[axis];
    }
    return bf_apply_gives(c, &shape);
}

static bf_status run_concat(const bf_apply *c)
{
    int axis;
    BF_TRY(read_axis(c, &axis));
    size_t count = bf_extent_of(&c->out[0], 0, axis), whole = run_bytes(&c->out[0], axis);
    char *to = c->out[0].data;
    for (int i = 0; i < c->node->input_count; i++) {
        size_t bytes = run_bytes(&c->in[i], axis);
        bf_copy_runs(count, bytes, c->in[i].data, (ptrdiff_t)bytes, to, (ptrdiff_t)whole);
        to += bytes;
    }
    return BF_OK;
}

static bool has_one_input(const bf_graph *graph, const bf_node *node)
{
    (void)graph;
    return node->input_count == 1;
}

static int64_t part_size(const bf_apply *c, int axis, int part)
{
    if (bf_length(&c->in[1]))
        return bf_tensor_int(&c->in[1], part);
    int64_t whole = c->in[0].shape.dims[axis], each = BF_CEIL_DIV(whole, c->node->output_count);
    return BF_CLAMP(whole - part * each, 0, each);
}

static bf_status split_shape(const bf_apply *c)
{
    int axis, count = c->node->output_count;
    BF_TRY(read_axis(c, &axis));
    int64_t listed = (int64_t)bf_length(&c->in[1]), left = c->in[0].shape.dims[axis];
    int64_t parts = listed ? listed : bf_node_int(c->node, "num_outputs", count);
    BF_REQUIRE(c, parts == count, "it makes %" PRId64 " parts, but has %d outputs", parts, count);
    for (int i = 0; i < count; i++) {
        int64_t size = part_size(c, axis, i);
        BF_REQUIRE(c, size >= 0 && (i == count - 1 ? size == left : size <= left),
                   "the parts do not add up to axis %d of shape %s", axis, BF_SHAPE_TEXT(c->in[0]));
        left -= size;
        c->out[i] = (bf_tensor){c->in[0].dtype, c->in[0].shape, NULL};
        c->out[i].shape.dims[axis] = size;
    }
    return BF_OK;
}

static bf_status run_split(const bf_apply *c)
{
    int axis;
    BF_TRY(read_axis(c, &axis));
    size_t count = bf_extent_of(&c->in[0], 0, axis), whole = run_bytes(&c->in[0], axis);
    const char *from = c->in[0].data;
    for (int i = 0; i < c->node->output_count; i++) {
        size_t bytes = (size_t)part_size(c, axis, i) * run_bytes(&c->in[0], axis + 1);
        if (c->out[i].data)
            bf_copy_runs(count, bytes, from, (ptrdiff_t)whole, c->out[i].data, (ptrdiff_t)bytes);
        from += bytes;
    }
    return BF_OK;
}

typedef struct {
    bf_shape shape;
    bf_strides strides;
    int64_t start;
} view;

static void slice_axis(view *v, int axis, int64_t start, int64_t end, int64_t step)
{
    int64_t size = v->shape.dims[axis];
    step = BF_CLAMP(step, -size - 1, size + 1);
    start += start < 0 ? size : 0;
    end += end < 0 ? size : 0;
    start = BF_CLAMP(start, 0, step > 0 ? size : size - 1);
    end = step > 0 ? BF_CLAMP(end, 0, size) : BF_CLAMP(end, -1, size - 1);
    int64_t distance = step > 0 ? end - start : start - end, pace = step > 0 ? step : -step;
    v->shape.dims[axis] = distance > 0 ? BF_CEIL_DIV(distance, pace) : 0;
    v->start += start * v->strides.at[axis];
    v->strides.at[axis] *= step;
}

static bf_status read_slice(const bf_apply *c, view *v)
{
    const bf_shape *from = &c->in[0].shape;
    bf_list starts, ends, axes, steps;
    BF_TRY(bf_apply_list(c, 1, &starts));
    BF_TRY(bf_apply_list(c, 2, &ends));
    BF_TRY(bf_apply_list(c, 3, &axes));
    BF_TRY(bf_apply_list(c, 4, &steps));
    if (axes.count == 0)
        axes = bf_list_first(starts.count);
    BF_REQUIRE(c,
               ends.count == starts.count && axes.count == starts.count &&
                   (steps.count == 0 || steps.count == starts.count),
               "starts, ends, axes and steps differ in length");
    BF_TRY(bf_apply_axes(c, &axes, from->rank, NULL));
    *v = (view){*from, bf_strides_of(from, from->rank), 0};
    for (int i = 0; i < axes.count; i++) {
        int64_t step = steps.count ? steps.at[i] : 1;
        BF_REQUIRE(c, step != 0, "a step cannot be 0");
        slice_axis(v, (int)axes.at[i], starts.at[i], ends.at[i], step);
    }
    return BF_OK;
}

static bf_status slice_shape(const bf_apply *c)
{
    view v;
    BF_TRY(read_slice(c, &v));
    return bf_apply_gives(c, &v.shape);
}

static bf_status run_slice(const bf_apply *c)
{
    view v;
    BF_TRY(read_slice(c, &v));
    bf_copy_view(c->kernels, c->in[0].data, v.start, &v.strides, &c->out[0]);
    return BF_OK;
}

static bf_status tile_shape(const bf_apply *c)
{
    bf_shape shape = c->in[0].shape;
    bf_list repeats;
    BF_TRY(bf_apply_list(c, 1, &repeats));
    BF_REQUIRE(c, repeats.count == shape.rank, "it has %d repeats for %d axes", repeats.count,
               shape.rank);
    for (int i = 0; i < shape.rank; i++) {
        BF_REQUIRE(c, repeats.at[i] >= 0 && repeats.at[i] <= BF_MAX_ELEMENTS,
                   "it cannot repeat an axis %" PRId64 " times", repeats.at[i]);
        shape.dims[i] *= repeats.at[i];
    }
    return bf_apply_gives(c, &shape);
}

static bf_status run_tile(const bf_apply *c)
{
    const bf_shape *from = &c->in[0].shape, *to = &c->out[0].shape;
    bf_strides source = bf_strides_of(from, to->rank), target = bf_strides_of(to, to->rank);
    bf_walk walk = {0};
    for (int i = 0; i < to->rank; i++) {
        bf_walk_add(&walk, to->dims[i] / from->dims[i], 0, from->dims[i] * target.at[i], 0);
        bf_walk_add(&walk, from->dims[i], source.at[i], target.at[i], 0);
    }
    bf_copy_walk(c->kernels, &walk, bf_dtype_size(c->in[0].dtype), c->in[0].data, c->out[0].data);
    return BF_OK;
}

/* DepthToSpace and SpaceToDepth are a Transpose between two Reshapes. */
typedef struct {
    bf_shape split, result;
    bf_list order;
} shuffle;

static bf_status read_shuffle(const bf_apply *c, shuffle *s)
{
    const bf_shape *from = &c->in[0].shape;
    int64_t b = bf_node_int(c->node, "blocksize", 0);
    bool to_space = bf_node_is(c->node, "DepthToSpace");
    int64_t n = from->dims[0], channels = from->dims[1], h = from->dims[2], w = from->dims[3];
    BF_REQUIRE(c,
               from->rank == 4 && b > 0 && b <= INT16_MAX &&
                   (to_space ? channels % (b * b) == 0 : h % b == 0 && w % b == 0),
               "shape %s does not divide into blocks of %" PRId64, bf_shape_format(from).text, b);
    if (!to_space) {
        *s = (shuffle){{6, {n, channels, h / b, b, w / b, b}},
                       {4, {n, channels * b * b, h / b, w / b}},
                       {6, {0, 3, 5, 1, 2, 4}}};
        return BF_OK;
    }
    int channels_first;
    BF_TRY(bf_apply_choice(c, "mode", (const char *[]){"DCR", "CRD", NULL}, &channels_first));
    channels /= b * b;
    bf_shape result = {4, {n, channels, h * b, w * b}};
    *s = channels_first
             ? (shuffle){{6, {n, channels, b, b, h, w}}, result, {6, {0, 1, 4, 2, 5, 3}}}
             : (shuffle){{6, {n, b, b, channels, h, w}}, result, {6, {0, 3, 4, 1, 5, 2}}};
    return BF_OK;
}

static bf_status shuffle_shape(const bf_apply *c)
{
    shuffle s;
    BF_TRY(read_shuffle(c, &s));
    return bf_apply_gives(c, &s.result);
}

static bf_status run_shuffle(const bf_apply *c)
{
    shuffle s;
    BF_TRY(read_shuffle(c, &s));
    bf_tensor split = {c->in[0].dtype, s.split, c->in[0].data};
    bf_copy_permuted(c->kernels, &split, &s.order, c->out[0].data);
    return BF_OK;
}

enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP };

/* Negative pads crop first; what is kept is then padded. */
typedef struct {
    int mode;
    view kept;
    int64_t before[BF_MAX_RANK];
    bf_shape result;
} padding;

static bf_status read_padding(const bf_apply *c, padding *p)
{
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    const bf_shape *from = &c->in[0].shape;
    bf_list pads, axes = bf_list_first(from->rank);
    *p = (padding){.kept = {*from, bf_strides_of(from, from->rank), 0}, .result = *from};
    BF_TRY(bf_apply_choice(c, "mode", modes, &p->mode));
    BF_TRY(bf_apply_list(c, 1, &pads));
    if (bf_present(&c->in[3]))
        BF_TRY(bf_apply_list(c, 3, &axes));
    BF_TRY(bf_apply_axes(c, &axes, from->rank, NULL));
    BF_REQUIRE(c, pads.count == 2 * axes.count, "it has %d pads for %d axes", pads.count,
               axes.count);
    for (int i = 0; i < pads.count; i++)
        BF_REQUIRE(c, pads.at[i] >= -BF_MAX_ELEMENTS && pads.at[i] <= BF_MAX_ELEMENTS,
                   "a pad of %" PRId64 " is out of range", pads.at[i]);
    for (int i = 0; i < axes.count; i++) {
        int axis = (int)axes.at[i];
        int64_t before = pads.at[i], after = pads.at[axes.count + i], size = from->dims[axis];
        slice_axis(&p->kept, axis, BF_MAX(-before, 0), BF_MAX(size + BF_MIN(after, 0), 0), 1);
        p->before[axis] = BF_MAX(before, 0);
        p->result.dims[axis] += before + after;
        BF_REQUIRE(c, p->result.dims[axis] >= 0, "the pads crop more than all of axis %d", axis);
        BF_REQUIRE(c, p->mode == PAD_CONSTANT || p->kept.shape.dims[axis] || !p->result.dims[axis],
                   "axis %d has no elements to pad with", axis);
    }
    return BF_OK;
}

static bf_status pad_shape(const bf_apply *c)
{
    padding p;
    BF_TRY(read_padding(c, &p));
    if (bf_length(&c->in[2]))
        BF_TRY(bf_apply_scalar(c, 2));
    return bf_apply_gives(c, &p.result);
}

/* Where position `i`, which may lie outside 0..size-1, takes its element from. */
static int64_t pad_source(int mode, int64_t i, int64_t size)
{
    if (mode == PAD_EDGE || size == 1)
        return BF_CLAMP(i, 0, size - 1);
    int64_t period = mode == PAD_WRAP ? size : 2 * size - 2;
    i = (i % period + period) % period;
    return i < size ? i : period - i;
}

/* Fills the margins of one axis from the middle, across the whole of the other axes. Axes that are
 * done later overwrite what this copies from their margins. */
static void extend_axis(const bf_tensor *y, const padding *p, int axis)
{
    size_t count = bf_extent_of(y, 0, axis), bytes = run_bytes(y, axis + 1);
    ptrdiff_t stride = (ptrdiff_t)run_bytes(y, axis);
    int64_t before = p->before[axis], size = p->kept.shape.dims[axis];
    char *data = y->data;
    for (int64_t i = 0; i < y->shape.dims[axis]; i++) {
        int64_t source = before + pad_source(p->mode, i - before, size);
        if (source != i)
            bf_copy_runs(count, bytes, data + (size_t)source * bytes, stride,
                         data + (size_t)i * bytes, stride);
    }
}

static bf_status run_pad(const bf_apply *c)
{
    padding p;
    BF_TRY(read_padding(c, &p));
    const bf_tensor *y = &c->out[0];
    bf_fill(y, bf_length(&c->in[2]) ? c->in[2].data : NULL);
    bf_strides target = bf_strides_of(&y->shape, y->shape.rank);
    bf_walk walk = {.offset = {p.kept.start}};
    for (int i = 0; i < y->shape.rank; i++) {
        bf_walk_add(&walk, p.kept.shape.dims[i], p.kept.strides.at[i], target.at[i], 0);
        walk.offset[1] += p.before[i] * target.at[i];
    }
    bf_copy_walk(c->kernels, &walk, bf_dtype_size(y->dtype), c->in[0].data, y->data);
    for (int i = 0; i < y->shape.rank && p.mode != PAD_CONSTANT; i++)
        extend_axis(y, &p, i);
    return BF_OK;
}

static bool pads_with_zero(const bf_graph *graph, const bf_node *node)
{
    const bf_tensor *value = bf_graph_constant(graph, bf_node_input(node, 2));
    return !value || bf_length(value) == 0 || bf_tensor_real(value, 0) == 0 ||
           strcmp(bf_node_text(node, "mode", "constant"), "constant") != 0;
}

static bf_status trilu_shape(const bf_apply *c)
{
    BF_REQUIRE(c, c->in[0].shape.rank >= 2, "shape %s holds no matrix", BF_SHAPE_TEXT(c->in[0]));
    BF_TRY(bf_apply_scalar(c, 1));
    return bf_apply_same_shape(c);
}

static bf_status run_trilu(const bf_apply *c)
{
    const bf_tensor *y = &c->out[0];
    int64_t rows = y->shape.dims[y->shape.rank - 2], columns = y->shape.dims[y->shape.rank - 1];
    int64_t k = bf_present(&c->in[1]) ? bf_tensor_int(&c->in[1], 0) : 0;
    k = BF_CLAMP(k, -rows, columns);
    bool upper = bf_node_int(c->node, "upper", 1) != 0;
    size_t size = bf_dtype_size(y->dtype);
    char *row = memmove(y->data, c->in[0].data, bf_tensor_bytes(y));
    for (size_t matrix = bf_extent_of(y, 0, y->shape.rank - 2); matrix > 0; matrix--) {
        for (int64_t i = 0; i < rows; i++, row += (size_t)columns * size) {
            size_t edge = (size_t)BF_CLAMP(i + k + !upper, 0, columns);
            if (upper)
                memset(row, 0, edge * size);
            else
                memset(row + edge * size, 0, ((size_t)columns - edge) * size);
        }
    }
    return BF_OK;
}

const bf_op bf_ops_move[] = {
    BF_OP("Transpose", BF_OP_MOVE, "A", transpose_shape, run_transpose),
    BF_OP("Concat", BF_OP_MOVE, "A+", concat_shape, run_concat, .rearranges = has_one_input),
    BF_OP("Split", BF_OP_MOVE, "Ac", split_shape, run_split),
    BF_OP("Slice", BF_OP_MOVE, "ACCcc", slice_shape, run_slice),
    BF_OP("Tile", BF_OP_MOVE, "AC", tile_shape, run_tile),
    BF_OP("DepthToSpace", BF_OP_MOVE, "A", shuffle_shape, run_shuffle),
    BF_OP("SpaceToDepth", BF_OP_MOVE, "A", shuffle_shape, run_shuffle),
    BF_OP("Pad", BF_OP_MOVE, "ACac", pad_shape, run_pad, .rearranges = pads_with_zero),
    BF_OP("Trilu", BF_OP_MOVE, "Ai", trilu_shape, run_trilu),
    {0},
};
