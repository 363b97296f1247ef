#include "coordinator/run/evaluation.h"

#include <string.h>

#include "common/base/util.h"
#include "coordinator/data/npz_writer.h"
#include "coordinator/prepare/compare.h"
#include "coordinator/prepare/masks.h"
#include "coordinator/results/picks.h"
#include "coordinator/run/adapt.h"
#include "coordinator/run/guard.h"
#include "coordinator/run/ragged.h"
#include "worker/jobs/evaluator.h"

/* A shard of large samples has fewer, so that it is still in the cache when it runs. */
enum { SHARD_SAMPLES = 16, SHARD_BYTES = 256 << 10 };

typedef struct {
    bf_workload workload;
    bf_run run;
    bf_run_point chosen; /* with --run */
    bf_blobs blobs;
    const bf_net *net;
    bf_evaluator *evaluator;
    bf_npz_writer *writer;
    size_t samples;
    bf_arena arena;
} evaluation;

static bf_status check_request(const bf_evaluation_request *request, bf_error *err)
{
    if (request->point && !request->run)
        return BF_FAIL(err, BF_BAD_INPUT, "--point needs --run, the folder that lists the point");
    if (request->no_compare && !request->run)
        bf_log_say(request->log, BF_LOG_NOTE,
                   "--no-compare has no effect: without --run only the float model runs");
    if (request->data.compare && (!request->run || request->no_compare))
        bf_log_say(request->log, BF_LOG_NOTE,
                   "--compare has no effect: error needs --run, and the float model beside it");
    if (!request->outputs)
        return BF_OK;
    BF_TRY(bf_guard_input(request->model, "the model", request->outputs, err));
    BF_TRY(bf_guard_input(request->data.path, "the data", request->outputs, err));
    return bf_guard_input(request->data.labels, "the labels", request->outputs, err);
}

static bf_status open_point(const bf_evaluation_request *request, evaluation *self, bf_error *err)
{
    bf_run *run = &self->run;
    BF_TRY(bf_run_open(request->run, run, err));
    if (request->outputs)
        BF_TRY(bf_guard_run(run, request->outputs, NULL, err));
    BF_TRY(bf_workload_identify(&self->workload, err));
    if (!bf_model_identity_equal(&self->workload.identity, &run->subject.model))
        return BF_FAIL(
            err, BF_BAD_INPUT,
            "%s is a run of another model (%s, SHA-256 %.12s), not of %s; give the model "
            "that was searched",
            request->run, run->frontier.model_name, bf_hash_format(&run->subject.model.file).text,
            request->model);
    const char *id = request->point ? request->point
                                    : bf_frontier_least_error(&run->frontier, &BF_NO_BUDGETS)->id;
    BF_TRY(bf_run_find(run, id, &self->chosen, err));

    const char *searched = run->subject.preprocessing;
    const char *given = bf_preprocessing_words(&request->data.preprocessing, &self->arena);
    if (given && strcmp(given, searched) != 0)
        bf_log_say(request->log, BF_LOG_WARNING,
                   "the run was searched with %s, but this data gets %s; the point expects inputs "
                   "like those of its search",
                   *searched ? searched : "no preprocessing", *given ? given : "no preprocessing");
    return BF_OK;
}

/* A stored net knows the padding and the outputs of its search. */
static bf_status fit_to_request(const bf_evaluation_request *request, const bf_workload *workload,
                                bf_net *net, bf_error *err)
{
    if (bf_data_is_ragged(workload->data))
        BF_TRY(bf_masks_find(net, bf_data_ragged(workload->data), workload->kernels, err));
    const char *compare = request->data.compare;
    return compare ? bf_compare_choose(net, workload->portable, compare, NULL, err) : BF_OK;
}

