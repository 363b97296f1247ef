/* What one core can do at best, and a timer that copes with a busy machine. */
#ifndef BF_PEAK_H
#define BF_PEAK_H

#include "worker/kernels/kernels.h"

/* Multiply-adds a second, from loops that touch only registers. For AVX2, `int8` is the rate of
 * maddubs, madd and add, the usual way to 32-bit sums. Both are 0 for the scalar set. */
typedef struct {
    double int8, real;
} bf_peak;

bf_peak bf_peak_measure(const bf_kernels *kernels);

/* The least CPU time in seconds that a call of `work` takes, trying for about `budget` seconds. */
double bf_best_time(void (*work)(void *context), void *context, double budget);

#endif
