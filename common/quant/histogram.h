/* What calibration knows of an activation. Bins span a power of two either side of 0, so that
 * histograms of different ranges merge exactly and one pass over the samples is enough. */
#ifndef BF_HISTOGRAM_H
#define BF_HISTOGRAM_H

#include "common/wire/pack.h"

enum { BF_BINS = 8192 };

/* Starts as {0}. */
typedef struct {
    float low, high;                  /* of the finite values, and of 0 */
    int exponent;                     /* the bins cover [-2^exponent, 2^exponent) */
    int64_t values, nans, infinities; /* `values` counts the finite ones */
    int64_t runs;
    double peaks;            /* the sum over runs of the largest magnitude */
    int64_t counts[BF_BINS]; /* of the finite values other than 0 */
} bf_histogram;

/* Widens the range, and the bins if need be. */
void bf_histogram_cover(bf_histogram *histogram, float low, float high);
void bf_histogram_merge(bf_histogram *into, const bf_histogram *from);

double bf_histogram_bin_width(const bf_histogram *histogram);
double bf_histogram_centre(const bf_histogram *histogram, int bin);
float bf_histogram_magnitude(const bf_histogram *histogram);

void bf_histogram_pack(const bf_histogram *histogram, bf_buffer *out);
void bf_histogram_unpack(bf_reader *in, bf_histogram *out);

#endif
