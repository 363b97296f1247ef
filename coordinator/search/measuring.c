/* Has candidates measured: partitioned by shared prefix, each part on each shard of samples. */
#include <stdlib.h>
#include <string.h>

#include "common/base/util.h"
#include "coordinator/search/state.h"
#include "worker/jobs/references.h"
#include "worker/jobs/tally.h"

/* Each job also runs the float model, which costs as much as several candidates. */
enum { LEAST_IN_A_PART = 24, MOST_IN_A_PART = 256 };
enum { BOUND_SITES = 1 << 14, FEWEST_BOUND = 8 };
static const double job_macs = 5e10;

/* For a job that has a single candidate. */
enum { MOST_SHARDS_IN_A_JOB = 32 };
static const double lone_job_macs = 1.6e10;

typedef struct {
    bf_searching *s;
    int *site_order; /* by the first node that each affects */
    int count, part_size, part_count;
    bf_candidate **sorted;
    int shards, shards_in_a_job;
    size_t tally_size, collected;
    double *tallies;
} measuring;

static int by_place(const void *a, const void *b, void *places)
{
    int x = *(const int *)a, y = *(const int *)b, *place = places;
    return place[x] != place[y] ? BF_COMPARE(place[x], place[y]) : BF_COMPARE(x, y);
}

static bf_status order_sites(measuring *m)
{
    const bf_net *net = m->s->net;
    bf_arena scratch = {0};
    bf_uses *uses;
    int *places;
    BF_ALLOC(m->s->arena, m->site_order, net->space.site_count, m->s->err);
    BF_ALLOC(m->s->arena, places, net->space.site_count, m->s->err);
    bf_status status = bf_graph_uses(net->graph, &scratch, &uses, m->s->err);
    for (int i = 0; status == BF_OK && i < net->space.site_count; i++) {
        const bf_uses *own = &uses[net->sites[i].value];
        m->site_order[i] = i;
        places[i] = i < net->space.weight_count && own->user_count ? own->users[0] : own->producer;
    }
    bf_arena_clear(&scratch);
    qsort_r(m->site_order, (size_t)net->space.site_count, sizeof(int), by_place, places);
    return status;
}

static int compare_site(const bf_point *a, const bf_point *b, int site)
{
    return a->grids && b->grids ? bf_point_compare_site(a, b, site)
                                : BF_COMPARE(a->formats[site], b->formats[site]);
}

static int by_prefix(const void *left, const void *right, void *user)
{
    const measuring *m = user;
    const bf_candidate *a = *(bf_candidate *const *)left, *b = *(bf_candidate *const *)right;
    int order = 0;
    for (int i = 0; order == 0 && i < m->s->space.site_count; i++)
        order = compare_site(&a->point, &b->point, m->site_order[i]);
    return order;
}

static int part_length(const measuring *m, int part)
{
    return BF_MIN(m->part_size, m->count - part * m->part_size);
}

static bf_status pack_part(const measuring *m, int part, bf_arena *scratch, bf_buffer *out)
{
    const bf_point *points[MOST_IN_A_PART];
    for (int i = 0; i < part_length(m, part); i++) {
        points[i] = &m->sorted[part * m->part_size + i]->point;
        if (points[i]->grids)
            continue;
        bf_point *whole;
        BF_ALLOC(scratch, whole, 1, m->s->err);
        BF_TRY(bf_point_create(m->s->net, scratch, whole, m->s->err));
        bf_search_fill_point(m->s, points[i]->formats, whole);
        points[i] = whole;
    }
    bf_measure_points(m->s->net, points, part_length(m, part), out);
    return bf_buffer_check(out, m->s->err);
}

static bf_status store_part(const measuring *m, int part, bf_hash *hash)
{
    bf_arena scratch = {0};
    bf_buffer bytes = {0};
    bf_status status = pack_part(m, part, &scratch, &bytes);
    bf_arena_clear(&scratch);
    if (status == BF_OK)
        status = bf_store_put_scratch(m->s->in->store, bf_buffer_span(&bytes), hash, m->s->err);
    bf_buffer_clear(&bytes);
    return status;
}

