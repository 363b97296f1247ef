/* From a command line to a model, its data and its net: what `search`, `advise` and `eval` share.
 */
#ifndef BF_PROBLEM_H
#define BF_PROBLEM_H

#include "coordinator/cli/arguments.h"
#include "coordinator/store/run.h"

/* Starts as {0}, and owns what the steps below add to it. */
typedef struct {
    double started_at;
    const char *path; /* the model's */
    const bf_log *log;
    const bf_kernels *kernels;
    bf_model_identity identity;
    bf_graph *portable;
    bf_data *data, *validation;
    const bf_data_args *data_args;
    bf_place_options space;
    bf_net *net;
    bool unrunnable; /* there is no net because the engine refused the model */
} bf_problem;

/* Loads the model that is the command's operand. */
bf_status bf_problem_load(bf_problem *problem, const bf_call *call, bf_error *err);

/* `args` must outlive the problem. */
bf_status bf_problem_open_data(bf_problem *problem, const bf_data_args *args, bf_error *err);

/* Makes the net for the open data. */
bf_status bf_problem_place(bf_problem *problem, const bf_place_options *space, bf_error *err);

/* Makes the net without data. `given` holds `count` texts such as "input=1x3x224x224". */
bf_status bf_problem_place_shapes(bf_problem *problem, const char *const *given, int count,
                                  const bf_place_options *space, bf_error *err);

void bf_problem_close(bf_problem *problem);

typedef struct {
    const char *folder;
    bf_search_options options;
    int threads; /* negative for the CPUs that this process may use */
    const char *listen, *secret_file;
    double lease_seconds; /* 0 for the default */
} bf_search_request;

/* Searches a problem that has its data and net, and records the result. Budgets that no plan meets
 * are refused before the folder is made. SIGINT and SIGTERM give BF_STOPPED. The caller closes
 * *run, whatever happens. */
bf_status bf_problem_search(bf_problem *problem, const bf_search_request *request, bf_run *run,
                            bf_error *err);

#endif
