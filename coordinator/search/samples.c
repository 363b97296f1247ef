/* Divides the samples between fitting, checking and validation, and stores them as shards. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/util.h"
#include "coordinator/search/state.h"

enum {
    LEAST_SAMPLES = 3,
    MOST_FITTED = 2048, /* more change little, and refit's time grows with them */
    MOST_CHECKED = 256,
    LARGEST_SHARD = 16,
    SHARD_BYTES = 8 << 20,
};

/* A shard is the least work that a job can be given. */
static const int64_t shard_macs = 2000000000;

size_t bf_samples_count(const bf_samples *samples)
{
    size_t count = 0;
    for (int i = 0; i < samples->shard_count; i++)
        count += (size_t)samples->sizes[i];
    return count;
}

bf_samples bf_samples_slice(const bf_samples *samples, int first_shard, int end_shard)
{
    return (bf_samples){end_shard - first_shard, samples->shards + first_shard,
                        samples->sizes + first_shard};
}

bf_samples bf_samples_head(const bf_samples *samples, size_t count)
{
    int end = 0;
    for (size_t held = 0; end < samples->shard_count && held < count; end++)
        held += (size_t)samples->sizes[end];
    return bf_samples_slice(samples, 0, end);
}

bf_subject bf_samples_subject(const bf_searching *s, const bf_samples *samples)
{
    bf_subject subject = {s->net_hashes.for_jobs,
                          samples->shard_count,
                          samples->shards,
                          0,
                          s->net->resources.float_weights,
                          s->net->resources.measure_on_device};
    for (int i = 0; i < samples->shard_count; i++)
        subject.runs += BF_CEIL_DIV(samples->sizes[i], s->net->batch);
    return subject;
}

static size_t shard_size(const bf_searching *s)
{
    size_t batch = (size_t)s->net->batch, bytes = 1 + bf_shard_sample_bytes(s->net);
    size_t size = BF_MIN(SHARD_BYTES / bytes, (size_t)(shard_macs / s->macs));
    return BF_ROUND_UP(BF_CLAMP(size, 1, LARGEST_SHARD), batch);
}

static int ascending(const void *a, const void *b)
{
    return BF_COMPARE(*(const size_t *)a, *(const size_t *)b);
}

static void add_hash(bf_hash *sum, const bf_hash *more)
{
    for (size_t i = 0; i < sizeof sum->bytes; i++)
        sum->bytes[i] = (uint8_t)(sum->bytes[i] + more->bytes[i]);
}

static void add_hashes(const bf_net *net, const bf_shard *shard, bf_hash *sum)
{
    for (int sample = 0; sample < shard->samples; sample++) {
        const bf_hash own = bf_shard_hash_sample(net, shard, (size_t)sample);
        add_hash(sum, &own);
    }
}

bf_hash bf_samples_yardstick(const bf_searching *s)
{
    bf_hash hash = s->validation_sum;
    for (int i = 0; i < s->net->target_count; i++)
        hash = bf_hash_chain(hash, (bf_hash){{s->net->targets[i].ignored}});
    return hash;
}

typedef struct {
    bf_data *data;
    size_t *indices;
    size_t count;
    bf_samples *out;
} portion;

typedef struct {
    const bf_searching *s;
    bf_samples *out;
    size_t done, total; /* samples: of the portions before this one, and of all */
    bf_hash *sums;      /* for each shard; NULL unless they are wanted */
} storing;

static bf_status announce(void *user, size_t done, bf_error *err)
{
    const storing *own = user;
    bf_log_progress(own->s->in->log, "reading samples", own->done + done, own->total);
    return bf_dispatch_poll(own->s->in->dispatch, err);
}

static bf_status store_shard(void *user, size_t index, const bf_shard *shard, bf_error *err)
{
    const storing *own = user;
    bf_buffer packed = {0};
    if (own->sums)
        add_hashes(own->s->net, shard, &own->sums[index]);
    bf_shard_pack(own->s->net, shard, &packed);
    bf_status status = bf_buffer_check(&packed, err);
    if (status == BF_OK)
        status = bf_store_put_scratch(own->s->in->store, bf_buffer_span(&packed),
                                      &own->out->shards[index], err);
    bf_buffer_clear(&packed);
    return status;
}

