/* Times the kernels on the shapes of real layers, for each instruction set of this processor.
 * An argument keeps only the lines whose label contains it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "common/quant/pairs.h"
#include "scripts/bench/peak.h"

enum { MOST_SETS = 3, MOST_OFFSETS = 1 << 14, BUFFER_FLOATS = 1 << 22, ELEMENTS = 4096 };

static const double SECONDS_A_CASE = 0.02;

typedef enum { W8A8, RESIDUAL, W4A8, FLOATS, GRAM_U8, GRAM_F32, DEPTHWISE, DEPTHWISE_F32 } form;

static const char *const form_names[] = {"w8a8",    "w8a8+add", "w4a8",      "f32",
                                         "gram u8", "gram f32", "depthwise", "depthwise f32"};

/* A convolution with an output of height x width. A Gram strip has `channels` steps. */
typedef struct {
    const char *model;
    form form;
    int32_t height, width, channels, columns, window, stride;
} layer;

static const layer layers[] = {
    {"resnet20", W8A8, 32, 32, 3, 16, 3, 1},
    {"resnet20", W8A8, 32, 32, 16, 16, 3, 1},
    {"resnet20", RESIDUAL, 32, 32, 16, 16, 3, 1},
    {"resnet20", W8A8, 16, 16, 32, 32, 3, 1},
    {"resnet20", RESIDUAL, 16, 16, 32, 32, 3, 1},
    {"resnet20", W8A8, 8, 8, 64, 64, 3, 1},
    {"resnet20", RESIDUAL, 8, 8, 64, 64, 3, 1},
    {"resnet20", W4A8, 32, 32, 16, 16, 3, 1},
    {"resnet20", W4A8, 8, 8, 64, 64, 3, 1},
    {"resnet18", W8A8, 112, 112, 3, 64, 7, 2},
    {"resnet18", W8A8, 56, 56, 64, 64, 3, 1},
    {"resnet18", W8A8, 14, 14, 256, 256, 3, 1},
    {"resnet18", W8A8, 7, 7, 512, 512, 3, 1},
    {"mobilenet", W8A8, 64, 64, 3, 8, 3, 2},
    {"mobilenet", W8A8, 64, 64, 8, 16, 1, 1},
    {"mobilenet", W8A8, 32, 32, 16, 32, 1, 1},
    {"mobilenet", W8A8, 32, 32, 32, 32, 1, 1},
    {"mobilenet", W8A8, 16, 16, 64, 64, 1, 1},
    {"mobilenet", W8A8, 8, 8, 128, 128, 1, 1},
    {"mobilenet", W8A8, 4, 4, 256, 256, 1, 1},
    {"mobilenet", DEPTHWISE, 64, 64, 8, 8, 3, 1},
    {"mobilenet", DEPTHWISE, 32, 32, 16, 16, 3, 2},
    {"mobilenet", DEPTHWISE, 32, 32, 32, 32, 3, 1},
    {"mobilenet", DEPTHWISE, 16, 16, 32, 32, 3, 2},
    {"mobilenet", DEPTHWISE, 16, 16, 64, 64, 3, 1},
    {"mobilenet", DEPTHWISE, 8, 8, 128, 128, 3, 1},
    {"mobilenet", DEPTHWISE, 4, 4, 256, 256, 3, 1},
    {"minilm", W8A8, 1, 128, 384, 384, 1, 1},
    {"minilm", W8A8, 1, 128, 384, 1536, 1, 1},
    {"minilm", W8A8, 1, 128, 1536, 384, 1, 1},
    {"dense", W8A8, 1, 1, 640, 128, 1, 1},
    {"dense", W8A8, 1, 16, 640, 128, 1, 1},
    {"refit", GRAM_U8, 1, 48, 64, 576, 1, 1},
    {"refit", GRAM_U8, 1, 48, 256, 4608, 1, 1},
    {"resnet20", FLOATS, 32, 32, 16, 16, 3, 1},
    {"resnet20", FLOATS, 16, 16, 32, 32, 3, 1},
    {"resnet20", FLOATS, 8, 8, 64, 64, 3, 1},
    {"resnet18", FLOATS, 56, 56, 64, 64, 3, 1},
    {"resnet18", FLOATS, 7, 7, 512, 512, 3, 1},
    {"mobilenet", FLOATS, 32, 32, 32, 32, 1, 1},
    {"mobilenet", DEPTHWISE_F32, 64, 64, 8, 8, 3, 1},
    {"mobilenet", DEPTHWISE_F32, 8, 8, 128, 128, 3, 1},
    {"minilm", FLOATS, 1, 128, 384, 1536, 1, 1},
    {"minilm", FLOATS, 1, 128, 32, 128, 1, 1},
    {"calibrate", GRAM_F32, 1, 48, 64, 576, 1, 1},
    {"calibrate", GRAM_F32, 1, 48, 256, 1024, 1, 1},
    {"calibrate", GRAM_F32, 1, 48, 256, 4608, 1, 1},
    {"round", GRAM_F32, 1, 1, 64, 1280, 1, 1},
};

