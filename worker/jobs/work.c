#include "worker/jobs/work.h"

#include <assert.h>

#include "worker/jobs/net_cache.h"

/*  version | kind | resources | net | runs | count | shards | what the kind adds
 *
 * The first three take a byte each. A probe has only the first two before its own. */
void bf_work_spec(bf_job_kind kind, const bf_subject *subject, bf_buffer *spec)
{
    bf_pack_int(spec, BF_JOB_VERSION);
    bf_pack_int(spec, kind);
    if (!subject)
        return;
    bf_pack_int(spec,
                subject->float_weights + (subject->measure_on_device ? BF_MEASURE_ON_DEVICE : 0));
    bf_pack_hash(spec, &subject->net);
    bf_pack_int(spec, subject->runs);
    bf_pack_int(spec, subject->shard_count);
    bf_pack_bytes(spec, subject->shards, (size_t)subject->shard_count * sizeof *subject->shards);
}

bf_hash bf_job_key(bf_span spec)
{
    static_assert(BF_JOB_VERSION < 128, "MessagePack needs a second byte");
    if (spec.size < 3 || spec.data[1] == BF_JOB_PROBE)
        return bf_hash_of(spec);
    const bf_hash parts[] = {bf_hash_of((bf_span){spec.data, 2}),
                             bf_hash_of((bf_span){spec.data + 3, spec.size - 3})};
    return bf_hash_of((bf_span){(const uint8_t *)parts, sizeof parts});
}

void bf_work_report(const bf_work *work, double fraction)
{
    if (work->env->report)
        work->env->report(work->env->user, fraction);
}

bf_status bf_work_poll(const bf_work *work)
{
    const bf_job_env *env = work->env;
    if (env->cancelled && env->cancelled(env->user))
        return BF_FAIL(work->err, BF_STOPPED, "the job was cancelled");
    if (bf_device_failed(work->device))
        return BF_FAIL(work->err, BF_FAILED, "the device failed");
    return BF_OK;
}

bf_status bf_work_fetch(const bf_work *work, int site)
{
    return bf_net_cache_fetch(work->env->nets, work->net, site, &work->env->blobs, work->err);
}

bf_status bf_work_bind_calibration(bf_work *work, bf_binding *out)
{
    BF_TRY(bf_work_fetch(work, BF_NONE));
    bf_weights_halve(work->engine->weights, work->net->resources.half_precision);
    bf_status status = bf_engine_bind(work->engine, NULL, NULL, &work->arena, out, work->err);
    bf_weights_halve(work->engine->weights, false);
    return status;
}

static bf_status load_shard(const bf_work *work, const bf_hash *hash, bf_arena *arena,
                            bf_shard *out)
{
    const bf_blobs *blobs = &work->env->blobs;
    bf_buffer bytes = {0};
    bf_status status = blobs->get(blobs->self, hash, &bytes, work->err);
    if (status == BF_OK)
        status = bf_shard_unpack(work->net, bf_buffer_span(&bytes), arena, out, work->err);
    bf_buffer_clear(&bytes);
    return status;
}

static bf_status visit_shard(bf_work *work, const bf_hash *hash, bf_arena *arena,
                             bf_status (*visit)(void *user, bf_work_block *block), void *user)
{
    bf_shard shard;
    BF_TRY(load_shard(work, hash, arena, &shard));
    for (int run = 0; run < shard.runs; run += work->engine->program->most_runs) {
        bf_work_block block = {&shard, hash, run, NULL};
        BF_TRY(bf_work_poll(work));
        BF_TRY(bf_engine_start(work->engine, &shard, run, &block.frame, work->err));
        bf_status status = visit(user, &block);
        bf_frame_free(block.frame);
        BF_TRY(status);
    }
    return BF_OK;
}

bf_status bf_work_each_block(bf_work *work, bf_status (*visit)(void *user, bf_work_block *block),
                             void *user)
{
    for (int i = 0; i < work->subject.shard_count; i++) {
        bf_arena arena = {0};
        bf_status status = visit_shard(work, &work->subject.shards[i], &arena, visit, user);
        bf_arena_clear(&arena);
        BF_TRY(status);
    }
    return BF_OK;
}
