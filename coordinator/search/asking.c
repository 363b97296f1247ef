/* Hands lists of jobs to the dispatcher, within the time limit. */
#include <stdarg.h>
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/util.h"
#include "coordinator/search/state.h"

bf_status bf_jobs_add(bf_searching *s, bf_jobs *jobs, bf_buffer *spec, const char *format, ...)
{
    char name[256];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    bf_job job = {bf_arena_printf(s->arena, "%s", name),
                  {bf_arena_copy(s->arena, spec->data, spec->size), spec->size}};
    bool failed = spec->failed || !job.name || !job.spec.data;
    bf_buffer_clear(spec);
    if (failed)
        return BF_NO_MEMORY(s->err);
    BF_APPEND(s->arena, jobs->jobs, jobs->count, job, s->err);
    return BF_OK;
}

bf_status bf_jobs_run(bf_searching *s, const char *stage, const bf_jobs *jobs, double share,
                      bf_status (*collect)(void *user, size_t job, bf_span result, bf_error *err),
                      void *user)
{
    bf_batch batch = {stage, jobs->count, jobs->jobs, collect, user, 0};
    if (share > 0 && s->options->deadline > 0) {
        double now = bf_clock_now();
        batch.deadline = now + share * BF_MAX(s->options->deadline - now, 0);
    }
    return jobs->count ? bf_dispatch_run(s->in->dispatch, &batch, s->err) : BF_OK;
}
