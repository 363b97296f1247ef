/* A rounding job rounds several weights in several formats, so a search that offers fewer asks for
 * other jobs. Each rounded weight is therefore recorded by itself, and the result of a job whose
 * weights all have records is put together from those. A record also keeps its blob from sweeps.
 *
 *  version | the job whose result holds it | the least input scale | a packed bf_rounded
 */
#include <math.h>

#include "coordinator/search/state.h"
#include "worker/jobs/job.h"

#define SECTION "rounded"
enum { VERSION = 2 };

/* The spec of the plainest job that would round it. */
static bf_status key_of(const bf_searching *s, const bf_subject *subject, bf_round_request request,
                        int format, bf_hash_text *out)
{
    bf_buffer spec = {0};
    request.formats = BF_FORMAT(format);
    request.least_input_scale = 0;
    request.surveyed = false;
    request.survey = (bf_hash){0};
    bf_round_spec(subject, NULL, &request, 1, &spec);
    bf_hash key = bf_job_key(bf_buffer_span(&spec));
    *out = bf_hash_format(&key);
    bf_status status = bf_buffer_check(&spec, s->err);
    bf_buffer_clear(&spec);
    return status;
}

/* The input's scale only sets a least scale for each channel, so that its bias fits 2^30 codes.
 * Whether that bound lies far below any scale that rounding could have tried. */
static bool is_clear_of_bound(const bf_net *net, int site, const bf_qweight *weight,
                              float input_scale)
{
    const double most_codes = 0x1p30 / 256;
    int64_t groups = bf_qweight_groups(weight);
    for (const bf_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        const bf_tensor *bias = layer->linear && layer->weight == site && input_scale > 0
                                    ? bf_graph_constant(net->graph, layer->bias)
                                    : NULL;
        for (int64_t i = 0; bias && i < weight->channels * groups; i++)
            if (!(fabs(bf_tensor_real(bias, i / groups)) <=
                  most_codes * input_scale * weight->scales[i]))
                return false;
    }
    return true;
}

/* Whether weights rounded with one input scale are those that the request's would give. */
static bf_status suits(const bf_searching *s, const bf_round_request *request, float input_scale,
                       bf_span rounded, bool *out)
{
    if ((*out = input_scale == request->least_input_scale))
        return BF_OK;
    bf_blobs blobs = bf_store_blobs(s->in->store);
    bf_hash hash = bf_rounded_unpack(&(bf_reader){.rest = rounded}).weight;
    bf_arena arena = {0};
    bf_qweight weight;
    bf_status status =
        bf_qweight_load(s->net, request->site, &blobs, &hash, &arena, &weight, s->err);
    *out = status == BF_OK && is_clear_of_bound(s->net, request->site, &weight, input_scale) &&
           is_clear_of_bound(s->net, request->site, &weight, request->least_input_scale);
    bf_arena_clear(&arena);
    return status;
}

/* Appends to `result`, unless *found is false. A record lapses when its job is forgotten. */
static bf_status recall(const bf_searching *s, const bf_round_request *request, const char *key,
                        bf_buffer *record, bf_buffer *result, bool *found)
{
    bf_buffer_truncate(record, 0);
    BF_TRY(bf_store_get(s->in->store, SECTION, key, record, found, s->err));
    bf_reader in = {.rest = bf_buffer_span(record)};
    bf_unpack_int(&in, VERSION, VERSION);
    bf_hash job = bf_unpack_hash(&in);
    float input_scale = (float)bf_unpack_real(&in);
    *found &= !in.failed;
    if (*found)
        BF_TRY(bf_store_get_result(s->in->store, &job, NULL, found, s->err));
    if (*found)
        BF_TRY(suits(s, request, input_scale, in.rest, found));
    bf_buffer_append(result, in.rest.data, in.rest.size);
    return bf_buffer_check(result, s->err);
}

static bf_status assemble(const bf_searching *s, const bf_rounding_job *job, bf_buffer *record,
                          bf_buffer *result)
{
    bf_job_result whole = {.job = bf_job_key(job->spec)};
    bool found;
    BF_TRY(bf_store_get_result(s->in->store, &whole.job, NULL, &found, s->err));
    if (found)
        return BF_OK;
    for (const bf_round_request *own = job->requests; own < job->requests + job->count; own++) {
        for (int id = 0; (id = bf_formats_next(own->formats, id));) {
            bf_hash_text key;
            BF_TRY(key_of(s, job->subject, *own, id, &key));
            BF_TRY(recall(s, own, key.text, record, result, &found));
            if (!found)
                return BF_OK;
        }
    }
    whole.bytes = bf_buffer_span(result);
    return bf_store_add_results(s->in->store, &whole, 1, s->err);
}

bf_status bf_rounding_recall(const bf_searching *s, const bf_rounding_job *job)
{
    bf_buffer record = {0}, result = {0};
    bf_status status = assemble(s, job, &record, &result);
    bf_buffer_clear(&record);
    bf_buffer_clear(&result);
    return status;
}

static bf_status write_records(const bf_searching *s, const bf_rounding_job *job, bf_reader *in,
                               bf_buffer *record, bf_arena *scratch)
{
    bf_hash maker = bf_job_key(job->spec);
    bf_store_record *all = NULL;
    size_t count = 0;
    for (const bf_round_request *own = job->requests; own < job->requests + job->count; own++) {
        for (int id = 0; (id = bf_formats_next(own->formats, id));) {
            bf_span before = in->rest;
            bf_rounded_unpack(in);
            bf_hash_text key;
            BF_TRY(key_of(s, job->subject, *own, id, &key));
            bf_buffer_truncate(record, 0);
            bf_pack_int(record, VERSION);
            bf_pack_hash(record, &maker);
            bf_pack_real(record, own->least_input_scale);
            bf_buffer_append(record, before.data, before.size - in->rest.size);
            BF_TRY(bf_buffer_check(record, s->err));
            const bf_store_record copy = {
                bf_arena_copy(scratch, key.text, sizeof key.text),
                {bf_arena_copy(scratch, record->data, record->size), record->size}};
            if (!copy.key || !copy.value.data)
                return BF_NO_MEMORY(s->err);
            BF_APPEND(scratch, all, count, copy, s->err);
        }
    }
    return bf_store_set_all(s->in->store, SECTION, all, count, s->err);
}

bf_status bf_rounding_remember(const bf_searching *s, const bf_rounding_job *job, bf_span result)
{
    bf_buffer record = {0};
    bf_arena scratch = {0};
    bf_status status = write_records(s, job, &(bf_reader){.rest = result}, &record, &scratch);
    bf_arena_clear(&scratch);
    bf_buffer_clear(&record);
    return status;
}
