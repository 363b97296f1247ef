/* Clips where the histogram of magnitudes, with its tail piled on the last bin, is least surprised
 * by a copy that has only as many levels as the width. */
#include <math.h>

#include "common/base/util.h"
#include "common/quant/methods.h"

enum { HALF = BF_BINS / 2, TRIALS = 128, FIRST_TRIAL = TRIALS / 8 };

/* By the series of atanh, since libm's last bits differ between machines. */
static double logarithm(double x)
{
    int exponent;
    double mantissa = frexp(x, &exponent), z = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int n = 21; n > 0; n -= 2)
        sum = sum * z * z + 1.0 / n;
    return 2 * z * sum + exponent * M_LN2;
}

static double divergence(const double *counts, int cut, int levels, double total)
{
    double kept = 0, sum = 0;
    for (int i = 0; i < cut; i++)
        kept += counts[i];
    for (int level = 0; level < levels; level++) {
        int first = level * cut / levels, end = (level + 1) * cut / levels;
        double mass = 0, filled = 0;
        for (int i = first; i < end; i++) {
            mass += counts[i];
            filled += counts[i] > 0 || (i == cut - 1 && total > kept);
        }
        for (int i = first; i < end; i++) {
            double p = (counts[i] + (i == cut - 1 ? total - kept : 0)) / total;
            if (p > 0 && mass == 0)
                return INFINITY;
            if (p > 0)
                sum += p * logarithm(p * kept * filled / mass);
        }
    }
    return sum;
}

bf_grid bf_observe_kl(const bf_histogram *histogram, int bits, const bf_style *style)
{
    double counts[HALF], total = 0, least = INFINITY;
    int used = 0, levels = histogram->low < 0 ? 1 << (bits - 1) : 1 << bits;
    for (int i = 0; i < HALF; i++) {
        counts[i] = (double)(histogram->counts[HALF + i] + histogram->counts[HALF - 1 - i]);
        total += counts[i];
        used = counts[i] > 0 ? i + 1 : used;
    }
    int best = used;
    for (int trial = TRIALS; trial >= FIRST_TRIAL && used * trial / TRIALS >= levels; trial--) {
        int cut = used * trial / TRIALS;
        double surprise = divergence(counts, cut, levels, total);
        if (surprise < least) {
            least = surprise;
            best = cut;
        }
    }
    return bf_grid_clip(histogram, best * bf_histogram_bin_width(histogram), bits, style);
}
