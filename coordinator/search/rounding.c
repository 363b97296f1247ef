/* Has every weight rounded in every format.
 *
 * A job runs the float model as far as its layers, gathers their covariances and rounds them. In a
 * large model that would make a few long jobs. So the inputs of far layers are traced beforehand,
 * and where there are remote workers a dear layer is surveyed and factored by one job and then
 * rounded by one for each format.
 *
 * Weights that a time limit leaves no room for are rounded to nearest, which needs no samples. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "coordinator/search/state.h"
#include "worker/fit/weight.h"

/* In multiplications, of which a core does this many in a second or two. */
static const double long_job = 1e11;

/* A few threads can share a long job, so it takes on work worth this many of its passes of the
 * float model. Under a deadline it would be lost whole. */
static const double shared_job_passes = 4;

/* Of the time that is left. The rest is worth more to the sensitivities and the refit. */
static const double time_share = 0.4;

/* Rounding a weight without a covariance takes about this many. Such weights make only a few jobs,
 * since each reads the whole model again, which on few samples takes longer than its products. */
static const double plain_work = 2400, plain_jobs = 4;

/* A job holds the covariances of all its layers at once. */
static const double most_covariance_elements = 32e6;
/* And one weight's codes in all its formats. */
static const double most_codes = 64e6;
static const double most_trace_bytes = 768 << 20, most_survey_bytes = 512 << 20;

/* Work in multiplications, and sizes in elements. */
typedef struct {
    double forward, gram, widths;
    double plain; /* weights without a covariance, each counted once for each format */
    double inputs, covariance;
    int uses;
} cost;

/* Requests [first, end). */
typedef struct {
    int first, end;
    bool traced;
    cost cost;
} group;

typedef struct {
    bf_searching *s;
    bf_subject subject;
    int request_count, group_count, survey_count;
    bf_round_request *requests;
    group *groups, *surveys;
    bool *traced; /* for each layer */
    double trace_bytes, survey_bytes, plain_in_a_job;
    bf_trace trace;
    bf_supply surveying;
    bf_jobs jobs;        /* one for each group */
    bf_formats *missing; /* for each weight, the formats that it has yet to be rounded in */
    double deadline;
} rounding;

static float least_input_scale(const bf_searching *s, int site)
{
    float least = 0;
    for (int i = 0; i < s->net->layer_count; i++) {
        const bf_layer *layer = &s->net->layers[i];
        int input =
            layer->linear && layer->weight == site ? s->net->grid_of[layer->input] : BF_NONE;
        for (int bits = 2; input != BF_NONE && bits <= 16; bits++) {
            float scale = s->sites[input].at[bits].grid.scale;
            if (scale > 0 && (least == 0 || scale < least))
                least = scale;
        }
    }
    return least;
}

static cost cost_of(const rounding *r, const bf_round_request *request)
{
    /* Sweeps over a covariance for each width, each of half its elements. */
    const double sweeps = 20;
    const bf_searching *s = r->s;
    bf_qweight outline = bf_qweight_outline(s->net, request->site);
    double samples = (double)bf_samples_count(&s->fitting), forward = 0;
    double depth = (double)outline.length, weights = (double)outline.channels * depth;
    double span = (double)bf_covariance_span((size_t)outline.length);
    double pairs = bf_fit_compensates(s->net, request->site) ? depth * span : 0;
    cost c = {.widths = bf_formats_count(request->formats) * sweeps * (double)outline.channels *
                        pairs / 2,
              .plain = pairs > 0 ? 0 : bf_formats_count(request->formats) * weights};
    for (int i = 0; i < s->net->layer_count; i++) {
        const bf_layer *layer = &s->net->layers[i];
        double macs = (double)s->space.products[i].macs * samples;
        if (layer->weight == request->site && layer->linear) {
            const bf_shape *input = &s->net->graph->values[layer->input].tensor.shape;
            size_t rows = bf_picker_wanted((size_t)depth, 1, (size_t)(macs / weights));
            c.forward = forward;
            c.gram += (double)rows * pairs / 2;
            c.inputs += (double)bf_shape_elements(input) * r->subject.runs;
            c.covariance += pairs;
            c.uses++;
        }
        forward += macs;
    }
    return c;
}

