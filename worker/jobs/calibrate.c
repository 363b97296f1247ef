/* The job that gathers each activation's histogram. */
#include <math.h>

#include "common/base/util.h"
#include "worker/jobs/work.h"

typedef struct {
    bf_work *work;
    bf_binding binding;
    bf_histogram *histograms;
    uint32_t *counts; /* [site][BF_BINS], not yet added to the histograms */
    size_t *pending;  /* for each site, how many values those hold at most */
} calibration;

void bf_calibrate_spec(const bf_subject *subject, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_CALIBRATE, subject, spec);
}

static void flush(calibration *c, int index)
{
    uint32_t *counts = c->counts + (size_t)index * BF_BINS;
    for (int i = 0; i < BF_BINS; i++) {
        c->histograms[index].counts[i] += counts[i];
        counts[i] = 0;
    }
    c->pending[index] = 0;
}

static void observe(calibration *c, int index, const float *values, size_t count)
{
    const bf_kernels *kernels = c->work->env->kernels;
    bf_histogram *histogram = &c->histograms[index];
    bf_extent extent = {0};
    kernels->extent(count, values, &extent);
    float peak = BF_MAX(-extent.low, extent.high);
    if (peak > bf_histogram_magnitude(histogram) || c->pending[index] + count > UINT32_MAX)
        flush(c, index);
    bf_histogram_cover(histogram, extent.low, extent.high);
    kernels->histogram(count, values, -ldexpf(1, histogram->exponent),
                       (float)(1 / bf_histogram_bin_width(histogram)), BF_BINS,
                       c->counts + (size_t)index * BF_BINS);
    c->pending[index] += count;
    histogram->values += (int64_t)count - extent.nans - extent.infinities;
    histogram->nans += extent.nans;
    histogram->infinities += extent.infinities;
    histogram->runs++;
    histogram->peaks += peak;
}

static bf_status visit(void *user, bf_work_block *block)
{
    calibration *c = user;
    const bf_program *program = c->work->engine->program;
    bf_frame *frame = block->frame;
    for (int i = 0; i < program->step_count; i++) {
        BF_TRY(bf_engine_run(c->work->engine, &c->binding, frame, i + 1, c->work->err));
        for (int j = 0; j < program->steps[i].output_count; j++) {
            int output = program->steps[i].outputs[j];
            if (output == BF_NONE || program->slots[output].site == BF_NONE ||
                !frame->slots[output])
                continue;
            const bf_slot *slot = &program->slots[output];
            const float *values = (const float *)frame->slots[output]->data;
            for (int run = 0; run < frame->runs; run++, values += slot->elements)
                observe(c, slot->site - program->net->space.weight_count, values, slot->elements);
        }
    }
    return BF_OK;
}

bf_status bf_calibrate_run(bf_work *work)
{
    int count = work->net->space.site_count - work->net->space.weight_count;
    calibration c = {.work = work};
    BF_TRY(bf_unpack_end(&work->spec, "a calibration job", work->err));
    BF_ALLOC(&work->arena, c.histograms, count, work->err);
    BF_ALLOC(&work->arena, c.counts, (size_t)count * BF_BINS, work->err);
    BF_ALLOC(&work->arena, c.pending, count, work->err);
    BF_TRY(bf_work_bind_calibration(work, &c.binding));
    BF_TRY(bf_work_each_block(work, visit, &c));
    for (int i = 0; i < count; i++) {
        flush(&c, i);
        bf_histogram_pack(&c.histograms[i], work->result);
    }
    return BF_OK;
}
