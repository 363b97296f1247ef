/* Reads back what tracing jobs kept, one layer at a time. */
#ifndef BF_PLAYBACK_H
#define BF_PLAYBACK_H

#include "worker/jobs/work.h"

/* Starts as {0}. */
typedef struct {
    const bf_work *work;
    size_t part_count;         /* 0 if the job has no trace */
    const bf_hash *parts;      /* [layer][part] */
    const bf_hash *next, *end; /* of the layer being read */
    bf_buffer bytes;
    bf_span rest;
} bf_playback;

/* `trace` may be NULL. */
void bf_playback_spec(const bf_hash *trace, bf_buffer *spec);

/* Takes that from the job's spec. Close the playback even on failure. */
bf_status bf_playback_open(bf_work *work, bf_playback *playback);
void bf_playback_close(bf_playback *playback);

void bf_playback_seek(bf_playback *playback, int layer);
bf_status bf_playback_read(bf_playback *playback, float *values, size_t count);

#endif
