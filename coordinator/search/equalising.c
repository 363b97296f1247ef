/* Evens out the channels of activations, at the strength that measures best, or not at all.
 *
 * Each strength is tried as a model of its own, in a miniature search at W8A8. Nothing here depends
 * on the widths that are offered, so searches that differ in those go on with the same model. */
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/equalise/balance.h"
#include "coordinator/equalise/rewrite.h"
#include "coordinator/prepare/kv_cache.h"
#include "coordinator/prepare/masks.h"
#include "coordinator/prepare/model.h"
#include "coordinator/search/state.h"
#include "coordinator/target/storage.h"

enum { RANGE_SAMPLES = 128, SAMPLES_A_BIAS_SAMPLE = 8, JUDGING_SAMPLES = 64, SHARDS_IN_A_JOB = 2 };
enum { VERDICT_VERSION = 2 };

static const char VERDICTS[] = "equalisation";

/* The model changes only for a gain beyond the trials' noise. Of strengths that are about as good
 * the lowest wins, since it is the easiest on narrow weights. */
static const double clear_gain = 0.7, as_good = 1.2;

/* A trial calibrates a large model on fewer samples, each of which has many values. */
enum { LEAST_TRIAL_SAMPLES = 32 };
static const double trial_macs = 6e10;

/* Of a time limit. If that is too little, the model stays as it is. */
static const double time_share = 0.3;

typedef struct {
    int strength; /* BF_NONE to leave the model as it is */
    double before, after;
} verdict;

typedef struct {
    bf_searching *s;
    bf_arena arena;
    bf_samples ranging, trying, judging;
    bf_channels channels;
    bf_peaks *peaks; /* for each site */
    bf_balance balance;
    double deadline;
    size_t jobs_left; /* of those that gather the peaks */
    bool late;
} equalising;

void bf_equalised_clear(bf_equalised *model)
{
    bf_net_free(model->net);
    bf_graph_free(model->portable);
    *model = (bf_equalised){0};
}

static bf_status merge_peaks(void *user, size_t job, bf_span result, bf_error *err)
{
    (void)job;
    equalising *e = user;
    e->jobs_left--;
    bf_reader in = {.rest = result};
    for (const bf_peaks *all = e->peaks; all < e->peaks + e->s->space.site_count; all++) {
        bf_span bytes = bf_unpack_bytes(&in);
        in.failed |= bytes.size != (size_t)all->count * sizeof(bf_peak);
        for (int64_t i = 0; !in.failed && i < all->count; i++) {
            bf_peak part;
            memcpy(&part, bytes.data + (size_t)i * sizeof part, sizeof part);
            all->channels[i].largest = BF_MAX(all->channels[i].largest, part.largest);
            all->channels[i].squares += part.squares;
        }
    }
    return bf_unpack_end(&in, "the channels' peaks", err);
}

static bf_status gather_peaks(equalising *e)
{
    bf_searching *s = e->s;
    int sites = s->space.site_count, shards = e->ranging.shard_count;
    unsigned *axes, any = 0;
    BF_ALLOC(&e->arena, axes, sites, s->err);
    BF_ALLOC(&e->arena, e->peaks, sites, s->err);
    for (int site = 0; site < sites; site++) {
        bf_peaks *peaks = &e->peaks[site];
        any |= axes[site] = bf_balance_axes(&e->channels, site);
        peaks->count = axes[site] ? bf_shape_elements(&e->channels.sites[site].shape) : 0;
        peaks->runs = bf_samples_subject(s, &e->ranging).runs;
        BF_ALLOC(&e->arena, peaks->channels, peaks->count, s->err);
    }
    bf_jobs jobs = {0};
    for (int first = 0; any && first < shards; first += SHARDS_IN_A_JOB) {
        bf_samples samples =
            bf_samples_slice(&e->ranging, first, BF_MIN(first + SHARDS_IN_A_JOB, shards));
        bf_subject subject = bf_samples_subject(s, &samples);
        bf_buffer spec = {0};
        bf_peaks_spec(&subject, axes, sites, &spec);
        BF_TRY(bf_jobs_add(s, &jobs, &spec, "channels' peaks from shard %d", first + 1));
        bf_jobs_weigh(&jobs, bf_effort_calibration(s, bf_samples_count(&samples)));
    }
    e->jobs_left = jobs.count;
    BF_TRY(bf_jobs_run(s, BF_EQUALISING_STAGE, &jobs, time_share / 3, merge_peaks, e));
    e->late = e->jobs_left > 0;
    return BF_OK;
}

