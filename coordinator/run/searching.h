/* A workload's search, from claiming the run's folder to recording the frontier. */
#ifndef BF_SEARCHING_H
#define BF_SEARCHING_H

#include "coordinator/run/workload.h"

typedef struct {
    const char *folder;
    bf_search_options options;
    int threads; /* negative for the CPUs that this process may use */
    const char *listen, *secret_file;
    double lease_seconds;     /* 0 for the default */
    bf_device_request device; /* of the local workers */
} bf_search_request;

/* For a workload that is loaded. */
bf_status bf_workload_open_device(bf_workload *workload, const bf_search_request *request,
                                  bf_error *err);

/* Searches a workload that has its data and net, and records the result. Budgets that no plan meets
 * are refused before the folder is made. SIGINT and SIGTERM give BF_STOPPED. The caller closes
 * *run, whatever happens. */
bf_status bf_workload_search(bf_workload *workload, const bf_search_request *request, bf_run *run,
                             bf_error *err);

#endif
