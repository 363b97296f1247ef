/* Finds the name that a mistyped word was probably meant to be. */
#ifndef BF_NEAREST_H
#define BF_NEAREST_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as {.word = typed}. `name` is NULL until something has been offered; the first of equally
 * near names stays. */
typedef struct {
    const char *word;
    const char *name;
    size_t distance;
} bf_nearest;

void bf_nearest_offer(bf_nearest *nearest, const char *name);

/* Whether `name` is near enough to be a slip of the fingers or an abbreviation. */
bool bf_nearest_is_close(const bf_nearest *nearest);

#endif
