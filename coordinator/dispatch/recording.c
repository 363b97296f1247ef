#include "coordinator/dispatch/recording.h"

#include <stdio.h>

#include "common/wire/pack.h"
#include "worker/jobs/job.h"

#define SECTION "sharing"
#define SEQUEL "sequel"
enum { VERSION = 2 };

/* What a step of the coordinator's work ends with, unless that is a sequel's number. */
enum { SURE = -1, GUESSED = -2, NOTHING = -3 };

void bf_recording_clear(bf_recording *recording)
{
    bf_buffer_clear(&recording->steps);
}

static void pack_effort(bf_effort effort, bf_buffer *out)
{
    bf_pack_real(out, effort.shared);
    bf_pack_real(out, effort.span);
}

bf_status bf_recording_job(void *store, bf_span spec, bf_effort effort, bf_error *err)
{
    const bf_hash job = bf_job_key(spec);
    bf_buffer record = {0};
    bf_pack_int(&record, VERSION);
    pack_effort(effort, &record);
    bf_status status = bf_buffer_check(&record, err);
    if (status == BF_OK)
        status =
            bf_store_set(store, SECTION, bf_hash_format(&job).text, bf_buffer_span(&record), err);
    bf_buffer_clear(&record);
    return status;
}

static bf_effort lap(const bf_recording *recording)
{
    return recording->coordinator ? bf_parallel_lap(recording->coordinator) : (bf_effort){0};
}

void bf_recording_resume(bf_recording *recording)
{
    lap(recording);
}

static void end_step(bf_recording *recording, int kind, const bf_hash *keys, size_t count)
{
    const bf_effort effort = lap(recording);
    bf_buffer *out = &recording->steps;
    if (out->size == 0)
        bf_pack_int(out, VERSION);
    recording->seconds += effort.work;
    bf_pack_real(out, effort.work);
    pack_effort(effort, out);
    bf_pack_int(out, kind);
    bf_pack_bytes(out, keys, count * sizeof *keys);
}

void bf_recording_foreseen(bf_recording *recording, const bf_queue *queue)
{
    end_step(recording, queue->need == BF_GUESSED ? GUESSED : SURE, queue->keys, queue->count);
}

bf_status bf_recording_awaited(bf_recording *recording, const bf_hash *keys, size_t count,
                               int *number, bf_error *err)
{
    *number = recording->sequel_count++;
    end_step(recording, *number, keys, count);
    /* Should one never run, an earlier search's sequel of that number must not pass for it. */
    return *number == 0 ? bf_store_forget(recording->store, SECTION, SEQUEL, err) : BF_OK;
}

static bf_status end_stretch(bf_recording *recording, const char *kind, int number, double *seconds,
                             bf_error *err)
{
    char key[32];
    snprintf(key, sizeof key, "%s %d", kind, number);
    end_step(recording, NOTHING, &(bf_hash){0}, 0);
    bf_status status = bf_buffer_check(&recording->steps, err);
    if (status == BF_OK)
        status =
            bf_store_set(recording->store, SECTION, key, bf_buffer_span(&recording->steps), err);
    bf_buffer_truncate(&recording->steps, 0);
    *seconds = recording->seconds;
    recording->seconds = 0;
    return status;
}

bf_status bf_recording_batch(bf_recording *recording, const char *stage, const bf_queue *queue,
                             bf_error *err)
{
    bf_batch_trace step = {
        .number = recording->batch_count++,
        .stage = stage,
        .jobs = queue->keys,
        .job_count = queue->count,
        .reused_count = queue->reused,
    };
    BF_TRY(end_stretch(recording, "batch", step.number, &step.serial_seconds, err));
    return bf_store_trace(recording->store, &step, err);
}

bf_status bf_recording_sequel(bf_recording *recording, int number, bf_error *err)
{
    return end_stretch(recording, SEQUEL, number, &(double){0}, err);
}
