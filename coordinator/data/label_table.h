/* One label for each sample, from a CSV. */
#ifndef BF_LABEL_TABLE_H
#define BF_LABEL_TABLE_H

#include "coordinator/data/listing.h"

enum { BF_MAX_LABEL_TABLE = 256 << 20 };

/* Rows name their files where `text` does so and each file is one sample, and else are in the
 * samples' order, which *by_name tells. Fills `labels`. Errors do not name the table's path. */
bf_status bf_label_table_parse(const bf_buffer *text, const bf_listing *listing, size_t samples,
                               int64_t *labels, bool *by_name, bf_error *err);

/* Whether `text` is a whole number, such as "7" or "7.0". */
bool bf_label_parse(const char *text, int64_t *label);

#endif
