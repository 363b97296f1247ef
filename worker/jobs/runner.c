#include <limits.h>
#include <stdlib.h>

#include "worker/jobs/net_cache.h"
#include "worker/jobs/work.h"

static bf_status (*const kinds[BF_JOB_KIND_COUNT])(bf_work *work) = {
    [BF_JOB_PROBE] = bf_probe_run,   [BF_JOB_CALIBRATE] = bf_calibrate_run,
    [BF_JOB_ROUND] = bf_round_run,   [BF_JOB_MEASURE] = bf_measure_run,
    [BF_JOB_REFIT] = bf_refit_run,   [BF_JOB_TRACE] = bf_trace_run,
    [BF_JOB_SURVEY] = bf_survey_run, [BF_JOB_PEAKS] = bf_peaks_run,
};

/* Such as a language model's logits, which the next job may have no use for. */
enum { LARGEST_KEPT_BLOCK = 32 << 20 };

struct bf_runner {
    bf_job_env env;
    bf_net_cache own_nets; /* unless it shares others */
    bf_cached_net *net;
    bf_engine *engine;
    bf_device_queue *queue; /* NULL without a device */
};

bf_status bf_runner_create(const bf_job_env *env, bf_runner **out, bf_error *err)
{
    if (!(*out = calloc(1, sizeof **out)))
        return BF_NO_MEMORY(err);
    (*out)->env = *env;
    (*out)->own_nets = BF_NET_CACHE_INIT;
    if (!env->nets)
        (*out)->env.nets = &(*out)->own_nets;
    bf_status status =
        env->device ? bf_device_queue_create(env->device, &(*out)->queue, err) : BF_OK;
    if (status != BF_OK)
        free(*out);
    return status;
}

static void forget_net(bf_runner *runner)
{
    bf_engine_free(runner->engine);
    bf_net_cache_release(runner->env.nets, runner->net);
    runner->engine = NULL;
    runner->net = NULL;
}

void bf_runner_free(bf_runner *runner)
{
    if (!runner)
        return;
    forget_net(runner);
    bf_device_queue_free(runner->queue);
    free(runner);
}

static bf_status load_net(bf_runner *runner, const bf_hash *hash, bf_error *err)
{
    const bf_job_env *env = &runner->env;
    if (runner->engine && bf_hash_equal(hash, &runner->net->hash))
        return BF_OK;
    forget_net(runner);
    bf_cached_net *net;
    BF_TRY(bf_net_cache_hold(env->nets, &env->blobs, hash, &net, err));
    runner->net = net;
    if (runner->queue)
        bf_net_cache_evict_others(env->nets, net, runner->queue);
    BF_TRY(bf_engine_create(net->net, env->kernels, &runner->engine, err));
    runner->engine->parallel = env->parallel;
    bf_weights_share(runner->engine->weights, net->weights, env->parallel);
    return BF_OK;
}

static bf_status open_subject(bf_runner *runner, bf_work *work)
{
    bf_subject *subject = &work->subject;
    int64_t resources = bf_unpack_int(&work->spec, 0, BF_MEASURE_ON_DEVICE + BF_KEEP_ALL);
    subject->measure_on_device = resources >= BF_MEASURE_ON_DEVICE;
    subject->float_weights = (bf_float_weights)(resources % BF_MEASURE_ON_DEVICE);
    work->spec.failed |= subject->float_weights > BF_KEEP_ALL;
    subject->net = bf_unpack_hash(&work->spec);
    subject->runs = (int)bf_unpack_int(&work->spec, 0, INT_MAX);
    subject->shard_count = bf_unpack_count(&work->spec);
    subject->shards =
        bf_unpack_array(&work->spec, &work->arena, (size_t)subject->shard_count, sizeof(bf_hash));
    BF_TRY(bf_unpack_check(&work->spec, "a job", work->err));
    BF_TRY(load_net(runner, &subject->net, work->err));
    work->net = runner->net->net;
    work->engine = runner->engine;
    work->references = &runner->net->references;
    bf_weights_keep_as(work->engine->weights, subject->float_weights, runner->env.scratch_folder);
    return BF_OK;
}

static bf_status run(bf_runner *runner, bf_device_queue *device, bf_work *work)
{
    bf_unpack_int(&work->spec, BF_JOB_VERSION, BF_JOB_VERSION);
    int64_t kind = bf_unpack_int(&work->spec, 0, BF_JOB_KIND_COUNT - 1);
    BF_TRY(bf_unpack_check(&work->spec, "a job", work->err));
    if (kind != BF_JOB_PROBE)
        BF_TRY(open_subject(runner, work));
    /* These two may need only their own layers, and fetch what they do. */
    if (kind != BF_JOB_PROBE && kind != BF_JOB_ROUND && kind != BF_JOB_SURVEY)
        BF_TRY(bf_work_fetch(work, BF_NONE));
    if (kind != BF_JOB_PROBE && (kind != BF_JOB_MEASURE || work->subject.measure_on_device)) {
        work->device = device;
        bf_engine_use(work->engine, device);
    }
    BF_TRY(kinds[kind](work));
    return bf_buffer_check(work->result, work->err);
}

/* Lets go of what the net's memory policy does not keep between jobs. */
static void settle(bf_runner *runner, bf_float_weights policy)
{
    bf_weights_release(runner->engine->weights);
    bf_engine_close_lanes(runner->engine);
    bf_pool_trim(&runner->engine->pool, LARGEST_KEPT_BLOCK);
    if (policy == BF_DELETE_FLOAT)
        forget_net(runner);
    else if (policy != BF_KEEP_ALL)
        bf_net_cache_trim(runner->env.nets, runner->net, BF_KEPT_WEIGHT_BYTES);
}

/* False if the device failed the job. */
static bool leave_device(const bf_work *work)
{
    const bf_float_weights policy = work->subject.float_weights;
    bf_engine_use(work->engine, NULL);
    return bf_device_settle(work->device, policy == BF_KEEP_ALL     ? BF_DEVICE_KEEPS_ALL
                                          : policy == BF_KEEP_FLOAT ? BF_DEVICE_KEEPS_FLOATS
                                                                    : BF_DEVICE_KEEPS_NONE);
}

static bf_status attempt(bf_runner *runner, bf_device_queue *device, bf_work work, bool *again)
{
    bf_status status = run(runner, device, &work);
    *again = work.device && !leave_device(&work);
    bf_arena_clear(&work.arena);
    if (work.engine && runner->net)
        settle(runner, work.subject.float_weights);
    return status;
}

bf_status bf_runner_run(bf_runner *runner, bf_span spec, bf_buffer *result, bf_error *err)
{
    const bf_work work = {
        .env = &runner->env, .spec = {.rest = spec}, .result = result, .err = err};
    const size_t size = result->size;
    bool again;
    bf_status status = attempt(runner, bf_device_if_usable(runner->queue), work, &again);
    if (!again)
        return status;
    result->size = size;
    return attempt(runner, NULL, work, &again);
}
