/* Operators whose inputs broadcast: arithmetic, comparison, logic and Where. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "worker/engine/ops/walk.h"

/* Below SHORT_ROW elements a call for each row costs more than spelling out the broadcast. */
enum { SHORT_ROW = 32, BLOCK = 512, LARGEST_EXACT_POWER = 1 << 20 };

/* A step is 1, or 0 to repeat one element. */
typedef void row_fn(const bf_kernels *kernels, size_t n, const void *a, size_t a_step,
                    const void *b, size_t b_step, void *y);

/* An operator's loop for each type of input. */
typedef struct {
    row_fn *floats, *integers, *booleans;
} loops;

#define ROW(name, type, result, expression)                                                        \
    static inline result name##_one(type a, type b)                                                \
    {                                                                                              \
        return (result)(expression);                                                               \
    }                                                                                              \
    static void name(const bf_kernels *kernels, size_t n, const void *left, size_t a_step,         \
                     const void *right, size_t b_step, void *y)                                    \
    {                                                                                              \
        const type *a = left, *b = right, a0 = *a, b0 = *b;                                        \
        (void)kernels;                                                                             \
        if (a_step && b_step)                                                                      \
            for (size_t i = 0; i < n; i++)                                                         \
                ((result *)y)[i] = name##_one(a[i], b[i]);                                         \
        else if (a_step)                                                                           \
            for (size_t i = 0; i < n; i++)                                                         \
                ((result *)y)[i] = name##_one(a[i], b0);                                           \
        else                                                                                       \
            for (size_t i = 0; i < n; i++)                                                         \
                ((result *)y)[i] = name##_one(a0, b[i * b_step]);                                  \
    }

#define INTEGER_ROW(name, expression) ROW(name, int64_t, int64_t, expression)

