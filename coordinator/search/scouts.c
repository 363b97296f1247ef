/* A scout runs stages of a search ahead of their time, sure or guessing that they will be wanted.
 * Unless it is joined, all that it leaves is results in the store, so nothing depends on how far it
 * gets.
 *
 * It never waits. Where a stage asks for jobs, they are foreseen and the stage is abandoned. Once
 * they are done, the stage starts again from its beginning, and this time gets past them. */
#include "coordinator/search/state.h"
#include "worker/jobs/job.h"

struct bf_scout {
    struct bf_scout *next;
    bf_searching s;
    bf_search_inputs quiet;
    bf_arena arena;
    bf_error err;
    bf_search_stage *const *stages; /* those that are left */
    int awaited_count;
    bf_hash *awaited; /* one for each list of jobs */
    bf_jobs unasked;  /* those that no batch has had */
};

/* A real failure is for the search to meet again. */
static void go_on(void *user)
{
    bf_scout *scout = user;
    while (*scout->stages && (*scout->stages)(&scout->s) == BF_OK)
        scout->stages++;
}

bf_status bf_scout_send(bf_searching *s, bf_need need, bf_scout_set_up *set_up, const void *user,
                        bf_search_stage *const *stages)
{
    bf_scout *scout;
    BF_ALLOC(s->arena, scout, 1, s->err);
    *scout = (bf_scout){s->scouts, *s, *s->in, .stages = stages};
    s->scouts = scout;
    scout->quiet.log = NULL;
    bf_searching *own = &scout->s;
    own->in = &scout->quiet;
    own->arena = &scout->arena;
    own->err = &scout->err;
    own->scouts = NULL;
    own->as_scout = scout;
    own->guesses = need == BF_GUESSED;
    if ((set_up ? set_up(user, s->net, own) : bf_search_take_net(own, s->net)) == BF_OK)
        go_on(scout);
    return BF_OK;
}

static bool has_awaited(const bf_scout *scout, const bf_hash *list)
{
    for (int i = 0; i < scout->awaited_count; i++)
        if (bf_hash_equal(&scout->awaited[i], list))
            return true;
    return false;
}

/* It stops even for results that are there already, so that a replay sees what it depends on. */
bf_status bf_scout_ask(bf_searching *own, const bf_jobs *jobs, bf_collector *collect, void *user)
{
    bf_scout *scout = own->as_scout;
    bf_hash list = {0};
    for (size_t i = 0; i < jobs->count; i++)
        list = bf_hash_chain(list, bf_job_key(jobs->jobs[i].spec));
    if (has_awaited(scout, &list))
        return bf_jobs_collect(own, jobs, collect, user);
    BF_APPEND(own->arena, scout->awaited, scout->awaited_count, list, own->err);
    for (size_t i = 0; i < jobs->count; i++)
        BF_APPEND(own->arena, scout->unasked.jobs, scout->unasked.count, jobs->jobs[i], own->err);
    BF_TRY(bf_jobs_foresee(own, jobs));
    BF_TRY(bf_dispatch_await(own->in->dispatch, jobs->jobs, jobs->count, (bf_sequel){go_on, scout},
                             own->err));
    return BF_STOPPED;
}

/* Each batch ends with the scout's sequel, which may name more jobs. */
bf_status bf_scout_join(bf_searching *s, const char *stage, const bf_searching **out)
{
    bf_scout *scout = s->scouts;
    while (scout->unasked.count > 0) {
        const bf_jobs jobs = scout->unasked;
        scout->unasked = (bf_jobs){0};
        BF_TRY(bf_jobs_run(s, stage, &jobs, 0, bf_jobs_ignore, NULL));
    }
    *out = *scout->stages ? NULL : &scout->s;
    return BF_OK;
}

void bf_search_forget_foreseen(bf_searching *s, bf_need most)
{
    bf_dispatch_forget(s->in->dispatch, most);
    for (; s->scouts; s->scouts = s->scouts->next)
        bf_arena_clear(&s->scouts->arena);
}
