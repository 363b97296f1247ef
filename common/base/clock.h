#ifndef BF_CLOCK_H
#define BF_CLOCK_H

#include <stdbool.h>
#include <time.h>

/* Seconds since an arbitrary moment; never runs backwards. */
static inline double bf_clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A deadline of 0 never comes. */
static inline bool bf_clock_is_past(double deadline)
{
    return deadline > 0 && bf_clock_now() >= deadline;
}

#endif
