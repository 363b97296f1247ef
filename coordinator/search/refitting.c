/* Has points refitted, and keeps the result only where it does better on the checking samples. */
#include "coordinator/search/state.h"
#include "worker/fit/picker.h"

/* How far weights move towards the least-squares solution. Stopping short fits less noise, and
 * later layers make up much of the rest. */
static const double usual_pull = 0.8, cautious_pull = 0.4;

/* Beyond this, each refit runs the float model for itself. */
static const double most_trace_bytes = 1 << 30;

/* With more refits, the last few are a small part of the time. */
enum { MOST_AWAITED = 256 };

/* The items of `trials` match those of `origins`, and are NULL until their jobs finish. */
typedef struct {
    bf_searching *s;
    bf_trace *trace; /* may be NULL */
    bf_candidates origins, trials;
} refitting;

static const char CHECKING_STAGE[] = "checking refits";

static bf_status collect(void *user, size_t job, bf_span result, bf_error *err)
{
    refitting *r = user;
    bf_candidate *trial;
    if (r->trials.items[job]) /* both the batch and a sequel may bring it */
        return BF_OK;
    BF_TRY(bf_candidate_create(r->s, r->origins.items[job]->point.formats, &trial));
    BF_TRY(bf_point_unpack(r->s->net, result, r->s->arena, &trial->point, err));
    trial->refit = trial->chosen = true;
    r->trials.items[job] = trial;
    return BF_OK;
}

/* One refit's measuring need not wait for the others. */
static bf_status foresee_measuring(void *user, size_t job, bf_span result, bf_error *err)
{
    const refitting *r = user;
    bf_searching *s = r->s;
    const bf_candidates alone = {1, &r->trials.items[job]};
    BF_TRY(collect(user, job, result, err));
    BF_TRY(bf_candidates_foresee(s, BF_VALIDATING_STAGE, &alone, &s->validation, s->options->metric,
                                 BF_GUESSED));
    return bf_candidates_foresee(s, CHECKING_STAGE, &alone, &s->checking, s->guide, BF_SURE);
}

static bf_status run_refits(refitting *r, bool again)
{
    bf_searching *s = r->s;
    bf_jobs jobs = {.supply = r->trace ? &r->trace->supply : NULL};
    bf_subject subject = bf_samples_subject(s, &s->fitting);
    double work = bf_effort_refit(s);
    for (int i = 0; i < r->origins.count; i++) {
        bf_buffer spec = {0};
        BF_TRY(bf_candidate_size(s, r->origins.items[i]));
        bf_refit_spec(&subject, r->trace ? &r->trace->index : NULL, s->net,
                      &r->origins.items[i]->point, again ? cautious_pull : usual_pull,
                      bf_candidate_size_limit(s, r->origins.items[i]), &spec);
        BF_TRY(bf_jobs_add(s, &jobs, &spec, "refit of point %d", i + 1));
        bf_jobs_weigh(&jobs, work);
        BF_TRY(bf_candidates_add(s, &r->trials, NULL));
    }
    if (bf_search_hurries(s) && bf_search_measures_refits_apart(s) && jobs.count <= MOST_AWAITED)
        BF_TRY(bf_jobs_follow(s, &jobs, foresee_measuring, r));
    return bf_jobs_run(s, again ? "refitting more cautiously" : "refitting", &jobs, 0.75, collect,
                       r);
}

static bf_status refit_round(bf_searching *s, bf_trace *trace, bf_candidates *chosen, bool again)
{
    refitting r = {.s = s, .trace = trace};
    bf_candidates finished = {0};
    for (int i = 0; i < chosen->count; i++)
        if (!chosen->items[i]->refit)
            BF_TRY(bf_candidates_add(s, &r.origins, chosen->items[i]));
    BF_TRY(run_refits(&r, again));
    for (int i = 0; i < r.trials.count; i++)
        if (r.trials.items[i])
            BF_TRY(bf_candidates_add(s, &finished, r.trials.items[i]));
    s->cut_short |= finished.count < r.trials.count;
    BF_TRY(bf_candidates_measure(s, CHECKING_STAGE, &finished, &s->checking, s->guide, 0, NULL));

    /* A refit has seen far more than a few output values, so it gets the benefit of their doubt. */
    const double doubt = bf_search_doubt(s);
    for (int i = 0, n = 0; i < chosen->count; i++) {
        if (chosen->items[i]->refit)
            continue;
        bf_candidate *trial = r.trials.items[n++];
        if (trial)
            BF_TRY(bf_candidate_size(s, trial));
        if (trial && trial->score.error < doubt * chosen->items[i]->score.error &&
            bf_usage_within(&trial->usage, &s->options->budgets))
            chosen->items[i] = trial;
    }
    return BF_OK;
}

/* Marks the layers that a refit could change, and returns the most that their targets take. */
static double find_targets(const bf_searching *s, bool *layers)
{
    double bytes = 0, runs = bf_samples_subject(s, &s->fitting).runs;
    for (int i = 0; i < s->net->layer_count; i++) {
        const bf_layer *layer = &s->net->layers[i];
        layers[i] = layer->linear && s->space.widths[layer->weight] != BF_WIDTH(BF_FLOAT_BITS);
        if (!layers[i])
            continue;
        bf_qweight outline = bf_qweight_outline(s->net, layer->weight);
        double outputs =
            (double)bf_shape_elements(&s->net->graph->values[layer->output].tensor.shape) * runs;
        size_t rows = bf_picker_wanted((size_t)outline.length, 1,
                                       (size_t)(outputs / (double)outline.channels));
        bytes += (double)rows * (double)outline.channels * sizeof(float);
    }
    return bytes;
}

/* *layers is NULL where each refit should run the float model for itself. */
static bf_status choose_traced(bf_searching *s, bool **layers)
{
    BF_ALLOC(s->arena, *layers, s->net->layer_count, s->err);
    const double bytes = find_targets(s, *layers);
    if (bytes == 0 || bytes > most_trace_bytes)
        *layers = NULL;
    return BF_OK;
}

bf_status bf_search_foresee_refit(bf_searching *s)
{
    bool *layers;
    BF_TRY(choose_traced(s, &layers));
    return layers ? bf_search_foresee_trace(s, BF_TRACE_TARGETS, layers) : BF_OK;
}

bf_status bf_search_refit(bf_searching *s, bf_candidates *chosen)
{
    bf_trace targets, *trace = NULL;
    bool *layers;
    BF_TRY(choose_traced(s, &layers));
    if (layers) {
        trace = &targets;
        BF_TRY(bf_search_trace(s, BF_TRACE_TARGETS, layers, 0.5, trace));
        s->cut_short |= !trace->complete;
        if (!trace->complete)
            return BF_OK;
    }
    BF_TRY(refit_round(s, trace, chosen, false));
    int failed = 0;
    for (int i = 0; i < chosen->count; i++)
        failed += !chosen->items[i]->refit;
    /* Wide plans often have nothing to gain. Failing on most plans means that noise was fitted. */
    return 2 * failed > chosen->count ? refit_round(s, trace, chosen, true) : BF_OK;
}
