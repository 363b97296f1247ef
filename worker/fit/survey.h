/* A layer's statistics as interim blobs, for the jobs that round it in a format each. */
#ifndef BF_SURVEY_H
#define BF_SURVEY_H

#include "common/wire/blobs.h"
#include "worker/fit/statistics.h"

/* Which matrices are wanted besides the mean. The covariance stands in for a missing factor. */
typedef struct {
    bool covariance, factor;
} bf_survey_contents;

/* Packs the hashes of the blobs, first the one to load from. Allocates in `arena`. */
bf_status bf_survey_save(const bf_statistics *statistics, bf_survey_contents wanted,
                         const bf_blobs *blobs, bf_arena *arena, bf_buffer *hashes, bf_error *err);

/* Fills an outline. Allocates in `arena`. */
bf_status bf_survey_load(const bf_blobs *blobs, const bf_hash *hash, bf_survey_contents wanted,
                         bf_arena *arena, bf_statistics *statistics, bf_error *err);

#endif
