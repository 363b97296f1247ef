/* Runs a net's program. An engine serves one thread. */
#ifndef BF_ENGINE_H
#define BF_ENGINE_H

#include "common/base/thread_pool.h"
#include "common/quant/shard.h"
#include "worker/engine/binding.h"
#include "worker/engine/frame.h"

typedef struct bf_engine {
    const bf_kernels *kernels;
    bf_program *program;
    bf_weights *weights;
    bf_pool pool;
    bool pages_out;                /* the weights are too many to stay resident */
    void *scratch;                 /* for kernels */
    bf_parallel *parallel;         /* of that thread, if its owner sets one */
    bf_device_queue *device;       /* NULL for the CPU */
    struct bf_step_tables *tables; /* on that device */
    bf_device_buffer *passing_weights;
    atomic_bool claimed;
    struct bf_engine *_Atomic next_lane;
} bf_engine;

/* `net` must outlive *out, which the caller owns and frees after all its frames. */
bf_status bf_engine_create(const bf_net *net, const bf_kernels *kernels, bf_engine **out,
                           bf_error *err);
void bf_engine_free(bf_engine *engine);

/* Whether other threads can run this engine's steps at the same time, each on a lane. */
bool bf_engine_has_lanes(const bf_engine *engine);

/* A lane has memory of its own, runs what `engine` has bound, and binds nothing. Any thread may
 * claim one, and gets `engine` itself if no other has. A frame moves to a lane, and back before
 * that is released, by a change of its `pool`. Lanes keep their memory until they are closed. */
bf_status bf_engine_claim_lane(bf_engine *engine, bf_engine **out, bf_error *err);
void bf_engine_release_lane(bf_engine *lane);
void bf_engine_close_lanes(bf_engine *engine);

/* Steps run on that device from now on, or on the CPU for NULL. Go back to the CPU, with every
 * frame freed, before the queue is settled. */
void bf_engine_use(bf_engine *engine, bf_device_queue *device);

bf_status bf_engine_bind(bf_engine *engine, const bf_point *point, const bf_blobs *blobs,
                         bf_arena *arena, bf_binding *out, bf_error *err);

/* A frame at step 0 that holds one block of the shard, from run `first`. The next block starts
 * (*out)->runs further on. The caller owns *out. */
bf_status bf_engine_start(bf_engine *engine, const bf_shard *shard, int first, bf_frame **out,
                          bf_error *err);

/* Runs the frame's steps up to, but not including, `end`. */
bf_status bf_engine_run(bf_engine *engine, const bf_binding *binding, bf_frame *frame, int end,
                        bf_error *err);

/* Runs the frame's next step, a LINEAR one of the float model, without its Relu or Clip. */
bf_status bf_engine_run_unclamped(bf_engine *engine, const bf_binding *binding, bf_frame *frame,
                                  bf_error *err);

/* Adds the outputs of the frame's next step, even those that nothing reads, and stays at that step.
 * The frame can then only be read. */
bf_status bf_engine_preview(bf_engine *engine, const bf_binding *binding, bf_frame *frame,
                            bf_error *err);

/* The input of the frame's next step, padded as its im2col says: codes if the slot holds codes.
 * The caller releases *out to the engine's pool. */
bf_status bf_engine_pad(bf_engine *engine, const bf_binding *binding, const bf_frame *frame,
                        bf_block **out, bf_error *err);

/* A slot's tensor for one run after another, with codes and constants as real values. The caller
 * releases *out to the engine's pool. */
bf_status bf_engine_read(bf_engine *engine, const bf_binding *binding, const bf_frame *frame,
                         int slot, bf_block **out, bf_error *err);

#endif
