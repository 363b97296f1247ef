/* The secret file that a cluster shares, and the CURVE keys that follow from it. */
#ifndef BF_KEYS_H
#define BF_KEYS_H

#include "common/base/buffer.h"

enum { BF_KEY_BYTES = 32 };

typedef struct {
    uint8_t public_key[BF_KEY_BYTES], secret_key[BF_KEY_BYTES];
} bf_key_pair;

typedef struct {
    bf_key_pair server, client;
} bf_keys;

/* Writes a new random secret that only the owner can read. Never replaces a file. */
bf_status bf_keys_generate(const char *path, bf_error *err);

bf_status bf_keys_load(const char *path, bf_keys *out, bf_error *err);

#endif
