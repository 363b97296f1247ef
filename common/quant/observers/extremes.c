/* The observers that need only the extreme values. */
#include "common/quant/methods.h"

bf_grid bf_observe_minmax(const bf_histogram *histogram, int bits, const bf_style *style)
{
    return bf_grid_span(histogram->low, histogram->high, bits, style);
}

/* As far either side of 0, unless no value is negative. */
bf_grid bf_observe_absmax(const bf_histogram *histogram, int bits, const bf_style *style)
{
    double magnitude = bf_histogram_magnitude(histogram);
    return bf_grid_span(histogram->low < 0 ? -magnitude : 0, magnitude, bits, style);
}

/* Clips at the mean over samples of the largest magnitude. */
bf_grid bf_observe_avg(const bf_histogram *histogram, int bits, const bf_style *style)
{
    double mean = histogram->runs ? histogram->peaks / (double)histogram->runs : 0;
    return bf_grid_clip(histogram, mean, bits, style);
}
