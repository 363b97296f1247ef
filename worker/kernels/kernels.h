/* The inner loops. Every instruction set gives the same bits as the scalar reference, for any
 * input in which no NaN arises; a NaN stays a NaN unless stated otherwise.
 *
 * Nothing needs alignment. No kernel writes past its outputs, or reads past its inputs except as
 * stated. rint rounds half to even. */
#ifndef BF_KERNELS_H
#define BF_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

/* Columns in a panel of B, bytes of A in a step of the integer product, and readable bytes that
 * window kernels need after their input and after each per-channel array. */
enum { BF_PANEL = 16, BF_QUAD = 4, BF_SLACK = 256 };
enum { BF_STEP_BYTES = BF_PANEL * BF_QUAD }; /* in a step of a panel, of floats or of codes */

/* Where a kernel finds A: step s of row i is at a[rows[i] + steps[s]], counted in elements. With
 * the input padded and channels last, that describes any convolution without unfolding it. */
typedef struct {
    const void *a;
    size_t row_count, step_count;
    const int32_t *rows, *steps;
} bf_patches;

/* B in whole panels of BF_PANEL columns, those past `columns` readable. Step s of panel p starts
 * at b[p * panel_stride + s * step_stride], counted in elements. It holds BF_PANEL floats, or
 * BF_PANEL x BF_QUAD int8 with each column's four together. A row-major matrix is the case
 * panel_stride = BF_PANEL. */
typedef struct {
    const void *b;
    size_t columns, panel_stride, step_stride;
    const void *next; /* the weights that a later call will want in the cache, or NULL */
} bf_panels;

/* The input of a 3 x 3 convolution of stride 1, channels last. `height` and `width` are the
 * output's; the input has two more of each. */
typedef struct {
    const uint8_t *codes;
    size_t count, height, width, channels;
} bf_images;

enum { BF_SCRATCH_BYTES = 3 << 19 };

/* The sparse products gain on whole multiples of so many columns. */
enum { BF_SPARSE_COLUMNS = 128 };

/* c[i * stride + j] starts as itself if `accumulate`, else as bias[j], or 0 where `bias` is NULL.
 * It takes one fused multiply-add a step, in order, and is then clamped. */
typedef struct {
    float *c;
    size_t stride;
    const float *bias;
    bool accumulate;
    float low, high; /* infinite for no clamp */
} bf_float_output;

/* code = clamp(rint(fma(x, x_scale, fma(y, y_scale, offset))), low, high) */
typedef struct {
    float x_scale, y_scale, offset;
    int32_t low, high;
} bf_code_sum;

typedef enum {
    BF_OUTPUT_SUMS,  /* int32: c += sum; bias and scales are not read */
    BF_OUTPUT_REALS, /* float: c = clamp((float)(sum + bias[j]) * scales[j], low, high) */
    BF_OUTPUT_CODES, /* uint8: c = clamp(rint((float)(sum + bias[j]) * scales[j]) + zero, ...) */
} bf_output_kind;

/* Integer sums are exact, and wrap around at 32 bits. `bias` and `scales` are readable to the end
 * of the last panel. */
typedef struct {
    bf_output_kind kind;
    void *c;
    size_t stride;
    const int32_t *bias;
    const float *scales;
    int32_t zero;    /* within 0..255 */
    float low, high; /* for codes, whole numbers within 0..255 */
    /* Codes from gemm_u8 only: if not NULL, each code is the x of `sum`, this array (laid out like
     * c) gives y, and c takes the result. */
    const uint8_t *residual;
    bf_code_sum sum;
    /* A bound on the magnitude of the sum of a step's first two products, and of its last two,
     * which lets AVX2 add them in 16 bits where that cannot saturate; or 0 if none is known. */
    int32_t largest_pair;
    int64_t largest_sum; /* likewise of a whole sum, before the bias, for convolve_3x3 */
} bf_int_output;

/* The scales of an integer product whose steps fall into groups. With sum the exact sum over group
 * g of (A's code - zero) * B's, an output takes for each g in order
 *   c = fma((float)sum, scales[g * pitch + j] * input_scales[i * row_step + g * group_step], c) */
typedef struct {
    size_t steps; /* in a group; the last may have fewer */
    size_t pitch; /* at least whole panels */
    const float *scales;
    const int32_t *sums; /* of B's codes in each group and column, laid out like `scales` */
    const float *input_scales;
    size_t row_step, group_step; /* 0 where the input has one scale along that way */
    int32_t zero;
    int32_t largest_pair; /* as in bf_int_output */
} bf_groups;

/* code = clamp(rint(x / scale) + zero, low, high); a NaN gives `low`. */
typedef struct {
    float scale;
    int32_t zero, low, high;
} bf_rounding;

/* One input's weights in many columns, rounded together. For each column j:
 *   wanted = weights[j] + carry[j]
 *   codes[j] = clamp(rint(wanted / scales[j] - h) + h, low[j], high[j]), where h is the fraction
 *              of low[j]: 0, or 0.5 in a grid without zero
 *   errors[j] = weights[j] - codes[j] * scales[j]
 *   losses[j] += importance * (d * d), where d = wanted - codes[j] * scales[j] */
typedef struct {
    const float *weights, *carry, *scales, *low, *high;
    float importance;
    float *codes, *errors, *losses;
} bf_round_row;

/* Rows of a layer's targets, which a clamp will follow. With given = outputs + bias[j] + branch, a
 * target at or below `low` becomes min(given, low), and one at or above `high` max(given, high).
 * Then each loses its branch. */
typedef struct {
    const float *outputs, *bias, *branch;
    float low, high;
} bf_relaxing;

