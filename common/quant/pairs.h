/* Pairs of 8-bit weights.
 *
 * x86 without VNNI multiplies two neighbouring weights by their 8-bit inputs and adds the products
 * in 16 bits, which saturate. That is exact while the two codes sum to at most BF_PAIR_LIMIT in
 * magnitude. Runtimes take a filter with its channels last, and pair its weights in that order. */
#ifndef BF_PAIRS_H
#define BF_PAIRS_H

#include "common/quant/point.h"

enum { BF_PAIR_LIMIT = INT16_MAX / UINT8_MAX };

/* A row of a site's weights is [inputs][taps]. Both are 0 where no layer can meet it in pairs. */
typedef struct {
    size_t inputs, taps;
} bf_pairing;

bf_pairing bf_pairing_of(const bf_net *net, int site);

/* The largest magnitude of a pair's sum. */
float bf_pairs_largest(bf_pairing pairing, const float *row);

bool bf_pairs_fit(bf_pairing pairing, const bf_qweight *weight);

/* Moves both codes of each pair that is over the limit towards 0, until it fits. */
void bf_pairs_clip(bf_pairing pairing, bf_qweight *weight);

#endif
