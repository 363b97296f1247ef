/* Values that one job works out and the next would work out again, in the same order. They wait in
 * an unnamed file. Recording is only a saving, so where it fails, nothing is played back. */
#ifndef BF_TAPE_H
#define BF_TAPE_H

#include <stdio.h>

#include "common/wire/blobs.h"

/* Starts as {0}. */
typedef struct {
    FILE *file;
    bf_hash key;
    size_t bytes;
    bool complete, too_long;
} bf_tape;

/* True if the tape holds all that `key` stands for, and is ready to be read. Otherwise it starts
 * recording. `folder` may be NULL. */
bool bf_tape_start(bf_tape *tape, const bf_hash *key, const char *folder);

void bf_tape_write(bf_tape *tape, const float *values, size_t count);
void bf_tape_finish(bf_tape *tape);

bf_status bf_tape_read(bf_tape *tape, float *values, size_t count, bf_error *err);
void bf_tape_clear(bf_tape *tape);

#endif
