#include "coordinator/dispatch/foresight.h"

#include "worker/jobs/job.h"

typedef struct bf_awaiting {
    struct bf_awaiting *next;
    bf_sequel sequel;
    int number;
    bf_hash *keys;
    size_t count, stored; /* the keys before this one have results */
} awaiting;

static bf_status copy_queue(bf_store *store, const bf_job *jobs, size_t count, bf_arena *arena,
                            bf_queue **out, bf_error *err)
{
    bf_job *copies;
    BF_ALLOC(arena, copies, count, err);
    for (size_t i = 0; i < count; i++) {
        const bf_span spec = jobs[i].spec;
        copies[i] = (bf_job){bf_arena_printf(arena, "%s", jobs[i].name),
                             {bf_arena_copy(arena, spec.data, spec.size), spec.size},
                             jobs[i].work};
        if (!copies[i].name || !copies[i].spec.data)
            return BF_NO_MEMORY(err);
    }
    BF_ALLOC(arena, *out, 1, err);
    return bf_queue_init(*out, copies, count, store, arena, err);
}

bf_status bf_foresight_add(bf_foresight *f, const bf_job *jobs, size_t count, bf_need need,
                           bf_error *err)
{
    bf_hub *hub = f->hub;
    bf_queue *queue;
    BF_TRY(copy_queue(hub->options.store, jobs, count, &f->arena, &queue, err));
    queue->need = need;
    pthread_mutex_lock(&hub->mutex);
    bf_hub_share_out(hub, queue);
    queue->next = hub->foreseen;
    hub->foreseen = queue;
    pthread_mutex_unlock(&hub->mutex);
    bf_hub_wake(hub);
    bf_recording_foreseen(f->recording, queue);
    return BF_OK;
}

bf_status bf_foresight_await(bf_foresight *f, const bf_job *jobs, size_t count, bf_sequel sequel,
                             bf_error *err)
{
    awaiting *own, **last = &f->awaiting;
    BF_ALLOC(&f->arena, own, 1, err);
    *own = (awaiting){.sequel = sequel, .count = count};
    BF_ALLOC(&f->arena, own->keys, count, err);
    for (size_t i = 0; i < count; i++)
        own->keys[i] = bf_job_key(jobs[i].spec);
    BF_TRY(bf_recording_awaited(f->recording, own->keys, count, &own->number, err));
    while (*last)
        last = &(*last)->next;
    *last = own;
    return BF_OK;
}

static bf_status count_stored(bf_store *store, awaiting *own, bf_error *err)
{
    for (bool found = true; found && own->stored < own->count; own->stored += found)
        BF_TRY(bf_store_get_result(store, &own->keys[own->stored], NULL, &found, err));
    return BF_OK;
}

bf_status bf_foresight_follow_up(bf_foresight *f, bf_error *err)
{
    for (awaiting **link = &f->awaiting, *own; (own = *link);) {
        BF_TRY(count_stored(f->hub->options.store, own, err));
        if (own->stored < own->count) {
            link = &own->next;
            continue;
        }
        *link = own->next;
        bf_recording_resume(f->recording);
        own->sequel.run(own->sequel.user);
        BF_TRY(bf_recording_sequel(f->recording, own->number, err));
    }
    return BF_OK;
}

void bf_foresight_forget(bf_foresight *f, bf_need most)
{
    bf_hub *hub = f->hub;
    pthread_mutex_lock(&hub->mutex);
    for (bf_queue **link = &hub->foreseen, *queue; (queue = *link);) {
        if (queue->need > most) {
            link = &queue->next;
            continue;
        }
        bf_hub_cancel(hub, queue);
        *link = queue->next;
    }
    const bool none_left = !hub->foreseen;
    pthread_mutex_unlock(&hub->mutex);
    bf_hub_wake(hub);
    f->awaiting = NULL;
    if (none_left)
        bf_arena_clear(&f->arena);
}
