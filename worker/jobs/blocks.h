/* Takes a job through its samples, a block at a time. Idle cores take whole blocks, and what must
 * be done in the samples' order is done in turns. */
#ifndef BF_BLOCKS_H
#define BF_BLOCKS_H

#include "worker/jobs/work.h"

/* One block of the subject's samples. A visitor uses this engine and error, and not the job's. */
typedef struct {
    const bf_shard *shard;
    const bf_hash *hash; /* of the shard */
    int first_run;
    bf_frame *frame; /* at step 0 */
    bf_engine *engine;
    bf_error *err;
    bf_turns *turns;
    const bf_work *work;
} bf_work_block;

/* One that keeps `frame` sets it to NULL, and moves it to the pool of the job's engine. */
typedef bf_status bf_block_visitor(void *user, bf_work_block *block);

/* On the job's own thread. */
bf_status bf_blocks_each(bf_work *work, bf_block_visitor *visit, void *user);

/* On any threads. Visitors change what they share only in turns. */
bf_status bf_blocks_share(bf_work *work, bf_block_visitor *visit, void *user);

/* Fails as bf_work_poll does, or if an earlier block has. A visitor that fails need not end its
 * turn.
 */
bf_status bf_blocks_begin_turn(const bf_work_block *block);
void bf_blocks_end_turn(const bf_work_block *block);

/* Runs the block to its end, and shows each slot that is a site to `observe`, in a turn. */
bf_status bf_blocks_observe_sites(const bf_work_block *block, const bf_binding *binding,
                                  bf_status (*observe)(void *user, const bf_work_block *block,
                                                       int slot),
                                  void *user);

#endif
