/* Has points refitted, and keeps the result only where it does better on the checking samples. */
#include "coordinator/search/state.h"

/* How far weights move towards the least-squares solution. Stopping short fits less noise, and
 * later layers make up much of the rest. */
static const double usual_pull = 0.8, cautious_pull = 0.4;

/* The items of `trials` match those of `origins`, and are NULL until their jobs finish. */
typedef struct {
    bf_searching *s;
    bf_candidates origins, trials;
} refitting;

static bf_status collect(void *user, size_t job, bf_span result, bf_error *err)
{
    refitting *r = user;
    bf_candidate *trial;
    BF_TRY(bf_candidate_create(r->s, r->origins.items[job]->point.bits, &trial));
    BF_TRY(bf_point_unpack(r->s->net, result, r->s->arena, &trial->point, err));
    trial->refit = trial->chosen = true;
    r->trials.items[job] = trial;
    return BF_OK;
}

static bf_status run_refits(refitting *r, bool again)
{
    bf_searching *s = r->s;
    bf_jobs jobs = {0};
    bf_subject subject = bf_samples_subject(s, &s->fitting);
    for (int i = 0; i < r->origins.count; i++) {
        bf_buffer spec = {0};
        bf_refit_spec(&subject, s->net, &r->origins.items[i]->point,
                      again ? cautious_pull : usual_pull, &spec);
        BF_TRY(bf_jobs_add(s, &jobs, &spec, "refit of point %d", i + 1));
        BF_TRY(bf_candidates_add(s, &r->trials, NULL));
    }
    return bf_jobs_run(s, again ? "refitting more cautiously" : "refitting", &jobs, 0.75, collect,
                       r);
}

static bf_status refit_round(bf_searching *s, bf_candidates *chosen, bool again)
{
    refitting r = {.s = s};
    bf_candidates finished = {0};
    for (int i = 0; i < chosen->count; i++)
        if (!chosen->items[i]->refit)
            BF_TRY(bf_candidates_add(s, &r.origins, chosen->items[i]));
    BF_TRY(run_refits(&r, again));
    for (int i = 0; i < r.trials.count; i++)
        if (r.trials.items[i])
            BF_TRY(bf_candidates_add(s, &finished, r.trials.items[i]));
    s->cut_short |= finished.count < r.trials.count;
    BF_TRY(bf_candidates_measure(s, "checking refits", &finished, &s->checking, s->guide, 0, NULL));

    for (int i = 0, n = 0; i < chosen->count; i++) {
        if (chosen->items[i]->refit)
            continue;
        bf_candidate *trial = r.trials.items[n++];
        if (trial && trial->score.error < chosen->items[i]->score.error)
            chosen->items[i] = trial;
    }
    return BF_OK;
}

bf_status bf_search_refit(bf_searching *s, bf_candidates *chosen)
{
    BF_TRY(refit_round(s, chosen, false));
    int failed = 0;
    for (int i = 0; i < chosen->count; i++)
        failed += !chosen->items[i]->refit;
    /* A few failures are wide plans with nothing to gain. Many mean that noise was fitted. */
    return 4 * failed > chosen->count ? refit_round(s, chosen, true) : BF_OK;
}
