/* Clips the same share of the values at each end. */
#include "common/base/util.h"
#include "common/quant/methods.h"

static const double default_percentile = 99.99;

/* Walks from one end towards 0 until more than `clipped` values have been passed. */
static double edge(const bf_histogram *histogram, int bin, int step, double clipped)
{
    int64_t passed = 0;
    for (int i = 0; i < BF_BINS / 2; i++, bin += step) {
        passed += histogram->counts[bin];
        if ((double)passed > clipped)
            return bf_histogram_centre(histogram, bin) -
                   step * bf_histogram_bin_width(histogram) / 2;
    }
    return 0;
}

bf_grid bf_observe_percentile(const bf_histogram *histogram, int bits, const bf_style *style)
{
    double percentile = style->argument > 0 ? style->argument : default_percentile;
    double clipped = (1 - percentile / 100) * (double)histogram->values;
    double low = edge(histogram, 0, 1, clipped), high = edge(histogram, BF_BINS - 1, -1, clipped);
    if (low == high)
        return bf_observe_minmax(histogram, bits, style);
    return bf_grid_span(BF_MAX(low, histogram->low), BF_MIN(high, histogram->high), bits, style);
}