/* Of the finite values, with -0 below 0; `low` and `high` start at +-infinity and are updated. */
typedef struct {
    float low, high;
    int64_t nans, infinities;
} bf_extent;

typedef enum {
    BF_EXP,
    BF_LOG,
    BF_SQRT,
    BF_TANH,
    BF_SIGMOID,
    BF_ERF,
    BF_SIN,
    BF_COS,
    BF_UNARY_COUNT
} bf_unary;

typedef enum { BF_ADD, BF_SUB, BF_MUL, BF_DIV, BF_LEAST, BF_GREATEST, BF_BINARY_COUNT } bf_binary;

/* Elementwise kernels may work in place. */
typedef struct {
    /* C = A x B. In the integer products a step is BF_QUAD neighbouring uint8, and B is int8. */
    void (*gemm_f32)(const bf_patches *a, const bf_panels *b, const bf_float_output *out);
    void (*gemm_u8)(const bf_patches *a, const bf_panels *b, const bf_int_output *out);
    void (*gemm_groups)(const bf_patches *a, const bf_panels *b, const bf_groups *groups,
                        const bf_float_output *out);
    /* Does what gemm_u8 would for such a convolution, or returns false where that is as fast. NULL
     * in sets where it always is. `scratch` has BF_SCRATCH_BYTES, aligned to 64. */
    bool (*convolve_3x3)(const bf_images *a, const bf_panels *b, const bf_int_output *out,
                         void *scratch);
    /* Whether so many of A's steps are zero that the next two are the faster; `codes` is NULL for
     * floats. They do what gemm_f32 and gemm_u8 would, for any rows and columns of a product that
     * passed, if B is finite and each panel's steps follow one another. NULL in sets without them.
     */
    bool (*is_sparse)(const bf_patches *a, size_t columns, const bf_int_output *codes);
    void (*sparse_f32)(const bf_patches *a, const bf_panels *b, const bf_float_output *out);
    void (*sparse_u8)(const bf_patches *a, const bf_panels *b, const bf_int_output *out);

    /* Window kernels. A step is a tap, which holds `channels` neighbouring elements, and each
     * channel has an output column of its own. Float weights are [taps][channels]; int8 ones go
     * through pack_depthwise, which returns the size in bytes and writes unless `packed` is NULL.
     */
    void (*depthwise_f32)(const bf_patches *a, size_t channels, const float *weights,
                          const bf_float_output *out);
    size_t (*pack_depthwise)(size_t taps, size_t channels, const int8_t *weights, void *packed);
    void (*depthwise_u8)(const bf_patches *a, size_t channels, const void *packed,
                         const bf_int_output *out);
    void (*max_pool_f32)(const bf_patches *a, size_t channels, float *out);
    void (*max_pool_u8)(const bf_patches *a, size_t channels, uint8_t *out);

    void (*quantize)(size_t n, const float *x, const bf_rounding *rounding, uint8_t *codes);
    /* y = (float)(code - zero) * scale; `snap` quantizes (to at most 16 bits) and then does so. */
    void (*dequantize)(size_t n, const uint8_t *codes, float scale, int32_t zero, float *y);
    void (*snap)(size_t n, const float *x, const bf_rounding *rounding, float *y);
    void (*add_codes)(size_t n, const uint8_t *x, const uint8_t *y, const bf_code_sum *sum,
                      uint8_t *codes);

    /* The project's own approximations, within a few units in the last place. */
    void (*unary[BF_UNARY_COUNT])(size_t n, const float *x, float *y);
    /* A step is 1, or 0 to repeat one element. */
    void (*binary[BF_BINARY_COUNT])(size_t n, const float *a, size_t a_step, const float *b,
                                    size_t b_step, float *y);
    void (*clamp)(size_t n, const float *x, float low, float high, float *y);
    /* y = fma(x, factor, y) */
    void (*add_scaled)(size_t n, const float *x, float factor, float *y);

    /* Sums run in one fixed order, the same on every instruction set. */
    float (*sum)(size_t n, const float *x);
    float (*dot)(size_t n, const float *x, const float *y);
    float (*squared_distance)(size_t n, const float *x, const float *y);
    float (*largest)(size_t n, const float *x); /* passes over NaN; -infinity for none */
    void (*extent)(size_t n, const float *x, bf_extent *extent);

    /* counts[clamp((int)((x - low) * per_unit), 0, bins - 1)]++ for each finite x other than 0 */
    void (*histogram)(size_t n, const float *x, float low, float per_unit, size_t bins,
                      uint32_t *counts);
    void (*round_row)(size_t columns, const bf_round_row *row);
    void (*relax)(size_t rows, size_t columns, const bf_relaxing *relaxing, float *targets);

    /* out[j * out_stride + i] = in[i * in_stride + j] for i < rows, j < columns, on elements of 4
     * bytes. */
    void (*transpose)(size_t rows, size_t columns, const void *in, size_t in_stride, void *out,
                      size_t out_stride);
    /* Makes one step of both operands of an integer Gram matrix from four rows of codes:
     * a[4 * j + r] = rows[r][j], and b holds the same less 128. Unless `sums` is NULL, sums[j]
     * gains the four codes. */
    void (*interleave)(size_t n, const uint8_t *const rows[BF_QUAD], uint8_t *a, int8_t *b,
                       int32_t *sums);

    const char *name; /* as `--isa` spells it */
} bf_kernels;

/* The kernels called `isa`, or the fastest that this processor runs where `isa` is NULL. A name
 * that is unknown, or that the processor lacks, is bad input. */
bf_status bf_kernels_select(const char *isa, const bf_kernels **out, bf_error *err);

/* Those that this processor runs, fastest first and scalar last; NULL past the end. */
const bf_kernels *bf_kernels_at(size_t index);

#endif
