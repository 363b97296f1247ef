#include "coordinator/run/searching.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/cli/cli.h"
#include "common/graph/packed.h"
#include "coordinator/export/formats.h"
#include "coordinator/export/merged.h"
#include "coordinator/run/grid_hint.h"
#include "coordinator/run/hints.h"
#include "coordinator/run/ragged.h"
#include "coordinator/run/recovery.h"
#include "worker/client/cpus.h"

bf_status bf_workload_open_device(bf_workload *workload, const bf_search_request *request,
                                  bf_error *err)
{
    if (request->threads != 0)
        return bf_device_open(&request->device, workload->log, &workload->device, err);
    if (request->device.name || request->device.memory)
        bf_log_say(workload->log, BF_LOG_NOTE,
                   "--device has no effect with --threads 0; give it to each bitfront-worker");
    return BF_OK;
}

/* A job's loops can keep so many busy. */
enum { FEW_THREADS = 8 };

static int own_threads(const bf_search_request *request)
{
    return request->threads > 0 ? request->threads : bf_cpus_available();
}

static bool has_many_workers(const bf_workload *workload, const bf_search_request *request)
{
    return request->listen || (own_threads(request) > FEW_THREADS && !workload->device);
}

typedef struct {
    bf_workload *workload;
    const bf_search_request *request;
    const volatile sig_atomic_t *interrupted;
    bf_run *run;
    bf_run_identity subject;
    bool lacks_subject; /* the run is open, and has yet to be told */
} attempt;

enum { DATA, MODEL, PART_COUNT };

static bf_status identify(void *user, size_t part, bf_error *err)
{
    attempt *s = user;
    bf_workload *workload = s->workload;
    if (part == DATA)
        return bf_data_identify(workload->data, workload->net, (size_t)workload->data_args->samples,
                                &workload->cores, workload->log, s->interrupted, &s->subject.data,
                                err);
    BF_TRY(bf_workload_identify(workload, err));
    s->subject.model = workload->identity;
    return BF_OK;
}

/* The model's file is one long hash. It runs beside the data's, or in a new run beside the first
 * jobs of many workers. */
static bf_status claim(attempt *s, bf_error *err)
{
    bf_workload *workload = s->workload;
    const char *folder = s->request->folder;
    const bool defers = has_many_workers(workload, s->request) && access(folder, F_OK) != 0;
    s->subject.model_name = basename(workload->path);
    s->subject.preprocessing =
        bf_preprocessing_words(&workload->data_args->preprocessing, &s->run->arena);
    if (!s->subject.preprocessing)
        return BF_NO_MEMORY(err);
    BF_TRY(
        bf_parallel_try(&workload->cores, defers ? MODEL : PART_COUNT, INFINITY, identify, s, err));
    if (defers) {
        BF_TRY(bf_run_create(folder, s->run, err));
        if ((s->lacks_subject = s->run->store != NULL))
            return BF_OK;
        BF_TRY(identify(s, MODEL, err));
    }
    return bf_run_claim(folder, &s->subject, workload->log, s->run, err);
}

static bf_status complete_claim(void *user, bf_error *err)
{
    attempt *s = user;
    if (!s->lacks_subject)
        return BF_OK;
    BF_TRY(identify(s, MODEL, err));
    s->lacks_subject = false;
    return bf_run_set_subject(s->run, &s->subject, err);
}

/* So that `eval` finds the file from another folder. Anything else stays as it is. */
static const char *absolute(const char *name, bf_arena *arena)
{
    char *full = name && strpbrk(name, "./") ? realpath(name, NULL) : NULL;
    const char *copy = full ? bf_arena_printf(arena, "%s", full) : NULL;
    free(full);
    return copy ? copy : name;
}

static bf_status file_size(const bf_graph *portable, const bf_net *net, const bf_point *point,
                           const bf_blobs *blobs, int64_t *bytes, bf_error *err)
{
    bf_export_source source = {.portable = portable, .net = net, .point = point, .blobs = blobs};
    const bf_export_format format = {"onnxruntime", bf_export_onnxruntime, true};
    bf_export_sizes sizes = {0};
    BF_TRY(bf_export_write(&format, &source, NULL, &sizes, err));
    *bytes = sizes.file_bytes;
    return BF_OK;
}

