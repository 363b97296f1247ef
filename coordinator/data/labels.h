/* The right class of each sample, or of each of its tokens or pixels. */
#ifndef BF_LABELS_H
#define BF_LABELS_H

#include "common/quant/net.h"
#include "coordinator/data/listing.h"

typedef struct bf_labels bf_labels;

/* Reads an .npy, an .npz or a table. If `path` is NULL or the listing's folder, labels come
 * from its subfolders, and *out is NULL where those are not classes. The caller owns *out. */
bf_status bf_labels_open(const char *path, const bf_listing *listing, size_t samples,
                         const bf_graph *graph, const bf_log *log, bf_labels **out, bf_error *err);
void bf_labels_close(bf_labels *labels);

/* Labels for each sample. */
int64_t bf_labels_width(const bf_labels *labels);

/* Refuses labels that the net's first output could never match, by their number or their value. */
bf_status bf_labels_check(const bf_labels *labels, const bf_net *net, bf_error *err);

bf_status bf_labels_read(bf_labels *labels, size_t sample, int64_t *out, bf_error *err);

#endif
