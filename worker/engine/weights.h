/* Weights in the form that the kernels read, as one thread holds them. */
#ifndef BF_WEIGHTS_H
#define BF_WEIGHTS_H

#include "common/quant/point.h"
#include "worker/engine/program.h"
#include "worker/engine/weight_cache.h"

/* What the kernels may read past an array with an item for each channel. */
enum { BF_SPARE_CHANNELS = BF_SLACK / sizeof(float) };

/* One linear layer's. The per-channel arrays have the slack that kernels need. */
typedef struct {
    bool finite; /* floats: whether all are */
    bool integer;
    const void *data;
    size_t group_size; /* elements of `data` for each group */
    float *bias;
    float *scales;    /* NULL unless the weight is quantized with one scale a channel */
    int32_t *sums;    /* integer: of each channel's codes */
    int largest_pair; /* integer: the most that two neighbouring codes make of inputs in 0..1 */
    int largest_sum;  /* and that a channel's codes make; 0 unless `images` describes the layer */
    bf_groups groups; /* integer, with several scales a channel: the weights' side; else 0 steps */
    const bf_mapping *mapping; /* of `data`, if that is large */
    bf_span for_device;        /* `data`, unless that is in an instruction set's own layout */
    bf_constant_kind kind;
    bf_device_constant *on_device;
} bf_packed;

typedef enum {
    BF_AS_REALS,
    BF_AS_CODES,
    BF_AS_BLOCKS,  /* codes, where one scale a channel is repeated for each BF_DYNAMIC_BLOCKS block
                    */
    BF_AS_NEAREST, /* of the float weights alone: the nearest codes of 8 bits */
} bf_packing;

typedef struct bf_weights bf_weights;

/* `program` must outlive *out, which the caller owns. */
bf_status bf_weights_create(const bf_program *program, const bf_kernels *kernels, bf_weights **out,
                            bf_error *err);
void bf_weights_free(bf_weights *weights);

/* The weights of a LINEAR step: those in blob `hash`, or the float ones where it is NULL. They are
 * integer if that is asked for and they fit the kernels. Valid until the next release. */
bf_status bf_weights_packed(bf_weights *weights, const bf_step *step, const bf_blobs *blobs,
                            const bf_hash *hash, bf_packing how, const bf_packed **out,
                            bf_error *err);

/* Notes one that will be asked for, so that the next call can pack them side by side. That passes
 * over those that other jobs are packing meanwhile. */
bf_status bf_weights_foresee(bf_weights *weights, const bf_step *step, const bf_blobs *blobs,
                             const bf_hash *hash, bf_packing how, bf_error *err);
bf_status bf_weights_pack_foreseen(bf_weights *weights, const bf_blobs *blobs, bf_error *err);

/* A quantized site's real values in the layout of its constant, for any other operator. */
bf_status bf_weights_tensor(bf_weights *weights, int site, const bf_blobs *blobs,
                            const bf_hash *hash, const float **out, bf_error *err);

/* While this is on, the float weights that are asked for are rounded to float16 first. */
void bf_weights_halve(bf_weights *weights, bool on);

/* From now on weights come from that cache, which must outlive this, and are packed with the help
 * of `parallel`, which may be NULL. Call it before any is held. */
void bf_weights_share(bf_weights *weights, bf_weight_cache *cache, bf_parallel *parallel);

/* Whether large weights that are packed from now on lie in memory or in unnamed files in `folder`,
 * which is NULL for the system's and must stay valid. */
void bf_weights_keep_as(bf_weights *weights, bf_float_weights policy, const char *folder);

/* Lets go of all that were given out, which stay in the cache until that is trimmed. */
void bf_weights_release(bf_weights *weights);

#endif
