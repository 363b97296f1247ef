/* What the search asks of workers, and what they answer. Each bf_*_spec appends a job's spec. */
#ifndef BF_SPECS_H
#define BF_SPECS_H

#include "common/quant/histogram.h"
#include "common/quant/metric.h"
#include "common/quant/peaks.h"
#include "common/quant/point.h"
#include "worker/fit/survey.h"

/* Of quantized weights, which a thread keeps for its next job. */
enum { BF_KEPT_WEIGHT_BYTES = 256 << 20 };

/* The blobs that a job works on: a packed net, and packed shards of samples. */
typedef struct {
    bf_hash net;
    int shard_count;
    const bf_hash *shards;
    int runs;                       /* in those shards together */
    bf_float_weights float_weights; /* no part of the job's key */
    bool measure_on_device;         /* nor is this */
} bf_subject;

/* Streams the float model. `axes` has a bit for each axis along which a site's channels lie, or
 * none to pass the site over. The result holds, as bytes for each site, a bf_peak a channel. */
void bf_peaks_spec(const bf_subject *subject, const unsigned *axes, int site_count,
                   bf_buffer *spec);

/* Streams the float model. The result is a packed bf_histogram for each activation site. */
void bf_calibrate_spec(const bf_subject *subject, bf_buffer *spec);

typedef enum {
    BF_TRACE_INPUTS,  /* whole, for rounding */
    BF_TRACE_TARGETS, /* on the sampled rows, for refit */
} bf_trace_kind;

typedef struct {
    bf_trace_kind kind;
    int layer_count;
    const bool *layers;      /* for each of the net's, whether it is wanted */
    int first_run, all_runs; /* where the subject lies among the fitting samples */
} bf_trace_request;

/* Keeps values of the float model. The result is the hash of an interim blob for each wanted layer.
 *
 * Jobs below may be given a `trace`: a blob of those hashes, [layer of the net][job]. They then
 * need not run the float model, and their result is the same. */
void bf_trace_spec(const bf_subject *subject, const bf_trace_request *request, bf_buffer *spec);

/* Gathers the covariance for a weight that one linear layer reads, so that jobs for its formats can
 * share it or its Cholesky factor. The result is the hashes of interim blobs. */
void bf_survey_spec(const bf_subject *subject, const bf_hash *trace, int site,
                    bf_survey_contents contents, bf_buffer *spec);

typedef struct {
    int site;
    bf_formats formats;      /* integer ones */
    float least_input_scale; /* that its biases must fit with; 0 if its inputs stay float */
    bool surveyed;
    bf_hash survey;
    bool hasty; /* to nearest, without a look at the samples */
} bf_round_request;

typedef struct {
    bf_hash weight;
    double loss; /* the squared error that it adds to its layer's output, as a share */
    bf_reach reach;
} bf_rounded;

/* Rounds weights, using the float model's activations. The result is a packed bf_rounded for each
 * request and each of its formats, by rising id. It does not depend on which are asked together.
 */
void bf_round_spec(const bf_subject *subject, const bf_hash *trace,
                   const bf_round_request *requests, int count, bf_buffer *spec);
bf_rounded bf_rounded_unpack(bf_reader *in);

/* Runs points and compares them with the float model. `points` is a blob written by
 * bf_measure_points, best ordered so that neighbours share their first layers. The result holds,
 * as bytes, a tally (tally.h) for each shard and, within that, each point. */
void bf_measure_spec(const bf_subject *subject, bf_metric metric, const bf_hash *points,
                     bf_buffer *spec);
void bf_measure_points(const bf_net *net, const bf_point *const *points, int count, bf_buffer *out);

/* A stored size, where that depends on the codes; all zero for no limit. */
typedef struct {
    bf_storage storage;
    int64_t room; /* bits that the codes may grow by */
} bf_size_limit;

/* Fits each layer anew to the quantized layers before it. Its weights go up to `pull` of the way to
 * the least-squares solution. The result is the packed point. */
void bf_refit_spec(const bf_subject *subject, const bf_hash *trace, const bf_net *net,
                   const bf_point *point, double pull, bf_size_limit limit, bf_buffer *spec);

#endif
