#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/cli/adapt.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/guard.h"
#include "coordinator/data/npz_writer.h"
#include "coordinator/report/picks.h"
#include "coordinator/store/frontier.h"
#include "worker/jobs/evaluator.h"

enum { SHARD_SAMPLES = 16 };

typedef struct {
    bf_data_args data;
    const char *run, *point, *outputs;
    bool no_compare, json;
} eval_args;

typedef struct {
    bf_problem problem;
    bf_run run;
    bf_run_point chosen; /* with --run */
    bf_blobs blobs;
    const bf_net *net;
    bf_evaluator *evaluator;
    bf_npz_writer *writer;
    size_t samples;
} evaluation;

static bf_status check_args(const eval_args *args, const bf_call *call, bf_error *err)
{
    if (args->point && !args->run)
        return BF_FAIL(err, BF_BAD_INPUT, "--point needs --run, the folder that lists the point");
    if (!args->outputs)
        return BF_OK;
    BF_TRY(bf_guard_input(call->operand, "the model", args->outputs, err));
    BF_TRY(bf_guard_input(args->data.path, "the data", args->outputs, err));
    return bf_guard_input(args->data.labels, "the labels", args->outputs, err);
}

static bf_status open_point(const eval_args *args, const bf_call *call, evaluation *self,
                            bf_error *err)
{
    bf_run *run = &self->run;
    BF_TRY(bf_run_open(args->run, run, err));
    if (args->outputs)
        BF_TRY(bf_guard_run(run, args->outputs, NULL, err));
    if (!bf_model_identity_equal(&self->problem.identity, &run->subject.model))
        return BF_FAIL(
            err, BF_BAD_INPUT,
            "%s is a run of another model (%s, SHA-256 %.12s), not of %s; give the model "
            "that was searched",
            args->run, run->frontier.model_name, bf_hash_format(&run->subject.model.file).text,
            call->operand);
    const char *id =
        args->point ? args->point : bf_frontier_least_error(&run->frontier, &BF_NO_BUDGETS)->id;
    BF_TRY(bf_run_find(run, id, &self->chosen, err));

    const char *searched = run->subject.preprocessing;
    const char *given = bf_preprocessing_words(&args->data.preprocessing, call->arena);
    if (given && strcmp(given, searched) != 0)
        bf_log_say(call->log, BF_LOG_WARNING,
                   "the run was searched with %s, but this data gets %s; the point expects inputs "
                   "like those of its search",
                   *searched ? searched : "no preprocessing", *given ? given : "no preprocessing");
    return BF_OK;
}

static bf_status prepare(const eval_args *args, const bf_call *call, evaluation *self,
                         bf_error *err)
{
    bf_problem *problem = &self->problem;
    BF_TRY(bf_problem_load(problem, call, err));
    if (args->run)
        BF_TRY(open_point(args, call, self, err));
    BF_TRY(bf_problem_open_data(problem, &args->data, err));
    bf_evaluator_options options = {.kernels = problem->kernels};
    if (args->run) {
        BF_TRY(bf_point_adapt(&self->chosen, problem, call->arena, err));
        self->net = self->chosen.net;
        self->blobs = bf_store_blobs(self->run.store);
        options.point = &self->chosen.point;
        options.blobs = &self->blobs;
        options.compare = !args->no_compare;
        options.metric = self->chosen.listed.setting.metric;
    } else {
        BF_TRY(bf_problem_place(problem, &(bf_place_options){0}, err));
        self->net = problem->net;
    }
    if (args->outputs)
        BF_TRY(bf_npz_writer_create(args->outputs, &self->writer, err));
    return bf_evaluator_create(self->net, &options, &self->evaluator, err);
}