static bf_status prepare(const bf_evaluation_request *request, evaluation *self, bf_error *err)
{
    bf_workload *workload = &self->workload;
    BF_TRY((request->run ? bf_workload_load : bf_workload_skim)(workload, request->model,
                                                                request->isa, request->log, err));
    BF_TRY(bf_device_open(&request->device, request->log, &workload->device, err));
    if (request->run)
        BF_TRY(open_point(request, self, err));
    BF_TRY(bf_workload_open_data(workload, &request->data, err));
    bf_evaluator_options options = {
        .kernels = workload->kernels, .threads = request->threads, .device = workload->device};
    if (request->run) {
        BF_TRY(bf_point_adapt(&self->run, &self->chosen, workload, &self->arena, err));
        BF_TRY(fit_to_request(request, workload, self->chosen.net, err));
        self->net = self->chosen.net;
        self->blobs = bf_store_blobs(self->run.store);
        options.point = &self->chosen.point;
        options.blobs = &self->blobs;
        options.compare = !request->no_compare;
        options.metric = self->chosen.listed.setting.metric;
    } else {
        BF_TRY(bf_workload_place(workload, &(bf_place_options){0}, err));
        self->net = workload->net;
    }
    BF_TRY(bf_ragged_check(workload, self->net, err));
    if (request->outputs)
        BF_TRY(bf_npz_writer_create(request->outputs, &self->writer, err));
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

static bf_status write_outputs(evaluation *self, int samples, void *const *outputs, bf_error *err)
{
    const bf_graph *graph = self->net->graph;
    for (int i = 0; i < graph->output_count; i++) {
        const bf_value *output = &graph->values[graph->outputs[i]];
        bf_tensor rows = {.dtype = output->tensor.dtype, .data = outputs[i]};
        BF_TRY(shape_rows(output, self->net->batch, samples, &rows.shape, err));
        BF_TRY(bf_npz_writer_append(self->writer, output->name, &rows, err));
    }
    return BF_OK;
}

static bf_status read_shard(evaluation *self, size_t first, int count, bf_arena *arena,
                            bf_shard *out, bf_error *err)
{
    size_t *indices;
    BF_ALLOC(arena, indices, count, err);
    for (int i = 0; i < count; i++)
        indices[i] = first + (size_t)i;
    return bf_data_read(self->workload.data, self->net, indices, count, arena, out, err);
}

/* Samples [first, end), in shards of `step`. */
static bf_status run_shards(evaluation *self, size_t first, size_t end, size_t step,
                            bf_arena *arena, bf_error *err)
{
    int count = (int)BF_CEIL_DIV(end - first, step);
    bf_shard *shards;
    void ***outputs;
    BF_ALLOC(arena, shards, count, err);
    BF_ALLOC(arena, outputs, count, err);
    for (int i = 0; i < count; i++, first += step) {
        BF_TRY(read_shard(self, first, (int)BF_MIN(step, end - first), arena, &shards[i], err));
        if (self->writer)
            BF_TRY(bf_evaluator_make_room(self->net, shards[i].runs, arena, &outputs[i], err));
    }
    BF_TRY(bf_evaluator_run(self->evaluator, shards, outputs, count, err));
    for (int i = 0; self->writer && i < count; i++)
        BF_TRY(write_outputs(self, shards[i].samples, outputs[i], err));
    return BF_OK;
}

static bf_status run_samples(evaluation *self, const bf_log *log, bf_error *err)
{
    const size_t run_bytes = bf_shard_sample_bytes(self->net) * (size_t)self->net->batch;
    int runs = BF_CEIL_DIV(SHARD_SAMPLES, self->net->batch);
    while (runs > 1 && (size_t)runs * run_bytes > SHARD_BYTES)
        runs /= 2;
    size_t step = (size_t)runs * (size_t)self->net->batch;
    size_t together = step * (size_t)bf_evaluator_shards_wanted(self->evaluator, runs);
    for (size_t first = 0; first < self->samples; first += together) {
        bf_log_progress(log, "evaluating", first, self->samples);
        bf_arena arena = {0};
        bf_status status =
            run_shards(self, first, BF_MIN(first + together, self->samples), step, &arena, err);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    return self->writer ? bf_npz_writer_finish(self->writer, err) : BF_OK;
}

static bf_status evaluate(const bf_evaluation_request *request, evaluation *self, bf_arena *arena,
                          bf_evaluation_result *out, bf_error *err)
{
    BF_TRY(check_request(request, err));
    BF_TRY(prepare(request, self, err));
    self->samples = bf_data_count(self->workload.data);
    if (request->data.samples > 0)
        self->samples = BF_MIN(self->samples, (size_t)request->data.samples);
    BF_TRY(run_samples(self, request->log, err));
    *out = (bf_evaluation_result){.samples = self->samples,
                                  .label_count = bf_data_label_count(self->workload.data),
                                  .metric = self->chosen.listed.setting.metric,
                                  .score = bf_evaluator_score(self->evaluator)};
    if (request->run && !(out->point = bf_arena_printf(arena, "%s", self->chosen.listed.id)))
        return BF_NO_MEMORY(err);
    bf_data_warn_if_raw(self->workload.data, self->net, out->score.top1, request->log);
    return BF_OK;
}

bf_status bf_evaluation_run(const bf_evaluation_request *request, bf_arena *arena,
                            bf_evaluation_result *out, bf_error *err)
{
    evaluation self = {0};
    bf_status status = evaluate(request, &self, arena, out, err);
    bf_npz_writer_free(self.writer);
    bf_evaluator_free(self.evaluator);
    bf_workload_close(&self.workload);
    bf_run_close(&self.run);
    bf_arena_clear(&self.arena);
    return status;
}
