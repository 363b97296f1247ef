/* Operators that map each element of one input: activations, functions and casts. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "worker/engine/ops/family.h"

/* Functions of several passes go block by block, to stay in the first cache. */
enum { BLOCK = 2048 };

/* At most BLOCK elements. `y` may be `x`; `t` is free for intermediate results. */
typedef struct {
    const bf_kernels *kernels;
    size_t n;
    const float *x;
    float *y, *t;
    float alpha, beta;
} block;

/* `alpha` and `beta` are the defaults of those attributes; Selu calls its second one gamma. */
typedef struct {
    void (*floats)(const block *b);
    int64_t (*integer)(int64_t x);
    float alpha, beta;
} function;

/* Sets b->target[i] to an expression of x and t. */
#define EACH(b, target, expression)                                                                \
    do {                                                                                           \
        const float *xs = (b)->x, *ts = (b)->t, alpha = (b)->alpha, beta = (b)->beta;              \
        float *results = (b)->target;                                                              \
        for (size_t i = 0, n = (b)->n; i < n; i++) {                                               \
            const float x = xs[i], t = ts[i];                                                      \
            (void)x, (void)t, (void)alpha, (void)beta;                                             \
            results[i] = (expression);                                                             \
        }                                                                                          \
    } while (0)

#define FORMULA(name, expression)                                                                  \
    static void name(const block *b)                                                               \
    {                                                                                              \
        EACH(b, y, expression);                                                                    \
    }

/* clang-format off */
FORMULA(absolute, fabsf(x))
FORMULA(negate, -x)
FORMULA(round_down, floorf(x))
FORMULA(round_up, ceilf(x))
FORMULA(round_to_even, rintf(x))
FORMULA(sign, x > 0 ? 1 : x < 0 ? -1 : x)
FORMULA(reciprocal, 1 / x)
FORMULA(leaky_relu, x < 0 ? alpha * x : x)
FORMULA(thresholded_relu, x > alpha ? x : 0)
FORMULA(softsign, x / (1 + fabsf(x)))
/* clang-format on */

static int64_t negate_integer(int64_t x)
{
    return (int64_t)(0 - (uint64_t)x);
}

static int64_t absolute_integer(int64_t x)
{
    return x < 0 ? negate_integer(x) : x;
}

static int64_t sign_integer(int64_t x)
{
    return BF_COMPARE(x, 0);
}

static int64_t relu_integer(int64_t x)
{
    return BF_MAX(x, 0);
}

static int64_t invert_bits(int64_t x)
{
    return ~x;
}

static void relu(const block *b)
{
    b->kernels->clamp(b->n, b->x, 0, INFINITY, b->y);
}

static void ramp(const block *b, float slope, float offset, float *y)
{
    bf_with_scalar(b->kernels, BF_MUL, b->n, b->x, slope, y);
    bf_with_scalar(b->kernels, BF_ADD, b->n, y, offset, y);
    b->kernels->clamp(b->n, y, 0, 1, y);
}

/* y = x * t */
static void gate(const block *b)
{
    b->kernels->binary[BF_MUL](b->n, b->x, 1, b->t, 1, b->y);
}

static void hard_sigmoid(const block *b)
{
    ramp(b, b->alpha, b->beta, b->y);
}

static void hard_swish(const block *b)
{
    ramp(b, 1.0F / 6, 0.5F, b->t);
    gate(b);
}

static void swish(const block *b)
{
    bf_with_scalar(b->kernels, BF_MUL, b->n, b->x, b->alpha, b->t);
    b->kernels->unary[BF_SIGMOID](b->n, b->t, b->t);
    gate(b);
}

/* Elu is the case beta = 1. */
static void selu(const block *b)
{
    b->kernels->unary[BF_EXP](b->n, b->x, b->t);
    EACH(b, y, beta * (x < 0 ? alpha * (t - 1) : x));
}

static void celu(const block *b)
{
    bf_with_scalar(b->kernels, BF_DIV, b->n, b->x, b->alpha, b->t);
    b->kernels->unary[BF_EXP](b->n, b->t, b->t);
    EACH(b, y, x < 0 ? alpha * (t - 1) : x);
}

static void gelu(const block *b)
{
    bf_with_scalar(b->kernels, BF_MUL, b->n, b->x, (float)M_SQRT1_2, b->t);
    b->kernels->unary[BF_ERF](b->n, b->t, b->t);
    EACH(b, y, 0.5F * x * (1 + t));
}

static void gelu_by_tanh(const block *b)
{
    EACH(b, t, (float)(M_2_SQRTPI * M_SQRT1_2) * (x + 0.044715F * x * x * x));
    b->kernels->unary[BF_TANH](b->n, b->t, b->t);
    EACH(b, y, 0.5F * x * (1 + t));
}

