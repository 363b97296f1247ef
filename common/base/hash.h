/* SHA-256: the name of every blob and job. */
#ifndef BF_HASH_H
#define BF_HASH_H

#include "common/base/buffer.h"

typedef struct {
    uint8_t bytes[32];
} bf_hash;

typedef struct {
    char text[65];
} bf_hash_text;

bf_hash bf_hash_of(bf_span bytes);

/* The hash of the two, one after the other. */
bf_hash bf_hash_chain(bf_hash first, bf_hash second);
bool bf_hash_equal(const bf_hash *a, const bf_hash *b);
bf_hash_text bf_hash_format(const bf_hash *hash);

#endif