static size_t jobs_in_a_part(const measuring *m)
{
    return (size_t)BF_CEIL_DIV(m->shards, m->shards_in_a_job);
}

static size_t job_count(const measuring *m)
{
    return (size_t)m->part_count * jobs_in_a_part(m);
}

static int shards_from(const measuring *m, int first)
{
    return BF_MIN(m->shards_in_a_job, m->shards - first);
}

/* Shard by shard, so that the sums are the same however the jobs were cut. */
static bf_status collect(void *user, size_t job, bf_span result, bf_error *err)
{
    measuring *m = user;
    for (; job >= job_count(m); m++)
        job -= job_count(m);
    const int part = (int)(job / jobs_in_a_part(m));
    const size_t count = (size_t)part_length(m, part) * m->tally_size;
    const size_t shards =
        (size_t)shards_from(m, (int)(job % jobs_in_a_part(m)) * m->shards_in_a_job);
    bf_reader in = {.rest = result};
    bf_span bytes = bf_unpack_bytes(&in);
    in.failed |= bytes.size != shards * count * sizeof(double);
    BF_TRY(bf_unpack_end(&in, "a measurement", err));
    double *tallies = m->tallies + (size_t)part * (size_t)m->part_size * m->tally_size;
    for (size_t i = 0; i < shards * count; i++) {
        double value;
        memcpy(&value, bytes.data + i * sizeof value, sizeof value);
        tallies[i % count] += value;
    }
    m->collected++;
    return BF_OK;
}

static bool remembers_references(const bf_searching *s)
{
    const bf_graph *graph = s->net->graph;
    const size_t samples = bf_samples_count(&s->checking) + bf_samples_count(&s->validation);
    double bytes = 0;
    for (int i = 0; i < graph->output_count; i++)
        bytes += (double)bf_tensor_bytes(&graph->values[graph->outputs[i]].tensor);
    return bytes / s->net->batch * (double)samples < BF_REFERENCE_BYTES;
}

/* Then few workers need each one's weights, and its jobs can start before the other refits end. */
bool bf_search_measures_refits_apart(const bf_searching *s)
{
    return s->in->many_workers && remembers_references(s);
}

static bool has_refits(const bf_candidates *list)
{
    bool any = false;
    for (int i = 0; i < list->count; i++)
        any |= list->items[i]->refit;
    return any;
}

/* Refitted points share no weights, and a part's should stay with a thread from shard to shard.
 * Packing them is most of a worker's first job, so they are few unless that repeats the float
 * model. */
static double weights_in_a_part(const bf_searching *s)
{
    return (remembers_references(s) ? 0.1 : 0.8) * BF_KEPT_WEIGHT_BYTES;
}

static int largest_part(const bf_searching *s, const bf_candidates *list, const bf_samples *samples)
{
    double affordable = job_macs / ((double)s->macs * samples->sizes[0]);
    double size = BF_CLAMP(affordable, LEAST_IN_A_PART, MOST_IN_A_PART);
    /* A job binds all its candidates at once. With many small layers, that is most of its memory.
     */
    if (affordable > LEAST_IN_A_PART)
        size = BF_CLAMP((double)BOUND_SITES / (s->space.site_count + 1), FEWEST_BOUND, size);
    if (has_refits(list))
        size = BF_CLAMP(weights_in_a_part(s) / (double)(s->weights + 1), 1, size);
    return (int)size;
}

static bf_status partition(measuring *m, const bf_candidates *list, const bf_samples *samples)
{
    bf_searching *s = m->s;
    m->count = list->count;
    const bool apart = has_refits(list) && bf_search_measures_refits_apart(s);
    if (apart) {
        const double affordable = lone_job_macs / ((double)s->macs * samples->sizes[0]);
        m->shards_in_a_job = (int)BF_CLAMP(affordable, 1, MOST_SHARDS_IN_A_JOB);
    }
    m->part_count = BF_CEIL_DIV(m->count, apart ? 1 : largest_part(s, list, samples));
    m->part_size = BF_CEIL_DIV(m->count, m->part_count);
    m->part_count = BF_CEIL_DIV(m->count, m->part_size);
    BF_ALLOC(s->arena, m->tallies, (size_t)m->count * m->tally_size, s->err);
    if (!(m->sorted =
              bf_arena_copy(s->arena, list->items, (size_t)m->count * sizeof(bf_candidate *))))
        return BF_NO_MEMORY(s->err);
    BF_TRY(order_sites(m));
    qsort_r(m->sorted, (size_t)m->count, sizeof(bf_candidate *), by_prefix, m);
    return BF_OK;
}

