#include "coordinator/cli/problem.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/cli/program.h"
#include "common/graph/onnx.h"
#include "coordinator/cli/shapes.h"
#include "coordinator/prepare/model.h"
#include "worker/client/cpus.h"

bf_status bf_problem_load(bf_problem *problem, const bf_call *call, bf_error *err)
{
    problem->started_at = bf_clock_now();
    problem->path = call->operand;
    problem->log = call->log;
    BF_TRY(bf_kernels_select(call->isa, &problem->kernels, err));
    bf_graph *graph;
    bf_hash file;
    BF_TRY(bf_onnx_load(problem->path, &graph, &file, err));
    bf_status status = bf_model_identify(graph, &file, &problem->identity, err);
    if (status == BF_OK)
        status = bf_model_prepare(graph, problem->kernels, problem->log, &problem->portable, err);
    else
        bf_graph_free(graph);
    if (status != BF_OK)
        bf_error_prefix(err, "%s", problem->path);
    return status;
}

static bf_status check_same_shapes(const bf_problem *problem, bf_error *err)
{
    const bf_graph *graph = problem->portable;
    const bf_shape *search = bf_data_shapes(problem->data);
    const bf_shape *validation = bf_data_shapes(problem->validation);
    for (int i = 0; i < graph->input_count; i++)
        if (!bf_shape_equal(&search[i], &validation[i]))
            return BF_FAIL(err, BF_BAD_INPUT,
                           "%s gives input '%s' the shape %s, but %s gives it %s; --validate needs "
                           "samples of the same shape as --data",
                           problem->data_args->validate, graph->values[graph->inputs[i]].name,
                           bf_shape_format(&validation[i]).text, problem->data_args->path,
                           bf_shape_format(&search[i]).text);
    return BF_OK;
}

bf_status bf_problem_open_data(bf_problem *problem, const bf_data_args *args, bf_error *err)
{
    problem->data_args = args;
    if (args->validate_labels && !args->validate)
        return BF_FAIL(err, BF_BAD_INPUT,
                       "--validate-labels needs --validate; the labels of --data go in --labels");
    BF_TRY(bf_data_open(args->path, args->labels, &args->preprocessing, problem->portable,
                        problem->log, &problem->data, err));
    if (!args->validate)
        return BF_OK;
    BF_TRY(bf_data_open(args->validate, args->validate_labels, &args->preprocessing,
                        problem->portable, problem->log, &problem->validation, err));
    if (args->labels && bf_data_label_count(problem->validation) == 0)
        bf_log_say(problem->log, BF_LOG_WARNING,
                   "top-1 is measured on the validation samples, so it needs --validate-labels");
    return check_same_shapes(problem, err);
}

static bf_status place(bf_problem *problem, const bf_shape *shapes, int batch,
                       const bf_place_options *space, bf_error *err)
{
    bf_graph *specialised;
    problem->space = *space;
    bf_status status = bf_model_specialise(problem->portable, shapes, problem->kernels,
                                           problem->log, &specialised, err);
    if (status != BF_OK) {
        problem->unrunnable = true;
        bf_error_prefix(err, "%s", problem->path);
        return status;
    }
    return bf_net_place(specialised, batch, space, problem->log, &problem->net, err);
}

bf_status bf_problem_place(bf_problem *problem, const bf_place_options *space, bf_error *err)
{
    return place(problem, bf_data_shapes(problem->data), bf_data_batch(problem->data), space, err);
}

bf_status bf_problem_place_shapes(bf_problem *problem, const char *const *given, int count,
                                  const bf_place_options *space, bf_error *err)
{
    bf_shape *shapes = calloc((size_t)problem->portable->input_count + 1, sizeof *shapes);
    if (!shapes)
        return BF_NO_MEMORY(err);
    int batch;
    bf_status status = bf_shapes_resolve(problem->portable, given, count, shapes, &batch, err);
    if (status == BF_OK)
        status = place(problem, shapes, batch, space, err);
    free(shapes);
    return status;
}