static bool has_same_sites(const bf_net *a, const bf_net *b)
{
    if (a->space.site_count != b->space.site_count || a->layer_count != b->layer_count)
        return false;
    for (int i = 0; i < a->space.site_count; i++)
        if (strcmp(a->sites[i].name, b->sites[i].name) != 0 ||
            a->space.widths[i] != b->space.widths[i])
            return false;
    return true;
}

static bf_status build(equalising *e, int strength, bf_equalised *out)
{
    const bf_search_inputs *in = e->s->in;
    bf_error *err = e->s->err;
    float *scales;
    bf_graph *specialised;
    BF_ALLOC(&e->arena, scales, e->channels.classes.count, err);
    bf_balance_scales(&e->channels, &e->balance, strength, scales);
    BF_TRY(bf_equalise_graph(in->portable, &e->channels, scales, in->cores, &out->portable, err));
    BF_TRY(bf_model_specialise(out->portable, bf_data_shapes(in->data), in->space->long_tail,
                               in->kernels, NULL, &specialised, err));
    BF_TRY(bf_net_place(specialised, in->net->batch, in->space, NULL, &out->net, err));
    BF_TRY(bf_model_count_constants(out->portable, out->net, NULL, err));
    BF_TRY(bf_storage_weigh(out->net, out->portable, err));
    for (int i = 0; i < BF_MIN(in->net->target_count, out->net->target_count); i++)
        out->net->targets[i].ignored = in->net->targets[i].ignored;
    return bf_masks_find(out->net, bf_data_ragged(in->data), in->kernels, err);
}

/* The net with every site at 8 bits, and weights rounded in the cheapest way. */
static bf_status simplify(const bf_net *net, bf_arena *arena, bf_net *out, bf_error *err)
{
    *out = *net;
    out->space.formats = NULL;
    out->space.stored = NULL;
    out->space.link_count = 0;
    BF_ALLOC(arena, out->sites, net->space.site_count, err);
    BF_ALLOC(arena, out->space.widths, net->space.site_count, err);
    for (int i = 0; i < net->space.site_count; i++) {
        out->sites[i] = net->sites[i];
        out->sites[i].may_widen = false;
        out->space.widths[i] = BF_WIDTH(8);
        if (i < net->space.weight_count)
            out->sites[i].style.method = "nearest";
    }
    return BF_OK;
}

static size_t bias_samples(const bf_samples *trying)
{
    return BF_CEIL_DIV(bf_samples_count(trying), SAMPLES_A_BIAS_SAMPLE);
}

static bf_status take_bias_samples(bf_searching *trial)
{
    trial->fitting = bf_samples_head(&trial->fitting, bias_samples(&trial->fitting));
    return BF_OK;
}

static bf_status measure_widest(bf_searching *trial)
{
    uint8_t *plan;
    bf_candidates list = {0};
    BF_ALLOC(trial->arena, plan, trial->space.site_count, trial->err);
    for (int i = 0; i < trial->space.site_count; i++)
        plan[i] = (uint8_t)bf_widths_widest(trial->space.widths[i]);
    BF_TRY(bf_candidates_add_plan(trial, &list, plan));
    BF_TRY(bf_candidates_measure(trial, BF_EQUALISING_STAGE, &list, &trial->checking, BF_NMSE, 1,
                                 NULL));
    trial->trial_error = list.items[0]->score.error;
    return BF_OK;
}

static bf_search_stage *const trial_stages[] = {bf_search_store_net, bf_search_calibrate,
                                                take_bias_samples,   bf_search_round,
                                                measure_widest,      NULL};

static bf_status set_up_trial(const void *user, const bf_net *net, bf_searching *trial)
{
    const equalising *e = user;
    bf_net *simple;
    bf_search_options *options;
    BF_ALLOC(trial->arena, options, 1, trial->err);
    *options = (bf_search_options){.budgets = BF_NO_BUDGETS, .deadline = e->deadline};
    *trial = (bf_searching){.in = trial->in,
                            .options = options,
                            .on_trial = true,
                            .trial_error = INFINITY,
                            .as_scout = trial->as_scout,
                            .guesses = trial->guesses,
                            .arena = trial->arena,
                            .err = trial->err,
                            .elements = e->s->elements,
                            .outlook = e->s->outlook,
                            .fitting = e->trying,
                            .checking = e->judging};
    BF_ALLOC(trial->arena, simple, 1, trial->err);
    BF_TRY(simplify(net, trial->arena, simple, trial->err));
    return bf_search_take_net(trial, simple);
}

static bf_status run_trial(equalising *e, const bf_net *net, bf_arena *arena, double *error)
{
    bf_search_inputs quiet = *e->s->in;
    quiet.log = NULL;
    bf_searching trial = {.in = &quiet, .arena = arena, .err = e->s->err};
    BF_TRY(set_up_trial(e, net, &trial));
    for (bf_search_stage *const *stage = trial_stages; *stage && !trial.cut_short; stage++)
        BF_TRY((*stage)(&trial));
    e->s->outlook = trial.outlook;
    e->late = trial.cut_short;
    *error = trial.trial_error;
    return BF_OK;
}