/* cost_of leaves out the search over scales, which takes about this for each weight. */
static double scaling_work(const bf_searching *s, const bf_round_request *request)
{
    return 600 * (double)s->space.elements[request->site] * bf_formats_count(request->formats);
}

static bf_round_request request_for(const bf_searching *s, int site)
{
    return (bf_round_request){.site = site,
                              .formats =
                                  bf_space_formats(&s->space, site) & ~BF_FORMAT(BF_FLOAT_BITS),
                              .least_input_scale = least_input_scale(s, site)};
}

static double total_work(const bf_searching *s, bool refit)
{
    const rounding r = {.s = (bf_searching *)s};
    double work = 0;
    for (int site = 0; site < s->space.weight_count; site++) {
        bf_round_request request = request_for(s, site);
        if (!request.formats)
            continue;
        cost own = cost_of(&r, &request);
        double formats = own.widths + scaling_work(s, &request);
        work +=
            refit ? 3 * own.gram + formats / bf_formats_count(request.formats) : own.gram + formats;
    }
    return work;
}

double bf_search_rounding_work(const bf_searching *s)
{
    return total_work(s, false) + 2 * bf_effort_float(s, bf_samples_count(&s->fitting));
}

double bf_search_fitting_work(const bf_searching *s)
{
    return total_work(s, true);
}

static bool afford(double *spent, double elements, double most_bytes)
{
    if (*spent + elements * sizeof(float) > most_bytes)
        return false;
    *spent += elements * sizeof(float);
    return true;
}

/* A job that runs the float model takes on layers until their own work outweighs that. */
static bool has_room(const rounding *r, const group *g, const group *next)
{
    double own = g->cost.gram + g->cost.widths, more = next->cost.gram + next->cost.widths;
    if (g->cost.plain >= r->plain_in_a_job && plain_work * g->cost.plain >= g->cost.forward)
        return false;
    if (g->traced || next->traced || g->cost.covariance >= most_covariance_elements)
        return false;
    if (!r->s->in->many_workers && r->s->options->deadline <= 0)
        return own < shared_job_passes * g->cost.forward;
    bool short_so_far = g->cost.forward <= long_job;
    return own < g->cost.forward && (!short_so_far || g->cost.forward + own + more <= long_job);
}

/* Makes a job of each `most` formats. */
static void split_formats(rounding *r, bf_round_request request, group own, int most)
{
    bf_formats rest = request.formats;
    own.cost.widths *= (double)most / bf_formats_count(rest);
    while (rest) {
        request.formats = 0;
        for (int i = 0; i < most && rest; i++) {
            request.formats |= BF_FORMAT(bf_formats_next(rest, 0));
            rest &= ~request.formats;
        }
        own.first = r->request_count;
        own.end = own.first + 1;
        r->groups[r->group_count++] = own;
        r->requests[r->request_count++] = request;
    }
}

static bf_survey_contents survey_contents(const bf_searching *s, int site)
{
    return bf_fit_surveyed(s->net, site, request_for(s, site).formats, 2);
}

/* One machine's threads do better to share a job's loops, with one copy of its matrices. */
static bool affords_survey(rounding *r, const bf_round_request *request, cost own)
{
    const bf_survey_contents kept = survey_contents(r->s, request->site);
    const int halves = kept.factor ? 2 + kept.covariance : 1;
    return r->s->in->remote_workers && own.uses == 1 && bf_formats_count(request->formats) > 1 &&
           afford(&r->survey_bytes, own.covariance * halves / 2, most_survey_bytes);
}

