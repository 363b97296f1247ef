#include "common/quant/histogram.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"

/* Within these, the bins' origin and density are ordinary floats. */
enum { LEAST_EXPONENT = -100, GREATEST_EXPONENT = 126, MIDDLE = BF_BINS / 2 };

/* The bin that holds `bin` once the range has doubled so many times. */
static int coarser(int bin, int doublings)
{
    int shift = BF_MIN(doublings, 30);
    return bin >= MIDDLE ? MIDDLE + ((bin - MIDDLE) >> shift)
                         : MIDDLE - 1 - ((MIDDLE - 1 - bin) >> shift);
}

static void move_count(int64_t *counts, int bin, int doublings)
{
    int64_t count = counts[bin];
    counts[bin] = 0;
    counts[coarser(bin, doublings)] += count;
}

float bf_histogram_magnitude(const bf_histogram *histogram)
{
    return BF_MAX(-histogram->low, histogram->high);
}

void bf_histogram_cover(bf_histogram *histogram, float low, float high)
{
    bool empty = bf_histogram_magnitude(histogram) == 0;
    histogram->low = BF_MIN(low, histogram->low);
    histogram->high = BF_MAX(high, histogram->high);
    int exponent;
    frexpf(bf_histogram_magnitude(histogram), &exponent);
    exponent = BF_CLAMP(exponent, LEAST_EXPONENT, GREATEST_EXPONENT);
    int doublings = empty ? 0 : exponent - histogram->exponent;
    for (int i = 0; doublings > 0 && i < MIDDLE; i++) {
        move_count(histogram->counts, MIDDLE + i, doublings);
        move_count(histogram->counts, MIDDLE - 1 - i, doublings);
    }
    histogram->exponent = exponent;
}

void bf_histogram_merge(bf_histogram *into, const bf_histogram *from)
{
    bf_histogram_cover(into, from->low, from->high);
    int doublings = BF_MAX(into->exponent - from->exponent, 0);
    for (int i = 0; i < BF_BINS; i++)
        into->counts[coarser(i, doublings)] += from->counts[i];
    into->values += from->values;
    into->nans += from->nans;
    into->infinities += from->infinities;
    into->runs += from->runs;
    into->peaks += from->peaks;
}

double bf_histogram_bin_width(const bf_histogram *histogram)
{
    return ldexp(1.0 / MIDDLE, histogram->exponent);
}

double bf_histogram_centre(const bf_histogram *histogram, int bin)
{
    return (bin - MIDDLE + 0.5) * bf_histogram_bin_width(histogram);
}

void bf_histogram_pack(const bf_histogram *histogram, bf_buffer *out)
{
    bf_pack_real(out, histogram->low);
    bf_pack_real(out, histogram->high);
    bf_pack_int(out, histogram->exponent);
    bf_pack_int(out, histogram->values);
    bf_pack_int(out, histogram->nans);
    bf_pack_int(out, histogram->infinities);
    bf_pack_int(out, histogram->runs);
    bf_pack_real(out, histogram->peaks);
    int first = 0, end = BF_BINS;
    while (first < end && !histogram->counts[first])
        first++;
    while (end > first && !histogram->counts[end - 1])
        end--;
    bf_pack_int(out, first);
    bf_pack_int(out, end);
    for (int i = first; i < end; i++)
        bf_pack_int(out, histogram->counts[i]);
}

void bf_histogram_unpack(bf_reader *in, bf_histogram *out)
{
    const int64_t most = (int64_t)1 << 48;
    memset(out, 0, sizeof *out);
    out->low = (float)bf_unpack_real(in);
    out->high = (float)bf_unpack_real(in);
    in->failed |= !isfinite(out->low) || !isfinite(out->high);
    out->exponent = (int)bf_unpack_int(in, LEAST_EXPONENT, GREATEST_EXPONENT);
    out->values = bf_unpack_int(in, 0, most);
    out->nans = bf_unpack_int(in, 0, most);
    out->infinities = bf_unpack_int(in, 0, most);
    out->runs = bf_unpack_int(in, 0, most);
    out->peaks = bf_unpack_real(in);
    int64_t first = bf_unpack_int(in, 0, BF_BINS), end = bf_unpack_int(in, first, BF_BINS);
    for (int64_t i = first; i < end; i++)
        out->counts[i] = bf_unpack_int(in, 0, most);
}
