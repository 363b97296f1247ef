/* Hands lists of jobs to the dispatcher, within the time limit. */
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "coordinator/search/state.h"
#include "worker/jobs/job.h"

double bf_search_deadline(const bf_searching *s, double share)
{
    double now = bf_clock_now(), end = s->options->deadline;
    return share > 0 && end > 0 ? now + share * BF_MAX(end - now, 0) : 0;
}

bool bf_search_is_late(bf_searching *s, double deadline)
{
    bool late = bf_clock_is_past(deadline);
    s->cut_short |= late;
    return late;
}

bf_status bf_jobs_add(bf_searching *s, bf_jobs *jobs, bf_buffer *spec, const char *format, ...)
{
    char name[256];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    bf_job job = {bf_arena_printf(s->arena, "%s", name),
                  {bf_arena_copy(s->arena, spec->data, spec->size), spec->size},
                  0};
    bool failed = spec->failed || !job.name || !job.spec.data;
    bf_buffer_clear(spec);
    if (failed)
        return BF_NO_MEMORY(s->err);
    BF_APPEND(s->arena, jobs->jobs, jobs->count, job, s->err);
    return BF_OK;
}

void bf_jobs_weigh(bf_jobs *jobs, double work)
{
    jobs->jobs[jobs->count - 1].work = work;
}

static bf_status count_unfinished(bf_searching *s, const bf_jobs *jobs, size_t *count)
{
    *count = 0;
    for (size_t i = 0; i < jobs->count; i++) {
        bf_hash key = bf_job_key(jobs->jobs[i].spec);
        bool found;
        BF_TRY(bf_store_get_result(s->in->store, &key, NULL, &found, s->err));
        *count += !found;
    }
    return BF_OK;
}

bool bf_supply_is_whole(const bf_searching *s, bf_span result)
{
    bool whole = true;
    for (bf_reader in = {.rest = result}; whole && in.rest.size > 0;) {
        bf_hash blob = bf_unpack_hash(&in);
        whole = !in.failed && bf_store_has(s->in->store, &blob);
    }
    return whole;
}

static bf_status forget_if_dropped(bf_searching *s, const bf_job *job)
{
    bf_hash key = bf_job_key(job->spec);
    bf_buffer result = {0};
    bool found;
    bf_status status = bf_store_get_result(s->in->store, &key, &result, &found, s->err);
    const bool whole = bf_supply_is_whole(s, bf_buffer_span(&result));
    bf_buffer_clear(&result);
    return status != BF_OK || whole ? status : bf_store_forget_result(s->in->store, &key, s->err);
}

bf_status bf_jobs_ignore(void *user, size_t job, bf_span result, bf_error *err)
{
    (void)user, (void)job, (void)result, (void)err;
    return BF_OK;
}

/* Afterwards the supply is at hand, unless time ran out. */
static bf_status restock(bf_searching *s, bf_supply *supply, double share)
{
    size_t unfinished;
    for (size_t i = 0; i < supply->jobs.count; i++)
        BF_TRY(forget_if_dropped(s, &supply->jobs.jobs[i]));
    BF_TRY(count_unfinished(s, &supply->jobs, &unfinished));
    if (unfinished) {
        BF_TRY(bf_jobs_run(s, supply->stage, &supply->jobs, share, bf_jobs_ignore, NULL));
        BF_TRY(count_unfinished(s, &supply->jobs, &unfinished));
    }
    supply->at_hand = unfinished == 0;
    return BF_OK;
}

bf_status bf_supply_run(bf_searching *s, bf_supply *supply, double share, bf_collector *collect,
                        void *user)
{
    size_t before, after;
    BF_TRY(count_unfinished(s, &supply->jobs, &before));
    BF_TRY(bf_jobs_run(s, supply->stage, &supply->jobs, share, collect, user));
    BF_TRY(count_unfinished(s, &supply->jobs, &after));
    supply->at_hand = before == supply->jobs.count && after == 0;
    return BF_OK;
}

bool bf_search_looks_ahead(const bf_searching *s)
{
    return s->options->deadline <= 0;
}