/* `open` is the group that the next request could join, or NULL. */
static void plan_site(rounding *r, bf_round_request request, group **open)
{
    const bf_net *net = r->s->net;
    group own = {r->request_count, r->request_count + 1, false, cost_of(r, &request)};
    own.traced =
        own.cost.forward > long_job && afford(&r->trace_bytes, own.cost.inputs, most_trace_bytes);
    for (int i = 0; own.traced && i < net->layer_count; i++)
        r->traced[i] |= net->layers[i].linear && net->layers[i].weight == request.site;
    bf_formats formats = request.formats;
    /* A survey without a trace runs the float model for one layer, where a group shares it. */
    bool near = own.traced || own.cost.forward <= BF_MAX(long_job, own.cost.widths);
    const bool dear = near && own.cost.widths > long_job / 2;
    if (dear && affords_survey(r, &request, own.cost)) {
        request.surveyed = true;
        for (int id = 0; (id = bf_formats_next(formats, id));) {
            request.formats = BF_FORMAT(id);
            cost part = {.widths = own.cost.widths / bf_formats_count(formats)};
            r->groups[r->group_count++] =
                (group){r->request_count, r->request_count + 1, false, part};
            r->requests[r->request_count++] = request;
        }
        own.end = r->request_count;
        r->surveys[r->survey_count++] = own;
        *open = NULL;
        return;
    }
    double fitting = BF_MAX(1, floor(most_codes / (double)r->s->space.elements[request.site]));
    if (bf_formats_count(formats) > fitting) {
        split_formats(r, request, own, (int)fitting);
        *open = NULL;
        return;
    }
    r->requests[r->request_count++] = request;
    if (!*open || dear || !has_room(r, *open, &own)) {
        *open = &r->groups[r->group_count++];
        **open = own;
        return;
    }
    (*open)->end = own.end;
    (*open)->cost.forward = BF_MAX((*open)->cost.forward, own.cost.forward);
    (*open)->cost.gram += own.cost.gram;
    (*open)->cost.widths += own.cost.widths;
    (*open)->cost.plain += own.cost.plain;
    (*open)->cost.covariance += own.cost.covariance;
}

static double length_of(const group *g)
{
    return (g->traced ? 0 : g->cost.forward) + g->cost.gram + g->cost.widths;
}

static int longest_first(const void *left, const void *right)
{
    const group *a = left, *b = right;
    return length_of(a) != length_of(b) ? BF_COMPARE(length_of(b), length_of(a))
                                        : BF_COMPARE(a->first, b->first);
}

static bf_status plan_jobs(rounding *r)
{
    bf_searching *s = r->s;
    size_t most = 0;
    for (int site = 0; site < s->space.weight_count; site++)
        most += (size_t)bf_formats_count(bf_space_formats(&s->space, site));
    BF_ALLOC(s->arena, r->requests, most, s->err);
    BF_ALLOC(s->arena, r->groups, most, s->err);
    BF_ALLOC(s->arena, r->surveys, s->space.weight_count, s->err);
    BF_ALLOC(s->arena, r->traced, s->net->layer_count, s->err);
    BF_ALLOC(s->arena, r->missing, s->space.weight_count, s->err);
    for (int site = 0; site < s->space.weight_count; site++) {
        const bf_round_request request = request_for(s, site);
        r->plain_in_a_job += cost_of(r, &request).plain / plain_jobs;
    }
    group *open = NULL;
    for (int site = s->space.weight_count - 1; site >= 0; site--) {
        bf_round_request request = request_for(s, site);
        r->missing[site] = request.formats;
        if (request.formats)
            plan_site(r, request, &open);
    }
    qsort(r->groups, (size_t)r->group_count, sizeof *r->groups, longest_first);
    return BF_OK;
}

static const bf_hash *trace_for(const rounding *r, const group *g)
{
    return g->traced ? &r->trace.index : NULL;
}

/* A group's pass of the float model, with what its operators take besides multiplications. */
static double forward_work(const rounding *r, const group *g)
{
    return g->traced ? 0 : g->cost.forward * bf_effort_float(r->s, 1) / (double)r->s->macs;
}

/* The share of the search's time that reaches to the deadline of rounding. */
static double share_left(const rounding *r)
{
    double now = bf_clock_now();
    return r->deadline > now ? (r->deadline - now) / (r->s->options->deadline - now) : DBL_MIN;
}

