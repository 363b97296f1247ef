/*  0 | the values
 *  channels | values that lie together in one channel | 256 values for each channel | the bytes
 */
#include "common/quant/palette.h"

#include <string.h>

#include "common/base/util.h"

enum { MOST_CHANNELS = 4, COLOURS = 256, SLOT_BITS = 12, SLOTS = 1 << SLOT_BITS };

typedef struct {
    size_t channels, run;
    uint32_t colours[MOST_CHANNELS][COLOURS]; /* the bits of floats */
} palette;

/* A hash table for one channel. A slot holds a colour's bits, and above them its index plus 1. */
typedef struct {
    uint64_t count, slots[SLOTS];
} finder;

/* False if there is one colour too many. */
static bool encode_run(finder *restrict f, uint32_t *restrict colours,
                       const uint8_t *restrict values, size_t count, uint8_t *restrict codes)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t colour;
        memcpy(&colour, values + i * sizeof colour, sizeof colour);
        /* One multiplication alone would cluster colours that are evenly spaced. */
        uint32_t slot = (colour ^ colour >> 15) * 0x9e3779b1 >> (32 - SLOT_BITS);
        while ((uint32_t)f->slots[slot] != colour && f->slots[slot])
            slot = (slot + 1) % SLOTS;
        if (!f->slots[slot]) {
            if (f->count == COLOURS)
                return false;
            colours[f->count++] = colour;
            f->slots[slot] = f->count << 32 | colour;
        }
        codes[i] = (uint8_t)((f->slots[slot] >> 32) - 1);
    }
    return true;
}

static bool encode(palette *p, const uint8_t *values, size_t count, uint8_t *codes)
{
    finder finders[MOST_CHANNELS] = {0};
    for (size_t i = 0, c = 0; i < count; i += p->run, c = c + 1 < p->channels ? c + 1 : 0)
        if (!encode_run(&finders[c], p->colours[c], values + i * sizeof(float),
                        BF_MIN(p->run, count - i), codes + i))
            return false;
    return true;
}

/* Tries one table, and then one for each place on each short axis. */
static bool choose(const bf_shape *shape, bf_span values, uint8_t *codes, palette *out)
{
    const size_t count = values.size / sizeof(float);
    *out = (palette){.channels = 1, .run = count};
    bool fits = encode(out, values.data, count, codes);
    for (int axis = 0; !fits && axis < shape->rank; axis++) {
        if (shape->dims[axis] < 2 || shape->dims[axis] > MOST_CHANNELS)
            continue;
        *out = (palette){.channels = (size_t)shape->dims[axis],
                         .run = (size_t)bf_shape_span(shape, axis + 1, shape->rank)};
        fits = encode(out, values.data, count, codes);
    }
    return fits;
}

void bf_palette_pack(const bf_tensor *like, bf_span values, bf_buffer *out)
{
    palette p;
    bf_buffer codes = {0};
    if (like->dtype == BF_FLOAT && values.size > 2 * sizeof p.colours &&
        bf_buffer_extend(&codes, values.size / sizeof(float)) &&
        choose(&like->shape, values, codes.data, &p)) {
        bf_pack_int(out, (int64_t)p.channels);
        bf_pack_int(out, (int64_t)p.run);
        bf_pack_bytes(out, p.colours, p.channels * sizeof *p.colours);
        values = bf_buffer_span(&codes);
    } else {
        bf_pack_int(out, 0);
    }
    bf_pack_bytes(out, values.data, values.size);
    out->failed |= codes.failed;
    bf_buffer_clear(&codes);
}

static void decode(const palette *p, bf_span codes, uint8_t *restrict values)
{
    for (size_t i = 0, c = 0; i < codes.size; c = c + 1 < p->channels ? c + 1 : 0)
        for (const size_t end = BF_MIN(i + p->run, codes.size); i < end; i++)
            memcpy(values + i * sizeof(float), &p->colours[c][codes.data[i]], sizeof(float));
}

void bf_palette_unpack(bf_reader *in, size_t size, void *values)
{
    palette p = {.channels = (size_t)bf_unpack_int(in, 0, MOST_CHANNELS)};
    bf_span colours = {0};
    if (p.channels) {
        p.run = (size_t)bf_unpack_int(in, 1, INT64_MAX / 2);
        colours = bf_unpack_bytes(in);
    }
    const bf_span bytes = bf_unpack_bytes(in);
    in->failed |= colours.size != p.channels * sizeof *p.colours ||
                  bytes.size * (p.channels ? sizeof(float) : 1) != size;
    if (in->failed || !values || size == 0)
        return;
    if (colours.size == 0) {
        memcpy(values, bytes.data, size);
        return;
    }
    memcpy(p.colours, colours.data, colours.size);
    decode(&p, bytes, values);
}
