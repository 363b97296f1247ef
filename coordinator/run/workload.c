#include "coordinator/run/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/cli/cli.h"
#include "common/graph/attributes.h"
#include "common/graph/onnx.h"
#include "common/graph/packed.h"
#include "coordinator/export/formats.h"
#include "coordinator/export/merged.h"
#include "coordinator/prepare/compare.h"
#include "coordinator/prepare/kv_cache.h"
#include "coordinator/prepare/masks.h"
#include "coordinator/prepare/model.h"
#include "coordinator/prepare/shapes.h"
#include "coordinator/prepare/twins.h"
#include "coordinator/run/grid_hint.h"
#include "coordinator/run/hints.h"
#include "coordinator/run/ragged.h"
#include "coordinator/run/recovery.h"
#include "coordinator/target/storage.h"
#include "worker/client/cpus.h"

static bf_status part_branches(bf_workload *workload, bf_error *err)
{
    if (bf_kv_cache_find_choice(workload->portable) == BF_NONE)
        return BF_OK;
    workload->merged = workload->portable;
    workload->portable = NULL;
    return bf_kv_cache_take_branch(workload->merged, false, &workload->portable, err);
}

static bf_graph *whole_model(const bf_workload *workload)
{
    return workload->merged ? workload->merged : workload->portable;
}

static bf_status load(bf_workload *workload, const char *path, const char *isa, bool identify,
                      const bf_log *log, bf_error *err)
{
    workload->started_at = bf_clock_now();
    workload->path = path;
    workload->log = log;
    BF_TRY(bf_kernels_select(isa, &workload->kernels, err));
    bf_graph *graph;
    BF_TRY(bf_onnx_load(workload->path, &graph, identify ? &workload->file : NULL, err));
    bf_status status = identify ? bf_graph_clone(graph, &workload->original, err) : BF_OK;
    if (status == BF_OK)
        status =
            bf_model_prepare(graph, workload->kernels, workload->log, &workload->portable, err);
    else
        bf_graph_free(graph);
    if (status == BF_OK)
        status = part_branches(workload, err);
    if (status != BF_OK)
        bf_error_prefix(err, "%s", workload->path);
    return status;
}

bf_status bf_workload_load(bf_workload *workload, const char *path, const char *isa,
                           const bf_log *log, bf_error *err)
{
    return load(workload, path, isa, true, log, err);
}

bf_status bf_workload_skim(bf_workload *workload, const char *path, const char *isa,
                           const bf_log *log, bf_error *err)
{
    return load(workload, path, isa, false, log, err);
}

static void forget_original(bf_workload *workload)
{
    bf_mapping_free(workload->file);
    bf_graph_free(workload->original);
    workload->file = NULL;
    workload->original = NULL;
}

bf_status bf_workload_identify(bf_workload *workload, bf_error *err)
{
    bf_parallel *cores = workload->cores.pool ? &workload->cores : NULL;
    if (workload->original)
        BF_TRY(
            bf_model_identify(workload->original, workload->file, cores, &workload->identity, err));
    forget_original(workload);
    return BF_OK;
}

static bf_status check_same_shapes(const bf_workload *workload, bf_error *err)
{
    const bf_graph *graph = workload->portable;
    const bf_shape *search = bf_data_shapes(workload->data);
    const bf_shape *validation = bf_data_shapes(workload->validation);
    for (int i = 0; i < graph->input_count; i++)
        if (!bf_shape_equal(&search[i], &validation[i]))
            return BF_FAIL(err, BF_BAD_INPUT,
                           "%s gives input '%s' the shape %s, but %s gives it %s; --validate needs "
                           "samples of the same shape as --data",
                           workload->data_args->validate, graph->values[graph->inputs[i]].name,
                           bf_shape_format(&validation[i]).text, workload->data_args->path,
                           bf_shape_format(&search[i]).text);
    return BF_OK;
}

bf_status bf_workload_open_data(bf_workload *workload, const bf_data_args *args, bf_error *err)
{
    workload->data_args = args;
    if (args->validate_labels && !args->validate)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--validate-labels needs --validate; the labels of --data go in --labels");
    BF_TRY(bf_data_open(args->path, args->labels, &args->preprocessing, workload->portable,
                        workload->log, &workload->data, err));
    if (!args->validate)
        return BF_OK;
    BF_TRY(bf_data_open(args->validate, args->validate_labels, &args->preprocessing,
                        workload->portable, workload->log, &workload->validation, err));
    if (args->labels && bf_data_label_count(workload->validation) == 0)
        bf_log_say(workload->log, BF_LOG_WARNING,
                   "top-1 is measured on the validation samples, so it needs --validate-labels");
    else if (args->labels)
        bf_log_say(workload->log, BF_LOG_NOTE,
                   "--labels has no effect: top-1 is measured on the validation samples alone");
    workload->uniform_sets =
        !bf_data_is_ragged(workload->data) && !bf_data_is_ragged(workload->validation);
    bf_data_match(workload->data, workload->validation);
    return check_same_shapes(workload, err);
}

