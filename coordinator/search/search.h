/* The search, from samples to a validated frontier. It decides what to ask of the workers. */
#ifndef BF_SEARCH_H
#define BF_SEARCH_H

#include "common/quant/metric.h"
#include "common/quant/point.h"
#include "coordinator/data/data.h"
#include "coordinator/dispatch/dispatch.h"
#include "coordinator/prepare/place.h"
#include "coordinator/solver/solver.h"

enum { BF_DEFAULT_POINTS = 16 };

typedef struct {
    bf_usage budgets;
    bf_metric metric;
    int points; /* to refit */
    bool no_refit;
    bool no_enumeration; /* plan with the solver even where the space is small */
    uint64_t seed;
    size_t samples;  /* use at most so many of `data`; 0 for all */
    double deadline; /* by bf_clock_now; 0 for none */
} bf_search_options;

typedef struct {
    const bf_net *net;
    /* What it was made from, since equalisation makes it again. */
    const bf_graph *portable;
    const bf_place_options *space;
    const bf_kernels *kernels;
    bf_data *data;
    bf_data *validation; /* NULL to hold out a fifth of `data` */
    bf_store *store;
    bf_dispatch *dispatch;
    bf_parallel *cores; /* for the coordinator's own loops, between batches */
    /* No result depends on these three. */
    bool remote_workers; /* may join */
    bool many_workers;   /* more than a few long jobs would keep busy */
    bool on_device;      /* the local workers use one, which should hold one model at a time */
    const bf_log *log;
    /* Where the stored size is that of a file: the bytes of a point's export. */
    bf_status (*file_size)(const bf_graph *portable, const bf_net *net, const bf_point *point,
                           const bf_blobs *blobs, int64_t *bytes, bf_error *err);
    /* NULL, or work of the caller's for when the workers have their first jobs. */
    bf_status (*meanwhile)(void *user, bf_error *err);
    void *user;
} bf_search_inputs;

/* A point, as measured on the validation samples. Its weights are in the store. */
typedef struct {
    bf_point point;
    bf_usage usage;
    bf_score score;
    bool refit;
} bf_found;

typedef struct {
    bf_hash portable, net; /* in the store: the inputs' model, or one with the same sites */
    size_t search_samples, validation_samples;
    bf_hash yardstick; /* of the validation samples, without labels, and the compared outputs */
    double float_top1; /* NAN without labels */
    int point_count, baseline_count;
    bf_found *points;      /* within the budgets, none dominated, by rising weights memory */
    bf_found *baselines;   /* plans of uniform widths, without refit, whatever the budgets */
    bf_formats *formats;   /* for each site, those that were searched */
    bf_costs *costs;       /* for each site, what each of those formats adds to the error */
    bf_metric cost_metric; /* that the costs are in */
} bf_search_result;

/* BF_INFEASIBLE, with the least reachable value and what sets it, if no plan meets the budgets. */
bf_status bf_search_check_budgets(const bf_net *net, const bf_usage *budgets, bf_error *err);

/* The result is allocated in `arena`. */
bf_status bf_search_run(const bf_search_inputs *inputs, const bf_search_options *options,
                        bf_arena *arena, bf_search_result *out, bf_error *err);

#endif