static bf_status collect_survey(void *user, size_t job, bf_span result, bf_error *err)
{
    const rounding *r = user;
    bf_reader in = {.rest = result};
    bf_hash survey = bf_unpack_hash(&in);
    for (int i = r->surveys[job].first; i < r->surveys[job].end; i++)
        r->requests[i].survey = survey;
    return bf_unpack_check(&in, "a survey", err);
}

static bf_status trace(rounding *r)
{
    return r->trace_bytes > 0
               ? bf_search_trace(r->s, BF_TRACE_INPUTS, r->traced, share_left(r), &r->trace)
               : BF_OK;
}

static bf_status list_surveys(rounding *r)
{
    bf_searching *s = r->s;
    r->surveying = (bf_supply){.stage = "gathering covariances", .jobs.supply = &r->trace.supply};
    for (const group *g = r->surveys; g < r->surveys + r->survey_count; g++) {
        int site = r->requests[g->first].site;
        bf_buffer spec = {0};
        bf_survey_spec(&r->subject, trace_for(r, g), site, survey_contents(s, site), &spec);
        BF_TRY(bf_jobs_add(s, &r->surveying.jobs, &spec, "the covariance of %s",
                           s->net->sites[site].name));
        bf_jobs_weigh(&r->surveying.jobs, forward_work(r, g) + g->cost.gram);
    }
    return BF_OK;
}

static bf_rounding_job job_of(const rounding *r, const group *g, const bf_job *job)
{
    return (bf_rounding_job){&r->subject, r->requests + g->first, g->end - g->first, job->spec};
}

static bf_status collect(void *user, size_t job, bf_span result, bf_error *err)
{
    const rounding *r = user;
    bf_reader in = {.rest = result};
    for (int i = r->groups[job].first; i < r->groups[job].end; i++)
        for (int id = 0; (id = bf_formats_next(r->requests[i].formats, id));)
            r->s->sites[r->requests[i].site].at[id].rounded = bf_rounded_unpack(&in);
    BF_TRY(bf_unpack_end(&in, "a rounding result", err));
    for (int i = r->groups[job].first; i < r->groups[job].end; i++)
        r->missing[r->requests[i].site] &= ~r->requests[i].formats;
    bf_rounding_job done = job_of(r, &r->groups[job], &r->jobs.jobs[job]);
    return r->s->on_trial || r->s->as_scout ? BF_OK : bf_rounding_remember(r->s, &done, result);
}

static bf_status add_job(const rounding *r, const group *g, bf_jobs *jobs)
{
    bf_searching *s = r->s;
    bf_buffer spec = {0};
    bf_round_spec(&r->subject, trace_for(r, g), r->requests + g->first, g->end - g->first, &spec);
    BF_TRY(bf_jobs_add(s, jobs, &spec, "rounding up to %s",
                       s->net->sites[r->requests[g->first].site].name));
    double work = forward_work(r, g) + g->cost.gram + g->cost.widths;
    for (int i = g->first; i < g->end; i++)
        work += scaling_work(s, &r->requests[i]);
    bf_jobs_weigh(jobs, work);
    bf_rounding_job job = job_of(r, g, &jobs->jobs[jobs->count - 1]);
    return bf_rounding_recall(s, &job);
}

/* Those that wait for no survey, and that do or do not read the trace. */
static bf_status foresee_jobs(rounding *r, bool traced)
{
    bf_jobs jobs = {.supply = traced ? &r->trace.supply : NULL};
    for (const group *g = r->groups; g < r->groups + r->group_count; g++)
        if (g->traced == traced && !r->requests[g->first].surveyed)
            BF_TRY(add_job(r, g, &jobs));
    return bf_jobs_foresee(r->s, &jobs);
}

static bf_status foresee_surveyed(void *user, size_t job, bf_span result, bf_error *err)
{
    const rounding *r = user;
    bf_jobs jobs = {0};
    BF_TRY(collect_survey(user, job, result, err));
    for (const group *g = r->groups; g < r->groups + r->group_count; g++)
        if (g->first >= r->surveys[job].first && g->first < r->surveys[job].end)
            BF_TRY(add_job(r, g, &jobs));
    return bf_supply_is_whole(r->s, result) ? bf_jobs_foresee(r->s, &jobs) : BF_OK;
}

