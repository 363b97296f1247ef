/* Separable bicubic resampling in fixed point, so that every machine gets the same pixels. The
 * filter widens when shrinking, and the first pass is rounded to bytes, as Pillow does: models are
 * mostly trained on its results. */
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/image.h"

enum { FRACTION_BITS = 22, CUBIC_RADIUS = 2 };

/* The source pixels that make one pixel of the result. */
typedef struct {
    int first, count;
    int32_t *weights;
} taps;

/* Keys' kernel with a = -1/2. */
static double cubic(double distance)
{
    double x = fabs(distance);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < CUBIC_RADIUS ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

static void weigh(const taps *pixel, double centre, double stretch)
{
    double start = pixel->first + 0.5 - centre, total = 0;
    for (int i = 0; i < pixel->count; i++)
        total += cubic((start + i) / stretch);
    for (int i = 0; i < pixel->count; i++)
        pixel->weights[i] =
            (int32_t)rint(ldexp(cubic((start + i) / stretch) / total, FRACTION_BITS));
}

/* For the middle `kept` pixels of an axis that goes from `size` to `resized`. */
static bf_status plan_axis(int size, int64_t resized, int kept, bf_arena *arena, taps **out,
                           bf_error *err)
{
    double step = (double)size / (double)resized, stretch = BF_MAX(step, 1);
    /* On an axis that keeps its size, the neighbours would all weigh nothing. */
    double radius = resized == size ? 0.5 : CUBIC_RADIUS * stretch;
    double margin = rint((double)(resized - kept) / 2);
    size_t most = 2 * (size_t)ceil(radius) + 1;
    int32_t *weights;
    BF_ALLOC(arena, *out, kept, err);
    BF_ALLOC(arena, weights, (size_t)kept * most, err);
    for (int i = 0; i < kept; i++) {
        double centre = (margin + i + 0.5) * step;
        int first = BF_MAX((int)(centre - radius + 0.5), 0);
        int end = BF_MIN((int)(centre + radius + 0.5), size);
        (*out)[i] = (taps){first, end - first, weights + (size_t)i * most};
        weigh(&(*out)[i], centre, stretch);
    }
    return BF_OK;
}

/* Makes a line of the result from the lines of `from`, which are `length` bytes each. Whole lines
 * at a time, so that the loops vectorise. */
static inline void blend(const taps *pixel, const uint8_t *restrict from, size_t length,
                         int32_t *restrict sums, uint8_t *restrict to)
{
    for (size_t j = 0; j < length; j++)
        sums[j] = 1 << (FRACTION_BITS - 1);
    for (int i = 0; i < pixel->count; i++, from += length)
        for (size_t j = 0; j < length; j++)
            sums[j] += pixel->weights[i] * from[j];
    for (size_t j = 0; j < length; j++)
        to[j] = (uint8_t)BF_MIN(BF_MAX(sums[j], 0) >> FRACTION_BITS, UINT8_MAX);
}

/* The same for 16 bits, whose sums outgrow 32. */
static void blend_deep(const taps *pixel, const uint16_t *from, size_t length, uint16_t *to)
{
    for (size_t j = 0; j < length; j++) {
        int64_t sum = 1 << (FRACTION_BITS - 1);
        for (int i = 0; i < pixel->count; i++)
            sum += (int64_t)pixel->weights[i] * from[(size_t)i * length + j];
        to[j] = (uint16_t)BF_MIN(BF_MAX(sum, 0) >> FRACTION_BITS, UINT16_MAX);
    }
}

bf_status bf_image_resize_crop(const bf_image *image, int64_t height, int64_t width,
                               bf_arena *arena, const bf_image *out, bf_error *err)
{
    taps *rows, *columns;
    BF_TRY(plan_axis(image->height, height, out->height, arena, &rows, err));
    BF_TRY(plan_axis(image->width, width, out->width, arena, &columns, err));
    int top = rows[0].first, bottom = rows[out->height - 1].first + rows[out->height - 1].count;
    size_t channels = (size_t)image->channels, values = (size_t)out->width * channels;
    size_t pixel = channels * (image->deep ? sizeof(uint16_t) : 1), line = out->width * pixel;

    uint8_t *narrowed;
    int32_t *sums;
    BF_ALLOC(arena, narrowed, (size_t)(bottom - top) * line, err);
    BF_ALLOC(arena, sums, values, err);
    for (int y = top; y < bottom; y++) {
        const uint8_t *row = image->pixels + (size_t)y * (size_t)image->width * pixel;
        uint8_t *to = narrowed + (size_t)(y - top) * line;
        if (width == image->width) {
            memcpy(to, row + (size_t)columns[0].first * pixel, line);
            continue;
        }
        for (int x = 0; x < out->width; x++, to += pixel) {
            const uint8_t *from = row + (size_t)columns[x].first * pixel;
            int32_t few[3];
            if (image->deep)
                blend_deep(&columns[x], (const void *)from, channels, (void *)to);
            else if (channels == BF_COUNT(few)) /* a constant, for the usual case */
                blend(&columns[x], from, BF_COUNT(few), few, to);
            else
                blend(&columns[x], from, channels, sums, to);
        }
    }
    for (int y = 0; y < out->height; y++) {
        const uint8_t *from = narrowed + (size_t)(rows[y].first - top) * line;
        uint8_t *to = out->pixels + (size_t)y * line;
        if (image->deep)
            blend_deep(&rows[y], (const void *)from, values, (void *)to);
        else
            blend(&rows[y], from, values, sums, to);
    }
    return BF_OK;
}