/* The model's files may change while a long search still reads its weights. */
static bf_status move_weights(bf_workload *workload, bf_store *store, bf_error *err)
{
    bf_blobs blobs = bf_store_blobs(store);
    blobs.parallel = &workload->cores;
    BF_TRY(bf_graph_move_to_blobs(bf_workload_whole(workload), &blobs, err));
    return bf_graph_move_to_blobs(workload->net->graph, &blobs, err);
}

static bf_status search_and_record(attempt *s, bf_error *err)
{
    bf_workload *workload = s->workload;
    const bf_search_request *request = s->request;
    bf_run *run = s->run;
    bf_dispatch_options cluster = {.store = run->store,
                                   .kernels = workload->kernels,
                                   .device = workload->device,
                                   .threads = request->threads,
                                   .listen = request->listen,
                                   .secret_file = request->secret_file,
                                   .lease_seconds = request->lease_seconds,
                                   .coordinator = &workload->cores,
                                   .log = workload->log,
                                   .interrupted = s->interrupted};
    bf_search_inputs inputs = {.net = workload->net,
                               .portable = bf_workload_whole(workload),
                               .space = &workload->space,
                               .kernels = workload->kernels,
                               .data = workload->data,
                               .validation = workload->validation,
                               .store = run->store,
                               .cores = &workload->cores,
                               .remote_workers = request->listen != NULL,
                               .many_workers = has_many_workers(workload, request),
                               .on_device = workload->device != NULL,
                               .log = workload->log,
                               .file_size = file_size,
                               .meanwhile = complete_claim,
                               .user = s};
    bf_search_options options = request->options;
    options.samples = (size_t)workload->data_args->samples;
    bf_search_result result;
    BF_TRY(move_weights(workload, run->store, err));
    BF_TRY(bf_dispatch_create(&cluster, &inputs.dispatch, err));
    bf_status status = bf_search_recovering(&inputs, &options, &run->arena, &result, err);
    bf_dispatch_free(inputs.dispatch);
    BF_TRY(status);
    bf_grid_hint(workload->net, &workload->space, &result, workload->log);

    bf_finished_search search = {.model_name = basename(workload->path),
                                 .portable = result.portable,
                                 .net = workload->net,
                                 .space = workload->space,
                                 .options = &options,
                                 .label_count = bf_data_label_count(
                                     workload->validation ? workload->validation : workload->data),
                                 .result = &result};
    search.space.target = absolute(search.space.target, &run->arena);
    search.space.config = absolute(search.space.config, &run->arena);
    return bf_run_record(run, &search, err);
}

bf_status bf_workload_search(bf_workload *workload, const bf_search_request *request, bf_run *run,
                             bf_error *err)
{
    BF_TRY(bf_search_check_budgets(workload->net, &request->options.budgets, err));
    bf_hints_give(workload->net, &workload->space, workload->log);
    bf_data_require_finite(workload->data);
    if (workload->validation)
        bf_data_require_finite(workload->validation);
    const volatile sig_atomic_t *interrupted = bf_cli_catch_signals();
    if (!workload->cores.pool) {
        bf_thread_pool *pool;
        BF_TRY(bf_thread_pool_create(own_threads(request), &pool, err));
        workload->cores = bf_parallel_begin(pool);
        workload->cores.started_at = workload->started_at;
    }
    /* The samples are read twice: to identify them, and for the search. */
    BF_TRY(bf_data_remember(workload->data, &workload->cores, err));
    BF_TRY(bf_ragged_check(workload, workload->net, err));
    attempt s = {workload, request, interrupted, .run = run};
    BF_TRY(claim(&s, err));
    bf_status status = *interrupted ? BF_STOPPED : search_and_record(&s, err);
    if (status == BF_BAD_INPUT)
        bf_run_release(run);
    return status == BF_STOPPED && *interrupted ? BF_FAIL(err, BF_STOPPED, "interrupted") : status;
}
