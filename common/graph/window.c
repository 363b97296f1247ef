#include "common/graph/window.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/util.h"

typedef enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } pad_mode;

static bf_status read_pad_mode(const bf_node *node, pad_mode *mode, bf_error *err)
{
    static const char *const names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const char *text = bf_node_text(node, "auto_pad", "");
    for (size_t i = 0; i < BF_COUNT(names); i++) {
        if (!*text || strcmp(text, names[i]) == 0) {
            *mode = (pad_mode)i;
            return BF_OK;
        }
    }
    return BF_FAIL(err, BF_BAD_INPUT, "auto_pad '%s' is not one that ONNX defines", text);
}

/* Leaves `values` alone where the attribute is absent. The upper limit keeps products in range. */
static bf_status read_list(const bf_node *node, const char *name, int count, int64_t least,
                           int64_t *values, bf_error *err)
{
    const bf_attr *attr = bf_node_attr(node, name, BF_ATTR_INTS);
    if (!attr || attr->count == 0)
        return BF_OK;
    if (attr->count != count)
        return BF_FAIL(err, BF_BAD_INPUT, "%s has %d values, but needs %d", name, attr->count,
                       count);
    for (int i = 0; i < count; i++) {
        if (attr->ints[i] < least || attr->ints[i] > BF_MAX_ELEMENTS)
            return BF_FAIL(err, BF_BAD_INPUT, "%s holds %" PRId64 ", which is out of range", name,
                           attr->ints[i]);
        values[i] = attr->ints[i];
    }
    return BF_OK;
}

static bf_status read_kernel(const bf_node *node, const bf_shape *input, const bf_shape *weight,
                             int64_t *kernel, bf_error *err)
{
    int count = input->rank - 2;
    const bf_shape *source = strncmp(node->op, "Global", 6) == 0 ? input : weight;
    if (source && (source->rank != input->rank || !bf_shape_valid(source)))
        return BF_FAIL(err, BF_BAD_INPUT, "weights of shape %s do not fit an input of shape %s",
                       bf_shape_format(source).text, bf_shape_format(input).text);
    for (int i = 0; i < count; i++)
        kernel[i] = source ? source->dims[2 + i] : 0;
    BF_TRY(read_list(node, "kernel_shape", count, 1, kernel, err));
    for (int i = 0; i < count; i++) {
        if (kernel[i] < 1)
            return BF_FAIL(err, BF_BAD_INPUT, "the kernel's shape is missing or empty");
        if (source && kernel[i] != source->dims[2 + i])
            return BF_FAIL(err, BF_BAD_INPUT, "kernel_shape contradicts the shape %s",
                           bf_shape_format(source).text);
    }
    return BF_OK;
}

static int64_t extent(const bf_window *w, int axis)
{
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

/* A negative total lengthens the output at its end. */
static void share_padding(bf_window *w, int axis, int64_t total, pad_mode mode)
{
    w->before[axis] = (BF_MAX(total, 0) + (mode != PAD_SAME_UPPER)) / 2;
    w->after[axis] = total - w->before[axis];
}

static void resolve_forward(bf_window *w, int axis, pad_mode mode, bool round_up)
{
    int64_t in = w->in[axis], stride = w->stride[axis];
    if (mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER) {
        w->out[axis] = BF_CEIL_DIV(in, stride);
        share_padding(w, axis, BF_MAX((w->out[axis] - 1) * stride + extent(w, axis) - in, 0), mode);
        return;
    }
    int64_t room = in + w->before[axis] + w->after[axis] - extent(w, axis);
    if (round_up)
        room += stride - 1;
    w->out[axis] = room < 0 ? 0 : room / stride + 1;
    /* Rounding up never adds a window that starts in the padding after the input. */
    if (round_up && (w->out[axis] - 1) * stride >= in + w->before[axis])
        w->out[axis]--;
}

static bf_status resolve_transposed(const bf_node *node, bf_window *w, int first, pad_mode mode,
                                    bf_error *err)
{
    int64_t extra[BF_MAX_SPATIAL] = {0}, wanted[BF_MAX_SPATIAL] = {0};
    BF_TRY(read_list(node, "output_padding", BF_MAX_SPATIAL - first, 0, extra + first, err));
    BF_TRY(read_list(node, "output_shape", BF_MAX_SPATIAL - first, 1, wanted + first, err));
    for (int axis = 0; axis < BF_MAX_SPATIAL; axis++) {
        int64_t full = (w->in[axis] - 1) * w->stride[axis] + extent(w, axis) + extra[axis];
        if (!wanted[axis] && (mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER))
            wanted[axis] = w->in[axis] * w->stride[axis];
        if (wanted[axis])
            share_padding(w, axis, full - wanted[axis], mode);
        w->out[axis] = full - w->before[axis] - w->after[axis];
    }
    return BF_OK;
}

static bf_status check_sizes(const bf_window *w, const bf_shape *input, bf_error *err)
{
    bf_shape kernel = {.rank = BF_MAX_SPATIAL};
    for (int axis = 0; axis < BF_MAX_SPATIAL; axis++) {
        if (w->in[axis] < 1 || w->out[axis] < 1)
            return BF_FAIL(err, BF_BAD_INPUT, "an input of shape %s is too small for the kernel",
                           bf_shape_format(input).text);
        kernel.dims[axis] = extent(w, axis);
    }
    if (!bf_shape_valid(&kernel))
        return BF_FAIL(err, BF_BAD_INPUT, "the kernel spans more than %" PRId64 " elements",
                       BF_MAX_ELEMENTS);
    return BF_OK;
}

bf_status bf_window_resolve(const bf_node *node, const bf_shape *input, const bf_shape *weight,
                            bf_window *out, bf_error *err)
{
    int count = input->rank - 2, first = BF_MAX_SPATIAL - count;
    if (count < 1 || count > BF_MAX_SPATIAL || !bf_shape_valid(input))
        return BF_FAIL(err, BF_BAD_INPUT,
                       "the input has shape %s, but needs a batch, channels and 1 to 3 more axes",
                       bf_shape_format(input).text);

    bf_window w = {
        .in = {1, 1, 1}, .kernel = {1, 1, 1}, .stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    int64_t pads[2 * BF_MAX_SPATIAL] = {0};
    pad_mode mode;
    BF_TRY(read_pad_mode(node, &mode, err));
    BF_TRY(read_kernel(node, input, weight, w.kernel + first, err));
    BF_TRY(read_list(node, "strides", count, 1, w.stride + first, err));
    BF_TRY(read_list(node, "dilations", count, 1, w.dilation + first, err));
    if (mode == PAD_EXPLICIT)
        BF_TRY(read_list(node, "pads", 2 * count, 0, pads, err));
    for (int i = 0; i < count; i++) {
        w.in[first + i] = input->dims[2 + i];
        w.before[first + i] = pads[i];
        w.after[first + i] = pads[count + i];
    }

    if (bf_node_is(node, "ConvTranspose")) {
        BF_TRY(resolve_transposed(node, &w, first, mode, err));
    } else {
        for (int axis = 0; axis < BF_MAX_SPATIAL; axis++)
            resolve_forward(&w, axis, mode, !weight && bf_node_int(node, "ceil_mode", 0));
    }
    BF_TRY(check_sizes(&w, input, err));
    *out = w;
    return BF_OK;
}