bool bf_search_hurries(const bf_searching *s)
{
    /* The workers may hold three forms of the model at once. */
    const int64_t most_weights = 32 << 20;
    return bf_search_looks_ahead(s) && s->in->many_workers && s->weights <= most_weights;
}

bool bf_search_is_small(const bf_searching *s)
{
    return s->weights <= 2 << 20;
}

/* If that runs out of time, the jobs' own deadline has passed too. */
static bf_status secure_supply(bf_searching *s, const bf_jobs *jobs, double share)
{
    size_t unfinished = 0;
    if (jobs->supply)
        BF_TRY(count_unfinished(s, jobs, &unfinished));
    for (bf_supply *supply = jobs->supply; unfinished && supply; supply = supply->jobs.supply)
        if (!supply->at_hand)
            BF_TRY(restock(s, supply, share));
    return BF_OK;
}

bf_status bf_jobs_foresee(bf_searching *s, const bf_jobs *jobs)
{
    BF_TRY(secure_supply(s, jobs, 0));
    return bf_dispatch_foresee(s->in->dispatch, jobs->jobs, jobs->count,
                               s->guesses ? BF_GUESSED : BF_SURE, s->err);
}

typedef struct {
    const bf_searching *s;
    const bf_job *jobs;
    size_t index;
    bf_collector *collect;
    void *user;
} collecting;

static bf_status collect_one(const collecting *c)
{
    const bf_hash key = bf_job_key(c->jobs[c->index].spec);
    bf_buffer result = {0};
    bool found;
    bf_status status = bf_store_get_result(c->s->in->store, &key, &result, &found, c->s->err);
    if (status == BF_OK)
        status =
            found ? c->collect(c->user, c->index, bf_buffer_span(&result), c->s->err) : BF_STOPPED;
    bf_buffer_clear(&result);
    return status;
}

bf_status bf_jobs_collect(const bf_searching *s, const bf_jobs *jobs, bf_collector *collect,
                          void *user)
{
    for (size_t i = 0; i < jobs->count; i++)
        BF_TRY(collect_one(&(collecting){s, jobs->jobs, i, collect, user}));
    return BF_OK;
}

static void follow(void *user)
{
    collect_one(user);
}

bf_status bf_jobs_follow(bf_searching *s, const bf_jobs *jobs, bf_collector *collect, void *user)
{
    collecting *all;
    BF_ALLOC(s->arena, all, jobs->count, s->err);
    for (size_t i = 0; i < jobs->count; i++) {
        all[i] = (collecting){s, jobs->jobs, i, collect, user};
        BF_TRY(bf_dispatch_await(s->in->dispatch, &jobs->jobs[i], 1, (bf_sequel){follow, &all[i]},
                                 s->err));
    }
    return BF_OK;
}

/* What each thread has freed would stay its own, and add to the next stage's peak. In a small
 * search that matters less than the time to fault it in again. */
static void return_memory(const bf_searching *s)
{
    const long small_kilobytes = 96 << 10;
    struct rusage usage;
    if (bf_search_hurries(s))
        return;
    if (getrusage(RUSAGE_SELF, &usage) != 0 || usage.ru_maxrss > small_kilobytes)
        malloc_trim(0);
}

static void watch(void *outlook, double left)
{
    bf_outlook_advance(outlook, left, bf_clock_now());
}

bf_status bf_jobs_run(bf_searching *s, const char *stage, const bf_jobs *jobs, double share,
                      bf_collector *collect, void *user)
{
    stage = s->on_trial ? BF_EQUALISING_STAGE : stage;
    bf_batch batch = {stage, jobs->count, jobs->jobs, collect, user, bf_search_deadline(s, share),
                      watch, &s->outlook};
    BF_TRY(secure_supply(s, jobs, share));
    if (jobs->count == 0)
        return BF_OK;
    if (s->as_scout)
        return bf_scout_ask(s, jobs, collect, user);
    return_memory(s);
    double work = 0;
    for (size_t i = 0; i < jobs->count; i++)
        work += jobs->jobs[i].work;
    bf_outlook_begin(&s->outlook, work);
    BF_TRY(bf_dispatch_run(s->in->dispatch, &batch, s->err));
    return_memory(s);
    return BF_OK;
}
