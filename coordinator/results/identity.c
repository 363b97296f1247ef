#include "coordinator/results/identity.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"

/* Runs on disk depend on SPREAD_SAMPLES and on the order in which things are hashed. */
enum { SPREAD_SAMPLES = 64, LARGE_SET = 4096 };

/* Read at a time by a thread, and by all. */
enum { SHARD_SAMPLES = 16, SHARD_BYTES = 1 << 20, WAVE_SAMPLES = 1024 };

static void chain(bf_hash *hash, const void *data, size_t size)
{
    *hash = bf_hash_chain(*hash, bf_hash_of((bf_span){data, size}));
}

typedef struct {
    const bf_graph *graph;
    const bf_mapping *file;
    bf_hash *hashes; /* the file's, and then one for each value */
} hashing;

static void hash_part(void *user, size_t index, size_t end)
{
    (void)end;
    const hashing *h = user;
    if (index == 0) {
        h->hashes[0] = bf_hash_of(bf_mapping_bytes(h->file));
        bf_mapping_page_out(h->file);
        return;
    }
    const bf_tensor *constant = bf_graph_constant(h->graph, (int)index - 1);
    if (!constant)
        return;
    h->hashes[index] = bf_hash_of((bf_span){constant->data, bf_tensor_bytes(constant)});
    bf_graph_page_out(h->graph, constant);
}

bf_status bf_model_identify(const bf_graph *graph, const bf_mapping *file, bf_parallel *cores,
                            bf_model_identity *out, bf_error *err)
{
    const size_t count = (size_t)graph->value_count + 1;
    hashing h = {graph, file, calloc(count, sizeof *h.hashes)};
    if (!h.hashes)
        return BF_NO_MEMORY(err);
    bf_parallel_for(cores, &(bf_loop){count, 1, INFINITY, hash_part, &h});
    *out = (bf_model_identity){.file = h.hashes[0]};
    for (const bf_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (const int *input = node->inputs; input < node->inputs + node->input_count; input++)
            if (bf_graph_constant(graph, *input))
                out->constants = bf_hash_chain(out->constants, h.hashes[1 + *input]);
    free(h.hashes);
    return BF_OK;
}

bool bf_model_identity_equal(const bf_model_identity *a, const bf_model_identity *b)
{
    return bf_hash_equal(&a->file, &b->file) && bf_hash_equal(&a->constants, &b->constants);
}

typedef struct {
    bf_shard_stream stream;
    const bf_log *log;
    const volatile sig_atomic_t *interrupted;
    size_t indices[WAVE_SAMPLES];
    bf_hash hashes[WAVE_SAMPLES];
} wave;

static bf_status announce(void *user, size_t done, bf_error *err)
{
    const wave *w = user;
    bf_log_progress(w->log, "checking the data", w->indices[done], bf_data_count(w->stream.data));
    return *w->interrupted ? BF_FAIL(err, BF_STOPPED, "interrupted") : BF_OK;
}

static bf_status hash_samples(void *user, size_t index, const bf_shard *shard, bf_error *err)
{
    (void)err;
    wave *w = user;
    for (size_t i = 0; i < (size_t)shard->samples; i++)
        w->hashes[index * w->stream.shard_size + i] = bf_shard_hash_sample(w->stream.net, shard, i);
    return BF_OK;
}

bf_status bf_data_identify(bf_data *data, const bf_net *net, size_t used, bf_parallel *cores,
                           const bf_log *log, const volatile sig_atomic_t *interrupted,
                           bf_data_identity *out, bf_error *err)
{
    uint64_t count = bf_data_count(data);
    size_t stride = BF_CEIL_DIV(count, SPREAD_SAMPLES);
    const size_t size = BF_CLAMP(SHARD_BYTES / (1 + bf_shard_sample_bytes(net)), 1, SHARD_SAMPLES);
    *out = (bf_data_identity){.has_whole = used == 0 || count <= BF_MAX(used, (size_t)LARGE_SET)};
    chain(&out->spread, &count, sizeof count);
    for (size_t next = 0; next < count;) {
        wave w = {{data, net, w.indices, 0, size, announce, hash_samples, &w},
                  log,
                  .interrupted = interrupted};
        for (; w.stream.count < WAVE_SAMPLES && next < count; next += out->has_whole ? 1 : stride)
            w.indices[w.stream.count++] = next;
        BF_TRY(bf_data_stream(w.stream, cores, err));
        for (size_t i = 0; i < w.stream.count; i++) {
            chain(&out->whole, &w.hashes[i], sizeof *w.hashes);
            if (w.indices[i] % stride == 0)
                chain(&out->spread, &w.hashes[i], sizeof *w.hashes);
        }
    }
    return BF_OK;
}

bool bf_data_identity_equal(const bf_data_identity *a, const bf_data_identity *b)
{
    return bf_hash_equal(&a->spread, &b->spread) &&
           (!a->has_whole || !b->has_whole || bf_hash_equal(&a->whole, &b->whole));
}