void bf_problem_close(bf_problem *problem)
{
    bf_net_free(problem->net);
    bf_data_close(problem->validation);
    bf_data_close(problem->data);
    bf_graph_free(problem->portable);
    *problem = (bf_problem){0};
}

static bf_status identify(bf_problem *problem, const volatile sig_atomic_t *interrupted,
                          bf_arena *arena, bf_subject *out, bf_error *err)
{
    const bf_data_args *args = problem->data_args;
    out->model_name = basename(problem->path);
    if (!(out->preprocessing = bf_preprocessing_words(&args->preprocessing, arena)))
        return BF_NO_MEMORY(err);
    out->model = problem->identity;
    return bf_data_identify(problem->data, problem->net, (size_t)args->samples, problem->log,
                            interrupted, &out->data, err);
}

/* So that `eval` finds the file from another folder. Anything else stays as it is. */
static const char *absolute(const char *name, bf_arena *arena)
{
    char *full = name && strpbrk(name, "./") ? realpath(name, NULL) : NULL;
    const char *copy = full ? bf_arena_printf(arena, "%s", full) : NULL;
    free(full);
    return copy ? copy : name;
}

static bf_status search_and_record(bf_problem *problem, const bf_search_request *request,
                                   const volatile sig_atomic_t *interrupted, bf_run *run,
                                   bf_error *err)
{
    bf_dispatch_options cluster = {.store = run->store,
                                   .kernels = problem->kernels,
                                   .threads = request->threads,
                                   .listen = request->listen,
                                   .secret_file = request->secret_file,
                                   .lease_seconds = request->lease_seconds,
                                   .started_at = problem->started_at,
                                   .log = problem->log,
                                   .interrupted = interrupted};
    bf_search_inputs inputs = {.net = problem->net,
                               .data = problem->data,
                               .validation = problem->validation,
                               .store = run->store,
                               .log = problem->log};
    bf_search_options options = request->options;
    options.samples = (size_t)problem->data_args->samples;
    bf_search_result result;
    BF_TRY(bf_dispatch_create(&cluster, &inputs.dispatch, err));
    bf_status status = bf_search_run(&inputs, &options, &run->arena, &result, err);
    bf_dispatch_free(inputs.dispatch);
    BF_TRY(status);

    bf_finished_search search = {.model_name = basename(problem->path),
                                 .portable = problem->portable,
                                 .net = problem->net,
                                 .space = problem->space,
                                 .options = &options,
                                 .label_count = bf_data_label_count(
                                     problem->validation ? problem->validation : problem->data),
                                 .result = &result};
    search.space.target = absolute(search.space.target, &run->arena);
    search.space.config = absolute(search.space.config, &run->arena);
    return bf_run_record(run, &search, err);
}

bf_status bf_problem_search(bf_problem *problem, const bf_search_request *request, bf_run *run,
                            bf_error *err)
{
    BF_TRY(bf_search_check_budgets(problem->net, &request->options.budgets, err));
    bf_data_require_finite(problem->data);
    if (problem->validation)
        bf_data_require_finite(problem->validation);
    const volatile sig_atomic_t *interrupted = bf_program_catch_signals();
    /* The samples are read twice: to identify them, and for the search. */
    int threads = request->threads > 0 ? request->threads : bf_cpus_available();
    BF_TRY(bf_data_remember(problem->data, threads, err));
    bf_subject subject;
    BF_TRY(identify(problem, interrupted, &run->arena, &subject, err));
    BF_TRY(bf_run_claim(request->folder, &subject, run, err));
    bf_status status =
        *interrupted ? BF_STOPPED : search_and_record(problem, request, interrupted, run, err);
    if (status == BF_BAD_INPUT)
        bf_run_release(run);
    return status == BF_STOPPED && *interrupted ? BF_FAIL(err, BF_STOPPED, "interrupted") : status;
}
