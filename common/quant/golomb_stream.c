/* Vela picks parameters as it goes, and never looks ahead. That can beat the best single parameter,
 * or lose a tenth to it, so its choices are followed here. */
#include "common/quant/golomb_stream.h"

#include <limits.h>
#include <string.h>

#include "common/base/util.h"

enum {
    SLICE_BITS = 29, /* a header, and on average half of the last chunk left empty */
    LONGEST_SLICE = (1 << 15) - 1,
    PALETTE_HEADER_BITS = 13,
    END_BITS = 3,
    ALIGNMENT = 128,
    SWITCH_BITS = 40, /* what Vela takes a new slice to cost */
    LANES = 16,       /* the parameters, filled up to whole vectors */
    OUT = INT_MAX,
};

/* The contest between the parameters for one kind of symbol: ranks, or runs. */
typedef struct {
    int leader;        /* the open slice's parameter */
    int scores[LANES]; /* bits so far, by Vela's reckoning; OUT if it failed at the last symbol */
    int failed_at[LANES]; /* the last symbol that each could not write, from 1 */
    int in_slice[LANES];  /* what the open slice would really take */
    int symbols;
    int bits, switches; /* of the closed slices */
} contest;

static void close_slice(contest *c)
{
    c->bits += c->in_slice[c->leader];
    memset(c->in_slice, 0, sizeof c->in_slice);
}

/* `before` is the leader's score before the symbol. The new one may take over the whole slice. */
static void change_leader(contest *c, int before)
{
    int best = 0;
    for (int i = 1; i < LANES; i++)
        best = c->scores[i] < c->scores[best] ? i : best;
    const int beaten = c->scores[c->leader] == OUT ? before + SWITCH_BITS : c->scores[c->leader];
    if (c->symbols > 1 &&
        (c->scores[best] >= beaten || c->failed_at[best] > c->failed_at[c->leader])) {
        close_slice(c);
        c->switches++;
    }
    c->leader = best;
}

/* `bits` is what each parameter takes for the symbol, or 0. One that has just failed starts level
 * with the leader. */
static void write_symbol(contest *restrict c, const int bits[restrict LANES])
{
    const int before = c->scores[c->leader], number = ++c->symbols;
    int challenged = 0;
    for (int i = 0; i < LANES; i++) {
        const int score = (c->scores[i] == OUT ? before : c->scores[i]) + bits[i];
        c->scores[i] = bits[i] ? score : OUT;
        c->failed_at[i] = BF_MAX(c->failed_at[i], bits[i] ? 0 : number);
        challenged |= c->scores[i] < before - SWITCH_BITS;
    }
    if (challenged || number == 1 || !bits[c->leader])
        change_leader(c, before);
    for (int i = 0; i < LANES; i++)
        c->in_slice[i] += bits[i];
}

static void write_run(contest *c, int run)
{
    int bits[LANES] = {0};
    for (int shift = 0; shift < BF_GOLOMB_RUN_SHIFTS; shift++)
        bits[shift] = shift + (run >> shift) + 1;
    write_symbol(c, bits);
}

static int end_contest(contest *c)
{
    close_slice(c);
    return c->bits + c->switches * SLICE_BITS;
}

static int section_bits(const int8_t *codes, int count)
{
    bf_golomb_tally tally = {0};
    for (int i = 0; i < count; i++)
        bf_golomb_add(&tally, codes[i]);
    const bf_golomb_palette palette = bf_golomb_palette_of(&tally);
    int bits[BF_GOLOMB_CODES][LANES] = {0};
    for (int i = 0; i < BF_GOLOMB_CODES; i++)
        for (int parameter = 0; parameter < BF_GOLOMB_PARAMETERS; parameter++)
            bits[i][parameter] = bf_golomb_code_bits(&palette, parameter, i - BF_GOLOMB_ZERO);

    contest ranks = {0}, runs = {0};
    int run_start = 0;
    for (int i = 0; i < count; i++) {
        if (palette.runs && !codes[i])
            continue;
        if (palette.runs)
            write_run(&runs, i - run_start);
        run_start = i + 1;
        write_symbol(&ranks, bits[BF_GOLOMB_ZERO + codes[i]]);
    }
    if (palette.runs)
        write_run(&runs, count - run_start);
    return PALETTE_HEADER_BITS + palette.entries * palette.entry_bits + end_contest(&ranks) +
           end_contest(&runs) + (1 + ranks.symbols / LONGEST_SLICE) * SLICE_BITS;
}

static void end_section(bf_golomb_stream *stream)
{
    stream->bits += section_bits(stream->section, stream->count);
    stream->count = 0;
}

void bf_golomb_stream_add(bf_golomb_stream *stream, int8_t code)
{
    if (stream->count == BF_GOLOMB_SECTION)
        end_section(stream);
    stream->section[stream->count++] = code;
}

int64_t bf_golomb_stream_end(bf_golomb_stream *stream)
{
    end_section(stream);
    const int64_t bits = BF_ROUND_UP(stream->bits + END_BITS, ALIGNMENT);
    stream->bits = 0;
    return bits;
}
