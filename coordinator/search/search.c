#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/graph/packed.h"
#include "coordinator/search/state.h"
#include "worker/jobs/tally.h"

/* A few more samples are not worth a second heat, for which every core would wait. */
enum { FIRST_HEAT = 32, LONGEST_HEAT = 36 };

/* After the first heat, a candidate is out if a cheaper one has this much less error. */
static const double clear_margin = 1.2;

static bf_blobs shared_blobs(const bf_searching *s)
{
    bf_blobs blobs = (s->on_trial ? bf_store_passing_blobs : bf_store_blobs)(s->in->store);
    blobs.parallel = s->in->cores;
    return blobs;
}

bf_status bf_search_store_net(bf_searching *s)
{
    bf_blobs blobs = shared_blobs(s);
    return bf_net_save(s->net, &blobs, &s->net_hashes, s->err);
}

bf_status bf_search_take_net(bf_searching *s, const bf_net *net)
{
    const bf_space *own = &net->space;
    s->net = net;
    s->macs = 1;
    for (int i = 0; i < own->product_count; i++)
        s->macs += own->products[i].macs;
    s->weights = 0;
    for (int i = 0; i < own->weight_count; i++)
        s->weights += own->elements[i];
    s->space = *own;
    BF_ALLOC(s->arena, s->space.widths, own->site_count, s->err);
    BF_ALLOC(s->arena, s->space.links, own->link_count + s->net->layer_count, s->err);
    for (int i = 0; i < own->site_count; i++)
        s->space.widths[i] = own->widths[i];
    for (int i = 0; i < own->link_count; i++)
        s->space.links[i] = own->links[i];
    BF_ALLOC(s->arena, s->sites, own->site_count, s->err);
    BF_ALLOC(s->arena, s->costs, own->site_count, s->err);
    return BF_OK;
}

/* Many models are left as they are, so idle cores need not wait for equalisation's verdict. The
 * covariances come first, since the longest chain of jobs leads through them. */
static bf_status scout_ahead(bf_searching *s)
{
    static bf_search_stage *const stages[] = {bf_search_survey, bf_search_calibrate,
                                              bf_search_round, NULL};
    return bf_search_hurries(s) ? bf_scout_send(s, BF_GUESSED, NULL, NULL, stages) : BF_OK;
}

static bf_status start(bf_searching *s)
{
    if (s->net->target_count == 0)
        return BF_FAIL(s->err, BF_BAD_INPUT,
                       "the model has no float output to measure error on; export it with its "
                       "scores as an output");
    BF_TRY(bf_search_take_net(s, s->net));
    BF_TRY(bf_search_store_net(s));
    BF_TRY(bf_samples_split(s, scout_ahead));
    if (s->in->meanwhile)
        BF_TRY(s->in->meanwhile(s->in->user, s->err));
    s->guide = bf_search_guide(s);
    bf_data_remark(s->in->data);
    s->outlook = (bf_outlook){.log = s->in->log, .deadline = s->options->deadline};
    bf_effort_forecast(s);
    return BF_OK;
}

/* Early, since the model's file may have changed by the end. */
static bf_status store_portable(const bf_searching *s, bf_hash *hash)
{
    bf_blobs blobs = shared_blobs(s);
    return bf_graph_save(bf_search_portable(s), &blobs, hash, s->err);
}

static bf_status score_float_model(bf_searching *s, double *top1)
{
    const bf_data *data = s->in->validation ? s->in->validation : s->in->data;
    bf_candidates list = {0};
    uint8_t *plan;
    *top1 = NAN;
    if (bf_data_label_count(data) == 0)
        return BF_OK;
    BF_ALLOC(s->arena, plan, s->space.site_count, s->err);
    bf_space_uniform(&s->space, BF_FLOAT_BITS, BF_FLOAT_BITS, plan);
    BF_TRY(bf_candidates_add_plan(s, &list, plan));
    BF_TRY(bf_candidates_measure(s, "scoring the float model", &list, &s->validation, BF_NMSE, 0,
                                 NULL));
    *top1 = list.items[0]->score.top1;
    bf_data_warn_if_raw(data, s->net, *top1, s->in->log);
    return BF_OK;
}

static bf_status race(bf_searching *s, bf_candidates *field, bool *done)
{
    bf_samples heat = bf_samples_count(&s->checking) <= LONGEST_HEAT
                          ? s->checking
                          : bf_samples_head(&s->checking, FIRST_HEAT);
    bf_samples rest = bf_samples_slice(&s->checking, heat.shard_count, s->checking.shard_count);
    BF_TRY(bf_candidates_measure(s, "measuring plans", field, &heat, s->guide, 0.15, done));
    if (!*done)
        return BF_OK;
    bf_candidates_prune(s, field, clear_margin, false);
    return bf_candidates_measure(s, "measuring the better plans", field, &rest, s->guide, 0.15,
                                 done);
}

