/* A few preprocessed samples: the unit in which data reaches the engine. */
#ifndef BF_SHARD_H
#define BF_SHARD_H

#include "common/base/hash.h"
#include "common/quant/net.h"

typedef struct {
    int samples; /* real ones; repeats of them fill the last run of a fixed batch */
    int runs;
    void **inputs;       /* for each input of the graph, its tensor for one run after another */
    int64_t label_count; /* for each sample; 0 without labels */
    uint8_t *flags;      /* of padding.h, for one sample after another; NULL if the net has none */
    int64_t *labels;     /* a negative label is not scored */
} bf_shard;

/* What one sample takes: in one input, and in all of them. */
size_t bf_shard_input_bytes(const bf_net *net, int input);
size_t bf_shard_sample_bytes(const bf_net *net);

/* Of one sample's inputs. Runs on disk depend on it. */
bf_hash bf_shard_hash_sample(const bf_net *net, const bf_shard *shard, size_t sample);

/* Whatever these allocate is in `arena`. bf_shard_create leaves the samples for the caller to
 * write, each input's one after another, and bf_shard_fill then completes the last run. */
bf_status bf_shard_create(const bf_net *net, int samples, int64_t label_count, bf_arena *arena,
                          bf_shard *out, bf_error *err);
void bf_shard_fill(const bf_net *net, bf_shard *shard);
void bf_shard_pack(const bf_net *net, const bf_shard *shard, bf_buffer *out);
bf_status bf_shard_unpack(const bf_net *net, bf_span bytes, bf_arena *arena, bf_shard *out,
                          bf_error *err);

#endif