/* max(x, 0) + log(1 + exp(-|x|)). The last term puts back what rounding the sum lost. */
static void softplus_into(const block *b, float *y)
{
    float logs[BLOCK];
    EACH(b, t, -fabsf(x));
    b->kernels->unary[BF_EXP](b->n, b->t, b->t);
    bf_with_scalar(b->kernels, BF_ADD, b->n, b->t, 1, logs);
    b->kernels->unary[BF_LOG](b->n, logs, logs);
    for (size_t i = 0; i < b->n; i++) {
        float small = b->t[i], sum = 1 + small;
        y[i] = BF_MAX(b->x[i], 0) + (logs[i] + (small - (sum - 1)) / sum);
    }
}

static void softplus(const block *b)
{
    softplus_into(b, b->y);
}

static void mish(const block *b)
{
    softplus_into(b, b->t);
    b->kernels->unary[BF_TANH](b->n, b->t, b->t);
    gate(b);
}

static bf_status map(const bf_apply *c, const function *f)
{
    size_t n = bf_length(&c->in[0]);
    if (c->in[0].dtype == BF_INT64) {
        assert(f->integer);
        const int64_t *x = c->in[0].data;
        int64_t *y = c->out[0].data;
        for (size_t i = 0; i < n; i++)
            y[i] = f->integer(x[i]);
        return BF_OK;
    }
    float t[BLOCK];
    memset(t, 0, BF_MIN(n, BLOCK) * sizeof *t);
    block b = {.kernels = c->kernels,
               .t = t,
               .alpha = bf_node_float(c->node, "alpha", f->alpha),
               .beta = bf_node_float(c->node, f->floats == selu ? "gamma" : "beta", f->beta)};
    for (size_t i = 0; i < n; i += BLOCK) {
        b.n = BF_MIN(n - i, BLOCK);
        b.x = (const float *)c->in[0].data + i;
        b.y = (float *)c->out[0].data + i;
        f->floats(&b);
    }
    return BF_OK;
}

static bf_status run_function(const bf_apply *c)
{
    return map(c, c->detail);
}

static bf_status run_kernel(const bf_apply *c)
{
    const bf_unary *which = c->detail;
    c->kernels->unary[*which](bf_length(&c->in[0]), c->in[0].data, c->out[0].data);
    return BF_OK;
}

static const char *const gelu_forms[] = {"none", "tanh", NULL};

static bf_status gelu_shape(const bf_apply *c)
{
    int form;
    BF_TRY(bf_apply_choice(c, "approximate", gelu_forms, &form));
    return bf_apply_same_shape(c);
}

static bf_status run_gelu(const bf_apply *c)
{
    int form;
    BF_TRY(bf_apply_choice(c, "approximate", gelu_forms, &form));
    return map(c, &(function){.floats = form ? gelu_by_tanh : gelu});
}

static bf_status clip_shape(const bf_apply *c)
{
    BF_TRY(bf_apply_scalar(c, 1));
    BF_TRY(bf_apply_scalar(c, 2));
    return bf_apply_same_shape(c);
}

/* Where the bounds cross, the upper one wins. */
static bf_status run_clip(const bf_apply *c)
{
    size_t n = bf_length(&c->in[0]);
    const void *least = c->in[1].data, *most = c->in[2].data;
    if (c->in[0].dtype == BF_FLOAT) {
        float low = least ? *(const float *)least : -INFINITY;
        float high = most ? *(const float *)most : INFINITY;
        c->kernels->clamp(n, c->in[0].data, BF_MIN(low, high), high, c->out[0].data);
        return BF_OK;
    }
    int64_t low = least ? *(const int64_t *)least : INT64_MIN;
    int64_t high = most ? *(const int64_t *)most : INT64_MAX;
    const int64_t *x = c->in[0].data;
    int64_t *y = c->out[0].data;
    for (size_t i = 0; i < n; i++)
        y[i] = BF_CLAMP(x[i], low, high);
    return BF_OK;
}

static bf_status gives_type(const bf_apply *c, bf_dtype dtype)
{
    c->out[0] = (bf_tensor){dtype, c->in[0].shape, NULL};
    return BF_OK;
}

static bf_status test_shape(const bf_apply *c)
{
    return gives_type(c, BF_BOOL);
}

static bf_status run_is_nan(const bf_apply *c)
{
    const float *x = c->in[0].data;
    uint8_t *y = c->out[0].data;
    for (size_t i = 0, n = bf_length(&c->in[0]); i < n; i++)
        y[i] = isnan(x[i]) != 0;
    return BF_OK;
}