/* The one that inputs of these shapes ask for. */
static bf_status choose_branch(bf_workload *workload, const bf_graph *merged,
                               const bf_shape *shapes, bf_error *err)
{
    bool with_past = false;
    for (int i = 0; i < workload->portable->input_count; i++)
        with_past |= shapes[i].rank > 1 && bf_shape_elements(&shapes[i]) > 0 &&
                     bf_kv_cache_is_optional(workload->portable, i);
    bf_graph_free(workload->branch);
    workload->branch = NULL;
    return bf_kv_cache_take_branch(merged, with_past, &workload->branch, err);
}

static bool has_control_flow(const bf_graph *graph)
{
    for (int i = 0; i < graph->node_count; i++)
        if (bf_node_has_subgraph(&graph->nodes[i]))
            return true;
    return false;
}

static bf_status make_net(bf_workload *workload, const bf_graph *portable, const bf_shape *shapes,
                          int batch, const bf_log *log, bf_error *err)
{
    bf_graph *specialised;
    bf_status status = bf_model_specialise(portable, shapes, workload->space.long_tail,
                                           workload->kernels, log, &specialised, err);
    if (status != BF_OK) {
        workload->unrunnable = true;
        bf_error_prefix(err, "%s", workload->path);
        return status;
    }
    return bf_net_place(specialised, batch, &workload->space, log, &workload->net, err);
}

/* Closing control flow that the target or a stored plan has no place for is still a tail. Tries are
 * silent, so that only the net which is made gets remarks. */
static bf_status choose_tail(bf_workload *workload, const bf_graph *portable,
                             const bf_shape *shapes, int batch, bf_error *err)
{
    bf_status status = make_net(workload, portable, shapes, batch, NULL, err);
    if (status == BF_BAD_INPUT && !workload->unrunnable) {
        workload->space.long_tail = true;
        if (make_net(workload, portable, shapes, batch, NULL, &(bf_error){0}) != BF_OK)
            return status;
        bf_log_say(workload->log, BF_LOG_WARNING,
                   "the closing control flow is left as a float tail, since otherwise: %s",
                   err->message);
        status = BF_OK;
    }
    bf_net_free(workload->net);
    workload->net = NULL;
    return status;
}

static bf_status place(bf_workload *workload, const bf_graph *portable, const bf_shape *shapes,
                       int batch, const bf_place_options *space, bf_error *err)
{
    workload->space = *space;
    workload->space.files = &workload->files;
    workload->files = (bf_place_files){.arena = workload->files.arena};
    if (space->by_stored_size && portable == whole_model(workload))
        BF_TRY(bf_model_merge_twins(whole_model(workload), workload->log, err));
    const bf_graph *whole = portable;
    if (workload->merged) {
        BF_TRY(choose_branch(workload, whole, shapes, err));
        portable = workload->branch;
    }
    if (!space->long_tail && has_control_flow(portable))
        BF_TRY(choose_tail(workload, portable, shapes, batch, err));
    BF_TRY(make_net(workload, portable, shapes, batch, workload->log, err));
    BF_TRY(bf_model_count_constants(portable, workload->net, workload->log, err));
    return bf_storage_weigh(workload->net, whole, err);
}

bf_status bf_workload_place(bf_workload *workload, const bf_place_options *space, bf_error *err)
{
    return bf_workload_place_stored(workload, whole_model(workload), space, err);
}

bf_status bf_workload_place_stored(bf_workload *workload, const bf_graph *portable,
                                   const bf_place_options *space, bf_error *err)
{
    BF_TRY(place(workload, portable, bf_data_shapes(workload->data), bf_data_batch(workload->data),
                 space, err));
    BF_TRY(bf_masks_find(workload->net, bf_data_ragged(workload->data), workload->kernels, err));
    return bf_compare_choose(workload->net, workload->portable, workload->data_args->compare,
                             workload->measures ? workload->log : NULL, err);
}