/* One call, ready to repeat. */
typedef struct {
    const bf_kernels *kernels;
    form form;
    bf_patches a;
    bf_panels b;
    bf_int_output ints;
    bf_float_output reals;
} call;

static _Alignas(64) float inputs[BUFFER_FLOATS], weights[BUFFER_FLOATS], outputs[BUFFER_FLOATS];
static _Alignas(64) float scales[MOST_OFFSETS];
static _Alignas(64) int32_t rows[MOST_OFFSETS], steps[MOST_OFFSETS], biases[MOST_OFFSETS];

static bool is_float(form f)
{
    return f == FLOATS || f == GRAM_F32 || f == DEPTHWISE_F32;
}

static bool is_depthwise(form f)
{
    return f == DEPTHWISE || f == DEPTHWISE_F32;
}

static bool is_gram(form f)
{
    return f == GRAM_U8 || f == GRAM_F32;
}

/* The offsets of a padded, channels-last input, or of a Gram strip's transposed operand. */
static bf_patches patches_of(const layer *l)
{
    bf_patches a = {.a = inputs, .rows = rows, .steps = steps};
    int32_t unit = is_depthwise(l->form) ? l->channels : is_float(l->form) ? 1 : BF_QUAD;
    int32_t line = ((l->width - 1) * l->stride + l->window) * l->channels;
    for (int32_t i = 0; i < l->height * l->width; i++)
        rows[a.row_count++] = is_gram(l->form)
                                  ? i * unit
                                  : (i / l->width * line + i % l->width * l->channels) * l->stride;
    for (int32_t s = 0; is_gram(l->form) && s < l->channels; s++)
        steps[a.step_count++] = s * l->columns * unit;
    for (int32_t y = 0; !is_gram(l->form) && y < l->window; y++) {
        for (int32_t x = 0; x < l->window * l->channels; x += unit)
            steps[a.step_count++] = y * line + x;
    }
    return a;
}

static call call_of(const layer *l)
{
    call c = {.form = l->form, .a = patches_of(l)};
    size_t columns = (size_t)l->columns, unit = is_float(l->form) ? 1 : BF_QUAD;
    c.b = (bf_panels){weights, columns, c.a.step_count * BF_PANEL * unit, BF_PANEL * unit, 0};
    if (is_gram(l->form))
        c.b = (bf_panels){weights, columns, BF_PANEL * unit, columns * unit, 0};
    c.reals = (bf_float_output){outputs, columns, scales, is_gram(l->form), -INFINITY, INFINITY};
    c.ints = (bf_int_output){.kind = is_gram(l->form) ? BF_OUTPUT_SUMS : BF_OUTPUT_CODES,
                             .c = outputs,
                             .stride = columns,
                             .bias = biases,
                             .scales = scales,
                             .high = 255,
                             .residual = l->form == RESIDUAL ? (uint8_t *)weights + 4096 : NULL,
                             .sum = {0.5F, 0.5F, 0, 0, 255},
                             .largest_pair = 255 * (l->form == W4A8 ? 16 : BF_PAIR_LIMIT)};
    return c;
}

static void run_layer(void *context)
{
    const call *c = context;
    if (c->form == DEPTHWISE)
        c->kernels->depthwise_u8(&c->a, c->b.columns, weights, &c->ints);
    else if (c->form == DEPTHWISE_F32)
        c->kernels->depthwise_f32(&c->a, c->b.columns, weights, &c->reals);
    else if (is_float(c->form))
        c->kernels->gemm_f32(&c->a, &c->b, &c->reals);
    else
        c->kernels->gemm_u8(&c->a, &c->b, &c->ints);
}

static void report_layer(const layer *l, const bf_peak *peaks, const char *filter)
{
    call c = call_of(l);
    size_t depth = c.a.step_count * (is_float(l->form) || is_depthwise(l->form) ? 1 : BF_QUAD);
    char label[80];
    snprintf(label, sizeof label, "%-9s %-13s %zux%zux%zu%s", l->model, form_names[l->form],
             c.a.row_count, c.b.columns, depth, l->stride > 1 ? " /2" : "");
    if (!strstr(label, filter))
        return;
    printf("%-40s", label);
    double seconds[MOST_SETS], products = (double)(c.a.row_count * c.b.columns * depth);
    size_t i = 0;
    for (; (c.kernels = bf_kernels_at(i)); i++) {
        double peak = is_float(l->form) ? peaks[i].real : peaks[i].int8;
        seconds[i] = bf_best_time(run_layer, &c, SECONDS_A_CASE);
        printf(" %9.1f", seconds[i] * 1e6);
        if (peak > 0)
            printf(" %3.0f%%", 100 * products / seconds[i] / peak);
    }
    if (i == MOST_SETS)
        printf(" %11.2f", seconds[1] / seconds[0]);
    printf("\n");
}

