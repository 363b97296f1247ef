/* A linear layer's patches times its weights, in pieces that idle threads can take. */
#ifndef BF_LAYER_PRODUCT_H
#define BF_LAYER_PRODUCT_H

#include "worker/engine/engine.h"

/* `patches` are the first group's, and `out` describes the channels of all groups. */
typedef struct {
    const bf_engine *engine;
    const bf_im2col *im2col;
    const bf_packed *weights;
    bf_patches patches;
    int whole_runs;           /* where the patches are all those of so many runs; else 0 */
    const void *next_weights; /* of the layer that follows, or NULL */
} bf_layer_product;

void bf_layer_product_reals(const bf_layer_product *product, bf_float_output out);
void bf_layer_product_codes(const bf_layer_product *product, bf_int_output out);

#endif