bf_status bf_workload_place_shapes(bf_workload *workload, const char *const *given, int count,
                                   const bf_place_options *space, bf_error *err)
{
    bf_shape *shapes = calloc((size_t)workload->portable->input_count + 1, sizeof *shapes);
    if (!shapes)
        return BF_NO_MEMORY(err);
    int batch;
    bf_status status = bf_shapes_resolve(workload->portable, given, count, shapes, &batch, err);
    if (status == BF_OK)
        status = place(workload, whole_model(workload), shapes, batch, space, err);
    free(shapes);
    return status;
}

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

void bf_workload_close(bf_workload *workload)
{
    bf_device_close(workload->device);
    forget_original(workload);
    bf_thread_pool_free(workload->cores.pool);
    bf_net_free(workload->net);
    bf_data_close(workload->validation);
    bf_data_close(workload->data);
    bf_graph_free(workload->portable);
    bf_graph_free(workload->merged);
    bf_graph_free(workload->branch);
    bf_arena_clear(&workload->files.arena);
    *workload = (bf_workload){0};
}

typedef struct {
    bf_workload *workload;
    bf_run *run;
    bf_run_identity subject;
} claiming;

static bf_status identify_data(claiming *c, const volatile sig_atomic_t *interrupted, bf_error *err)
{
    bf_workload *workload = c->workload;
    c->subject.preprocessing =
        bf_preprocessing_words(&workload->data_args->preprocessing, &c->run->arena);
    if (!c->subject.preprocessing)
        return BF_NO_MEMORY(err);
    return bf_data_identify(workload->data, workload->net, (size_t)workload->data_args->samples,
                            &workload->cores, workload->log, interrupted, &c->subject.data, err);
}

static bf_status identify_model(claiming *c, bf_error *err)
{
    BF_TRY(bf_workload_identify(c->workload, err));
    c->subject.model_name = basename(c->workload->path);
    c->subject.model = c->workload->identity;
    return BF_OK;
}

static bf_status claim_new_run(void *user, bf_error *err)
{
    claiming *c = user;
    BF_TRY(identify_model(c, err));
    return bf_run_set_subject(c->run, &c->subject, err);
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
    BF_TRY(bf_graph_move_to_blobs(whole_model(workload), &blobs, err));
    return bf_graph_move_to_blobs(workload->net->graph, &blobs, err);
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

/* `unclaimed` is NULL once the run has its subject. */
static bf_status search_and_record(bf_workload *workload, const bf_search_request *request,
                                   const volatile sig_atomic_t *interrupted, bf_run *run,
                                   claiming *unclaimed, bf_error *err)
{
    bf_dispatch_options cluster = {.store = run->store,
                                   .kernels = workload->kernels,
                                   .device = workload->device,
                                   .threads = request->threads,
                                   .listen = request->listen,
                                   .secret_file = request->secret_file,
                                   .lease_seconds = request->lease_seconds,
                                   .coordinator = &workload->cores,
                                   .log = workload->log,
                                   .interrupted = interrupted};
    bf_search_inputs inputs = {.net = workload->net,
                               .portable = whole_model(workload),
                               .space = &workload->space,
                               .kernels = workload->kernels,
                               .data = workload->data,
                               .validation = workload->validation,
                               .store = run->store,
                               .cores = &workload->cores,
                               .remote_workers = request->listen != NULL,
                               .many_workers = has_many_workers(workload, request),
                               .log = workload->log,
                               .file_size = file_size,
                               .meanwhile = unclaimed ? claim_new_run : NULL,
                               .user = unclaimed};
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
    claiming claim = {workload, .run = run};
    BF_TRY(identify_data(&claim, interrupted, err));
    /* The model's file is one long hash. In a new run, many workers need not wait for it. */
    if (has_many_workers(workload, request))
        BF_TRY(bf_run_create(request->folder, run, err));
    claiming *unclaimed = run->store ? &claim : NULL;
    if (!unclaimed) {
        BF_TRY(identify_model(&claim, err));
        BF_TRY(bf_run_claim(request->folder, &claim.subject, workload->log, run, err));
    }
    bf_status status = *interrupted
                           ? BF_STOPPED
                           : search_and_record(workload, request, interrupted, run, unclaimed, err);
    if (status == BF_BAD_INPUT)
        bf_run_release(run);
    return status == BF_STOPPED && *interrupted ? BF_FAIL(err, BF_STOPPED, "interrupted") : status;
}
