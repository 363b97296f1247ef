/* Chooses each activation's grids, and finds the tensors that narrow integers cannot hold. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/name_list.h"
#include "common/base/util.h"
#include "common/quant/methods.h"
#include "coordinator/search/state.h"

enum { MOST_JOBS = 64, LEAST_IN_A_JOB = 4, SCREENING_SAMPLES = 16 };

/* Values this large stand for infinity, as in attention masks. */
static const float as_good_as_infinite = 1e30F;

/* The nmse from one tensor at 8 bits that counts as ruin. */
static const double ruinous = 0.003;

typedef struct {
    int count;
    bf_histogram *totals, *part;
    size_t jobs; /* that have been merged */
} merging;

static bf_status merge(void *user, size_t job, bf_span result, bf_error *err)
{
    (void)job;
    merging *m = user;
    m->jobs++;
    bf_reader in = {.rest = result};
    for (int i = 0; i < m->count; i++) {
        bf_histogram_unpack(&in, m->part);
        bf_histogram_merge(&m->totals[i], m->part);
    }
    return bf_unpack_end(&in, "a calibration result", err);
}

static bf_status add_job(bf_searching *s, int first_shard, int end_shard, bf_jobs *jobs)
{
    bf_samples samples = bf_samples_slice(&s->fitting, first_shard, end_shard);
    bf_subject subject = bf_samples_subject(s, &samples);
    bf_buffer spec = {0};
    bf_calibrate_spec(&subject, &spec);
    BF_TRY(bf_jobs_add(s, jobs, &spec, "calibration from shard %d", first_shard + 1));
    bf_jobs_weigh(jobs, bf_effort_calibration(s, bf_samples_count(&samples)));
    return BF_OK;
}

/* Under a time limit the ranges are of the samples that were reached, and at least of one shard. */
static bf_status gather(bf_searching *s, merging *m)
{
    bf_jobs jobs = {0}, least = {0};
    int shards = s->fitting.shard_count;
    int step = BF_MAX(BF_CEIL_DIV(shards, MOST_JOBS), LEAST_IN_A_JOB);
    for (int first = 0; m->count > 0 && first < shards; first += step)
        BF_TRY(add_job(s, first, BF_MIN(first + step, shards), &jobs));
    BF_TRY(bf_jobs_run(s, "calibrating", &jobs, s->on_trial ? 1 : 0.2, merge, m));
    s->cut_short |= m->jobs < jobs.count;
    if (m->jobs == 0 && jobs.count > 0)
        BF_TRY(add_job(s, 0, 1, &least));
    return bf_jobs_run(s, "calibrating", &least, 0, merge, m);
}

static void leave_float(bf_space *space, int site)
{
    space->widths[site] = BF_WIDTH(BF_FLOAT_BITS);
    int kept = 0;
    for (int i = 0; i < space->link_count; i++) {
        bool involved = false;
        for (int j = 0; j < space->links[i].site_count; j++)
            involved |= space->links[i].sites[j] == site;
        if (!involved)
            space->links[kept++] = space->links[i];
    }
    space->link_count = kept;
}

static void report_unbounded(bf_searching *s, const bf_histogram *histograms)
{
    bf_name_list masks = {0}, undefined = {0};
    long long values = 0;
    for (int site = s->space.weight_count; site < s->space.site_count; site++) {
        const bf_histogram *h = &histograms[site - s->space.weight_count];
        if (h->nans)
            bf_name_list_add(&undefined, s->net->sites[site].name);
        values += h->nans;
        if (!h->infinities && bf_histogram_magnitude(h) < as_good_as_infinite)
            continue;
        leave_float(&s->space, site);
        bf_name_list_add(&masks, s->net->sites[site].name);
    }
    bf_name_list_say(
        &masks, s->in->log, BF_LOG_NOTE,
        "left unquantized (float), since they hold infinite or huge values, as masks do");
    char text[128];
    snprintf(text, sizeof text,
             "%lld values were not finite (NaN), and are left out of the ranges of", values);
    bf_name_list_say(&undefined, s->in->log, BF_LOG_NOTE, "%s", text);
}

/* Pixels scaled to -1..1 all lie halfway between two codes, where the last bit of the user's own
 * preprocessing would decide their rounding. A slightly longer step decides it for them. */
static float avoid_ties(float scale, double lowest)
{
    double steps = lowest / scale;
    return fabs(steps - floor(steps) - 0.5) < 1e-3 ? scale * (1 + 0x1p-13F) : scale;
}

/* Those that need a grid. */
static bf_widths fixed_widths(const bf_searching *s, int site)
{
    return bf_space_formats(&s->space, site) & BF_PLAIN_FORMATS & ~BF_WIDTH(BF_FLOAT_BITS);
}

static const bf_site *leader_of(const bf_searching *s, int site)
{
    return &s->net->sites[site - s->net->sites[site].leader_offset];
}