static bf_status try_strength(equalising *e, int strength, double *error)
{
    bf_equalised model = {0};
    bf_arena arena = {0};
    *error = INFINITY;
    if (e->late)
        return BF_OK;
    BF_TRY(bf_dispatch_follow_up(e->s->in->dispatch, BF_EQUALISING_STAGE, e->s->err));
    bf_status status = strength == BF_NONE ? BF_OK : build(e, strength, &model);
    /* Plans, rules and budgets are all in terms of the model as it was. */
    if (status == BF_OK && (!model.net || has_same_sites(model.net, e->s->net)))
        status = run_trial(e, model.net ? model.net : e->s->net, &arena, error);
    bf_arena_clear(&arena);
    bf_equalised_clear(&model);
    return status;
}

/* A worker that runs two trials at once may load their models again and again. */
static bool has_room_for_two(const bf_searching *s)
{
    return bf_search_is_small(s) && !s->in->on_device;
}

/* Whether a few threads fill the gaps in one trial with the jobs of another. */
static bool pairs_trials(const bf_searching *s)
{
    return bf_search_looks_ahead(s) && !bf_search_hurries(s) && has_room_for_two(s) &&
           bf_parallel_cores(s->in->cores) > 1;
}

static bf_status try_lowest_and_none(equalising *e, double *lowest, double *none)
{
    bf_searching *s = e->s;
    const bool paired = pairs_trials(s);
    const bf_searching *scouted = NULL;
    if (paired)
        BF_TRY(bf_scout_send(s, BF_SURE, set_up_trial, e, trial_stages));
    BF_TRY(try_strength(e, 0, lowest)); /* first, since a scout may be at the other */
    if (paired)
        BF_TRY(bf_scout_join(s, BF_EQUALISING_STAGE, &scouted));
    if (!scouted)
        return try_strength(e, BF_NONE, none);
    *none = scouted->trial_error;
    bf_search_forget_foreseen(s, BF_SURE);
    return BF_OK;
}

/* The upper end is tried only if the lower does no harm, and the middle only where the upper end is
 * the better by far. */
static bf_status judge(equalising *e, verdict *out)
{
    double before, errors[BF_STRENGTH_COUNT] = {INFINITY, INFINITY, INFINITY};
    BF_TRY(try_lowest_and_none(e, &errors[0], &before));
    if (errors[0] < before)
        BF_TRY(try_strength(e, 2, &errors[2]));
    if (errors[2] * as_good < errors[0] && errors[2] < before * clear_gain)
        BF_TRY(try_strength(e, 1, &errors[1]));
    double least = BF_MIN(BF_MIN(errors[0], errors[1]), errors[2]);
    *out = (verdict){BF_NONE, before, before};
    for (int strength = BF_STRENGTH_COUNT - 1; strength >= 0; strength--)
        if (errors[strength] <= least * as_good && errors[strength] < before * clear_gain)
            *out = (verdict){strength, before, errors[strength]};
    return BF_OK;
}

/* Of all that the trials depend on. */
static bf_status hash_question(const equalising *e, bf_hash *out)
{
    bf_buffer bytes = {0};
    bf_subject ranging = bf_samples_subject(e->s, &e->ranging);
    bf_subject judging = bf_samples_subject(e->s, &e->judging);
    bf_calibrate_spec(&ranging, &bytes);
    bf_calibrate_spec(&judging, &bytes);
    bf_pack_bytes(&bytes, e->balance.for_activations,
                  (size_t)e->channels.classes.count * sizeof(double));
    *out = bf_hash_of(bf_buffer_span(&bytes));
    bf_status status = bf_buffer_check(&bytes, e->s->err);
    bf_buffer_clear(&bytes);
    return status;
}

/* The run remembers the verdict, so that a later search need not build the models that lost. */
static bf_status recall_or_judge(equalising *e, bf_buffer *bytes, verdict *out)
{
    bf_store *store = e->s->in->store;
    bf_error *err = e->s->err;
    bf_hash question;
    bool found;
    BF_TRY(hash_question(e, &question));
    BF_TRY(bf_store_get(store, VERDICTS, bf_hash_format(&question).text, bytes, &found, err));
    if (found) {
        bf_reader in = {.rest = bf_buffer_span(bytes)};
        bf_unpack_int(&in, VERDICT_VERSION, VERDICT_VERSION);
        out->strength = (int)bf_unpack_int(&in, BF_NONE, BF_STRENGTH_COUNT - 1);
        out->before = bf_unpack_real(&in);
        out->after = bf_unpack_real(&in);
        return bf_unpack_end(&in, "the record of equalisation", err);
    }
    BF_TRY(judge(e, out));
    if (e->late)
        return BF_OK;
    bf_pack_int(bytes, VERDICT_VERSION);
    bf_pack_int(bytes, out->strength);
    bf_pack_real(bytes, out->before);
    bf_pack_real(bytes, out->after);
    BF_TRY(bf_buffer_check(bytes, err));
    return bf_store_set(store, VERDICTS, bf_hash_format(&question).text, bf_buffer_span(bytes),
                        err);
}

