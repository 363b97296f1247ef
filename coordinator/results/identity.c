#include "coordinator/results/identity.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/util.h"

/* Runs on disk depend on SPREAD_SAMPLES and on the order in which things are hashed. */
enum { SPREAD_SAMPLES = 64, LARGE_SET = 4096 };

/* Read at a time, and hashed side by side. */
enum { WAVE_SAMPLES = 64, WAVE_BYTES = 4 << 20 };

static void chain(bf_hash *hash, const void *data, size_t size)
{
    *hash = bf_hash_chain(*hash, bf_hash_of((bf_span){data, size}));
}

bf_status bf_model_identify(const bf_graph *graph, const bf_hash *file, bf_model_identity *out,
                            bf_error *err)
{
    /* Each is hashed once, however many nodes read it. */
    bf_hash *hashes = calloc((size_t)graph->value_count + 1, sizeof *hashes);
    if (!hashes)
        return BF_NO_MEMORY(err);
    *out = (bf_model_identity){.file = *file};
    for (int i = 0; i < graph->node_count; i++) {
        for (int j = 0; j < graph->nodes[i].input_count; j++) {
            int value = graph->nodes[i].inputs[j];
            const bf_tensor *constant = bf_graph_constant(graph, value);
            if (!constant)
                continue;
            if (bf_hash_equal(&hashes[value], &(bf_hash){0}))
                hashes[value] = bf_hash_of((bf_span){constant->data, bf_tensor_bytes(constant)});
            bf_graph_page_out(graph, constant);
            out->constants = bf_hash_chain(out->constants, hashes[value]);
        }
    }
    free(hashes);
    return BF_OK;
}

bool bf_model_identity_equal(const bf_model_identity *a, const bf_model_identity *b)
{
    return bf_hash_equal(&a->file, &b->file) && bf_hash_equal(&a->constants, &b->constants);
}

typedef struct {
    const bf_net *net;
    int count;
    size_t indices[WAVE_SAMPLES];
    bf_shard shard;
    bf_hash hashes[WAVE_SAMPLES];
} wave;

static void hash_sample(void *user, size_t sample, size_t end)
{
    (void)end;
    wave *w = user;
    w->hashes[sample] = bf_shard_hash_sample(w->net, &w->shard, sample);
}

static bf_status hash_wave(bf_data *data, bf_parallel *cores, wave *w, bf_error *err)
{
    bf_arena arena = {0};
    bf_status status = bf_data_read(data, w->net, w->indices, w->count, &arena, &w->shard, err);
    if (status == BF_OK)
        bf_parallel_for(cores, &(bf_loop){(size_t)w->count, 1, INFINITY, hash_sample, w});
    bf_arena_clear(&arena);
    return status;
}

bf_status bf_data_identify(bf_data *data, const bf_net *net, size_t used, bf_parallel *cores,
                           const bf_log *log, const volatile sig_atomic_t *interrupted,
                           bf_data_identity *out, bf_error *err)
{
    uint64_t count = bf_data_count(data);
    size_t stride = BF_CEIL_DIV(count, SPREAD_SAMPLES);
    const int most = (int)BF_CLAMP(WAVE_BYTES / (1 + bf_shard_sample_bytes(net)), 1, WAVE_SAMPLES);
    *out = (bf_data_identity){.has_whole = used == 0 || count <= BF_MAX(used, (size_t)LARGE_SET)};
    chain(&out->spread, &count, sizeof count);
    for (size_t next = 0; next < count;) {
        if (*interrupted)
            return BF_FAIL(err, BF_STOPPED, "interrupted");
        bf_log_progress(log, "checking the data", next, count);
        wave w = {.net = net};
        for (; w.count < most && next < count; next += out->has_whole ? 1 : stride)
            w.indices[w.count++] = next;
        BF_TRY(hash_wave(data, cores, &w, err));
        for (int i = 0; i < w.count; i++) {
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
