/* Makes one weight into the form that the kernels read. */
#ifndef BF_PACKING_H
#define BF_PACKING_H

#include "worker/engine/weights.h"

/* The `form` of a bf_weight_key. */
typedef enum {
    BF_FORM_FLOAT,
    BF_FORM_HALF,
    BF_FORM_NEAREST,
    BF_FORM_REALS,
    BF_FORM_CODES,
    BF_FORM_BLOCKS,
    BF_FORM_TENSOR
} bf_weight_form;

typedef struct {
    const bf_net *net;
    const bf_kernels *kernels;
    bf_mapping_home float_home, quantized_home;
    const char *folder;
    bf_parallel *parallel;   /* may be NULL */
    const bf_im2col *im2col; /* NULL for BF_FORM_TENSOR */
    const bf_blobs *blobs;
} bf_packing_task;

/* For a bf_packing_task. It leaves a bf_packed in the weight. */
bf_weight_packer bf_packing_run;

#endif
