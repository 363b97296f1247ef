/* Integer depthwise convolution, a vector of bytes at a time.
 *
 * Four taps are interleaved so that one dot product sums them. Interleaving stays within each 16
 * bytes, which leaves the four vectors of sums in just the order that `narrow` undoes. A layer with
 * too few channels to fill a vector puts several rows in it, and repeats its weights to match. */
#ifndef BF_VECTOR_DEPTHWISE_U8_H
#define BF_VECTOR_DEPTHWISE_U8_H

#include "worker/kernels/vector/output.h"

enum { USUAL_TAPS = 9, QUAD_BYTES = BF_QUAD * VECTOR_BYTES };

BF_INLINE void add_quad(const bytes x[BF_QUAD], const void *weights, ints sums[4])
{
    UNROLLED (k, 4) {
        bytes front = zip_bytes(x[0], x[1], k / 2), back = zip_bytes(x[2], x[3], k / 2);
        sums[k] = add_dots(sums[k], (ints)zip_pairs(front, back, k % 2),
                           load((const char *)weights + k * VECTOR_BYTES));
    }
}

/* A set may have its own way to sum the usual nine taps. */
#ifndef HAS_USUAL_TAPS
typedef struct {
    ints quads[BF_ROUND_UP(USUAL_TAPS, BF_QUAD)];
} usual_taps;

BF_INLINE void load_usual_taps(const int8_t *packed, usual_taps *out)
{
    UNROLLED (i, BF_COUNT(out->quads))
        out->quads[i] = load(packed + i * VECTOR_BYTES);
}

BF_INLINE void add_usual_taps(const usual_taps *taps, const bytes x[USUAL_TAPS], ints sums[4])
{
    add_quad(x, taps->quads, sums);
    add_quad(x + 4, taps->quads + 4, sums);
    add_quad((bytes[]){x[8], x[8], x[8], x[8]}, taps->quads + 8, sums);
}
#endif

/* What all rows share, for one vector of channels. */
typedef struct {
    ints start[4];
    floats scales[4];
    /* The usual case has copies of its weights and steps here, which can stay in registers. */
    usual_taps usual_weights;
    coder codes;
    bf_patches a;
    bf_int_output out;
    const int8_t *weights;
    size_t channel, width;
    int32_t usual_steps[USUAL_TAPS];
} channel_block;

BF_INLINE bool rows_share_vectors(size_t channels)
{
    return channels >= 8 && channels < VECTOR_BYTES && (channels & (channels - 1)) == 0;
}

/* The byte of the input that a lane of the four vectors of sums stands for. */
BF_INLINE size_t byte_of_lane(size_t lane)
{
    return lane % LANES / 4 * 16 + lane / LANES * 4 + lane % 4;
}

/* The channel at that byte, in the block from `first`. */
BF_INLINE size_t channel_of_lane(size_t lane, size_t first, size_t channels)
{
    size_t byte = byte_of_lane(lane);
    return rows_share_vectors(channels) ? byte & (channels - 1) : first + byte;
}

/* [blocks of channels][quads of taps][lanes of the four vectors][BF_QUAD], filled up with zeros */
static size_t pack_depthwise(size_t taps, size_t channels, const int8_t *weights, void *packed)
{
    int8_t *to = packed;
    for (size_t first = 0; to && first < channels; first += VECTOR_BYTES) {
        for (size_t quad = 0; quad < taps; quad += BF_QUAD) {
            for (size_t i = 0; i < QUAD_BYTES; i++) {
                size_t channel = channel_of_lane(i / BF_QUAD, first, channels);
                size_t tap = quad + i % BF_QUAD;
                *to++ = channel < channels && tap < taps ? weights[tap * channels + channel] : 0;
            }
        }
    }
    return BF_ROUND_UP(channels, VECTOR_BYTES) * BF_ROUND_UP(taps, BF_QUAD);
}

/* `piece` is the bytes to take from each row, where the rows in a vector are not neighbours. */
BF_INLINE bytes load_tap(const channel_block *job, int32_t step, size_t row, size_t piece)
{
    const uint8_t *from = (const uint8_t *)job->a.a + job->channel + step;
    return piece < VECTOR_BYTES ? load_pieces(from, job->a.rows + row, piece)
                                : (bytes)load(from + job->a.rows[row]);
}

BF_INLINE void add_taps(const channel_block *job, bool usual, size_t row, size_t piece,
                        ints sums[4])
{
    bytes x[USUAL_TAPS];
    if (usual) {
        UNROLLED (t, USUAL_TAPS)
            x[t] = load_tap(job, job->usual_steps[t], row, piece);
        add_usual_taps(&job->usual_weights, x, sums);
    }
    for (size_t quad = 0; !usual && quad < job->a.step_count; quad += BF_QUAD) {
        UNROLLED (t, BF_QUAD)
            x[t] = load_tap(job, job->a.steps[BF_MIN(quad + t, job->a.step_count - 1)], row, piece);
        add_quad(x, job->weights + quad * VECTOR_BYTES, sums);
    }
}

