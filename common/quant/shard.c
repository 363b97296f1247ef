#include "common/quant/shard.h"

#include <limits.h>
#include <string.h>

#include "common/base/util.h"
#include "common/quant/palette.h"

size_t bf_shard_input_bytes(const bf_net *net, int input)
{
    const bf_graph *graph = net->graph;
    return bf_tensor_bytes(&graph->values[graph->inputs[input]].tensor) / (size_t)net->batch;
}

size_t bf_shard_sample_bytes(const bf_net *net)
{
    size_t bytes = 0;
    for (int i = 0; i < net->graph->input_count; i++)
        bytes += bf_shard_input_bytes(net, i);
    return bytes;
}

static size_t flag_bytes(const bf_net *net, int samples)
{
    return (size_t)samples * (size_t)net->padding.flag_count;
}

bf_hash bf_shard_hash_sample(const bf_net *net, const bf_shard *shard, size_t sample)
{
    bf_hash hash = {0};
    for (int i = 0; i < net->graph->input_count; i++) {
        const size_t size = bf_shard_input_bytes(net, i);
        const uint8_t *bytes = (const uint8_t *)shard->inputs[i] + sample * size;
        hash = bf_hash_chain(hash, bf_hash_of((bf_span){bytes, size}));
    }
    return hash;
}

bf_status bf_shard_create(const bf_net *net, int samples, int64_t label_count, bf_arena *arena,
                          bf_shard *out, bf_error *err)
{
    bf_shard shard = {.samples = samples, .label_count = label_count};
    shard.runs = (int)BF_CEIL_DIV((int64_t)samples, net->batch);
    BF_ALLOC(arena, shard.inputs, net->graph->input_count, err);
    for (int i = 0; i < net->graph->input_count; i++) {
        size_t slots = (size_t)shard.runs * (size_t)net->batch;
        if (!(shard.inputs[i] = bf_arena_alloc(arena, slots, bf_shard_input_bytes(net, i))))
            return BF_NO_MEMORY(err);
    }
    if (net->padding.flag_count > 0)
        BF_ALLOC(arena, shard.flags, flag_bytes(net, shard.runs * net->batch), err);
    if (label_count > 0)
        BF_ALLOC(arena, shard.labels, samples * label_count, err);
    *out = shard;
    return BF_OK;
}

void bf_shard_fill(const bf_net *net, bf_shard *shard)
{
    size_t real = (size_t)shard->samples, slots = (size_t)shard->runs * (size_t)net->batch;
    if (real == 0)
        return;
    for (int i = 0; i < net->graph->input_count; i++) {
        char *samples = shard->inputs[i];
        size_t size = bf_shard_input_bytes(net, i);
        for (size_t slot = real; slot < slots; slot++)
            memcpy(samples + slot * size, samples + slot % real * size, size);
    }
    for (size_t slot = real, size = flag_bytes(net, 1); shard->flags && slot < slots; slot++)
        memcpy(shard->flags + slot * size, shard->flags + slot % real * size, size);
}

static size_t label_bytes(int samples, int64_t label_count)
{
    return (size_t)samples * (size_t)label_count * sizeof(int64_t);
}

void bf_shard_pack(const bf_net *net, const bf_shard *shard, bf_buffer *out)
{
    bf_pack_int(out, shard->samples);
    bf_pack_int(out, shard->label_count);
    bf_pack_bytes(out, shard->labels, label_bytes(shard->samples, shard->label_count));
    for (int i = 0; i < net->graph->input_count; i++)
        bf_palette_pack(
            &net->graph->values[net->graph->inputs[i]].tensor,
            (bf_span){shard->inputs[i], (size_t)shard->samples * bf_shard_input_bytes(net, i)},
            out);
    if (shard->flags)
        bf_pack_bytes(out, shard->flags, flag_bytes(net, shard->samples));
}

static void copy_next(bf_reader *in, void *to)
{
    bf_span bytes = bf_unpack_bytes(in);
    if (bytes.size > 0)
        memcpy(to, bytes.data, bytes.size);
}

bf_status bf_shard_unpack(const bf_net *net, bf_span bytes, bf_arena *arena, bf_shard *out,
                          bf_error *err)
{
    bf_reader in = {.rest = bytes};
    int samples = (int)bf_unpack_int(&in, 1, INT_MAX / 16);
    int64_t label_count = bf_unpack_int(&in, 0, BF_MAX_ELEMENTS);

    /* Sizes are checked first, so that a few bytes cannot ask for a huge allocation. */
    bf_reader ahead = in;
    bool sized = bf_unpack_bytes(&ahead).size == label_bytes(samples, label_count);
    for (int i = 0; i < net->graph->input_count; i++)
        bf_palette_unpack(&ahead, (size_t)samples * bf_shard_input_bytes(net, i), NULL);
    if (net->padding.flag_count > 0)
        sized &= bf_unpack_bytes(&ahead).size == flag_bytes(net, samples);
    ahead.failed |= !sized;
    BF_TRY(bf_unpack_end(&ahead, "a shard of samples", err));

    BF_TRY(bf_shard_create(net, samples, label_count, arena, out, err));
    copy_next(&in, out->labels);
    for (int i = 0; i < net->graph->input_count; i++)
        bf_palette_unpack(&in, (size_t)samples * bf_shard_input_bytes(net, i), out->inputs[i]);
    if (out->flags)
        copy_next(&in, out->flags);
    bf_shard_fill(net, out);
    return BF_OK;
}