/* Moves the best candidate within each goal from `field` to `chosen`, until there are enough. */
static bf_status choose(bf_searching *s, bf_candidates *field, bool raced, bf_candidates *chosen)
{
    for (int g = 0; g < s->goal_count && chosen->count < s->options->points; g++) {
        bf_candidate *best = NULL;
        for (int i = 0; i < field->count; i++)
            if (bf_usage_within(&field->items[i]->usage, &s->goals[g]) &&
                (!best || field->items[i]->score.error < best->score.error))
                best = field->items[i];
        if (best && chosen->count == 0)
            BF_TRY(bf_search_widen(s, field, raced, &best));
        if (best && !best->chosen) {
            best->chosen = true;
            BF_TRY(bf_candidates_add(s, chosen, best));
        }
    }
    return BF_OK;
}

static bf_status refit(bf_searching *s, bf_candidates *chosen, const bf_candidates *field,
                       bool raced)
{
    /* Refits are compared with their origins on all the checking samples. */
    if (!raced) {
        for (int i = 0; i < chosen->count; i++)
            memset(chosen->items[i]->tally, 0, bf_tally_size(s->net) * sizeof(double));
        BF_TRY(bf_candidates_measure(s, "measuring the chosen plans", chosen, &s->checking,
                                     s->guide, 0.25, &raced));
    }
    /* Refits share their loops less well than these jobs fill a core. */
    if (bf_search_looks_ahead(s))
        BF_TRY(bf_search_foresee_cheaper(s, chosen, field));
    bf_store_catch_up(s->in->store);
    return raced ? bf_search_refit(s, chosen) : BF_OK;
}

/* On many workers, a long trace for the refits would hold up the stages before them. */
static bool traces_late(const bf_searching *s)
{
    return bf_search_hurries(s) && !bf_search_is_small(s);
}

static bf_status foresee_traces(bf_searching *s)
{
    if (!s->options->no_refit && !traces_late(s))
        BF_TRY(bf_search_foresee_refit(s));
    return bf_search_foresee_rounding(s);
}

/* For the many workers that would only wait while the coordinator solves for plans. */
static bf_status foresee_for_refit(bf_searching *s)
{
    BF_TRY(bf_search_foresee_baselines(s));
    return traces_late(s) ? bf_search_foresee_refit(s) : BF_OK;
}

static bf_status search(bf_searching *s, bf_search_result *out)
{
    bf_candidates field = {0}, chosen = {0};
    bool raced;
    BF_TRY(start(s));
    BF_TRY(score_float_model(s, &out->float_top1));
    BF_TRY(bf_search_equalise(s));
    if (bf_search_looks_ahead(s))
        BF_TRY(foresee_traces(s));
    BF_TRY(store_portable(s, &out->portable));
    s->outlook.phase = BF_PHASE_CALIBRATION;
    BF_TRY(bf_search_calibrate(s));
    s->outlook.phase = BF_PHASE_ROUNDING;
    BF_TRY(bf_search_round(s));
    /* Any guess that is left was wrong. */
    if (s->scouts)
        bf_search_forget_foreseen(s, BF_GUESSED);
    BF_TRY(bf_search_limit_accumulators(s));
    BF_TRY(bf_search_size_formats(s));
    BF_TRY(bf_search_check_space(s->net, &s->space, &s->options->budgets, s->err));
    if (bf_search_looks_ahead(s) && (s->options->no_refit || !bf_search_hurries(s)))
        BF_TRY(bf_search_foresee_baselines(s));
    s->outlook.phase = BF_PHASE_SENSITIVITIES;
    BF_TRY(bf_search_weigh_sites(s));
    s->outlook.phase = BF_PHASE_PLANS;
    if (!s->options->no_refit && bf_search_hurries(s))
        BF_TRY(foresee_for_refit(s));
    BF_TRY(bf_search_propose(s, &field));
    BF_TRY(bf_candidates_size(s, &field));
    BF_TRY(race(s, &field, &raced));
    BF_TRY(choose(s, &field, raced, &chosen));
    s->outlook.phase = BF_PHASE_REFIT;
    if (!s->options->no_refit)
        BF_TRY(refit(s, &chosen, &field, raced));
    bf_store_drop_interim(s->in->store);
    s->outlook.phase = BF_PHASE_VALIDATION;
    BF_TRY(bf_search_conclude(s, &chosen, &field, out));
    bf_log_outlook(s->in->log, 1, NAN);
    bf_log_progress(s->in->log, "writing the results", 1, 1);
    if (s->cut_short)
        bf_log_say(s->in->log, BF_LOG_NOTE,
                   "the time limit cut the search short; the same command with more time goes on "
                   "from here");
    out->net = s->net_hashes.whole;
    out->search_samples = bf_samples_count(&s->fitting) + bf_samples_count(&s->checking);
    out->yardstick = bf_samples_yardstick(s);
    out->validation_samples = bf_samples_count(&s->validation);
    BF_ALLOC(s->arena, out->formats, s->space.site_count, s->err);
    for (int i = 0; i < s->space.site_count; i++)
        out->formats[i] = bf_space_formats(&s->space, i);
    out->costs = s->costs;
    out->cost_metric = s->guide;
    return BF_OK;
}

bf_status bf_search_run(const bf_search_inputs *inputs, const bf_search_options *options,
                        bf_arena *arena, bf_search_result *out, bf_error *err)
{
    bf_searching searching = {
        .in = inputs, .options = options, .net = inputs->net, .arena = arena, .err = err};
    bf_status status = search(&searching, out);
    bf_search_forget_foreseen(&searching, BF_SURE);
    bf_equalised_clear(&searching.equalised);
    return status;
}