static void write_channel_words(const channel_block *job, size_t at, size_t count, ints sums[4])
{
    const bf_int_output *out = &job->out;
    int32_t ordered[VECTOR_BYTES], *c = (int32_t *)out->c + at;
    for (size_t k = 0; out->kind == BF_OUTPUT_REALS && k < 4; k++)
        sums[k] = (ints)clamp_floats(to_floats(sums[k]) * job->scales[k], all_floats(out->low),
                                     all_floats(out->high));
    UNROLLED (i, LANES)
        memcpy(ordered + byte_of_lane(4 * i), (const char *)sums + 16 * i, 16);
    for (size_t i = 0; i < count; i += LANES) {
        size_t lanes = BF_MIN(count - i, LANES);
        ints old = out->kind == BF_OUTPUT_SUMS ? load_some(c + i, lanes) : (ints){0};
        store_some(c + i, wrapping_add(old, load(ordered + i)), lanes);
    }
}

/* Writes `count` outputs from the start of `row`. The usual case is 3x3 into codes. */
BF_INLINE void depthwise_vector(const channel_block *job, bool usual, size_t row, size_t piece,
                                size_t count)
{
    ints sums[4];
    UNROLLED (k, 4)
        sums[k] = job->start[k];
    add_taps(job, usual, row, piece, sums);
    size_t at = row * job->out.stride + job->channel;
    if (usual || job->out.kind == BF_OUTPUT_CODES) {
        floats reals[4];
        UNROLLED (k, 4)
            reals[k] = to_floats(sums[k]) * job->scales[k];
        store_piece((uint8_t *)job->out.c + at, encode(&job->codes, reals), VECTOR_BYTES, 0, count);
    } else {
        write_channel_words(job, at, count, (ints[]){sums[0], sums[1], sums[2], sums[3]});
    }
}

BF_INLINE bool are_neighbours(const int32_t *rows, size_t count, size_t channels)
{
    uint32_t differences = 0;
    UNROLLED (r, count - 1)
        differences |= ((uint32_t)rows[r + 1] - (uint32_t)rows[0]) ^ (uint32_t)((r + 1) * channels);
    return differences == 0;
}

/* Does as many rows as fill whole vectors, and returns their number. */
BF_INLINE size_t depthwise_shared(const channel_block *job, bool usual, size_t channels)
{
    const size_t together = VECTOR_BYTES / channels;
    size_t row = 0;
    for (; together > 1 && row + together <= job->a.row_count; row += together) {
        if (are_neighbours(job->a.rows + row, together, channels))
            depthwise_vector(job, usual, row, VECTOR_BYTES, VECTOR_BYTES);
        else
            depthwise_vector(job, usual, row, channels, VECTOR_BYTES);
    }
    return row;
}

BF_INLINE void depthwise_rows(const channel_block *job, bool usual, size_t channels)
{
    size_t row = 0;
    if (job->out.stride == channels && channels == 8)
        row = depthwise_shared(job, usual, 8);
    else if (job->out.stride == channels && channels == 16)
        row = depthwise_shared(job, usual, 16);
    else if (job->out.stride == channels && channels == 32)
        row = depthwise_shared(job, usual, 32);
    for (; row < job->a.row_count; row++)
        depthwise_vector(job, usual, row, VECTOR_BYTES, job->width);
}

static __attribute__((noinline)) void run_usual_block(const channel_block *shared, size_t channels)
{
    channel_block job = *shared;
    UNROLLED (t, USUAL_TAPS)
        job.usual_steps[t] = job.a.steps[t];
    load_usual_taps(job.weights, &job.usual_weights);
    depthwise_rows(&job, true, channels);
}

static void load_channels(channel_block *job, size_t channels)
{
    memset(job->start, 0, sizeof job->start);
    for (size_t i = 0; job->out.kind != BF_OUTPUT_SUMS && i < LANES; i++) {
        size_t channel = channel_of_lane(4 * i, job->channel, channels);
        memcpy((char *)job->start + 16 * i, job->out.bias + channel, 16);
        memcpy((char *)job->scales + 16 * i, job->out.scales + channel, 16);
    }
    if (job->out.kind == BF_OUTPUT_CODES)
        job->codes.may_overflow = any_enlarges(job->out.scales + job->channel, job->width);
    for (size_t i = 0; DOT_SHIFT != 0 && i < BF_ROUND_UP(job->a.step_count, BF_QUAD); i++) {
        ints shift = add_shift((ints){0}, load(job->weights + i * VECTOR_BYTES));
        job->start[i % 4] = wrapping_sub(job->start[i % 4], shift);
    }
}

static void depthwise_u8(const bf_patches *a, size_t channels, const void *packed,
                         const bf_int_output *out)
{
    channel_block job = {.a = *a, .out = *out};
    if (out->kind == BF_OUTPUT_CODES)
        job.codes = coder_of(out->low, out->high, out->zero);
    for (; job.channel < channels; job.channel += VECTOR_BYTES) {
        job.width = BF_MIN(channels - job.channel, VECTOR_BYTES);
        job.weights = (const int8_t *)packed + job.channel * BF_ROUND_UP(a->step_count, BF_QUAD);
        load_channels(&job, channels);
        if (a->step_count == USUAL_TAPS && out->kind == BF_OUTPUT_CODES)
            run_usual_block(&job, channels);
        else
            depthwise_rows(&job, false, channels);
    }
}

#endif