#define ARITHMETIC(name, kernel, on_integers)                                                      \
    static void name##_floats(const bf_kernels *kernels, size_t n, const void *a, size_t a_step,   \
                              const void *b, size_t b_step, void *y)                               \
    {                                                                                              \
        kernels->binary[kernel](n, a, a_step, b, b_step, y);                                       \
    }                                                                                              \
    INTEGER_ROW(name##_integers, on_integers)                                                      \
    static const loops name = {name##_floats, name##_integers, NULL}

#define COMPARISON(name, expression, on_booleans)                                                  \
    ROW(name##_floats, float, uint8_t, expression)                                                 \
    ROW(name##_integers, int64_t, uint8_t, expression)                                             \
    static const loops name = {name##_floats, name##_integers, on_booleans}

/* Integers wrap around, and a division by 0 gives 0. */
static int64_t quotient(int64_t a, int64_t b)
{
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static int64_t truncated_remainder(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

static int64_t floored_remainder(int64_t a, int64_t b)
{
    int64_t rest = truncated_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t integer_power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (int64_t)result;
}

/* In double, so that the result is the correctly rounded one in all but rare cases. */
static float whole_power(float base, int exponent)
{
    double result = 1, square = base;
    for (int bits = exponent < 0 ? -exponent : exponent; bits; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (float)(exponent < 0 ? 1 / result : result);
}

/* `magnitude` is exp(exponent * log|base|). */
static float finish_power(float base, float exponent, float magnitude)
{
    if (exponent != rintf(exponent))
        return base == 1 ? 1 : base < 0 && isfinite(base) ? NAN : magnitude;
    if (fabsf(exponent) <= LARGEST_EXACT_POWER)
        return whole_power(base, (int)exponent);
    if (fabsf(base) == 1)
        magnitude = 1;
    return fabsf(fmodf(exponent, 2)) == 1 ? copysignf(magnitude, base) : magnitude;
}

static void general_power(const bf_kernels *kernels, size_t n, const float *x, size_t x_step,
                          const float *exponent, size_t exponent_step, float *y)
{
    float t[BLOCK] = {0};
    for (size_t i = 0; i < n; i++)
        t[i] = fabsf(x[i * x_step]);
    kernels->unary[BF_LOG](n, t, t);
    kernels->binary[BF_MUL](n, t, 1, exponent, exponent_step, t);
    kernels->unary[BF_EXP](n, t, t);
    for (size_t i = 0; i < n; i++)
        y[i] = finish_power(x[i * x_step], exponent[i * exponent_step], t[i]);
}

void bf_power_row(const bf_kernels *kernels, size_t n, const float *x, size_t x_step,
                  const float *exponent, size_t exponent_step, float *y)
{
    float fixed = exponent_step == 0 && (x_step == 1 || n == 1) ? *exponent : NAN;
    if (fixed == 2) {
        kernels->binary[BF_MUL](n, x, 1, x, 1, y);
    } else if (fixed == 3) {
        for (size_t i = 0; i < n; i++)
            y[i] = x[i] * x[i] * x[i];
    } else if (fixed == 0.5F) {
        kernels->unary[BF_SQRT](n, x, y);
    } else {
        for (size_t i = 0; i < n; i += BLOCK)
            general_power(kernels, BF_MIN(n - i, BLOCK), x + i * x_step, x_step,
                          exponent + i * exponent_step, exponent_step, y + i);
    }
}

static void power_floats(const bf_kernels *kernels, size_t n, const void *a, size_t a_step,
                         const void *b, size_t b_step, void *y)
{
    bf_power_row(kernels, n, a, a_step, b, b_step, y);
}

/* clang-format off */
ARITHMETIC(add, BF_ADD, (uint64_t)a + (uint64_t)b);
ARITHMETIC(subtract, BF_SUB, (uint64_t)a - (uint64_t)b);
ARITHMETIC(multiply, BF_MUL, (uint64_t)a * (uint64_t)b);
ARITHMETIC(divide, BF_DIV, quotient(a, b));
ARITHMETIC(least, BF_LEAST, BF_MIN(a, b));
ARITHMETIC(greatest, BF_GREATEST, BF_MAX(a, b));
INTEGER_ROW(power_integers, integer_power(a, b))
INTEGER_ROW(floored_integers, floored_remainder(a, b))
INTEGER_ROW(truncated_integers, truncated_remainder(a, b))
INTEGER_ROW(and_bits, a & b)
INTEGER_ROW(or_bits, a | b)
INTEGER_ROW(xor_bits, a ^ b)
INTEGER_ROW(shift_left, (uint64_t)b < 64 ? (uint64_t)a << b : 0)
INTEGER_ROW(shift_right, (uint64_t)b < 64 ? (uint64_t)a >> b : 0)
ROW(truncated_floats, float, float, fmodf(a, b))
ROW(prelu_floats, float, float, a < 0 ? a * b : a)
ROW(and_booleans, uint8_t, uint8_t, (a != 0) & (b != 0))
ROW(or_booleans, uint8_t, uint8_t, (a | b) != 0)
ROW(xor_booleans, uint8_t, uint8_t, !a != !b)
ROW(equal_booleans, uint8_t, uint8_t, !a == !b)
COMPARISON(equal, a == b, equal_booleans);
COMPARISON(less, a < b, NULL);
COMPARISON(less_or_equal, a <= b, NULL);
COMPARISON(greater, a > b, NULL);
COMPARISON(greater_or_equal, a >= b, NULL);
/* clang-format on */

/* A walk over the rows of a broadcast's result, which is dense. */
typedef struct {
    bf_walk walk;
    size_t length, step[BF_WALK_OPERANDS];
    bf_tensor operands[BF_WALK_OPERANDS];
} broadcast;

static void find_rows(broadcast *b, int count, const bf_shape *shape)
{
    bf_strides strides[BF_WALK_OPERANDS] = {0};
    for (int k = 0; k < count; k++)
        strides[k] = bf_strides_of(&b->operands[k].shape, shape->rank);
    b->walk = (bf_walk){0};
    for (int i = 0; i < shape->rank; i++)
        bf_walk_add(&b->walk, shape->dims[i], strides[0].at[i], strides[1].at[i], strides[2].at[i]);
    struct bf_walk_axis row = bf_walk_take(&b->walk);
    b->length = (size_t)row.size;
    for (int k = 0; k < count; k++)
        b->step[k] = (size_t)row.stride[k];
}

static bf_status start_broadcast(const bf_apply *c, broadcast *b, int count,
                                 const bf_tensor *result)
{
    find_rows(b, count, &result->shape);
    if (b->length >= SHORT_ROW || b->walk.rank == 0)
        return BF_OK;
    for (int k = 0; k < count; k++) {
        bf_tensor *operand = &b->operands[k], whole = {operand->dtype, result->shape, NULL};
        if (bf_length(operand) == 1 || bf_length(operand) == bf_length(result))
            continue;
        BF_TRY(bf_apply_allocate(c, &whole));
        bf_copy_broadcast(c->kernels, operand, &whole);
        *operand = whole;
    }
    find_rows(b, count, &result->shape);
    return BF_OK;
}

static inline const void *row_of(const broadcast *b, int operand, size_t size)
{
    return (const char *)b->operands[operand].data + (size_t)b->walk.offset[operand] * size;
}

static bf_status combine(const bf_apply *c, const loops *all, const bf_tensor *left,
                         const bf_tensor *right, const bf_tensor *result)
{
    row_fn *row = left->dtype == BF_FLOAT   ? all->floats
                  : left->dtype == BF_INT64 ? all->integers
                                            : all->booleans;
    assert(row); /* the letters of the inputs admit no other type */
    broadcast b = {.operands = {*left, *right}};
    BF_TRY(start_broadcast(c, &b, 2, result));
    size_t size = bf_dtype_size(left->dtype), bytes = b.length * bf_dtype_size(result->dtype);
    char *y = result->data;
    do {
        row(c->kernels, b.length, row_of(&b, 0, size), b.step[0], row_of(&b, 1, size), b.step[1],
            y);
        y += bytes;
    } while (bf_walk_next(&b.walk));
    return BF_OK;
}

static bf_status broadcast_shape(const bf_apply *c)
{
    bf_shape shape = {0};
    for (int i = 0; i < c->node->input_count; i++)
        BF_TRY(bf_apply_broadcast(c, &c->in[i].shape, &shape));
    return bf_apply_gives(c, &shape);
}

static bf_status comparison_shape(const bf_apply *c)
{
    BF_TRY(broadcast_shape(c));
    c->out[0].dtype = BF_BOOL;
    return BF_OK;
}

static bf_status run_pair(const bf_apply *c)
{
    return combine(c, c->detail, &c->in[0], &c->in[1], &c->out[0]);
}

static bf_status run_many(const bf_apply *c)
{
    if (c->node->input_count == 1)
        memmove(c->out[0].data, c->in[0].data, bf_tensor_bytes(&c->out[0]));
    for (int i = 1; i < c->node->input_count; i++) {
        bf_tensor so_far = i == 1 ? c->in[0] : c->out[0];
        /* Every row needs an operand that runs along it. */
        if (i == 1 && c->node->input_count > 2) {
            bf_copy_broadcast(c->kernels, &c->in[0], &c->out[0]);
            so_far = c->out[0];
        }
        BF_TRY(combine(c, c->detail, &so_far, &c->in[i], &c->out[0]));
    }
    return BF_OK;
}

static bf_status run_mean(const bf_apply *c)
{
    BF_TRY(run_many(c));
    float *y = c->out[0].data;
    bf_with_scalar(c->kernels, BF_DIV, bf_length(&c->out[0]), y, (float)c->node->input_count, y);
    return BF_OK;
}

static bf_status run_pow(const bf_apply *c)
{
    static const loops power = {power_floats, power_integers, NULL};
    bf_dtype dtype = c->in[0].dtype == c->in[1].dtype ? c->in[0].dtype : BF_FLOAT;
    bf_tensor base, exponent, result = c->out[0];
    BF_TRY(bf_apply_convert(c, &c->in[0], dtype, &base));
    BF_TRY(bf_apply_convert(c, &c->in[1], dtype, &exponent));
    if (result.dtype == dtype)
        return combine(c, &power, &base, &exponent, &result);
    result.dtype = dtype;
    BF_TRY(bf_apply_allocate(c, &result));
    BF_TRY(combine(c, &power, &base, &exponent, &result));
    bf_dtype_convert(bf_length(&result), dtype, result.data, c->out[0].dtype, c->out[0].data);
    return BF_OK;
}

static bf_status mod_shape(const bf_apply *c)
{
    BF_REQUIRE(c, bf_node_int(c->node, "fmod", 0) || !bf_dtype_is_float(c->in[0].dtype),
               "fmod must be 1 for floats");
    return broadcast_shape(c);
}

static bf_status run_mod(const bf_apply *c)
{
    bool truncates = bf_node_int(c->node, "fmod", 0) != 0;
    const loops rest = {truncated_floats, truncates ? truncated_integers : floored_integers, NULL};
    return combine(c, &rest, &c->in[0], &c->in[1], &c->out[0]);
}

static bf_status run_bit_shift(const bf_apply *c)
{
    int right;
    BF_TRY(bf_apply_choice(c, "direction", (const char *[]){"LEFT", "RIGHT", NULL}, &right));
    const loops shift = {.integers = right ? shift_right : shift_left};
    return combine(c, &shift, &c->in[0], &c->in[1], &c->out[0]);
}

static bf_status where_shape(const bf_apply *c)
{
    BF_TRY(broadcast_shape(c));
    c->out[0].dtype = c->in[1].dtype;
    return BF_OK;
}

/* Without a branch, so that it vectorises when the steps are constants. */
static inline void choose_words(size_t n, const uint8_t *chosen, const uint32_t *a, size_t a_step,
                                const uint32_t *b, size_t b_step, uint32_t *y)
{
    for (size_t i = 0; i < n; i++) {
        uint32_t mask = chosen[i] ? UINT32_MAX : 0;
        y[i] = (a[i * a_step] & mask) | (b[i * b_step] & ~mask);
    }
}

static void choose_row(const broadcast *b, size_t size, void *y)
{
    const uint8_t *chosen = row_of(b, 0, 1);
    const void *yes = row_of(b, 1, size), *no = row_of(b, 2, size);
    size_t n = b->length;
    bool words = size == sizeof(uint32_t) && b->step[0];
    if (words && b->step[1] && b->step[2]) {
        choose_words(n, chosen, yes, 1, no, 1, y);
    } else if (words && b->step[1]) {
        choose_words(n, chosen, yes, 1, no, 0, y);
    } else if (words && b->step[2]) {
        choose_words(n, chosen, yes, 0, no, 1, y);
    } else if (words) {
        choose_words(n, chosen, yes, 0, no, 0, y);
    } else {
        /* Copies each run of equal choices at once. */
        for (size_t i = 0, end; i < n; i = end) {
            bool choice = chosen[i] != 0;
            for (end = b->step[0] ? i + 1 : n; end < n && (chosen[end] != 0) == choice;)
                end++;
            size_t stride = b->step[choice ? 1 : 2] * size;
            const char *from = (const char *)(choice ? yes : no) + i * stride;
            char *to = (char *)y + i * size;
            if (stride)
                memmove(to, from, (end - i) * size);
            else
                bf_copy_runs(end - i, size, from, 0, to, (ptrdiff_t)size);
        }
    }
}

static bf_status run_where(const bf_apply *c)
{
    broadcast b = {.operands = {c->in[0], c->in[1], c->in[2]}};
    BF_TRY(start_broadcast(c, &b, 3, &c->out[0]));
    size_t size = bf_dtype_size(c->out[0].dtype);
    char *y = c->out[0].data;
    do {
        choose_row(&b, size, y);
        y += b.length * size;
    } while (bf_walk_next(&b.walk));
    return BF_OK;
}

#define PAIR(name, inputs, ...)                                                                    \
    BF_OP(name, BF_OP_POINTWISE, inputs, broadcast_shape, run_pair, .detail = __VA_ARGS__)
#define MANY(name, inputs, run, how)                                                               \
    BF_OP(name, BF_OP_POINTWISE, inputs, broadcast_shape, run, .detail = &(how))
#define COMPARE(name, inputs, how)                                                                 \
    BF_OP(name, BF_OP_POINTWISE, inputs, comparison_shape, run_pair, .detail = &(how))

const bf_op bf_ops_binary[] = {
    PAIR("Add", "NN", &add),
    PAIR("Sub", "NN", &subtract),
    PAIR("Mul", "NN", &multiply),
    PAIR("Div", "NN", &divide, .note = "An integer divided by 0 gives 0"),
    PAIR("PRelu", "FF", &(const loops){.floats = prelu_floats}),
    PAIR("And", "BB", &(const loops){.booleans = and_booleans}),
    PAIR("Or", "BB", &(const loops){.booleans = or_booleans}),
    PAIR("Xor", "BB", &(const loops){.booleans = xor_booleans}),
    PAIR("BitwiseAnd", "ZZ", &(const loops){.integers = and_bits}),
    PAIR("BitwiseOr", "ZZ", &(const loops){.integers = or_bits}),
    PAIR("BitwiseXor", "ZZ", &(const loops){.integers = xor_bits}),
    MANY("Min", "N+", run_many, least),
    MANY("Max", "N+", run_many, greatest),
    MANY("Sum", "F+", run_many, add),
    MANY("Mean", "F+", run_mean, add),
    COMPARE("Equal", "VV", equal),
    COMPARE("Less", "NN", less),
    COMPARE("LessOrEqual", "NN", less_or_equal),
    COMPARE("Greater", "NN", greater),
    COMPARE("GreaterOrEqual", "NN", greater_or_equal),
    BF_OP("Pow", BF_OP_POINTWISE, "NM", broadcast_shape, run_pow),
    BF_OP("Mod", BF_OP_POINTWISE, "NN", mod_shape, run_mod),
    BF_OP("BitShift", BF_OP_POINTWISE, "ZZ", broadcast_shape, run_bit_shift),
    BF_OP("Where", BF_OP_POINTWISE, "BAA", where_shape, run_where),
    {0},
};