static bf_status run_is_inf(const bf_apply *c)
{
    float low = bf_node_int(c->node, "detect_negative", 1) ? -INFINITY : NAN;
    float high = bf_node_int(c->node, "detect_positive", 1) ? INFINITY : NAN;
    const float *x = c->in[0].data;
    uint8_t *y = c->out[0].data;
    for (size_t i = 0, n = bf_length(&c->in[0]); i < n; i++)
        y[i] = (x[i] == low) | (x[i] == high);
    return BF_OK;
}

static bf_status run_not(const bf_apply *c)
{
    const uint8_t *x = c->in[0].data;
    uint8_t *y = c->out[0].data;
    for (size_t i = 0, n = bf_length(&c->in[0]); i < n; i++)
        y[i] = !x[i];
    return BF_OK;
}

static bf_status cast_shape(const bf_apply *c)
{
    int64_t to = bf_node_int(c->node, "to", BF_UNDEFINED);
    BF_REQUIRE(c, to > 0 && to <= BF_INT4 && bf_dtype_size((bf_dtype)to) > 0,
               "ONNX's element type %" PRId64 " is not supported", to);
    return gives_type(c, (bf_dtype)to);
}

static bf_status cast_like_shape(const bf_apply *c)
{
    return gives_type(c, c->in[1].dtype);
}

static bf_status run_cast(const bf_apply *c)
{
    const bf_tensor *x = &c->in[0], *y = &c->out[0];
    if (x->dtype == y->dtype)
        memmove(y->data, x->data, bf_tensor_bytes(y));
    else
        bf_dtype_convert(bf_length(x), x->dtype, x->data, y->dtype, y->data);
    return BF_OK;
}

#define KERNEL(name, which)                                                                        \
    BF_OP(name, BF_OP_POINTWISE, "F", bf_apply_same_shape, run_kernel,                             \
          .detail = &(const bf_unary){which})
#define FUNCTION(name, inputs, ...)                                                                \
    BF_OP(name, BF_OP_POINTWISE, inputs, bf_apply_same_shape, run_function,                        \
          .detail = &(const function){.floats = __VA_ARGS__})

const bf_op bf_ops_unary[] = {
    KERNEL("Exp", BF_EXP),
    KERNEL("Log", BF_LOG),
    KERNEL("Sqrt", BF_SQRT),
    KERNEL("Tanh", BF_TANH),
    KERNEL("Sigmoid", BF_SIGMOID),
    KERNEL("Erf", BF_ERF),
    KERNEL("Sin", BF_SIN),
    KERNEL("Cos", BF_COS),
    FUNCTION("Abs", "N", absolute, .integer = absolute_integer),
    FUNCTION("Neg", "N", negate, .integer = negate_integer),
    FUNCTION("Sign", "N", sign, .integer = sign_integer),
    FUNCTION("Relu", "N", relu, .integer = relu_integer),
    FUNCTION("BitwiseNot", "Z", NULL, .integer = invert_bits),
    FUNCTION("Floor", "F", round_down),
    FUNCTION("Ceil", "F", round_up),
    FUNCTION("Round", "F", round_to_even),
    FUNCTION("Reciprocal", "F", reciprocal),
    FUNCTION("LeakyRelu", "F", leaky_relu, .alpha = 0.01F),
    FUNCTION("ThresholdedRelu", "F", thresholded_relu, .alpha = 1),
    FUNCTION("Softsign", "F", softsign),
    FUNCTION("HardSigmoid", "F", hard_sigmoid, .alpha = 0.2F, .beta = 0.5F),
    FUNCTION("HardSwish", "F", hard_swish),
    FUNCTION("Swish", "F", swish, .alpha = 1),
    FUNCTION("Elu", "F", selu, .alpha = 1, .beta = 1),
    FUNCTION("Selu", "F", selu, .alpha = 1.67326319F, .beta = 1.05070102F),
    FUNCTION("Celu", "F", celu, .alpha = 1),
    FUNCTION("Softplus", "F", softplus),
    FUNCTION("Mish", "F", mish),
    BF_OP("Gelu", BF_OP_POINTWISE, "F", gelu_shape, run_gelu),
    BF_OP("Clip", BF_OP_POINTWISE, "Nnn", clip_shape, run_clip),
    BF_OP("IsNaN", BF_OP_POINTWISE, "F", test_shape, run_is_nan),
    BF_OP("IsInf", BF_OP_POINTWISE, "F", test_shape, run_is_inf),
    BF_OP("Not", BF_OP_POINTWISE, "B", test_shape, run_not),
    BF_OP("Cast", BF_OP_POINTWISE, "X", cast_shape, run_cast),
    BF_OP("CastLike", BF_OP_OTHER, "XX", cast_like_shape, run_cast),
    {0},
};
