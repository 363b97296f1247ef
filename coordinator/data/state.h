/* Inside bf_data. */
#ifndef BF_DATA_STATE_H
#define BF_DATA_STATE_H

#include "coordinator/data/labels.h"
#include "coordinator/data/source.h"

/* Whether an input has been the same in every sample that was read. */
typedef struct {
    bool varies;
    size_t size;
    void *first; /* NULL until a sample is read */
} bf_variation;

struct bf_data {
    bf_arena arena;
    bf_log log;
    bf_preprocessing preprocessing;
    bf_listing listing;
    bf_source *source;
    bf_labels *labels;
    int input_count, batch;
    bf_feed *feeds;
    bf_shape *shapes;
    unsigned *ragged;
    const char *mask;      /* the name of one that has hidden a position */
    bf_sample_range *seen; /* for each input, over all that has been read */
    bf_variation *variations;
    size_t first_read;
    bool several_read;
    bool refuse_non_finite, warned_non_finite;
};

#endif