static bf_status store_portion(bf_searching *s, const portion *p, size_t done, size_t total)
{
    const size_t size = shard_size(s), shards = BF_CEIL_DIV(p->count, size);
    storing own = {s, p->out, done, total, NULL};
    p->out->shard_count = (int)shards;
    BF_ALLOC(s->arena, p->out->shards, shards, s->err);
    BF_ALLOC(s->arena, p->out->sizes, shards, s->err);
    if (p->out == &s->validation)
        BF_ALLOC(s->arena, own.sums, shards, s->err);
    for (size_t i = 0; i < shards; i++) {
        p->out->sizes[i] = (int)BF_MIN(size, p->count - i * size);
        qsort(p->indices + i * size, (size_t)p->out->sizes[i], sizeof *p->indices, ascending);
    }
    BF_TRY(bf_data_stream(
        (bf_shard_stream){p->data, s->net, p->indices, p->count, size, announce, store_shard, &own},
        s->in->cores, s->err));
    for (size_t i = 0; own.sums && i < shards; i++)
        add_hash(&s->validation_sum, &own.sums[i]);
    return BF_OK;
}

static bf_status store_portions(bf_searching *s, const portion *portions, size_t count,
                                bf_search_stage *after_first)
{
    size_t total = 0, done = 0;
    for (size_t i = 0; i < count; i++)
        total += portions[i].count;
    for (const portion *p = portions; p < portions + count; done += p++->count) {
        BF_TRY(store_portion(s, p, done, total));
        if (p == portions)
            BF_TRY(after_first(s));
    }
    bf_log_progress(s->in->log, "reading samples", total, total);
    return BF_OK;
}

/* The first `wanted` of a seeded order of `count`. An inside-out shuffle moves nothing forward but
 * the newcomer, so the places after those need not be kept. */
static bf_status shuffled(bf_searching *s, size_t count, size_t wanted, size_t **out)
{
    bf_random random = {s->options->seed};
    BF_ALLOC(s->arena, *out, wanted, s->err);
    for (size_t i = 0; i < count; i++) {
        size_t other = bf_random_below(&random, i + 1);
        if (i < wanted)
            (*out)[i] = (*out)[other];
        if (other < wanted)
            (*out)[other] = i;
    }
    return BF_OK;
}

bf_status bf_samples_split(bf_searching *s, bf_search_stage *with_fitting)
{
    bf_data *data = s->in->data, *apart = s->in->validation;
    size_t count = bf_data_count(data), *order;
    size_t wanted = s->options->samples ? BF_MIN(count, s->options->samples) : count;
    BF_TRY(shuffled(s, count, wanted, &order));
    if (s->options->samples > count)
        bf_log_say(s->in->log, BF_LOG_NOTE, "--samples has no effect: the data has only %zu",
                   count);
    count = wanted;
    if (count < LEAST_SAMPLES)
        return BF_FAIL(s->err, BF_BAD_INPUT,
                       "a search needs at least %d samples and has %zu; give --data a few hundred",
                       LEAST_SAMPLES, count);

    size_t held = apart ? 0 : BF_MAX((count + 2) / 5, 1), left = count - held;
    portion validation = {data, order, held, &s->validation};
    if (apart) {
        validation = (portion){apart, NULL, bf_data_count(apart), &s->validation};
        BF_TRY(shuffled(s, validation.count, validation.count, &validation.indices));
    }
    size_t checked = BF_CLAMP(BF_MAX(left / 6, BF_MIN(left / 4, 32)), 1, MOST_CHECKED);
    size_t fitted = BF_MIN(left - checked, MOST_FITTED);
    /* In whole runs, so that the filling of a fixed batch reaches no statistic. */
    size_t odd = fitted > (size_t)s->net->batch ? fitted % (size_t)s->net->batch : 0;
    fitted -= odd;
    checked += odd;
    if (fitted + checked < left)
        bf_log_say(s->in->log, BF_LOG_NOTE, "searching on %zu of the %zu samples not held out",
                   fitted + checked, left);
    const portion portions[] = {{data, order + held + checked, fitted, &s->fitting},
                                {data, order + held, checked, &s->checking},
                                validation};
    BF_TRY(store_portions(s, portions, BF_COUNT(portions), with_fitting));
    bf_data_forget(data);
    return BF_OK;
}
