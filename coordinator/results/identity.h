/* What a run is of: a model and data, known by their content and not by their paths. */
#ifndef BF_IDENTITY_H
#define BF_IDENTITY_H

#include <signal.h>

#include "common/base/mapping.h"
#include "coordinator/data/data.h"

typedef struct {
    bf_hash file;
    bf_hash constants; /* which may lie in other files */
} bf_model_identity;

/* Of the samples as the model gets them, without labels. */
typedef struct {
    bf_hash spread; /* their count, and some of them */
    bool has_whole;
    bf_hash whole;
} bf_data_identity;

/* Of the graph as it was read, from that file. `cores` may be NULL. */
bf_status bf_model_identify(const bf_graph *graph, const bf_mapping *file, bf_parallel *cores,
                            bf_model_identity *out, bf_error *err);
bool bf_model_identity_equal(const bf_model_identity *a, const bf_model_identity *b);

/* Reads every sample, unless the search is to use only `used` (0 for all) of a large set. */
bf_status bf_data_identify(bf_data *data, const bf_net *net, size_t used, bf_parallel *cores,
                           const bf_log *log, const volatile sig_atomic_t *interrupted,
                           bf_data_identity *out, bf_error *err);
bool bf_data_identity_equal(const bf_data_identity *a, const bf_data_identity *b);

#endif
