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
