/* The job that gathers each activation's histogram. */
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "worker/engine/hiding.h"
#include "worker/jobs/blocks.h"

typedef struct {
    bf_histogram histogram;
    uint32_t counts[BF_BINS]; /* not yet added to the histogram */
    size_t pending;           /* how many values those hold at most */
} bins;

/* A site has its bins from the start, unless its values take less room. */
typedef struct {
    bins *bins;
    float *values;
    size_t elements, runs; /* of those: in one run, and so far */
    int64_t hidden;        /* values that are NaN because they are padding */
} watch;

typedef struct {
    bf_work *work;
    bf_binding binding;
    watch *watches; /* for each activation site */
} calibration;

void bf_calibrate_spec(const bf_subject *subject, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_CALIBRATE, subject, spec);
}

static void flush(bins *b)
{
    for (int i = 0; i < BF_BINS; i++) {
        b->histogram.counts[i] += b->counts[i];
        b->counts[i] = 0;
    }
    b->pending = 0;
}

static void add_run(const bf_kernels *kernels, bins *b, const float *values, size_t count)
{
    bf_histogram *histogram = &b->histogram;
    bf_extent extent = {0};
    kernels->extent(count, values, &extent);
    float peak = BF_MAX(-extent.low, extent.high);
    if (peak > bf_histogram_magnitude(histogram) || b->pending + count > UINT32_MAX)
        flush(b);
    bf_histogram_cover(histogram, extent.low, extent.high);
    kernels->histogram(count, values, -ldexpf(1, histogram->exponent),
                       (float)(1 / bf_histogram_bin_width(histogram)), BF_BINS, b->counts);
    b->pending += count;
    histogram->values += (int64_t)count - extent.nans - extent.infinities;
    histogram->nans += extent.nans;
    histogram->infinities += extent.infinities;
    histogram->runs++;
    histogram->peaks += peak;
}

/* Only the first block allocates. */
static bf_status observe(calibration *c, int index, const float *values, size_t count,
                         bf_error *err)
{
    bf_work *work = c->work;
    watch *w = &c->watches[index];
    size_t runs = (size_t)work->subject.runs;
    if (!w->bins && !w->values) {
        if (count * runs * sizeof *values < sizeof(bins))
            BF_ALLOC(&work->arena, w->values, count * runs, err);
        else
            BF_ALLOC_SUMS(&work->arena, w->bins, 1, err);
        w->elements = count;
    }
    if (w->bins)
        add_run(work->env->kernels, w->bins, values, count);
    else if (w->runs < runs && count == w->elements)
        memcpy(w->values + count * w->runs++, values, count * sizeof *values);
    else
        return BF_FAIL(err, BF_BAD_INPUT, "a calibration job is malformed");
    return BF_OK;
}

static void pack(const calibration *c, const watch *w, bins *spare)
{
    bins *b = w->bins ? w->bins : memset(spare, 0, sizeof *spare);
    for (size_t run = 0; run < w->runs; run++)
        add_run(c->work->env->kernels, b, w->values + run * w->elements, w->elements);
    flush(b);
    b->histogram.nans -= w->hidden;
    bf_histogram_pack(&b->histogram, c->work->result);
}

static bf_status observe_slot(void *user, const bf_work_block *block, int index)
{
    calibration *c = user;
    const bf_frame *frame = block->frame;
    bf_engine *engine = block->engine;
    const bf_program *program = engine->program;
    const bf_slot *slot = &program->slots[index];
    const int site = slot->site - program->net->space.weight_count;
    const float *values = (const float *)frame->slots[index]->data;
    bf_block *copy = NULL;
    if (bf_hiding_applies(program, frame, index) &&
        !(copy = bf_pool_take(&engine->pool, slot->elements * sizeof *values)))
        return BF_NO_MEMORY(block->err);
    bf_status status = BF_OK;
    for (int run = 0; status == BF_OK && run < frame->runs; run++, values += slot->elements) {
        float *shown = copy ? memcpy(copy->data, values, copy->bytes) : NULL;
        if (shown)
            c->watches[site].hidden += (int64_t)bf_hiding_mark(program, frame, index, run, shown);
        status = observe(c, site, shown ? shown : values, slot->elements, block->err);
    }
    bf_pool_release(&engine->pool, copy);
    return status;
}

static bf_status visit(void *user, bf_work_block *block)
{
    return bf_blocks_observe_sites(block, &((calibration *)user)->binding, observe_slot, user);
}

bf_status bf_calibrate_run(bf_work *work)
{
    int count = work->net->space.site_count - work->net->space.weight_count;
    calibration c = {.work = work};
    BF_TRY(bf_unpack_end(&work->spec, "a calibration job", work->err));
    bins *spare;
    BF_ALLOC(&work->arena, spare, 1, work->err);
    BF_ALLOC(&work->arena, c.watches, count, work->err);
    BF_TRY(bf_work_bind_calibration(work, &c.binding));
    BF_TRY(bf_blocks_share(work, visit, &c));
    for (int i = 0; i < count; i++)
        pack(&c, &c.watches[i], spare);
    return BF_OK;
}
