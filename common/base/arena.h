/* Memory that is freed all at once, so that code can return on an error without cleaning up. */
#ifndef BF_ARENA_H
#define BF_ARENA_H

#include <stddef.h>

#include "common/base/error.h"

/* Starts as {0}. Not for use by two threads at once. */
typedef struct {
    struct bf_arena_block *blocks;
} bf_arena;

/* Zeroed and aligned to 64 bytes. NULL only when memory runs out or the size overflows. */
void *bf_arena_alloc(bf_arena *arena, size_t count, size_t size);

/* The same, for what is read before it is written. A fresh page that is read first is mapped twice,
 * and the second time interrupts every core that the process runs on. */
void *bf_arena_alloc_sums(bf_arena *arena, size_t count, size_t size);

void *bf_arena_copy(bf_arena *arena, const void *data, size_t size);
char *bf_arena_printf(bf_arena *arena, const char *format, ...) BF_PRINTF(2, 3);

/* Returns an array with room for one more item than the `count` that `items` holds: `items` itself
 * or a copy. `items` must be NULL or have come from this function. */
void *bf_arena_grow(bf_arena *arena, void *items, size_t count, size_t size);

/* Frees everything; the arena can be used again. */
void bf_arena_clear(bf_arena *arena);

/* These return from the calling function when memory runs out. */
#define BF_ALLOC_BY(allocate, arena, pointer, count, err)                                          \
    do {                                                                                           \
        if (!((pointer) = allocate(arena, (size_t)(count), sizeof *(pointer))))                    \
            return BF_NO_MEMORY(err);                                                              \
    } while (0)
#define BF_ALLOC(...) BF_ALLOC_BY(bf_arena_alloc, __VA_ARGS__)
#define BF_ALLOC_SUMS(...) BF_ALLOC_BY(bf_arena_alloc_sums, __VA_ARGS__)

#define BF_APPEND(arena, items, count, item, err)                                                  \
    do {                                                                                           \
        void *grown_ = bf_arena_grow(arena, items, (size_t)(count), sizeof *(items));              \
        if (!grown_)                                                                               \
            return BF_NO_MEMORY(err);                                                              \
        (items) = grown_;                                                                          \
        (items)[count] = (item);                                                                   \
        (count)++;                                                                                 \
    } while (0)

#endif
