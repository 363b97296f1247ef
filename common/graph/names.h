/* A hash table from names to indices. */
#ifndef BF_NAMES_H
#define BF_NAMES_H

#include "common/base/arena.h"

typedef struct {
    const char *name; /* borrowed */
    int index;
    int suffix; /* the last that bf_names_claim tried for this name */
} bf_name;

/* Starts as {0}. Its memory belongs to the arena that it is given. */
typedef struct {
    size_t count, capacity;
    bf_name *slots;
} bf_names;

/* The name's index, or -1. */
int bf_names_find(const bf_names *names, const char *name);

/* Adds the name, or changes its index. */
bf_status bf_names_set(bf_names *names, bf_arena *arena, const char *name, int index,
                       bf_error *err);

/* Adds a copy of `wanted`, with a suffix if that is taken, and returns the copy in *out. */
bf_status bf_names_claim(bf_names *names, bf_arena *arena, const char *wanted, int index,
                         const char **out, bf_error *err);

/* Forgets every name and keeps the memory. */
void bf_names_reset(bf_names *names);

#endif
