/* Has the float model run once on the fitting samples, spread over the workers, for jobs that would
 * otherwise each run it on all of them. */
#include "common/base/util.h"
#include "coordinator/search/state.h"

enum { MOST_JOBS = 64 };
static const double least_job_macs = 2e9;

typedef struct {
    int layer_count;
    const bool *layers;
    size_t part_count, collected;
    bf_hash *parts; /* [layer][part] */
} tracing;

static bf_status collect(void *user, size_t job, bf_span result, bf_error *err)
{
    tracing *t = user;
    bf_reader in = {.rest = result};
    for (int i = 0; i < t->layer_count; i++)
        if (t->layers[i])
            t->parts[(size_t)i * t->part_count + job] = bf_unpack_hash(&in);
    t->collected++;
    return bf_unpack_end(&in, "a trace", err);
}

static bf_status list_jobs(bf_searching *s, bf_trace_kind kind, const bool *layers, bf_jobs *jobs)
{
    const int shards = s->fitting.shard_count;
    double enough = least_job_macs / ((double)s->macs * s->fitting.sizes[0]);
    int step = BF_MAX(BF_CEIL_DIV(shards, MOST_JOBS), (int)BF_MIN(enough, shards));
    bf_trace_request request = {.kind = kind,
                                .layer_count = s->net->layer_count,
                                .layers = layers,
                                .all_runs = bf_samples_subject(s, &s->fitting).runs};
    for (int first = 0; first < shards; first += step) {
        bf_samples samples = bf_samples_slice(&s->fitting, first, BF_MIN(first + step, shards));
        bf_subject subject = bf_samples_subject(s, &samples);
        bf_buffer spec = {0};
        bf_trace_spec(&subject, &request, &spec);
        BF_TRY(bf_jobs_add(s, jobs, &spec, "tracing from shard %d", first + 1));
        bf_jobs_weigh(jobs, bf_effort_float(s, bf_samples_count(&samples)));
        request.first_run += subject.runs;
    }
    return BF_OK;
}

bf_status bf_search_foresee_trace(bf_searching *s, bf_trace_kind kind, const bool *layers)
{
    bf_jobs jobs = {0};
    BF_TRY(list_jobs(s, kind, layers, &jobs));
    return bf_jobs_foresee(s, &jobs);
}

bf_status bf_search_trace(bf_searching *s, bf_trace_kind kind, const bool *layers, double share,
                          bf_trace *out)
{
    *out = (bf_trace){.supply.stage = kind == BF_TRACE_INPUTS ? "tracing the layers' inputs"
                                                              : "tracing the layers' outputs"};
    BF_TRY(list_jobs(s, kind, layers, &out->supply.jobs));
    tracing t = {s->net->layer_count, layers, .part_count = out->supply.jobs.count};
    size_t count = (size_t)s->net->layer_count * t.part_count;
    BF_ALLOC(s->arena, t.parts, count, s->err);
    BF_TRY(bf_supply_run(s, &out->supply, share, collect, &t));
    out->complete = t.collected == t.part_count;
    return bf_store_put_scratch(s->in->store,
                                (bf_span){(const uint8_t *)t.parts, count * sizeof *t.parts},
                                &out->index, s->err);
}