/* An output without an axis for the samples is given one. */
static bf_status shape_rows(const bf_value *output, int batch, int samples, bf_shape *rows,
                            bf_error *err)
{
    const bf_shape *shape = &output->tensor.shape;
    *rows = *shape;
    if (shape->rank == 0 || shape->dims[0] != batch) {
        if (batch > 1 || shape->rank == BF_MAX_RANK)
            return BF_FAIL(err, BF_BAD_INPUT,
                           "--outputs cannot split output '%s' %s into its %d samples, which must "
                           "lie along axis 0",
                           output->name, bf_shape_format(shape).text, batch);
        memcpy(rows->dims + 1, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
        rows->rank++;
    }
    rows->dims[0] = samples;
    return BF_OK;
}

static bf_status run_and_write(evaluation *self, const bf_shard *shard, bf_arena *arena,
                               bf_error *err)
{
    const bf_graph *graph = self->net->graph;
    void **outputs;
    BF_ALLOC(arena, outputs, graph->output_count, err);
    for (int i = 0; i < graph->output_count; i++) {
        size_t bytes = bf_tensor_bytes(&graph->values[graph->outputs[i]].tensor);
        if (!(outputs[i] = bf_arena_alloc(arena, (size_t)shard->runs, bytes)))
            return BF_NO_MEMORY(err);
    }
    BF_TRY(bf_evaluator_run(self->evaluator, shard, outputs, err));
    for (int i = 0; i < graph->output_count; i++) {
        const bf_value *output = &graph->values[graph->outputs[i]];
        bf_tensor rows = {.dtype = output->tensor.dtype, .data = outputs[i]};
        BF_TRY(shape_rows(output, self->net->batch, shard->samples, &rows.shape, err));
        BF_TRY(bf_npz_writer_append(self->writer, output->name, &rows, err));
    }
    return BF_OK;
}

static bf_status run_shard(evaluation *self, size_t first, int count, bf_arena *arena,
                           bf_error *err)
{
    size_t *indices;
    BF_ALLOC(arena, indices, count, err);
    for (int i = 0; i < count; i++)
        indices[i] = first + (size_t)i;
    bf_shard shard;
    BF_TRY(bf_data_read(self->problem.data, self->net, indices, count, arena, &shard, err));
    return self->writer ? run_and_write(self, &shard, arena, err)
                        : bf_evaluator_run(self->evaluator, &shard, NULL, err);
}

static bf_status run_samples(evaluation *self, const bf_log *log, bf_error *err)
{
    size_t step = (size_t)BF_ROUND_UP(SHARD_SAMPLES, self->net->batch);
    for (size_t first = 0; first < self->samples; first += step) {
        bf_log_progress(log, "evaluating", first, self->samples);
        bf_arena arena = {0};
        bf_status status =
            run_shard(self, first, (int)BF_MIN(step, self->samples - first), &arena, err);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    return self->writer ? bf_npz_writer_finish(self->writer, err) : BF_OK;
}

static void write_result(const eval_args *args, const evaluation *self, bf_score score,
                         bf_buffer *out)
{
    const bf_listed *point = &self->chosen.listed;
    if (args->json) {
        bf_json json = {.out = out};
        bf_json_open(&json, NULL, '{');
        bf_json_number(&json, "samples", (double)self->samples);
        if (args->run)
            bf_json_text(&json, "point", point->id);
        if (!isnan(score.error))
            bf_json_text(&json, "metric", bf_metric_names[point->setting.metric]);
        bf_json_score(&json, score);
        bf_json_close(&json, '}');
        return;
    }
    bf_buffer_printf(out, "%s%s on %zu sample%s\n", args->run ? "Point " : "The float model",
                     args->run ? point->id : "", self->samples, self->samples == 1 ? "" : "s");
    if (!isnan(score.error))
        bf_buffer_printf(out, "%s error: %.6g\n", bf_metric_names[point->setting.metric],
                         score.error);
    bf_setting measured = {.validation_samples = (int64_t)self->samples,
                           .label_count = bf_data_label_count(self->problem.data)};
    if (!isnan(score.top1))
        bf_buffer_printf(out, "top-1: %.2f%% ±%.2f\n", 100 * score.top1,
                         100 * bf_top1_margin(&measured, score.top1));
    if (isnan(score.error) && isnan(score.top1) && !args->outputs)
        bf_buffer_printf(out, "It ran, with nothing to measure: add --labels for top-1%s.\n",
                         args->run ? "" : ", or --run for a point's error");
}

static bf_status evaluate(const eval_args *args, const bf_call *call, evaluation *self,
                          bf_error *err)
{
    BF_TRY(check_args(args, call, err));
    BF_TRY(prepare(args, call, self, err));
    self->samples = bf_data_count(self->problem.data);
    if (args->data.samples > 0)
        self->samples = BF_MIN(self->samples, (size_t)args->data.samples);
    BF_TRY(run_samples(self, call->log, err));
    bf_score score = bf_evaluator_score(self->evaluator);
    bf_data_warn_if_raw(self->problem.data, self->net, score.top1, call->log);
    write_result(args, self, score, call->out);
    return BF_OK;
}

static bf_status run_eval(const void *args, const bf_call *call, bf_error *err)
{
    evaluation self = {0};
    bf_status status = evaluate(args, call, &self, err);
    bf_npz_writer_free(self.writer);
    bf_evaluator_free(self.evaluator);
    bf_problem_close(&self.problem);
    bf_run_close(&self.run);
    return status;
}

#define ARG(field) offsetof(eval_args, field)

static const bf_option own_options[] = {
    {"data", "PATH", bf_parse_text, ARG(data.path), .required = true, .help = BF_DATA_HELP},
    {"run", "RUN", bf_parse_text, ARG(run),
     .help = "run a point of this search, not the float model"},
    {"point", "ID", bf_parse_text, ARG(point), .help = "which one (default: that of least error)"},
    {"outputs", "FILE.npz", bf_parse_text, ARG(outputs),
     .help = "write the outputs under their ONNX names, samples along axis 0"},
    {"no-compare", NULL, NULL, ARG(no_compare),
     .help = "do not run the float model beside the point, and so give no error"},
    {"json", NULL, NULL, ARG(json), .help = "print JSON"},
    {0},
};

static const bf_option_group groups[] = {
    {NULL, own_options, 0},
    {"Data", bf_data_options, ARG(data)},
    {0},
};

const bf_command bf_eval_command = {
    .name = "eval",
    .operand = "MODEL",
    .summary = "run the float model or one point on samples",
    .description = "Runs the float model, or with --run one point, on the samples. It gives the "
                   "point's error in the run's metric, and top-1 accuracy where there are labels. "
                   "Preprocessing comes from the command line alone.",
    .example = "bitfront eval model.onnx --data test.npy --labels labels.npy --scale 1/255\n"
               "bitfront eval model.onnx --data test.npy --run run --point 3fa9c2d1 --json",
    .groups = groups,
    .size = sizeof(eval_args),
    .run = run_eval,
};