static void observe(bf_searching *s, int site, const bf_histogram *histogram)
{
    const bf_site *own = leader_of(s, site);
    const bf_method *method = bf_method_find(own->style.method);
    for (int bits = 0; (bits = bf_widths_next(fixed_widths(s, site), bits));) {
        bf_choice *option = &s->sites[site].at[bits];
        /* At 16 bits the observer leaves room beyond what it saw. */
        if (own->grid_rule == BF_OBSERVED || (own->grid_rule == BF_UNCLIPPED && bits > 8))
            option->grid = method->observe(histogram, bits, &own->style);
        else
            option->grid = own->grid_rule == BF_UNCLIPPED
                               ? bf_observe_minmax(histogram, bits, &own->style)
                               : bf_grid_fixed(own->grid_rule, bits);
        if (bits <= 8 && !own->style.power_of_two && bf_graph_is_input(s->net->graph, own->value))
            option->grid.scale = avoid_ties(option->grid.scale, histogram->low);
        option->rounded.loss = bf_grid_loss(histogram, option->grid, bits);
    }
}

typedef struct {
    bf_searching *s;
    const bf_histogram *histograms;
} observing;

static void observe_one(void *user, size_t activation, size_t end)
{
    (void)end;
    const observing *o = user;
    const int site = o->s->space.weight_count + (int)activation;
    observe(o->s, site, o->histograms + activation - o->s->net->sites[site].leader_offset);
}

/* Every worker waits for this. */
static bf_status observe_all(bf_searching *s, const bf_histogram *histograms, int count)
{
    for (int site = s->space.weight_count; site < s->space.site_count; site++) {
        const bf_site *own = leader_of(s, site);
        const bf_method *method = bf_method_find(own->style.method);
        if (!method || !method->observe)
            return BF_FAIL(s->err, BF_BAD_INPUT, "%s: %s is no observer", own->name,
                           own->style.method);
    }
    bf_parallel_for(s->in->cores, &(bf_loop){(size_t)count, 1, INFINITY, observe_one,
                                             &(observing){s, histograms}});
    return BF_OK;
}

static bool may_widen(const bf_searching *s, int site)
{
    return s->net->sites[site].may_widen && bf_widths_widest(s->space.widths[site]) == 8;
}

/* Adds the plan in which sites [first, end) that may widen are at 8 bits and all else is float. */
static bf_status add_screen(bf_searching *s, int first, int end, uint8_t *plan, bf_candidates *list)
{
    memset(plan, BF_FLOAT_BITS, (size_t)s->space.site_count);
    for (int site = first; site < end; site++)
        plan[site] = may_widen(s, site) ? 8 : BF_FLOAT_BITS;
    bf_candidate *candidate;
    BF_TRY(bf_candidate_create_trial(s, plan, &candidate));
    return bf_candidates_add(s, list, candidate);
}

static bf_status offer_wider(bf_searching *s, const bf_histogram *histograms)
{
    const int first = s->space.weight_count, end = s->space.site_count;
    bf_samples samples = bf_samples_head(&s->checking, SCREENING_SAMPLES);
    bf_candidates together = {0}, alone = {0};
    bool any = false;
    for (int site = first; site < end; site++)
        any |= may_widen(s, site);
    if (!any)
        return BF_OK;
    uint8_t *plan;
    BF_ALLOC(s->arena, plan, end, s->err);
    BF_TRY(add_screen(s, first, end, plan, &together));
    BF_TRY(bf_candidates_measure(s, "trying 8 bits", &together, &samples, BF_NMSE, 0, NULL));
    if (together.items[0]->score.error <= ruinous)
        return BF_OK;
    for (int site = first; site < end; site++)
        BF_TRY(add_screen(s, site, site + 1, plan, &alone));
    BF_TRY(bf_candidates_measure(s, "trying 8 bits tensor by tensor", &alone, &samples, BF_NMSE,
                                 0.2, NULL));
    bf_name_list ruined = {0};
    for (int site = first; site < end; site++) {
        if (alone.items[site - first]->score.error <= ruinous)
            continue;
        s->space.widths[site] |= BF_WIDTH(16) | BF_WIDTH(BF_FLOAT_BITS);
        bf_name_list_add(&ruined, s->net->sites[site].name);
        observe(s, site, &histograms[site - first]);
    }
    bf_name_list_say(&ruined, s->in->log, BF_LOG_NOTE,
                     "also offering 16 bits and float, since 8 bits would ruin them");
    return BF_OK;
}

static bf_status calibrate(bf_searching *s, bf_arena *scratch)
{
    merging m = {.count = s->space.site_count - s->space.weight_count};
    BF_ALLOC(scratch, m.totals, m.count, s->err);
    BF_ALLOC(scratch, m.part, 1, s->err);
    BF_TRY(gather(s, &m));
    report_unbounded(s, m.totals);
    const bf_site *sites = s->net->sites + s->space.weight_count;
    for (int i = 0; i < m.count; i++)
        if (sites[i].leader_offset)
            bf_histogram_merge(&m.totals[i - sites[i].leader_offset], &m.totals[i]);
    BF_TRY(observe_all(s, m.totals, m.count));
    /* The guess is that 8 bits will do. */
    return s->guesses ? BF_OK : offer_wider(s, m.totals);
}

bf_status bf_search_calibrate(bf_searching *s)
{
    bf_arena scratch = {0};
    bf_widths wanted = 0;
    for (int site = s->space.weight_count; site < s->space.site_count; site++)
        wanted |= fixed_widths(s, site);
    bf_status status = wanted ? calibrate(s, &scratch) : BF_OK;
    bf_arena_clear(&scratch);
    return status;
}