static void announce(const equalising *e, const verdict *chosen)
{
    int added = e->s->equalised.portable->node_count - e->s->in->portable->node_count;
    bf_buffer text = {0};
    if (added > 0)
        bf_buffer_printf(&text, ", which adds %d Mul node%s", added, added > 1 ? "s" : "");
    bf_log_say(e->s->in->log, BF_LOG_NOTE,
               "equalised the channels of %d activation%s at strength %g%s; in a trial, W8A8's "
               "nmse fell from %.2g to %.2g",
               e->balance.site_count, e->balance.site_count > 1 ? "s" : "",
               bf_strength_value(chosen->strength), bf_buffer_text(&text), chosen->before,
               chosen->after);
    bf_buffer_clear(&text);
}

/* The peaks, and three trials. */
static double forecast(const equalising *e)
{
    const bf_searching *s = e->s;
    return bf_effort_calibration(s, bf_samples_count(&e->ranging)) +
           3 * (bf_effort_calibration(s, bf_samples_count(&e->trying)) +
                bf_effort_float(s, bias_samples(&e->trying)) +
                bf_effort_measuring(s, 1, bf_samples_count(&e->judging)));
}

static bf_status equalise(equalising *e)
{
    bf_searching *s = e->s;
    s->outlook.forecast[BF_PHASE_EQUALISATION] = forecast(e);
    BF_TRY(bf_channels_trace(s->in->portable, s->net, s->in->kernels, &e->arena, &e->channels,
                             s->err));
    /* The trial of the model as it is needs no peaks. A small one is worth any idle thread. */
    if (bf_search_hurries(s))
        BF_TRY(bf_scout_send(s, has_room_for_two(s) ? BF_SURE : BF_GUESSED, set_up_trial, e,
                             trial_stages));
    BF_TRY(gather_peaks(e));
    if (e->late)
        return BF_OK;
    BF_TRY(bf_balance_find(&e->channels, e->peaks, s->in->cores, &e->arena, &e->balance, s->err));
    if (e->balance.site_count == 0)
        return BF_OK;
    verdict chosen;
    bf_buffer bytes = {0};
    bf_status status = recall_or_judge(e, &bytes, &chosen);
    bf_buffer_clear(&bytes);
    if (status != BF_OK || e->late || chosen.strength == BF_NONE)
        return status;
    bf_search_forget_foreseen(s, BF_SURE);
    BF_TRY(build(e, chosen.strength, &s->equalised));
    announce(e, &chosen);
    BF_TRY(bf_search_take_net(s, s->equalised.net));
    return bf_search_store_net(s);
}

static bool has_quantizer_to_cross(const bf_searching *s)
{
    for (int site = s->space.weight_count; site < s->space.site_count; site++)
        if (s->net->sites[site].style.equalise &&
            bf_space_formats(&s->space, site) & BF_PLAIN_FORMATS & ~BF_WIDTH(BF_FLOAT_BITS))
            return true;
    return false;
}

bf_status bf_search_equalise(bf_searching *s)
{
    const double tried = BF_CLAMP(trial_macs / (double)s->macs, LEAST_TRIAL_SAMPLES, RANGE_SAMPLES);
    equalising e = {.s = s,
                    .ranging = bf_samples_head(&s->fitting, RANGE_SAMPLES),
                    .trying = bf_samples_head(&s->fitting, (size_t)tried),
                    .judging = bf_samples_head(&s->checking, JUDGING_SAMPLES),
                    .deadline = bf_search_deadline(s, time_share)};
    /* The two branches of a merged decoder share their weights, and only one would be rewritten. */
    bool is_merged = bf_kv_cache_find_choice(s->in->portable) != BF_NONE;
    bf_status status = !is_merged && has_quantizer_to_cross(s) ? equalise(&e) : BF_OK;
    if (e.late)
        bf_log_say(s->in->log, BF_LOG_NOTE, "for lack of time, channels are not equalised");
    s->cut_short |= e.late;
    bf_arena_clear(&e.arena);
    return status;
}
