/* Reads back what tracing jobs kept, one layer at a time. */
#ifndef BF_PLAYBACK_H
#define BF_PLAYBACK_H

#include "worker/jobs/work.h"

/* Starts as {0}. */
typedef struct {
    bf_work *work;
    size_t part_count;         /* 0 if the job has no trace */
    const bf_hash *parts;      /* [layer][part] */
    const bf_hash *next, *end; /* of the layer being read */
    bf_buffer *loaded;         /* with room for all of a layer's parts */
    size_t loaded_count;
    size_t usual;          /* how many values a part of the layer has, on average */
    size_t current, taken; /* a loaded part, and how many of its values are gone */
} bf_playback;

/* `trace` may be NULL. */
void bf_playback_spec(const bf_hash *trace, bf_buffer *spec);

/* Takes that from the job's spec. Close the playback even on failure. */
bf_status bf_playback_open(bf_work *work, bf_playback *playback);
void bf_playback_close(bf_playback *playback);

/* Lets a remote worker fetch the layer meanwhile. */
void bf_playback_foresee(const bf_playback *playback, int layer);

/* The layer has about so many values in all. */
void bf_playback_seek(bf_playback *playback, int layer, size_t count);
bf_status bf_playback_read(bf_playback *playback, float *values, size_t count);

/* The same without a copy. The first loads at least the next so many values. The second gives out
 * some that lie in one part, as a shard's do. They may be changed, and last until a load at which
 * they are not among the latest `kept`. */
bf_status bf_playback_load(bf_playback *playback, size_t count, size_t kept);
bf_status bf_playback_take(bf_playback *playback, size_t count, float **values);

#endif
