/* Weights in the form that the kernels read, kept between jobs. */
#ifndef BF_WEIGHTS_H
#define BF_WEIGHTS_H

#include "common/quant/point.h"
#include "worker/engine/program.h"

/* One linear layer's. The per-channel arrays have the slack that kernels need. */
typedef struct {
    bool integer;
    const void *data;
    size_t group_size; /* elements of `data` for each group */
    float *bias;
    float *scales;    /* NULL unless the weight is quantized with one scale a channel */
    int32_t *sums;    /* integer: of each channel's codes */
    int largest_pair; /* integer: the most that two neighbouring codes make of inputs in 0..1 */
} bf_packed;

typedef struct bf_weights bf_weights;

/* `program` must outlive *out, which the caller owns. */
bf_status bf_weights_create(const bf_program *program, const bf_kernels *kernels, bf_weights **out,
                            bf_error *err);
void bf_weights_free(bf_weights *weights);

/* The weights of a LINEAR step: those in blob `hash`, or the float ones where it is NULL. They are
 * integer if `integer` is asked for and they fit the kernels. Valid until the next trim. */
bf_status bf_weights_packed(bf_weights *weights, const bf_step *step, const bf_blobs *blobs,
                            const bf_hash *hash, bool integer, const bf_packed **out,
                            bf_error *err);

/* A quantized site's real values in the layout of its constant, for any other operator. */
bf_status bf_weights_tensor(bf_weights *weights, int site, const bf_blobs *blobs,
                            const bf_hash *hash, const float **out, bf_error *err);

/* While this is on, the float weights that are asked for are rounded to float16 first. */
void bf_weights_halve(bf_weights *weights, bool on);

/* From now on packed float weights live in unnamed files in `folder` (NULL for the system's), so
 * that they take memory only while the system has it to spare. `folder` must stay valid. */
void bf_weights_save_floats(bf_weights *weights, const char *folder);

/* Frees quantized weights, the least recently used first, until at most `bytes` remain. */
void bf_weights_trim(bf_weights *weights, size_t bytes);

#endif