/* Once the deadline has cut a trace or a survey short, the jobs that would read it start no more,
 * and only those whose results are stored count. */
static bf_status round_with_samples(rounding *r)
{
    bf_searching *s = r->s;
    if (bf_search_looks_ahead(s) && (r->trace_bytes > 0 || r->survey_count > 0))
        BF_TRY(foresee_jobs(r, false));
    BF_TRY(trace(r));
    BF_TRY(list_surveys(r));
    if (bf_search_looks_ahead(s) && r->survey_count > 0) {
        BF_TRY(foresee_jobs(r, true));
        BF_TRY(bf_jobs_follow(s, &r->surveying.jobs, foresee_surveyed, r));
        if (s->guesses)
            return BF_OK;
    }
    BF_TRY(bf_supply_run(s, &r->surveying, share_left(r), collect_survey, r));
    for (const group *g = r->groups; g < r->groups + r->group_count; g++)
        BF_TRY(add_job(r, g, &r->jobs));
    return bf_jobs_run(s, "rounding weights", &r->jobs, share_left(r), collect, r);
}

/* All of a weight's formats are done again, since their losses must be measured alike. */
static bf_status round_in_haste(rounding *r)
{
    bf_searching *s = r->s;
    r->jobs = (bf_jobs){0};
    for (int site = s->space.weight_count - 1, n = 0; site >= 0; site--) {
        if (!r->missing[site])
            continue;
        bf_buffer spec = {0};
        r->requests[n] = request_for(s, site);
        r->requests[n].hasty = true;
        r->groups[n] = (group){.first = n, .end = n + 1};
        bf_round_spec(&r->subject, NULL, &r->requests[n], 1, &spec);
        BF_TRY(bf_jobs_add(s, &r->jobs, &spec, "rounding %s", s->net->sites[site].name));
        bf_jobs_weigh(&r->jobs, scaling_work(s, &r->requests[n++]));
    }
    if (r->jobs.count == 0)
        return BF_OK;
    s->cut_short = true;
    if (s->on_trial)
        return BF_OK;
    s->outlook.forecast[BF_PHASE_ROUNDING] = 0;
    bf_log_say(
        s->in->log, BF_LOG_NOTE,
        "for lack of time, %zu of the %d weights are rounded to nearest, without compensation",
        r->jobs.count, s->space.weight_count);
    return bf_jobs_run(s, "rounding to nearest", &r->jobs, 0, collect, r);
}

bf_status bf_search_foresee_rounding(bf_searching *s)
{
    rounding r = {.s = s, .subject = bf_samples_subject(s, &s->fitting)};
    BF_TRY(plan_jobs(&r));
    return r.trace_bytes > 0 ? bf_search_foresee_trace(s, BF_TRACE_INPUTS, r.traced) : BF_OK;
}

bf_status bf_search_survey(bf_searching *s)
{
    rounding r = {.s = s, .subject = bf_samples_subject(s, &s->fitting)};
    BF_TRY(plan_jobs(&r));
    BF_TRY(trace(&r));
    BF_TRY(list_surveys(&r));
    return bf_jobs_foresee(s, &r.surveying.jobs);
}

bf_status bf_search_round(bf_searching *s)
{
    rounding *r; /* A scout's sequels use it later. */
    BF_ALLOC(s->arena, r, 1, s->err);
    *r = (rounding){.s = s,
                    .subject = bf_samples_subject(s, &s->fitting),
                    .jobs.supply = &r->surveying,
                    .deadline = bf_search_deadline(s, s->on_trial ? 1 : time_share)};
    bf_search_name_weaker_methods(s);
    BF_TRY(plan_jobs(r));
    if (r->deadline <= 0)
        return round_with_samples(r);
    /* A start that is sure to be cut off would only take time from the stages that follow. */
    double now = bf_clock_now();
    if (bf_outlook_seconds(&s->outlook, bf_search_rounding_work(s)) > 3 * (r->deadline - now))
        r->deadline = now;
    BF_TRY(round_with_samples(r));
    return round_in_haste(r);
}
