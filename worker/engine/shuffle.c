#include "worker/engine/shuffle.h"

#include <string.h>

enum { SHORTEST_WORTH_COPYING = 6, COLOURS = 3 };

static bool continues(const int32_t *from, size_t i)
{
    return i > 0 &&
           (from[i] < 0 ? from[i - 1] < 0 : from[i - 1] >= 0 && from[i] == from[i - 1] + 1);
}

size_t bf_shuffle_cost(const int32_t *from, size_t count)
{
    size_t stretches = 0;
    for (size_t i = 0; i < count; i++)
        stretches += !continues(from, i);
    return stretches;
}

static bool interleaves_colours(const int32_t *from, size_t count)
{
    bool all = count % COLOURS == 0 && count > COLOURS;
    for (size_t i = 0; all && i < count; i++)
        all = (size_t)from[i] == i % COLOURS * (count / COLOURS) + i / COLOURS;
    return all;
}

bf_status bf_shuffle_create(const int32_t *from, size_t count, size_t unit, size_t in_count,
                            bf_arena *arena, bf_shuffle *out, bf_error *err)
{
    *out = (bf_shuffle){.in_count = in_count, .out_count = count * unit};
    size_t stretches = bf_shuffle_cost(from, count);
    bool pads = false;
    for (size_t i = 0; i < count; i++)
        pads |= from[i] < 0;
    out->colours = unit == 1 && interleaves_colours(from, count);
    if (unit == 1 && !pads && stretches > 1 && count < SHORTEST_WORTH_COPYING * stretches) {
        out->sources = bf_arena_copy(arena, from, count * sizeof *from);
        return out->sources ? BF_OK : BF_NO_MEMORY(err);
    }
    BF_ALLOC(arena, out->stretches, stretches, err);
    for (size_t i = 0; i < count; i++) {
        if (!continues(from, i))
            out->stretches[out->stretch_count++].from = from[i] < 0 ? -1 : from[i] * (int32_t)unit;
        out->stretches[out->stretch_count - 1].length += (int32_t)unit;
    }
    return BF_OK;
}

bool bf_shuffle_is_identity(const bf_shuffle *shuffle)
{
    return shuffle->stretch_count == 1 && shuffle->stretches[0].from == 0 &&
           shuffle->in_count == shuffle->out_count;
}

/* Each pixel is written as a word, whose last byte the next one replaces. */
static void interleave_colours(size_t pixels, const uint8_t *restrict in, uint8_t *restrict out)
{
    const uint8_t *green = in + pixels, *blue = green + pixels;
#pragma GCC unroll 4
    for (size_t i = 0; i + 1 < pixels; i++) {
        const uint32_t word = in[i] | (uint32_t)green[i] << 8 | (uint32_t)blue[i] << 16;
        memcpy(out + COLOURS * i, &word, sizeof word);
    }
    for (size_t c = 0; c < COLOURS; c++)
        out[COLOURS * (pixels - 1) + c] = in[(c + 1) * pixels - 1];
}

void bf_shuffle_codes(const bf_shuffle *shuffle, int runs, const uint8_t *in, uint8_t padding,
                      uint8_t *out)
{
    const int32_t *sources = shuffle->sources;
    for (int run = 0; run < runs; run++, in += shuffle->in_count) {
        if (shuffle->colours) {
            interleave_colours(shuffle->out_count / COLOURS, in, out);
            out += shuffle->out_count;
            continue;
        }
#pragma GCC unroll 8
        for (size_t i = 0, count = sources ? shuffle->out_count : 0; i < count; i++)
            *out++ = in[sources[i]];
        for (size_t i = 0; i < shuffle->stretch_count; i++) {
            bf_stretch stretch = shuffle->stretches[i];
            if (stretch.from < 0)
                memset(out, padding, (size_t)stretch.length);
            else
                memcpy(out, in + stretch.from, (size_t)stretch.length);
            out += stretch.length;
        }
    }
}

void bf_shuffle_reals(const bf_shuffle *shuffle, int runs, const float *in, float padding,
                      float *out)
{
    const int32_t *sources = shuffle->sources;
    for (int run = 0; run < runs; run++, in += shuffle->in_count) {
#pragma GCC unroll 8
        for (size_t i = 0, count = sources ? shuffle->out_count : 0; i < count; i++)
            *out++ = in[sources[i]];
        for (size_t i = 0; i < shuffle->stretch_count; i++) {
            bf_stretch stretch = shuffle->stretches[i];
            if (stretch.from >= 0)
                memcpy(out, in + stretch.from, (size_t)stretch.length * sizeof *out);
            else if (padding == 0)
                memset(out, 0, (size_t)stretch.length * sizeof *out);
            else
                for (int32_t j = 0; j < stretch.length; j++)
                    out[j] = padding;
            out += stretch.length;
        }
    }
}
