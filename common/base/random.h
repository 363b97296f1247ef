/* Seeded random numbers that are the same on every machine (SplitMix64). */
#ifndef BF_RANDOM_H
#define BF_RANDOM_H

#include <stdint.h>

/* Starts as {seed}. */
typedef struct {
    uint64_t state;
} bf_random;

/* The state that a seed reaches after so many draws. */
static inline bf_random bf_random_after(uint64_t seed, uint64_t draws)
{
    return (bf_random){seed + draws * 0x9e3779b97f4a7c15U};
}

static inline uint64_t bf_random_next(bf_random *random)
{
    *random = bf_random_after(random->state, 1);
    uint64_t z = random->state;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* In [0, bound). */
static inline uint64_t bf_random_below(bf_random *random, uint64_t bound)
{
    return bf_random_next(random) % bound;
}

/* In [0, 1). */
static inline double bf_random_unit(bf_random *random)
{
    return (double)(bf_random_next(random) >> 11) * 0x1p-53;
}

#endif
