#include "worker/jobs/playback.h"

#include <string.h>

#include "common/base/util.h"

void bf_playback_spec(const bf_hash *trace, bf_buffer *spec)
{
    bf_pack_int(spec, trace != NULL);
    if (trace)
        bf_pack_hash(spec, trace);
}

static bf_status load(bf_playback *p, const bf_hash *hash)
{
    const bf_blobs *blobs = &p->work->env->blobs;
    bf_buffer_truncate(&p->bytes, 0);
    return blobs->get(blobs->self, hash, &p->bytes, p->work->err);
}

bf_status bf_playback_open(bf_work *work, bf_playback *p)
{
    p->work = work;
    if (!bf_unpack_int(&work->spec, 0, 1))
        return BF_OK;
    bf_hash trace = bf_unpack_hash(&work->spec);
    BF_TRY(bf_unpack_check(&work->spec, "a job", work->err));
    BF_TRY(load(p, &trace));
    p->part_count = p->bytes.size / sizeof(bf_hash) / (size_t)BF_MAX(work->net->layer_count, 1);
    p->parts = bf_arena_copy(&work->arena, p->bytes.data, p->bytes.size);
    return p->parts ? BF_OK : BF_NO_MEMORY(work->err);
}

void bf_playback_close(bf_playback *playback)
{
    bf_buffer_clear(&playback->bytes);
}

void bf_playback_seek(bf_playback *p, int layer)
{
    p->next = p->parts + (size_t)layer * p->part_count;
    p->end = p->next + p->part_count;
    p->rest = (bf_span){0};
}

bf_status bf_playback_read(bf_playback *p, float *values, size_t count)
{
    for (size_t done = 0, size = count * sizeof *values; done < size;) {
        if (p->rest.size == 0 && p->next == p->end)
            return BF_FAIL(p->work->err, BF_BAD_INPUT, "a trace of the float model is malformed");
        if (p->rest.size == 0) {
            BF_TRY(load(p, p->next++));
            p->rest = bf_interim_contents(bf_buffer_span(&p->bytes));
            continue;
        }
        size_t piece = BF_MIN(size - done, p->rest.size);
        memcpy((char *)values + done, p->rest.data, piece);
        p->rest = (bf_span){p->rest.data + piece, p->rest.size - piece};
        done += piece;
    }
    return BF_OK;
}
