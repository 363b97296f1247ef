#include "common/base/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, FIRST_CAPACITY = 4 };
enum { SMALL_PAGE = 4096, HUGE_PAGE = 2 << 20, LARGE_BYTES = 8 << 20 };

/* One allocation a block, so that sanitizers see overruns. */
struct bf_arena_block {
    struct bf_arena_block *next;
};

/* Faulting a large matrix in, 4 KiB at a time, takes longer than most passes over it. */
static void ask_for_huge_pages(void *start, size_t bytes)
{
    const size_t lead = -(uintptr_t)start % HUGE_PAGE;
    madvise((char *)start + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void *bf_arena_alloc(bf_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        return NULL;
    struct bf_arena_block *block = calloc(1, sizeof *block + ALIGNMENT - 1 + bytes);
    if (!block)
        return NULL;
    if (bytes >= LARGE_BYTES)
        ask_for_huge_pages(block, bytes);
    block->next = arena->blocks;
    arena->blocks = block;
    char *start = (char *)(block + 1);
    return start + (-(uintptr_t)start % ALIGNMENT);
}

/* A large block has few pages, and is better faulted in by the threads that share it. */
void *bf_arena_alloc_sums(bf_arena *arena, size_t count, size_t size)
{
    volatile char *sums = bf_arena_alloc(arena, count, size);
    for (size_t at = 0; sums && count * size < LARGE_BYTES && at < count * size; at += SMALL_PAGE)
        sums[at] = 0;
    return (void *)sums;
}

void *bf_arena_copy(bf_arena *arena, const void *data, size_t size)
{
    void *copy = bf_arena_alloc(arena, size, 1);
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

char *bf_arena_printf(bf_arena *arena, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        return NULL;
    char *copy = bf_arena_copy(arena, text, (size_t)length + 1);
    free(text);
    return copy;
}

void *bf_arena_grow(bf_arena *arena, void *items, size_t count, size_t size)
{
    /* Capacities are powers of two, so the count alone tells when the array is full. */
    if (items && (count < FIRST_CAPACITY || (count & (count - 1)) != 0))
        return items;
    void *grown = bf_arena_alloc(arena, count ? 2 * count : FIRST_CAPACITY, size);
    if (grown && items)
        memcpy(grown, items, count * size);
    return grown;
}

void bf_arena_clear(bf_arena *arena)
{
    while (arena->blocks) {
        struct bf_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
