/* Inside dispatch: notes what was asked for when, and what it took. That only serves to replay the
 * search on more cores; see docs/formats.md. */
#ifndef BF_RECORDING_H
#define BF_RECORDING_H

#include "coordinator/dispatch/queue.h"

/* Starts as zero but for the first two. */
typedef struct {
    bf_store *store;
    bf_parallel *coordinator; /* may be NULL */
    int batch_count, sequel_count;
    /* Of this stretch of the coordinator's work: */
    double seconds;
    bf_buffer steps;
} bf_recording;

void bf_recording_clear(bf_recording *recording);

/* For bf_client_options. */
bf_status bf_recording_job(void *store, bf_span spec, bf_effort effort, bf_error *err);

/* A stretch of the coordinator's work begins, or starts afresh, when it stops waiting. */
void bf_recording_resume(bf_recording *recording);

void bf_recording_foreseen(bf_recording *recording, const bf_queue *queue);

/* Gives the sequel a number. */
bf_status bf_recording_awaited(bf_recording *recording, const bf_hash *keys, size_t count,
                               int *number, bf_error *err);

/* These end the stretch: it led to a batch, or was a sequel. */
bf_status bf_recording_batch(bf_recording *recording, const char *stage, const bf_queue *queue,
                             bf_error *err);
bf_status bf_recording_sequel(bf_recording *recording, int number, bf_error *err);

#endif
