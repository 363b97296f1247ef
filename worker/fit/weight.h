/* From a weight site and the statistics of its layers to integer weights and corrected biases. */
#ifndef BF_FIT_WEIGHT_H
#define BF_FIT_WEIGHT_H

#include "worker/fit/entropy.h"
#include "worker/fit/moments.h"
#include "worker/fit/survey.h"

typedef struct {
    const bf_net *net;
    const bf_kernels *kernels;
    bf_parallel *parallel; /* may be NULL */
    int site;
    int use_count;
    /* One for each of the site's linear layers. Where one alone has `cross`, the weights are first
     * solved for anew. The first one's covariance may be changed. */
    bf_statistics *uses;
    float least_input_scale; /* that the int32 biases must fit with; 0 if the inputs stay float */
    float pull;              /* the share of the way from the float weights to those solved for */
    const bf_allowance *allowance;  /* for a format with `levels`; may be NULL */
    const bf_statistics *recurrent; /* in place of `uses`: moments about 0; or NULL */
    bf_device_queue *device;        /* may be NULL */
} bf_fit;

typedef struct {
    bf_qweight weight;
    double loss; /* the squared error that it adds to its layer's output, as a share */
    int format;
} bf_fitted;

/* Whether the site's errors can be weighed by its inputs' covariance: its method asks for that, and
 * linear layers read it, alone or beside a Gather. */
bool bf_fit_compensates(const bf_net *net, int site);

/* Whether a refit on so many runs solves for a linear layer's weights, and not for its bias alone.
 */
bool bf_fit_regresses(const bf_net *net, int layer, const bf_im2col *im2col, size_t runs);

/* As bf_fit_compensates, for the W or R of one RNN, GRU or LSTM: that layer, or else BF_NONE. */
int bf_fit_recurrent_layer(const bf_net *net, int site);

/* Whether a linear layer's rows are the tokens of a sequence. */
bool bf_fit_reads_tokens(const bf_net *net, int layer, const bf_im2col *im2col);

/* What rounding in those formats reads of a survey: the factor only if at least so many use it. */
bf_survey_contents bf_fit_surveyed(const bf_net *net, int site, bf_formats formats, int sharers);

/* For a site with one use: adds to that the factor which its formats of one scale a channel share.
 * Allocates in `arena`. */
bf_status bf_fit_factor(const bf_fit *fit, bf_arena *arena, bf_error *err);

/* `out` has an item for each of `formats`, in the order of their ids. Allocates in `arena`. */
bf_status bf_fit_weight(const bf_fit *fit, bf_formats formats, bf_arena *arena, bf_fitted *out,
                        bf_error *err);

/* Sets the weight's bias for a layer, so that it gives the mean output as `statistics` wants it. */
bf_status bf_fit_bias(const bf_statistics *statistics, const bf_qweight *weight,
                      bf_parallel *parallel, bf_error *err);

#endif
