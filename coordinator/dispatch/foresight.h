/* Inside dispatch: the jobs that no batch has asked for yet, and the sequels that wait for results.
 * Only the caller's thread uses it. */
#ifndef BF_FORESIGHT_H
#define BF_FORESIGHT_H

#include "coordinator/dispatch/hub.h"
#include "coordinator/dispatch/recording.h"

/* Starts as zero but for the first two. */
typedef struct {
    bf_hub *hub;
    bf_recording *recording;
    struct bf_awaiting *awaiting; /* a list, oldest first */
    bf_arena arena;               /* holds that, and the hub's foreseen queues */
} bf_foresight;

/* As bf_dispatch_foresee, bf_dispatch_await and bf_dispatch_forget. */
bf_status bf_foresight_add(bf_foresight *foresight, const bf_job *jobs, size_t count, bf_need need,
                           bf_error *err);
bf_status bf_foresight_await(bf_foresight *foresight, const bf_job *jobs, size_t count,
                             bf_sequel sequel, bf_error *err);
void bf_foresight_forget(bf_foresight *foresight, bf_need most);

/* Calls the sequels whose results are there. */
bf_status bf_foresight_follow_up(bf_foresight *foresight, bf_error *err);

#endif
