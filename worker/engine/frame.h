/* The tensors that are alive at one step, for one block of runs.
 *
 * Tensors never change once made and are shared by counting, so a copy of a frame is a cheap
 * checkpoint from which several plans can go on. */
#ifndef BF_FRAME_H
#define BF_FRAME_H

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#include "worker/device/queue.h"

typedef struct {
    size_t bytes;
    atomic_int holders;
    bool only_on_device;         /* never outside the engine's own calls */
    bf_device_buffer *on_device; /* a copy, or NULL */
    _Alignas(64) uint8_t data[]; /* followed by BF_SLACK readable bytes */
} bf_block;

enum { BF_POOL_BLOCKS = 32 };

/* Starts as {0}. The block freed last is reused first, while it is still in the cache. */
typedef struct {
    int count;
    bf_block *spare[BF_POOL_BLOCKS];
} bf_pool;

/* NULL when memory runs out. */
bf_block *bf_pool_take(bf_pool *pool, size_t bytes);
void bf_pool_release(bf_pool *pool, bf_block *block);
void bf_pool_clear(bf_pool *pool);

/* Frees the spare blocks of at least so many bytes. */
void bf_pool_trim(bf_pool *pool, size_t bytes);

typedef struct {
    bf_pool *pool;
    int runs;
    int step; /* the next to run */
    int slot_count;
    bf_block *slots[];
} bf_frame;

/* The caller owns *out. */
bf_status bf_frame_create(bf_pool *pool, int slot_count, int runs, bf_frame **out, bf_error *err);
bf_status bf_frame_copy(const bf_frame *frame, bf_frame **out, bf_error *err);
void bf_frame_free(bf_frame *frame);

void bf_frame_drop(bf_frame *frame, int slot);
size_t bf_frame_bytes(const bf_frame *frame);

/* Moves the tensors to the file's current position, and back. */
bf_status bf_frame_park(bf_frame *frame, FILE *file, bf_error *err);
bf_status bf_frame_fetch(bf_frame *frame, FILE *file, bf_error *err);

#endif
