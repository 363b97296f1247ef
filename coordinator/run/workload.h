/* A model, its data and its net. */
#ifndef BF_WORKLOAD_H
#define BF_WORKLOAD_H

#include "coordinator/data/data.h"
#include "coordinator/prepare/place.h"
#include "coordinator/results/run.h"
#include "worker/device/device.h"

typedef struct {
    const char *path;
    const char *labels;
    const char *validate, *validate_labels;
    const char *compare; /* as the option gives it; NULL for the default */
    int samples;         /* 0 for all */
    bf_preprocessing preprocessing;
} bf_data_args;

/* Starts as {0}, and owns what the steps below add to it. */
typedef struct {
    double started_at;
    const char *path; /* the model's */
    const bf_log *log;
    const bf_kernels *kernels;
    bf_device *device; /* NULL for the CPU */
    bf_parallel cores; /* for a search's own loops, between batches */
    /* The model as it was read, until its identity takes their place. */
    bf_mapping *file;
    bf_graph *original;
    bf_model_identity identity;
    bf_graph *portable;
    bf_graph *merged; /* a merged decoder, of which `portable` is then the branch without a past */
    bf_graph *branch; /* of a merged decoder: the one that the net was made of */
    bf_data *data, *validation;
    bool uniform_sets; /* each of the two has samples of one shape */
    const bf_data_args *data_args;
    bf_place_options space;
    bf_place_files files; /* of `space` */
    bf_net *net;
    bool measures; /* set by whoever will measure error, and so wants to be told on which outputs */
    bool unrunnable; /* there is no net because the engine refused the model */
} bf_workload;

/* With both branches, if it is a merged decoder. */
static inline bf_graph *bf_workload_whole(const bf_workload *workload)
{
    return workload->merged ? workload->merged : workload->portable;
}

/* `path` and `log` must outlive the workload. `isa` is as --isa gives it. */
bf_status bf_workload_load(bf_workload *workload, const char *path, const char *isa,
                           const bf_log *log, bf_error *err);

/* The same for one that will be neither identified nor searched. */
bf_status bf_workload_skim(bf_workload *workload, const char *path, const char *isa,
                           const bf_log *log, bf_error *err);

/* Sets its identity, for which every weight has to be read. */
bf_status bf_workload_identify(bf_workload *workload, bf_error *err);

/* `args` must outlive the workload. */
bf_status bf_workload_open_data(bf_workload *workload, const bf_data_args *args, bf_error *err);

/* Makes the net for the open data, with its padding and the outputs to compare. */
bf_status bf_workload_place(bf_workload *workload, const bf_place_options *space, bf_error *err);

/* The same from the model as a run holds it, which may be equalised. */
bf_status bf_workload_place_stored(bf_workload *workload, const bf_graph *portable,
                                   const bf_place_options *space, bf_error *err);

/* Makes the net without data. `given` holds `count` texts such as "input=1x3x224x224". */
bf_status bf_workload_place_shapes(bf_workload *workload, const char *const *given, int count,
                                   const bf_place_options *space, bf_error *err);

void bf_workload_close(bf_workload *workload);

#endif
