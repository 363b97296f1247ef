/* What the search asks of workers, and what they answer. Each bf_*_spec appends a job's spec. */
#ifndef BF_SPECS_H
#define BF_SPECS_H

#include "common/quant/histogram.h"
#include "common/quant/metric.h"
#include "common/quant/point.h"

/* The blobs that a job works on: a packed net, and packed shards of samples. */
typedef struct {
    bf_hash net;
    int shard_count;
    const bf_hash *shards;
    int runs; /* in those shards together */
} bf_subject;

/* Streams the float model. The result is a packed bf_histogram for each activation site. */
void bf_calibrate_spec(const bf_subject *subject, bf_buffer *spec);

typedef struct {
    int site;
    bf_widths widths;        /* integer ones */
    float least_input_scale; /* that its biases must fit with; 0 if its inputs stay float */
} bf_round_request;

typedef struct {
    bf_hash weight;
    double loss; /* the squared error that it adds to its layer's output, as a share */
    bf_reach reach;
} bf_rounded;

/* Rounds weights, using the float model's activations. The result is a packed bf_rounded for each
 * request and each of its widths, narrowest first. It does not depend on which are asked together.
 */
void bf_round_spec(const bf_subject *subject, const bf_round_request *requests, int count,
                   bf_buffer *spec);
bf_rounded bf_rounded_unpack(bf_reader *in);

/* Runs points and compares them with the float model. `points` is a blob written by
 * bf_measure_points, best ordered so that neighbours share their first layers. The result holds,
 * as bytes, a tally (tally.h) for each. */
void bf_measure_spec(const bf_subject *subject, bf_metric metric, const bf_hash *points,
                     bf_buffer *spec);
void bf_measure_points(const bf_net *net, const bf_point *const *points, int count, bf_buffer *out);

/* Fits each layer anew to the quantized layers before it. Its weights go `pull` of the way to the
 * least-squares solution. The result is the packed point. */
void bf_refit_spec(const bf_subject *subject, const bf_net *net, const bf_point *point, double pull,
                   bf_buffer *spec);

#endif