#define OTHER_KERNELS(X)                                                                           \
    X(exp, k->unary[BF_EXP](n, x, y))                                                              \
    X(log, k->unary[BF_LOG](n, x, y))                                                              \
    X(sqrt, k->unary[BF_SQRT](n, x, y))                                                            \
    X(tanh, k->unary[BF_TANH](n, x, y))                                                            \
    X(sigmoid, k->unary[BF_SIGMOID](n, x, y))                                                      \
    X(erf, k->unary[BF_ERF](n, x, y))                                                              \
    X(sin, k->unary[BF_SIN](n, x, y))                                                              \
    X(add, k->binary[BF_ADD](n, x, 1, x, 0, y))                                                    \
    X(greatest, k->binary[BF_GREATEST](n, x, 1, x + 16, 1, y))                                     \
    X(clamp, k->clamp(n, x, 0, 1, y))                                                              \
    X(add_scaled, k->add_scaled(n, x, 0.5F, y))                                                    \
    X(quantize, k->quantize(n, x, &(bf_rounding){0.1F, 3, 0, 255}, (uint8_t *)y))                  \
    X(dequantize, k->dequantize(n, codes, 0.1F, 3, y))                                             \
    X(snap, k->snap(n, x, &(bf_rounding){0.1F, 3, 0, 255}, y))                                     \
    X(add_codes, k->add_codes(n, codes, codes + n, &(bf_code_sum){1, 1, 0, 0, 255}, (uint8_t *)y)) \
    X(sum, k->sum(n, x))                                                                           \
    X(dot, k->dot(n, x, x))                                                                        \
    X(squared_distance, k->squared_distance(n, x, x + 16))                                         \
    X(largest, k->largest(n, x))                                                                   \
    X(extent, k->extent(n, x, &(bf_extent){INFINITY, -INFINITY, 0, 0}))                            \
    X(histogram, k->histogram(n, x, 0, 512, 2048, (uint32_t *)y))                                  \
    X(round_row, k->round_row(n, &(bf_round_row){x, x, x, x, x, 1, y, y + n, y + 2 * n}))          \
    X(relax, k->relax(n / 64, 64, &(bf_relaxing){x, x, x, 0, 6}, y))                               \
    X(transpose, k->transpose(64, n / 64, x, n / 64, y, 64))                                       \
    X(transpose_colours, k->transpose(3, n / 3, x, n / 3, y, 3))                                   \
    X(interleave, k->interleave(n / 4, (const uint8_t *[]){codes, codes, codes, codes},            \
                                (uint8_t *)y, (int8_t *)y + n, (int32_t *)y + n))

#define AS_FUNCTION(name, expression)                                                              \
    static void run_##name(void *context)                                                          \
    {                                                                                              \
        const bf_kernels *k = ((const call *)context)->kernels;                                    \
        const size_t n = ELEMENTS;                                                                 \
        float *x = inputs, *y = outputs + 256;                                                     \
        const uint8_t *codes = (const uint8_t *)weights;                                           \
        (void)x, (void)y, (void)codes, (void)(expression);                                         \
    }
OTHER_KERNELS(AS_FUNCTION)

static void report_other(const char *name, void (*run)(void *), const char *filter)
{
    char label[80];
    snprintf(label, sizeof label, "4096 x    %s", name);
    if (!strstr(label, filter))
        return;
    printf("%-40s", label);
    call c = {0};
    for (size_t i = 0; (c.kernels = bf_kernels_at(i)); i++) {
        memset(outputs, 0, sizeof(float) * 4 * ELEMENTS);
        printf("%s %9.2f", i ? "     " : "", 1e6 * bf_best_time(run, &c, SECONDS_A_CASE / 4));
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    const char *filter = argc > 1 ? argv[1] : "";
    bf_random random = {1};
    for (size_t i = 0; i < BUFFER_FLOATS; i++) {
        inputs[i] = (float)(4 * bf_random_unit(&random));
        weights[i] = (float)(bf_random_unit(&random) - 0.5);
        scales[i % MOST_OFFSETS] = 1e-3F;
    }

    bf_peak peaks[MOST_SETS] = {0};
    size_t count = 0;
    for (const bf_kernels *set; (set = bf_kernels_at(count)); count++) {
        peaks[count] = bf_peak_measure(set);
        if (peaks[count].int8 > 0)
            printf("%s peak: %.1f int8 and %.1f float multiply-adds a nanosecond\n", set->name,
                   peaks[count].int8 / 1e9, peaks[count].real / 1e9);
    }
    printf("\n%-40s", "microseconds and share of peak");
    for (size_t i = 0; i < count; i++)
        printf("%s %9s", i ? "     " : "", bf_kernels_at(i)->name);
    printf("%s\n", count == MOST_SETS ? " avx2/avx512" : "");

    for (size_t i = 0; i < BF_COUNT(layers); i++)
        report_layer(&layers[i], peaks, filter);
#define AS_REPORT(name, expression) report_other(#name, run_##name, filter);
    OTHER_KERNELS(AS_REPORT)
    return EXIT_SUCCESS;
}
