/* Chooses a scale for each class of channels. docs/search.md has the method. */
#ifndef BF_BALANCE_H
#define BF_BALANCE_H

#include "common/quant/peaks.h"
#include "coordinator/equalise/channels.h"

/* In rising order: 0.5, 0.75 and 1. At 1 the activations are even, whatever that does to weights.
 */
enum { BF_STRENGTH_COUNT = 3 };
double bf_strength_value(int strength);

typedef struct {
    int site_count; /* activations whose channels get scales; if 0, the arrays mean nothing */
    /* For each id: what makes its activations even, and what would then make the weights that read
     * them even instead. */
    double *for_activations, *for_weights;
} bf_balance;

/* The axes along which the site's peaks are needed, as bits; 0 if they are not. */
unsigned bf_balance_axes(const bf_channels *channels, int site);

/* `peaks` has an item for each site. Pins the channels that are even enough as they are. */
bf_status bf_balance_find(bf_channels *channels, const bf_peaks *peaks, bf_parallel *cores,
                          bf_arena *arena, bf_balance *out, bf_error *err);

/* Writes a scale for each id. */
void bf_balance_scales(const bf_channels *channels, const bf_balance *balance, int strength,
                       float *scales);

#endif
