/* How both ends keep time for leases. */
#ifndef BF_LEASE_H
#define BF_LEASE_H

#include "common/base/clock.h"
#include "common/base/util.h"

/* Seconds between pings. */
static inline double bf_lease_ping_interval(double lease)
{
    return lease > 0 ? BF_MIN(1.0, lease / 8) : 1.0;
}

/* Counts only the time in which this process was listening. One that was stopped, or busy with a
 * slow disk, must not blame its peers for the silence. */
typedef struct {
    double now;
    double read_at; /* by bf_clock_now */
} bf_lease_clock;

static inline void bf_lease_clock_advance(bf_lease_clock *clock, double lease)
{
    double real = bf_clock_now();
    clock->now += BF_MIN(real - clock->read_at, 2 * bf_lease_ping_interval(lease));
    clock->read_at = real;
}

#endif
