#include "worker/jobs/playback.h"

#include <math.h>
#include <string.h>

#include "common/base/util.h"

/* The parts that are loaded side by side. */
enum { MOST_AT_ONCE = 16 };

void bf_playback_spec(const bf_hash *trace, bf_buffer *spec)
{
    bf_pack_int(spec, trace != NULL);
    if (trace)
        bf_pack_hash(spec, trace);
}

static bf_status keep_index(bf_playback *p, bf_span index)
{
    bf_work *work = p->work;
    p->part_count = index.size / sizeof(bf_hash) / (size_t)BF_MAX(work->net->layer_count, 1);
    p->parts = bf_arena_copy(&work->arena, index.data, index.size);
    p->loaded = bf_arena_alloc(&work->arena, p->part_count, sizeof *p->loaded);
    return p->parts && p->loaded ? BF_OK : BF_NO_MEMORY(work->err);
}

bf_status bf_playback_open(bf_work *work, bf_playback *p)
{
    const bf_blobs *blobs = &work->env->blobs;
    p->work = work;
    if (!bf_unpack_int(&work->spec, 0, 1))
        return BF_OK;
    bf_hash trace = bf_unpack_hash(&work->spec);
    BF_TRY(bf_unpack_check(&work->spec, "a job", work->err));
    bf_buffer index = {0};
    bf_status status = blobs->get(blobs->self, &trace, &index, work->err);
    if (status == BF_OK)
        status = keep_index(p, bf_buffer_span(&index));
    bf_buffer_clear(&index);
    return status;
}

void bf_playback_close(bf_playback *p)
{
    for (size_t i = 0; p->loaded && i < p->part_count; i++)
        bf_buffer_clear(&p->loaded[i]);
}

void bf_playback_foresee(const bf_playback *p, int layer)
{
    const bf_blobs *blobs = &p->work->env->blobs;
    for (size_t i = 0; blobs->foresee && i < p->part_count; i++)
        blobs->foresee(blobs->self, &p->parts[(size_t)layer * p->part_count + i]);
}

void bf_playback_seek(bf_playback *p, int layer, size_t count)
{
    p->next = p->parts + (size_t)layer * p->part_count;
    p->end = p->next + p->part_count;
    p->usual = BF_MAX(count / p->part_count, 1);
    p->loaded_count = p->current = p->taken = 0;
}

static size_t values_in(const bf_buffer *part)
{
    return bf_interim_contents(bf_buffer_span(part)).size / sizeof(float);
}

static bf_status load_part(void *user, size_t index, bf_error *err)
{
    const bf_playback *p = user;
    const bf_blobs *blobs = &p->work->env->blobs;
    bf_buffer *part = &p->loaded[p->loaded_count + index];
    bf_buffer_truncate(part, 0);
    return blobs->get(blobs->self, &p->next[index], part, err);
}

/* Moves on to a part that has values left, if one is loaded. */
static size_t left_in_part(bf_playback *p)
{
    for (; p->current < p->loaded_count; p->current++, p->taken = 0)
        if (p->taken < values_in(&p->loaded[p->current]))
            return values_in(&p->loaded[p->current]) - p->taken;
    return 0;
}

/* The buffers of the parts that are used up serve again. Returns how many taken values remain. */
static size_t drop_taken(bf_playback *p, size_t kept)
{
    size_t dropped = p->current, remain = p->taken;
    while (remain < kept && dropped > 0)
        remain += values_in(&p->loaded[--dropped]);
    for (size_t i = dropped; i < p->loaded_count; i++) {
        const bf_buffer spare = p->loaded[i - dropped];
        p->loaded[i - dropped] = p->loaded[i];
        p->loaded[i] = spare;
    }
    p->loaded_count -= dropped;
    p->current -= dropped;
    return remain;
}

static bf_status malformed(const bf_playback *p)
{
    return BF_FAIL(p->work->err, BF_BAD_INPUT, "a trace of the float model is malformed");
}

bf_status bf_playback_load(bf_playback *p, size_t count, size_t kept)
{
    left_in_part(p);
    const size_t needed = drop_taken(p, kept) + count;
    size_t there = 0, counted = 0;
    for (;;) {
        while (counted < p->loaded_count)
            there += values_in(&p->loaded[counted++]);
        if (there >= needed)
            return BF_OK;
        if (p->next == p->end)
            return malformed(p);
        /* Parts are much of a size. */
        size_t more = BF_CEIL_DIV(needed - there, p->usual);
        more = BF_MIN(BF_MIN(more, (size_t)MOST_AT_ONCE), (size_t)(p->end - p->next));
        BF_TRY(bf_parallel_try(p->work->env->blobs.parallel, more, INFINITY, load_part, p,
                               p->work->err));
        p->next += more;
        p->loaded_count += more;
    }
}

bf_status bf_playback_take(bf_playback *p, size_t count, float **values)
{
    static float none;
    *values = &none;
    if (count == 0)
        return BF_OK;
    if (count > left_in_part(p))
        return malformed(p);
    *values = (float *)(p->loaded[p->current].data + BF_INTERIM_MARK_BYTES) + p->taken;
    p->taken += count;
    return BF_OK;
}

bf_status bf_playback_read(bf_playback *p, float *values, size_t count)
{
    BF_TRY(bf_playback_load(p, count, 0));
    for (size_t piece; count > 0; values += piece, count -= piece) {
        float *from;
        const size_t left = left_in_part(p);
        piece = BF_MIN(count, left);
        BF_TRY(bf_playback_take(p, piece, &from));
        memcpy(values, from, piece * sizeof *values);
    }
    return BF_OK;
}
