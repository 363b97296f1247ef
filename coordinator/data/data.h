/* The user's samples and labels, read on demand and preprocessed for a model. */
#ifndef BF_DATA_H
#define BF_DATA_H

#include "common/base/log.h"
#include "common/base/thread_pool.h"
#include "common/quant/shard.h"

enum { BF_MAX_CHANNEL_VALUES = 64 };

typedef enum { BF_LAYOUT_AUTO, BF_LAYOUT_NCHW, BF_LAYOUT_NHWC } bf_data_layout;

/* All zero changes nothing. */
typedef struct {
    double scale; /* 0 for none */
    int mean_count, std_count;
    double mean[BF_MAX_CHANNEL_VALUES], std[BF_MAX_CHANNEL_VALUES];
    bool bgr;
    int resize; /* an image's short side, before the centre crop */
    bf_data_layout layout;
} bf_preprocessing;

/* The options that give this preprocessing, such as "--scale 1/255 --bgr"; "" for none. NULL when
 * memory runs out. */
const char *bf_preprocessing_words(const bf_preprocessing *preprocessing, bf_arena *arena);

typedef struct bf_data bf_data;

/* Matches the data at `path` to the inputs of the portable graph. `labels` may be NULL. The caller
 * owns *out, which does not refer to `graph`, and keeps a copy of `log` for what reading finds. */
bf_status bf_data_open(const char *path, const char *labels, const bf_preprocessing *preprocessing,
                       const bf_graph *graph, const bf_log *log, bf_data **out, bf_error *err);
void bf_data_close(bf_data *data);

/* Samples; at least one. */
size_t bf_data_count(const bf_data *data);

/* The samples in one run of the model: 1, or its fixed batch. */
int bf_data_batch(const bf_data *data);

/* The shape of each of the graph's inputs, for one run: that of the longest sample on each axis. */
const bf_shape *bf_data_shapes(const bf_data *data);

/* For each input, a bit for each axis along which samples differ in length. */
const unsigned *bf_data_ragged(const bf_data *data);
bool bf_data_is_ragged(const bf_data *data);

/* Gives two sets for one model the same shapes, as far as only their lengths differ. */
void bf_data_match(bf_data *a, bf_data *b);

/* The sample with the fewest elements, its file, and the shapes of a run of it alone. */
bf_status bf_data_shortest(bf_data *data, size_t *sample, const char **file, bf_shape *shapes,
                           bf_error *err);

/* Labels for each sample; 0 without labels. */
int64_t bf_data_label_count(const bf_data *data);

/* Makes reading a NaN or plus infinity bad input, where it is otherwise a warning. Minus infinity
 * stays a warning, since attention masks hold it. For whoever measures error on the samples. */
void bf_data_require_finite(bf_data *data);

/* Until they are forgotten, as many images as fit in a fixed amount of memory are decoded only
 * once, on those cores, which must last as long. */
bf_status bf_data_remember(bf_data *data, bf_parallel *cores, bf_error *err);
void bf_data_forget(bf_data *data);

/* Reads the given samples, in that order, filled up to the net's shapes. Ascending indices
 * are the fastest. The shard is allocated in `arena`. */
bf_status bf_data_read(bf_data *data, const bf_net *net, const size_t *indices, int count,
                       bf_arena *arena, bf_shard *out, bf_error *err);

/* The same without labels. */
bf_status bf_data_read_inputs(bf_data *data, const bf_net *net, const size_t *indices, int count,
                              bf_arena *arena, bf_shard *out, bf_error *err);

/* Samples that are read as shards, several at once. */
typedef struct {
    bf_data *data;
    const bf_net *net;
    const size_t *indices;
    size_t count, shard_size;
    /* Before each shard, in order, with the count of the samples before it. It may end the reading.
     */
    bf_status (*announce)(void *user, size_t done, bf_error *err);
    /* On any thread. The shard lasts until this returns. */
    bf_status (*visit)(void *user, size_t index, const bf_shard *shard, bf_error *err);
    void *user;
} bf_shard_stream;

bf_status bf_data_stream(bf_shard_stream stream, bf_parallel *cores, bf_error *err);

/* Of the samples read so far: warns of each input that has been the same in all of them, and says
 * if a mask has hidden any padding. */
void bf_data_remark(const bf_data *data);

/* Whether what has been read so far is 0..255 data that reached a float input unchanged. */
bool bf_data_looks_raw(const bf_data *data);

/* Warns if it is, and the model's `top1` on it (NAN without labels) is near chance. */
void bf_data_warn_if_raw(const bf_data *data, const bf_net *net, double top1, const bf_log *log);

#endif
