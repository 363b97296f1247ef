/* The grid of least squared error. */
#include <math.h>

#include "common/base/util.h"
#include "common/quant/methods.h"

enum { ROUNDS = 2, TRIALS = 120 };

/* Each trial's end is this much of the last one's, down to 1% of the range. */
static const double shrink = 0.9625;

/* At 16 bits steps are tiny, and the only risk is a sample beyond those that were seen. */
static const double wide_headroom = 2;

/* Running sums of 1, x and x^2 over the bins, so that a grid costs a step for each code. */
typedef struct {
    double width;
    struct {
        double count, sum, squares;
    } below[BF_BINS + 1];
} sums;

static void add_up(const bf_histogram *histogram, sums *out)
{
    out->width = bf_histogram_bin_width(histogram);
    out->below[0].count = out->below[0].sum = out->below[0].squares = 0;
    for (int i = 0; i < BF_BINS; i++) {
        double count = (double)histogram->counts[i], x = (i + 0.5 - BF_BINS / 2.0) * out->width;
        out->below[i + 1].count = out->below[i].count + count;
        out->below[i + 1].sum = out->below[i].sum + count * x;
        out->below[i + 1].squares = out->below[i].squares + count * x * x;
    }
}

static double squared_error(const sums *all, bf_grid grid, int bits)
{
    double error = 0, bins_a_step = grid.scale / all->width;
    int top = (1 << bits) - 1;
    for (int code = 0, first = 0; code <= top; code++) {
        double level = (double)(code - grid.zero) * grid.scale;
        double edge = (code - grid.zero + 0.5) * bins_a_step + BF_BINS / 2.0 + 0.5;
        int end = code == top ? BF_BINS : (int)BF_CLAMP(edge, 0, BF_BINS);
        error += all->below[end].squares - all->below[first].squares -
                 2 * level * (all->below[end].sum - all->below[first].sum) +
                 level * level * (all->below[end].count - all->below[first].count);
        first = end;
    }
    return error;
}

double bf_grid_loss(const bf_histogram *histogram, bf_grid grid, int bits)
{
    sums all;
    add_up(histogram, &all);
    double error = bits > 8 ? all.below[BF_BINS].count * grid.scale * grid.scale / 12
                            : squared_error(&all, grid, bits);
    return error > 0 ? error / all.below[BF_BINS].squares : 0;
}

bf_grid bf_observe_mse(const bf_histogram *histogram, int bits, const bf_style *style)
{
    if (bits > 8)
        return bf_grid_span(wide_headroom * histogram->low, wide_headroom * histogram->high, bits,
                            style);
    sums all;
    add_up(histogram, &all);
    const double full[2] = {histogram->low, histogram->high};
    double best[2] = {full[0], full[1]}, least = INFINITY;

    /* First both ends together, then each alone. */
    int passes = full[0] < 0 && full[1] > 0 ? 1 + 2 * ROUNDS : 1;
    for (int pass = 0; pass < passes; pass++) {
        double share = 1;
        for (int trial = 0; trial < TRIALS; trial++) {
            double ends[2];
            for (int side = 0; side < 2; side++)
                ends[side] = pass == 0 || pass % 2 == side ? share * full[side] : best[side];
            double error = squared_error(&all, bf_grid_span(ends[0], ends[1], bits, style), bits);
            if (error < least) {
                least = error;
                best[0] = ends[0];
                best[1] = ends[1];
            }
            share *= shrink;
        }
    }
    return bf_grid_span(best[0], best[1], bits, style);
}
