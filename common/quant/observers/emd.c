/* Clips where the earth mover's distance between the values and their quantized selves is least.
 * Quantizing keeps their order, so that distance is the mean absolute error. */
#include <math.h>

#include "common/base/util.h"
#include "common/quant/methods.h"

enum { TRIALS = 50 };

static double distance(const bf_histogram *histogram, bf_grid grid, int bits)
{
    double sum = 0, low = -grid.zero, high = (1 << bits) - 1 - grid.zero;
    for (int i = 0; i < BF_BINS; i++) {
        if (!histogram->counts[i])
            continue;
        double x = bf_histogram_centre(histogram, i), code = rint(x / grid.scale);
        sum += (double)histogram->counts[i] * fabs(x - BF_CLAMP(code, low, high) * grid.scale);
    }
    return sum;
}

bf_grid bf_observe_emd(const bf_histogram *histogram, int bits, const bf_style *style)
{
    bf_grid best = bf_observe_minmax(histogram, bits, style);
    if (bits > 8) /* finer than the bins, and nothing to gain by clipping */
        return best;
    double least = distance(histogram, best, bits);
    for (int i = TRIALS - 1; i > 0; i--) {
        double threshold = (double)bf_histogram_magnitude(histogram) * i / TRIALS;
        bf_grid grid = bf_grid_clip(histogram, threshold, bits, style);
        double moved = distance(histogram, grid, bits);
        if (moved < least) {
            least = moved;
            best = grid;
        }
    }
    return best;
}
