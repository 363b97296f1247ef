/* The job that measures points against the float model. */
#include "worker/engine/prefix_tree.h"
#include "worker/jobs/blocks.h"
#include "worker/jobs/tally.h"

/* In a run. A larger model's shards have too few blocks, so idle cores take points instead. */
static const int64_t most_macs_by_blocks = 200000000;

typedef struct {
    bf_work *work;
    bool by_points;
    bf_binding floats;
    bf_prefix_tree tree;
    bf_metric metric;
    size_t tally_size;
    double *tallies; /* [shard][point] */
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

typedef struct {
    const measuring *m;
    const bf_work_block *block;
    bf_comparison comparison;
} comparing;

static bf_status tally_point(void *user, int index, bf_engine *lane, const bf_frame *frame,
                             bf_error *err)
{
    const comparing *c = user;
    bf_comparison comparison = c->comparison;
    comparison.engine = lane;
    const ptrdiff_t shard = c->block->hash - c->m->work->subject.shards;
    const size_t place = (size_t)(shard * c->m->tree.count + index);
    return bf_tally_add(&comparison, &c->m->tree.bindings[index], frame,
                        c->m->tallies + place * c->m->tally_size, err);
}

static bf_status tally_in_turn(void *user, int index, bf_engine *lane, const bf_frame *frame,
                               bf_error *err)
{
    const comparing *c = user;
    BF_TRY(bf_blocks_begin_turn(c->block));
    BF_TRY(tally_point(user, index, lane, frame, err));
    bf_blocks_end_turn(c->block);
    return BF_OK;
}

static bf_status finish_reference(const measuring *m, const bf_work_block *block, bf_frame *frame)
{
    bf_references *references = m->work->references;
    BF_TRY(bf_references_recall(references, block->hash, block->first_run, frame, block->err));
    BF_TRY(bf_engine_run(block->engine, &m->floats, frame, block->engine->program->step_count,
                         block->err));
    bf_references_keep(references, block->hash, block->first_run, frame);
    return BF_OK;
}

static bf_status visit(void *user, bf_work_block *block)
{
    const measuring *m = user;
    bf_frame *reference;
    BF_TRY(bf_frame_copy(block->frame, &reference, block->err));
    comparing c = {
        m,
        block,
        {block->engine, m->metric, block->shard, block->first_run, &m->floats, reference}};
    bf_prefix_tree tree = m->tree;
    tree.engine = block->engine;
    tree.visit = m->by_points ? tally_point : tally_in_turn;
    tree.user = &c;
    bf_status status = finish_reference(m, block, reference);
    if (status == BF_OK)
        status = m->by_points ? bf_prefix_tree_share(&tree, block->frame, block->err)
                              : bf_prefix_tree_run(&tree, block->frame, block->err);
    bf_frame_free(reference);
    return status;
}

static bool shares_points(const bf_work *work)
{
    const bf_space *space = &work->net->space;
    int64_t macs = 0;
    for (int i = 0; i < space->product_count; i++)
        macs += space->products[i].macs * work->net->batch;
    return macs > most_macs_by_blocks && bf_engine_has_lanes(work->engine);
}

bf_status bf_measure_run(bf_work *work)
{
    measuring m = {work, .tally_size = bf_tally_size(work->net)};
    m.metric = (bf_metric)bf_unpack_int(&work->spec, 0, BF_METRIC_COUNT - 1);
    bf_hash points = bf_unpack_hash(&work->spec);
    BF_TRY(bf_unpack_end(&work->spec, "a measuring job", work->err));

    bf_buffer bytes = {0};
    bf_status status = work->env->blobs.get(work->env->blobs.self, &points, &bytes, work->err);
    if (status == BF_OK)
        status = bind_points(&m, bf_buffer_span(&bytes));
    bf_buffer_clear(&bytes);
    BF_TRY(status);

    const int shards = work->subject.shard_count;
    m.by_points = shares_points(work) && m.tree.count >= shards;
    size_t count = (size_t)shards * (size_t)m.tree.count * m.tally_size;
    BF_ALLOC(&work->arena, m.tallies, count, work->err);
    BF_TRY(bf_engine_bind(work->engine, NULL, NULL, &work->arena, &m.floats, work->err));
    BF_TRY((m.by_points ? bf_blocks_each : bf_blocks_share)(work, visit, &m));
    bf_pack_bytes(work->result, m.tallies, count * sizeof *m.tallies);
    return BF_OK;
}
