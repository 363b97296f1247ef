/* The job that finds how large each channel of an activation gets. */
#include <math.h>
#include <string.h>

#include "common/base/util.h"
#include "common/graph/cursor.h"
#include "worker/engine/hiding.h"
#include "worker/engine/layout.h"
#include "worker/jobs/blocks.h"

typedef struct {
    bf_work *work;
    bf_binding floats;
    bf_shape *shapes; /* for each site: its own, with 1 for the axes that are not asked for */
    bf_peaks *peaks;  /* for each site */
} watching;

void bf_peaks_spec(const bf_subject *subject, const unsigned *axes, int site_count, bf_buffer *spec)
{
    bf_work_spec(BF_JOB_PEAKS, subject, spec);
    for (int site = 0; site < site_count; site++)
        bf_pack_int(spec, axes[site]);
}

/* `values` and `in_run` are both in the slot's layout. */
static void scan_run(const bf_shape *whole, const bf_shape *kept, const float *values,
                     float *in_run)
{
    bf_shape rows = *whole, kept_rows = *kept;
    int64_t length = whole->dims[--rows.rank], step = kept->dims[--kept_rows.rank] > 1;
    bf_cursor cursor = bf_cursor_start(&rows, &kept_rows);
    for (int64_t left = bf_shape_elements(&rows); left > 0; left--, values += length) {
        float *peaks = in_run + bf_cursor_next(&cursor) * (step ? length : 1);
        for (int64_t i = 0; i < length; i++)
            peaks[i * step] =
                fabsf(values[i]) > peaks[i * step] ? fabsf(values[i]) : peaks[i * step];
    }
}

static void observe(const watching *w, const bf_slot *slot, const float *values, float *in_run)
{
    bf_peaks *peaks = &w->peaks[slot->site];
    bf_shape whole = slot->tensor->shape, kept = w->shapes[slot->site];
    int64_t channels = 1, places = 1;
    if (slot->channels_last) {
        channels = kept.dims[1];
        places = bf_shape_span(&kept, 2, kept.rank);
        whole = bf_layout_channels_last(&slot->tensor->shape, whole.rank);
        kept = bf_layout_channels_last(&w->shapes[slot->site], whole.rank);
    }
    memset(in_run, 0, (size_t)peaks->count * sizeof *in_run);
    scan_run(&whole, &kept, values, in_run);
    for (int64_t i = 0, block = channels * places; i < peaks->count; i++) {
        bf_peak *peak =
            &peaks->channels[i - i % block + i % channels * places + i % block / channels];
        double value = in_run[i];
        peak->largest = BF_MAX(peak->largest, value);
        peak->squares += value * value;
    }
}

/* Padding becomes NaN, which is never a peak. */
static bf_status observe_slot(void *user, const bf_work_block *block, int index)
{
    const watching *w = user;
    bf_engine *engine = block->engine;
    const bf_slot *slot = &engine->program->slots[index];
    const size_t count = (size_t)w->peaks[slot->site].count;
    if (count == 0)
        return BF_OK;
    bf_block *in_run = bf_pool_take(&engine->pool, count * sizeof(float));
    if (!in_run)
        return BF_NO_MEMORY(block->err);
    bf_block *shown = block->frame->slots[index];
    shown->holders++;
    bf_status status = bf_hiding_exchange(engine, block->frame, index, &shown, block->err);
    for (int run = 0; status == BF_OK && run < block->frame->runs; run++)
        observe(w, slot, (const float *)shown->data + (size_t)run * slot->elements,
                (float *)in_run->data);
    bf_pool_release(&engine->pool, shown);
    bf_pool_release(&engine->pool, in_run);
    return status;
}

static bf_status visit(void *user, bf_work_block *block)
{
    return bf_blocks_observe_sites(block, &((watching *)user)->floats, observe_slot, user);
}

static bf_status read_axes(watching *w)
{
    bf_work *work = w->work;
    const bf_net *net = work->net;
    BF_ALLOC(&work->arena, w->shapes, net->space.site_count, work->err);
    BF_ALLOC(&work->arena, w->peaks, net->space.site_count, work->err);
    for (int site = 0; site < net->space.site_count; site++) {
        bf_shape *shape = &w->shapes[site];
        *shape = net->graph->values[net->sites[site].value].tensor.shape;
        int64_t axes = bf_unpack_int(&work->spec, 0, (1 << shape->rank) - 1);
        for (int i = 0; i < shape->rank; i++)
            shape->dims[i] = axes >> i & 1 ? shape->dims[i] : 1;
        w->peaks[site].count = axes ? bf_shape_elements(shape) : 0;
        BF_ALLOC(&work->arena, w->peaks[site].channels, w->peaks[site].count, work->err);
    }
    return bf_unpack_end(&work->spec, "a job for channels' peaks", work->err);
}

bf_status bf_peaks_run(bf_work *work)
{
    watching w = {.work = work};
    BF_TRY(read_axes(&w));
    BF_TRY(bf_engine_bind(work->engine, NULL, NULL, &work->arena, &w.floats, work->err));
    BF_TRY(bf_blocks_share(work, visit, &w));
    for (int site = 0; site < work->net->space.site_count; site++)
        bf_pack_bytes(work->result, w.peaks[site].channels,
                      (size_t)w.peaks[site].count * sizeof(bf_peak));
    return BF_OK;
}
