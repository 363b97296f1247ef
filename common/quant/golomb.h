/* The lengths of the code in which Ethos-U holds weights. Nothing is encoded here.
 *
 * A stream's 32 commonest codes are ranked in a palette, and the rest follow by magnitude. Each
 * rank is written in a Golomb-Rice code, or at a fixed width. Where zeros are far the commonest,
 * they are left out of the palette and the runs between other codes are written too. */
#ifndef BF_GOLOMB_H
#define BF_GOLOMB_H

#include <stdbool.h>
#include <stdint.h>

/* Arrays over 8-bit codes have code 0 at BF_GOLOMB_ZERO. */
enum { BF_GOLOMB_CODES = 256, BF_GOLOMB_ZERO = 128 };

/* How many ways there are to write a rank, and a run. */
enum { BF_GOLOMB_PARAMETERS = 13, BF_GOLOMB_RUN_SHIFTS = 4 };

/* What the palette and the best parameters depend on. Starts as {0}. */
typedef struct {
    int64_t counts[BF_GOLOMB_CODES];
    int64_t quotients[BF_GOLOMB_RUN_SHIFTS]; /* of the finished runs of zeros, summed */
    int64_t run;
    int64_t lone_zeros; /* finished runs of one */
} bf_golomb_tally;

static inline void bf_golomb_add(bf_golomb_tally *tally, int8_t code)
{
    tally->counts[BF_GOLOMB_ZERO + code]++;
    for (int shift = 0; code && shift < BF_GOLOMB_RUN_SHIFTS; shift++)
        tally->quotients[shift] += tally->run >> shift;
    tally->lone_zeros += code && tally->run == 1;
    tally->run = code ? 0 : tally->run + 1;
}

typedef struct {
    bool runs;
    int ranks[BF_GOLOMB_CODES];
    int entries, entry_bits;
    int fixed_width; /* 0 where some ranks are in the palette and some beyond it */
} bf_golomb_palette;

bool bf_golomb_has_runs(const bf_golomb_tally *tally);

bf_golomb_palette bf_golomb_palette_of(const bf_golomb_tally *tally);

/* 0 if that parameter cannot write the code. */
int bf_golomb_code_bits(const bf_golomb_palette *palette, int parameter, int code);

/* What one more of each code would add to a stream that keeps to its best parameter. */
void bf_golomb_lengths(const bf_golomb_tally *tally, float lengths[BF_GOLOMB_CODES]);

#endif
