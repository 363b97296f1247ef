#include "coordinator/run/workload.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/graph/attributes.h"
#include "common/graph/onnx.h"
#include "coordinator/prepare/compare.h"
#include "coordinator/prepare/kv_cache.h"
#include "coordinator/prepare/masks.h"
#include "coordinator/prepare/model.h"
#include "coordinator/prepare/shapes.h"
#include "coordinator/prepare/twins.h"
#include "coordinator/target/storage.h"

static bf_status part_branches(bf_workload *workload, bf_error *err)
{
    if (bf_kv_cache_find_choice(workload->portable) == BF_NONE)
        return BF_OK;
    workload->merged = workload->portable;
    workload->portable = NULL;
    return bf_kv_cache_take_branch(workload->merged, false, &workload->portable, err);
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
    if (space->by_stored_size && portable == bf_workload_whole(workload))
        BF_TRY(bf_model_merge_twins(bf_workload_whole(workload), workload->log, err));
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
    return bf_workload_place_stored(workload, bf_workload_whole(workload), space, err);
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
        status = place(workload, bf_workload_whole(workload), shapes, batch, space, err);
    free(shapes);
    return status;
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