/* Through the whole net, roughly: a point runs only from where it leaves the one before it. */
static double count_passes(const measuring *m, int part)
{
    bf_candidate *const *own = m->sorted + (ptrdiff_t)part * m->part_size;
    const int sites = m->s->space.site_count;
    double passes = 1;
    for (int i = 1; i < part_length(m, part); i++) {
        int same = 0;
        while (same < sites &&
               !compare_site(&own[i - 1]->point, &own[i]->point, m->site_order[same]))
            same++;
        passes += (double)(sites - same) / BF_MAX(sites, 1);
    }
    return passes;
}

static bf_status add_jobs(measuring *m, const char *stage, const bf_candidates *list,
                          const bf_samples *samples, bf_metric metric, bf_jobs *jobs)
{
    m->shards = samples->shard_count;
    m->shards_in_a_job = 1;
    m->tally_size = bf_tally_size(m->s->net);
    if (list->count > 0 && samples->shard_count > 0)
        BF_TRY(partition(m, list, samples));
    for (int part = 0; part < m->part_count; part++) {
        size_t number = jobs->count / jobs_in_a_part(m) + 1;
        bf_hash points;
        BF_TRY(store_part(m, part, &points));
        double passes = count_passes(m, part);
        for (int i = 0; i < m->shards; i += m->shards_in_a_job) {
            bf_samples own = bf_samples_slice(samples, i, i + shards_from(m, i));
            bf_subject subject = bf_samples_subject(m->s, &own);
            bf_buffer spec = {0};
            bf_measure_spec(&subject, metric, &points, &spec);
            BF_TRY(
                bf_jobs_add(m->s, jobs, &spec, "%s, batch %zu on shard %d", stage, number, i + 1));
            bf_jobs_weigh(jobs, bf_effort_measuring(m->s, passes, bf_samples_count(&own)));
        }
    }
    return BF_OK;
}

static void score(const measuring *m, bf_metric metric)
{
    for (int i = 0; i < m->count; i++) {
        bf_candidate *c = m->sorted[i];
        for (size_t j = 0; j < m->tally_size; j++)
            c->tally[j] += m->tallies[(size_t)i * m->tally_size + j];
        c->score = bf_tally_score(m->s->net, metric, c->tally);
    }
}

bf_status bf_candidates_measure_lists(bf_searching *s, const char *stage,
                                      const bf_candidates *lists, int count,
                                      const bf_samples *samples, bf_metric metric, double share,
                                      bool *done)
{
    measuring *all;
    bf_jobs jobs = {0};
    BF_ALLOC(s->arena, all, count, s->err);
    for (int i = 0; i < count; i++) {
        all[i].s = s;
        BF_TRY(add_jobs(&all[i], stage, &lists[i], samples, metric, &jobs));
    }
    BF_TRY(bf_jobs_run(s, stage, &jobs, share, collect, all));
    for (int i = 0; i < count; i++) {
        done[i] = all[i].collected == job_count(&all[i]);
        s->cut_short |= !done[i];
        if (done[i])
            score(&all[i], metric);
    }
    return BF_OK;
}

bf_status bf_candidates_foresee(bf_searching *s, const char *stage, const bf_candidates *list,
                                const bf_samples *samples, bf_metric metric, bf_need need)
{
    bf_jobs jobs = {0};
    BF_TRY(add_jobs(&(measuring){.s = s}, stage, list, samples, metric, &jobs));
    return bf_dispatch_foresee(s->in->dispatch, jobs.jobs, jobs.count, need, s->err);
}

bf_status bf_candidates_measure(bf_searching *s, const char *stage, const bf_candidates *list,
                                const bf_samples *samples, bf_metric metric, double share,
                                bool *done)
{
    return bf_candidates_measure_lists(s, stage, list, 1, samples, metric, share,
                                       done ? done : &(bool){false});
}
