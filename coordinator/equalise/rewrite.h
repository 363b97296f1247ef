/* Writes the scales of equalisation into a model. */
#ifndef BF_REWRITE_H
#define BF_REWRITE_H

#include "coordinator/equalise/channels.h"

/* Makes a portable graph that computes the same outputs, with each activation divided by the scales
 * of its labels' ids. Nothing is renamed. The caller owns *out. */
bf_status bf_equalise_graph(const bf_graph *portable, const bf_channels *channels,
                            const float *scales, bf_parallel *cores, bf_graph **out, bf_error *err);

#endif
