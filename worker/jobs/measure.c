/* The job that measures points against the float model. */
#include "worker/engine/prefix_tree.h"
#include "worker/jobs/tally.h"
#include "worker/jobs/work.h"

typedef struct {
    bf_work *work;
    bf_binding floats;
    bf_prefix_tree tree;
    bf_comparison comparison;
    size_t tally_size;
    double *tallies;
} measuring;

void bf_measure_spec(const bf_subject *subject, bf_metric metric, const bf_hash *points,
                     bf_buffer *spec)
{
    bf_work_spec(BF_JOB_MEASURE, subject, spec);
    bf_pack_int(spec, metric);
    bf_pack_hash(spec, points);
}

void bf_measure_points(const bf_net *net, const bf_point *const *points, int count, bf_buffer *out)
{
    bf_pack_int(out, count);
    for (int i = 0; i < count; i++) {
        bf_buffer point = {0};
        bf_point_pack(net, points[i], &point);
        bf_pack_bytes(out, point.data, point.size);
        out->failed |= point.failed;
        bf_buffer_clear(&point);
    }
}

static bf_status bind_points(measuring *m, bf_span bytes)
{
    bf_work *work = m->work;
    bf_reader in = {.rest = bytes};
    int count = bf_unpack_count(&in), *divergences;
    bf_point *points;
    bf_binding *bindings;
    BF_ALLOC(&work->arena, points, count, work->err);
    BF_ALLOC(&work->arena, bindings, count, work->err);
    BF_ALLOC(&work->arena, divergences, count, work->err);
    for (int i = 0; i < count; i++) {
        BF_TRY(
            bf_point_unpack(work->net, bf_unpack_bytes(&in), &work->arena, &points[i], work->err));
        BF_TRY(bf_engine_bind(work->engine, &points[i], &work->env->blobs, &work->arena,
                              &bindings[i], work->err));
        if (i > 0)
            divergences[i - 1] = bf_binding_divergence(&bindings[i - 1], &bindings[i]);
    }
    m->tree.count = count;
    m->tree.bindings = bindings;
    m->tree.divergences = divergences;
    return bf_unpack_end(&in, "a batch of points", work->err);
}

static bf_status finish_point(void *user, int index, const bf_frame *frame, bf_error *err)
{
    measuring *m = user;
    BF_TRY(bf_work_poll(m->work));
    return bf_tally_add(&m->comparison, &m->tree.bindings[index], frame,
                        m->tallies + (size_t)index * m->tally_size, err);
}

static bf_status finish_reference(const measuring *m, const bf_work_block *block, bf_frame *frame)
{
    const bf_work *work = m->work;
    BF_TRY(bf_references_recall(work->references, block->hash, block->first_run, frame, work->err));
    BF_TRY(bf_engine_run(work->engine, &m->floats, frame, work->engine->program->step_count,
                         work->err));
    bf_references_keep(work->references, block->hash, block->first_run, frame);
    return BF_OK;
}

static bf_status visit(void *user, bf_work_block *block)
{
    measuring *m = user;
    bf_work *work = m->work;
    bf_frame *reference;
    BF_TRY(bf_frame_copy(block->frame, &reference, work->err));
    m->comparison.shard = block->shard;
    m->comparison.first_run = block->first_run;
    m->comparison.reference = reference;
    bf_status status = finish_reference(m, block, reference);
    if (status == BF_OK)
        status = bf_prefix_tree_run(&m->tree, block->frame, work->err);
    bf_frame_free(reference);
    return status;
}

bf_status bf_measure_run(bf_work *work)
{
    measuring m = {.work = work, .tally_size = bf_tally_size(work->net)};
    m.tree = (bf_prefix_tree){.engine = work->engine, .visit = finish_point, .user = &m};
    m.comparison = (bf_comparison){.engine = work->engine, .floats = &m.floats};
    m.comparison.metric = (bf_metric)bf_unpack_int(&work->spec, 0, BF_METRIC_COUNT - 1);
    bf_hash points = bf_unpack_hash(&work->spec);
    BF_TRY(bf_unpack_end(&work->spec, "a measuring job", work->err));

    bf_buffer bytes = {0};
    bf_status status = work->env->blobs.get(work->env->blobs.self, &points, &bytes, work->err);
    if (status == BF_OK)
        status = bind_points(&m, bf_buffer_span(&bytes));
    bf_buffer_clear(&bytes);
    BF_TRY(status);

    size_t count = (size_t)m.tree.count * m.tally_size;
    BF_ALLOC(&work->arena, m.tallies, count, work->err);
    BF_TRY(bf_engine_bind(work->engine, NULL, NULL, &work->arena, &m.floats, work->err));
    BF_TRY(bf_work_each_block(work, visit, &m));
    bf_pack_bytes(work->result, m.tallies, count * sizeof *m.tallies);
    return BF_OK;
}
