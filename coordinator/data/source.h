/* Where samples come from, before any preprocessing: arrays or images. */
#ifndef BF_SOURCE_H
#define BF_SOURCE_H

#include "common/base/thread_pool.h"
#include "coordinator/data/feed.h"
#include "coordinator/data/listing.h"

typedef struct bf_source bf_source;

struct bf_source {
    size_t count;    /* samples; at least one */
    size_t shortest; /* the first of those with the fewest elements */
    /* *out is valid until the next call, and *file is the path that it came from. */
    bf_status (*read)(bf_source *source, size_t sample, int input, bf_tensor *out,
                      const char **file, bf_error *err);
    bf_status (*remember)(bf_source *source, bf_parallel *cores, bf_error *err); /* may be NULL */
    void (*forget)(bf_source *source);                                           /* the same */
    void (*close)(bf_source *source);                                            /* may be NULL */
};

/* All of it must outlive the source. */
typedef struct {
    const bf_listing *listing;
    bf_feed *feeds;
    int feed_count;
    const bf_preprocessing *preprocessing;
    const bf_log *log;
    bf_arena *arena;
} bf_source_request;

/* Both fit the feeds to what they find. *out is in the arena, and must be closed once it is set,
 * even if the call then fails. */
bf_status bf_source_open_arrays(const bf_source_request *request, bf_source **out, bf_error *err);
bf_status bf_source_open_images(const bf_source_request *request, bf_source **out, bf_error *err);

#endif
