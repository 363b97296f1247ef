#include "common/quant/golomb.h"

#include <stdlib.h>

#include "common/base/util.h"

enum {
    PALETTE = 32,
    RUN_RATIO = 5, /* runs are used where zeros outnumber any other code by more than this */
    /* Parameters are Rice's code by rising shift, the same truncated, and the fixed width. */
    SHIFTS = 6,
    FIXED = 2 * SHIFTS,
    MOST_QUOTIENT = 31,
    MOST_TRUNCATED_QUOTIENT = 2,
    /* A rank that the parameter cannot write takes a slice of its own, and another to go back. */
    DETOUR_BITS = 200,
};

/* 0, 1, -1, 2, -2... by rising index. */
static int code_at(int index)
{
    return index % 2 ? (index + 1) / 2 : -index / 2;
}

static int sign_and_magnitude(int code)
{
    return 2 * abs(code) + (code < 0);
}

static int width_of(int most)
{
    return most ? 32 - __builtin_clz((unsigned)most) : 0;
}

bool bf_golomb_has_runs(const bf_golomb_tally *tally)
{
    const int64_t zeros = tally->counts[BF_GOLOMB_ZERO];
    for (int i = 0; i < BF_GOLOMB_CODES; i++)
        if (i != BF_GOLOMB_ZERO && zeros <= RUN_RATIO * tally->counts[i])
            return false;
    return 2 * tally->lone_zeros <= zeros;
}

bf_golomb_palette bf_golomb_palette_of(const bf_golomb_tally *tally)
{
    const int64_t *counts = tally->counts + BF_GOLOMB_ZERO;
    bf_golomb_palette p = {.runs = bf_golomb_has_runs(tally)};
    int commonest[PALETTE + 1], listed = 0, largest = 0, largest_entry = 0;
    int64_t all = 0, in_palette = 0;
    for (int index = p.runs; index < BF_GOLOMB_CODES - 1; index++) {
        int code = code_at(index), at = listed;
        for (; at > 0 && counts[commonest[at - 1]] < counts[code]; at--)
            commonest[at] = commonest[at - 1];
        commonest[at] = code;
        listed = BF_MIN(listed + 1, PALETTE);
        all += counts[code];
        largest = counts[code] ? sign_and_magnitude(code) : largest;
    }
    for (; p.entries < PALETTE && counts[commonest[p.entries]]; p.entries++) {
        in_palette += counts[commonest[p.entries]];
        largest_entry = BF_MAX(largest_entry, sign_and_magnitude(commonest[p.entries]));
    }
    p.entry_bits = BF_MAX(width_of(largest_entry), 2);
    if (in_palette < all / 2) {
        p.entries = 0;
        p.fixed_width = width_of(largest);
    } else if (in_palette == all) {
        p.fixed_width = width_of(BF_MAX(p.entries - 1, 1));
    }
    for (int code = -BF_GOLOMB_ZERO; code < BF_GOLOMB_ZERO; code++)
        p.ranks[BF_GOLOMB_ZERO + code] = p.entries + sign_and_magnitude(code);
    for (int rank = 0; rank < (p.entries ? PALETTE : 0); rank++)
        p.ranks[BF_GOLOMB_ZERO + commonest[rank]] = rank;
    return p;
}

int bf_golomb_code_bits(const bf_golomb_palette *palette, int parameter, int code)
{
    const int rank = palette->ranks[BF_GOLOMB_ZERO + code];
    if (parameter == FIXED)
        return rank >> palette->fixed_width ? 0 : palette->fixed_width;
    const int shift = parameter % SHIFTS, quotient = rank >> shift;
    if (parameter < SHIFTS)
        return quotient > MOST_QUOTIENT ? 0 : shift + quotient + 1;
    return quotient > MOST_TRUNCATED_QUOTIENT ? 0 : shift + BF_MIN(quotient + 1, 2);
}

static int bits_or_detour(const bf_golomb_palette *palette, int parameter, int code)
{
    const int bits = bf_golomb_code_bits(palette, parameter, code);
    return bits ? bits : DETOUR_BITS;
}

static int best_parameter(const bf_golomb_tally *tally, const bf_golomb_palette *palette)
{
    int best = 0;
    int64_t least = INT64_MAX;
    for (int parameter = 0; parameter < BF_GOLOMB_PARAMETERS; parameter++) {
        int64_t bits = 0;
        for (int code = -BF_GOLOMB_ZERO; code < BF_GOLOMB_ZERO; code++)
            if (code || !palette->runs)
                bits +=
                    tally->counts[BF_GOLOMB_ZERO + code] * bits_or_detour(palette, parameter, code);
        best = bits < least ? parameter : best;
        least = BF_MIN(least, bits);
    }
    return best;
}

static int best_run_shift(const bf_golomb_tally *tally)
{
    int best = 0;
    int64_t runs = 1, least = INT64_MAX;
    for (int i = 0; i < BF_GOLOMB_CODES; i++)
        runs += i == BF_GOLOMB_ZERO ? 0 : tally->counts[i];
    for (int shift = 0; shift < BF_GOLOMB_RUN_SHIFTS; shift++) {
        const int64_t bits = tally->quotients[shift] + (tally->run >> shift) + runs * (1 + shift);
        best = bits < least ? shift : best;
        least = BF_MIN(least, bits);
    }
    return best;
}

void bf_golomb_lengths(const bf_golomb_tally *tally, float lengths[BF_GOLOMB_CODES])
{
    const bf_golomb_palette palette = bf_golomb_palette_of(tally);
    const int parameter = best_parameter(tally, &palette), run_shift = best_run_shift(tally);
    float zero = 1 / (float)(1 << run_shift);
    /* A run's remainder is written in full, but on average holds half of its range. */
    float run = palette.runs ? (float)(1 + run_shift) - (1 - zero) / 2 : 0;
    for (int i = 0; i < BF_GOLOMB_CODES; i++)
        lengths[i] = run + (float)bits_or_detour(&palette, parameter, i - BF_GOLOMB_ZERO);
    if (palette.runs)
        lengths[BF_GOLOMB_ZERO] = zero;
}
