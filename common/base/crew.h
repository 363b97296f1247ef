/* Lends the cores that have no job to the loops of the jobs that are running. */
#ifndef BF_CREW_H
#define BF_CREW_H

#include <stddef.h>

#include "common/base/error.h"

typedef struct bf_crew bf_crew;

/* Helpers start when they are first wanted, and work only while fewer than `cores` threads do. The
 * caller owns *out, and frees it once every shift has ended. */
bf_status bf_crew_create(int cores, bf_crew **out, bf_error *err);
void bf_crew_free(bf_crew *crew);

/* What a shift took, in seconds, however much help it had. */
typedef struct {
    double work;   /* over all threads */
    double shared; /* the part of that which lay in shared loops */
    double span;   /* the longest piece of each such loop, summed */
} bf_effort;

/* One thread's stretch of work, during which it counts as using a core. */
typedef struct {
    bf_crew *crew;
    double started_at;
    bf_effort effort;
} bf_shift;

bf_shift bf_shift_begin(bf_crew *crew);
bf_effort bf_shift_end(bf_shift *shift);

/* Costs are rough, and count multiplications in a matrix product. An element that a plain loop
 * moves through memory takes as long as this many. */
enum { BF_ELEMENT_COST = 50 };

/* A loop over [0, count), in pieces of `step`. They start in order but may run at once, so none may
 * touch what another writes. */
typedef struct {
    size_t count, step;
    double cost; /* of it all */
    void (*piece)(void *user, size_t first, size_t end);
    void *user;
} bf_loop;

/* Returns when the loop is done. For the shift's own thread, and not from within a piece. Without a
 * shift, this thread does it all. */
void bf_shift_share(bf_shift *shift, const bf_loop *loop);

#endif
